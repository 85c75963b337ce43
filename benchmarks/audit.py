"""Is the reported worst case the worst? Each solve is attacked by a search that shares no code with sroml.

python -m benchmarks.audit [--generators relu flow] [--balls outcome l1] [--seed 0] [--quick]
"""

import argparse
import math
import warnings

import pandas as pd
import torch

import sroml as sr
from benchmarks import audit_generators
from benchmarks.audit_search import Attack, Norm
from benchmarks.harness import show, timed
from sroml.core.latent import latent_draws

DISTANCE = 0.2  # each ball is sized to move the outcomes by about this many standard deviations
LOSSES = {
    "smooth": (sr.QuadraticUtility(10), lambda r: (5 * r**2 - r).mean(-1)),
    "kinked": (sr.CVaR(0.95), lambda r: (-r).topk(r.shape[-1] // 20).values.mean(-1)),
}


def balls(theta):
    """Each ball, with its norm as the independent search sees it."""
    mixing = torch.randn(len(theta), len(theta), generator=torch.Generator().manual_seed(0)).double()
    matrix = (mixing @ mixing.T / len(theta) + torch.eye(len(theta))) / 2
    return {
        "l1": (sr.LpBall(1), Norm(1)),
        "l2": (sr.L2Ball(), Norm(2)),
        "box": (sr.LpBall(math.inf), Norm(math.inf)),
        "relative": (sr.RelativeBall(), Norm(2, theta.abs().diag())),
        "ellipsoid": (sr.Ellipsoid(matrix.numpy()), Norm(2, torch.linalg.cholesky(matrix))),
        "outcome": (sr.OutcomeBall(), None),
    }


def sized(problem, ball):
    rho = DISTANCE
    if not isinstance(ball, sr.OutcomeBall):
        pilot = problem.robust_to(sr.Ambiguity(ball, 0.02)).solve(algorithm=sr.FirstOrder(steps=1))
        rho = min(0.02 * DISTANCE / max(pilot.outcome_distance, 1e-9), 2)
    return problem.robust_to(sr.Ambiguity(ball, rho))


def audit(generator, ball_name, loss_name, seed):
    torch.manual_seed(seed)
    module = audit_generators.GENERATORS[generator]()
    model, (loss, formula) = sr.GenerativeModel(module, module.latent_dim), LOSSES[loss_name]
    ball, norm = balls(model.theta)[ball_name]
    with warnings.catch_warnings(action="ignore", category=sr.ConvergenceWarning):
        problem = sized(sr.DecisionProblem(loss, sr.Simplex()).under(model), ball)
        solution, seconds = timed(lambda: problem.solve(progress=False))
    weights = torch.tensor(solution.decision.to_numpy())
    attack = Attack(model.module, lambda y: formula(y @ weights), latent_draws(1000, model.latent_dim, 0))
    worst = attack.worst(norm, problem.rho, gradients=generator not in audit_generators.WITH_STEPS)
    move = solution.worst_model.theta - model.theta
    return {
        "missed": (worst - solution.worst_case_loss) / solution.sharpness,
        "distance / rho": attack.size(norm, move[None]).item() / problem.rho,
        "converged": solution.converged,
        "seconds": seconds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generators", nargs="+", default=list(audit_generators.GENERATORS))
    parser.add_argument("--balls", nargs="+", default=list(balls(torch.ones(1).double())))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    cases = [(g, ball, loss) for g in arguments.generators for ball in arguments.balls for loss in LOSSES]
    rows = {}
    for case in cases[2:3] if arguments.quick else cases:
        rows[case] = row = audit(*case, arguments.seed)
        print(*case, *(f"{name} {value:.4g}" for name, value in row.items()), sep=", ", flush=True)
    table = pd.DataFrame.from_dict(rows, orient="index")
    show("By ball", table.groupby(level=1).agg(["median", "max"]).drop(columns="converged", level=0))
    within = [f"{(table.missed <= share).sum()} within {share:.0%}" for share in (0.01, 0.03)]
    print(f"\nOf {len(table)} cases, {table.converged.sum()} converged, {' and '.join(within)}.")
