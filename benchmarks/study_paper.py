"""The sampler-robust paper's two experiments, beside its Tables 1 to 3. See docs/study-deciding.md."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import sroml as sr
from benchmarks.harness import data_file, show

OUTPUT = Path(__file__).parents[1] / "output" / "studies"
SEEDS, TRAINING, WINDOW, RISK_AVERSION = range(40, 60), 1000, 100, 10
RADII, PAPER_RHO, SLACK_RADII = (0.0, 0.1, 0.3, 1.0), 0.3, (0.0, 0.1, 0.3, 1.0, 3.0)
VALIDATING = 3  # one rho serves all seeds, as in the paper, and this many of them choose it
PROBLEM = sr.DecisionProblem(sr.QuadraticUtility(RISK_AVERSION), sr.Simplex())
RISKS = ["volatility", "cvar", "drawdown"]

# NOW, AVGO, INTU and MS stand in for the paper's ADBE, INTC, QCOM and C, which our file lacks.
UNIVERSE = "AAPL MSFT GOOGL AMZN META TSLA NVDA NOW AVGO CRM AMD CSCO ORCL IBM INTU JPM BAC WFC MS GS"
PUBLISHED = {
    "controlled": pd.DataFrame(
        [
            [0.010258, 0.004493, 0.005765, 0.374830, 0.032756, 0.063319],
            [0.002814, 0.004483, -0.001669, 0.455701, 0.022958, 0.038815],
            [np.nan, np.nan, np.nan, 0.578916, 0.026248, 0.051941],
        ],
        ["nominal", "robust", "oracle"],
        ["empirical", "oracle", "gap", "sharpe", "cvar", "drawdown"],
    ),
    "real": pd.DataFrame(
        [
            [0.000508, 0.018575, 0.032855, 0.042013, 0.148037],
            [0.000565, 0.013447, 0.046313, 0.029920, 0.101745],
        ],
        ["nominal", "robust"],
        ["mean", "volatility", "sharpe", "cvar", "drawdown"],
    ),
}


def stock_returns():
    return sr.to_returns(sr.read_prices(data_file("stocks/us_large50_daily_adjclose.csv")))


def paper_rows(returns):
    """The training, validation and test rows, from the price of 15 May 2020 on."""
    return returns.loc["2020-05-16":].iloc[: TRAINING + 2 * WINDOW]


def pool(returns, seed):
    return returns.iloc[:, np.random.default_rng(seed).choice(returns.shape[1], 10, replace=False)]


def utility(returns):
    return (returns - RISK_AVERSION / 2 * returns**2).mean()


def measures(backtest):
    """Daily figures, as in the paper."""
    summary = backtest.summary(periods_per_year=1)
    return {**summary[["mean", "sharpe", *RISKS, "turnover"]], "utility": utility(backtest.returns)}


def run(function, grid, cache):
    table = sr.sweep(function, grid, cache=OUTPUT / cache)
    if table["error"].notna().any():
        raise SystemExit(f"A job of {function.__name__} failed: {table['error'].dropna().iloc[0]}")
    return table.drop(columns="error")


def interval(values, digits=1):
    """The mean and the half-width of its 95% t interval."""
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{np.mean(values):.{digits}f} ± {half:.{digits}f}"


def fitted(name, table, seed):
    """An LSTMGAN, kept in a file because fits are dear and outlive the sweep's cache."""
    path = OUTPUT / f"{name}-{seed}.sroml"
    if not path.exists():
        sr.save(sr.LSTMGAN().fit(table, seed=seed, progress=False), path)
    return sr.load(path)


def oracle():
    return fitted("oracle", paper_rows(stock_returns())[UNIVERSE.split()][:TRAINING], SEEDS[0])


def setting(experiment, seed):
    """The generator, and rows that end with the validation and the test window."""
    if experiment == "real":
        name, rows = "real", pool(paper_rows(stock_returns()), seed)
    else:
        name, rows = "refit", oracle().simulate(steps=1000, seed=seed, progress=False)
    return fitted(name, rows[: -2 * WINDOW], seed), rows


def robust(model, rho):
    return PROBLEM.under(model).robust_to(sr.Ambiguity(sr.L2Ball(), rho))


def last_window(problem, rows):
    return problem.backtest(rows, start=rows.index[-WINDOW], progress=False)


def screened(experiment, seed):
    model, rows = setting(experiment, seed)
    return {"passed": model.screen(rows[: -2 * WINDOW]).passed}


def validated(experiment, seed, rho):
    model, rows = setting(experiment, seed)
    return measures(last_window(robust(model, rho), rows[:-WINDOW]))


