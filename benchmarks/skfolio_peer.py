"""skfolio as a peer. It installs over cvxpy, so it runs as a subprocess in an environment of its own."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
ENVIRONMENT = ROOT / ".venv-skfolio"
REQUIREMENTS = Path(__file__).with_name("requirements-skfolio.txt")


def skfolio_weights(scenarios, objective, **settings):
    """Long-only, fully invested weights for each scenario matrix, and the seconds spent inside the fits.

    The seconds leave out starting Python, imports, files and a first fit that warms up. The objectives:
        "mean_variance", risk_aversion=: most mean − (risk_aversion / 2)·variance, with ddof 1. With
            shrink=True the means are Bayes-Stein and the covariance is Ledoit-Wolf.
        "cvar", level=: least CVaR.
        "robust_cvar", level=, radius=: most mean − CVaR in a Wasserstein ball.
        "penalised_cvar", level=, radius=: the same problem in a form that solves far faster.
    """
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "scenarios.npz"), *scenarios)
        command = [_python(), "-m", "benchmarks.skfolio_peer", folder, objective, json.dumps(settings)]
        subprocess.run(command, cwd=ROOT, check=True)
        with np.load(Path(folder, "weights.npz")) as answer:
            return [answer[f"arr_{place}"] for place in range(len(scenarios))], float(answer["seconds"])


def _python():
    """The environment's interpreter. The environment is made on first use, and again when the pins change."""
    python, installed = ENVIRONMENT / "bin" / "python", ENVIRONMENT / REQUIREMENTS.name
    if not installed.exists() or installed.read_text() != REQUIREMENTS.read_text():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", REQUIREMENTS], check=True)
        shutil.copy(REQUIREMENTS, installed)
    return python


# The rest runs inside that environment.


def _mean_variance(risk_aversion, shrink=False):
    from skfolio.moments import LedoitWolf, ShrunkMu, ShrunkMuMethods
    from skfolio.optimization import MeanRisk, ObjectiveFunction
    from skfolio.prior import EmpiricalPrior

    return MeanRisk(
        objective_function=ObjectiveFunction.MAXIMIZE_UTILITY,
        risk_aversion=risk_aversion / 2,
        prior_estimator=EmpiricalPrior(ShrunkMu(method=ShrunkMuMethods.BAYES_STEIN), LedoitWolf())
        if shrink
        else None,
    )


def _cvar(level):
    from skfolio import RiskMeasure
    from skfolio.optimization import MeanRisk

    return MeanRisk(risk_measure=RiskMeasure.CVAR, cvar_beta=level)


def _robust_cvar(level, radius):
    from skfolio.optimization import DistributionallyRobustCVaR

    return DistributionallyRobustCVaR(cvar_beta=level, wasserstein_ball_radius=radius)


def _penalised_cvar(level, radius):
    """While the ball stays clear of returns of −100%, all that it does is penalise the largest weight."""
    import cvxpy as cp
    from skfolio import RiskMeasure
    from skfolio.optimization import MeanRisk, ObjectiveFunction

    return MeanRisk(
        objective_function=ObjectiveFunction.MAXIMIZE_UTILITY,
        risk_measure=RiskMeasure.CVAR,
        cvar_beta=level,
        add_objective=lambda weights: -radius * (1 + 1 / (1 - level)) * cp.max(weights),
    )


def _serve(folder, objective, settings):
    makers = {make.__name__[1:]: make for make in (_mean_variance, _cvar, _robust_cvar, _penalised_cvar)}
    optimiser = makers[objective](**json.loads(settings))
    scenarios = list(np.load(Path(folder, "scenarios.npz")).values())
    optimiser.fit(np.random.default_rng(0).normal(0, 0.01, (40, 2)))
    start = time.perf_counter()
    weights = [optimiser.fit(matrix).weights_ for matrix in scenarios]
    seconds = time.perf_counter() - start
    np.savez(Path(folder, "weights.npz"), *weights, seconds=seconds)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
