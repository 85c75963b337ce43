"""Generators of outcomes, their training and their validity screen."""

from sroml.generators.bootstrap import FilteredBootstrap
from sroml.generators.energy import EnergyLSTM
from sroml.generators.gan import LSTMGAN
from sroml.generators.gaussian import Gaussian
from sroml.generators.generator import Generator
from sroml.generators.model import GenerativeModel
from sroml.generators.scores import energy_score
from sroml.generators.screen import Screen

__all__ = [
    "LSTMGAN",
    "EnergyLSTM",
    "FilteredBootstrap",
    "Gaussian",
    "GenerativeModel",
    "Generator",
    "Screen",
    "energy_score",
]
