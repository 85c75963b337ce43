"""Predictors, risk models, the two trainings and the frozen pipeline."""

from sroml.pipelines.networks import MLP, TorchPredictor
from sroml.pipelines.pipeline import Pipeline
from sroml.pipelines.policies import FirmPolicy, PipelinePolicy
from sroml.pipelines.risk import EWMACovariance, RiskModel
from sroml.pipelines.stress import calm_and_stress
from sroml.pipelines.training import PredictAndOptimize, PredictThenOptimize
from sroml.pipelines.trees import BoostedTrees

__all__ = [
    "MLP",
    "BoostedTrees",
    "EWMACovariance",
    "FirmPolicy",
    "Pipeline",
    "PipelinePolicy",
    "PredictAndOptimize",
    "PredictThenOptimize",
    "RiskModel",
    "TorchPredictor",
    "calm_and_stress",
]