def tested(experiment, seed, rho):
    """A radius of NaN stands for the yardstick: the oracle's portfolio, or on real data equal weight."""
    model, rows = setting(experiment, seed)
    if experiment == "real" and np.isnan(rho):
        return measures(sr.EqualWeight().backtest(rows, start=rows.index[-WINDOW]))
    truth = last_window(PROBLEM.under(oracle()), rows) if experiment == "controlled" else None
    result = truth if np.isnan(rho) else last_window(robust(model, rho), rows)
    figures = measures(result) | {"converged": np.mean([each.converged for each in result.solutions])}
    if truth is None:
        return figures
    claimed = -np.array([each.worst_case_loss for each in result.solutions])
    pairs = zip(truth.solutions, result.solutions, strict=True)
    true = np.array([utility(best.scenarios()[0] @ each.decision) for best, each in pairs])
    gaps = claimed - true
    return figures | {
        "empirical": claimed.mean(),
        "oracle": true.mean(),
        "gap": gaps.mean(),
        "covered": np.mean(gaps <= 1e-12),
    }


def slack(seed, rho):
    """On the first test day, the slack at the robust decision and Theorem A.1's simulation error."""
    model, rows = setting("controlled", seed)
    history = rows[:-WINDOW]
    solution = robust(model, rho).solve(history, progress=False)
    true_loss = PROBLEM.under(oracle()).evaluate(solution.decision, history)
    certificate = solution.certificate(draws=1000)
    return {
        "slack": solution.worst_case_loss - true_loss,
        "epsilon": certificate.bound - certificate.empirical,
        "oracle utility": -true_loss,
        "theorem holds": true_loss <= certificate.bound,
        "fresh bound holds": true_loss <= certificate.fresh_bound,
    }


def show_slack(seeds):
    table = run(slack, {"seed": seeds, "rho": SLACK_RADII}, "paper").drop(columns="seed")
    table["small"], table["large"] = table["slack"] <= 0, table["slack"] >= table["epsilon"]
    table["moderate"] = ~(table["small"] | table["large"])
    show("Slack, and the share of seeds in each regime", table.groupby("rho").mean())


def show_experiment(experiment, seeds):
    screens = run(screened, {"experiment": [experiment], "seed": seeds}, "paper")
    valid, failed = (screens["seed"][screens["passed"] == passed].tolist() for passed in (True, False))
    print(f"\n{experiment}: {len(failed)} of {len(seeds)} generators failed the screen {failed}")

    grid = {"experiment": [experiment], "seed": valid[:VALIDATING], "rho": RADII}
    validation = run(validated, grid, "paper").groupby("rho")[["utility", *RISKS]].mean()
    chosen = validation["utility"].idxmax()
    show(f"Validation chooses rho = {chosen:g}", validation)

    radii = sorted({0.0, chosen or PAPER_RHO})
    table = run(tested, grid | {"seed": valid, "rho": [*radii, np.nan]}, "paper")
    yardstick = "equal weight" if experiment == "real" else "oracle"
    table["rule"] = table["rho"].map(lambda rho: yardstick if np.isnan(rho) else f"rho = {rho:g}")
    table = table.drop(columns=["experiment", "rho"]).set_index(["rule", "seed"]).sort_index()
    show("Test window: means over seeds", table.groupby("rule").mean())
    show("Standard deviations over seeds", table.groupby("rule").std())
    show("The paper, with CVaR as a loss", PUBLISHED[experiment])
    nominal = table.loc["rho = 0"]
    changes = {rule: paired(table.loc[rule], nominal) for rule in table.index.unique("rule").drop("rho = 0")}
    show("Against the nominal portfolio, with 95% intervals over seeds", pd.DataFrame(changes).T)
    if experiment == "controlled":
        show_slack(valid)


def paired(ours, nominal):
    """Cuts are in the mean over seeds, as the paper's are."""
    cuts = 100 * (nominal - ours) / nominal.mean()
    gains = 1e4 * (ours - nominal).filter(["utility", "oracle"])
    return {f"{risk} cut, %": interval(cuts[risk]) for risk in RISKS} | {
        f"{name} gain, bp": interval(gain) for name, gain in gains.items()
    }


def main(arguments):
    OUTPUT.mkdir(parents=True, exist_ok=True)
    for experiment in [name for name in PUBLISHED if name in arguments] or PUBLISHED:
        show_experiment(experiment, SEEDS[:2] if "--quick" in arguments else SEEDS)


if __name__ == "__main__":
    main(sys.argv[1:])
