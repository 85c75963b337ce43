"""What outcomes and decisions are is declared, so neither units nor later rows change a decision."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter
from scipy.stats import norm, poisson

import sroml as sr

ORDERS = sr.DecisionProblem(sr.Newsvendor(3, 1), sr.Box())
UTILITY = sr.DecisionProblem(sr.QuadraticUtility(10), sr.Simplex())


def cost(order, demand):
    return (3 * (demand - order).relu() + (order - demand).relu()).sum(1)


def utility(weights, outcomes):
    return 5 * (outcomes @ weights) ** 2 - outcomes @ weights


OWN_ORDERS = sr.DecisionProblem(sr.Loss(cost, convex=True), sr.Box(0, None))
OWN_UTILITY = sr.DecisionProblem(sr.Loss(utility, convex=True), sr.Simplex())


@pytest.mark.parametrize("seed", range(16))
def test_rescaling_columns_gives_the_same_decision_or_asks_for_the_kind(seed):
    stream = np.random.default_rng(seed)
    columns = {
        "net load": stream.normal(100, 150, 200),
        "price": stream.normal(0, 30, 200),
        "balance": stream.normal(-5, 10, 200),
        "sales": stream.poisson(40, 200),
        "spares": stream.poisson(0.3, 200),
        "wind": stream.gamma(2, 30, 200),
    }
    table = pd.DataFrame(columns).sample(stream.integers(1, 7), axis=1, random_state=seed)
    generator, horizon = [sr.Gaussian(), sr.FilteredBootstrap()][seed % 2], [1, 6][seed // 2 % 2]
    kinds = {label: "values" if table[label].min() < 0 else "amounts" for label in table}

    def order(units, kind):
        spread = torch.tensor(table.std().to_numpy() * units * horizon**0.5)

        def loss(order, demand):  # the same in any units
            gap = (demand - order) / spread
            return (gap.square() + 2 * gap.relu().square()).sum(1)

        problem = sr.DecisionProblem(sr.Loss(loss, convex=True), sr.Box(), portfolio=False)
        model = generator.fit(table * units, kind=kind)
        return problem.under(model).solve(horizon=horizon, draws=400).decision / spread.numpy()

    due, undeclared = order(1, kinds), []
    for units in (1, *10.0 ** stream.integers(-3, 3, (2, table.shape[1]))):
        np.testing.assert_allclose(order(units, kinds), due, atol=0.005)
        try:
            undeclared.append(order(units, None))
        except sr.InputError as error:
            assert "kind=" in str(error)
    for decision in undeclared:
        np.testing.assert_allclose(decision, undeclared[0], atol=0.005)
        np.testing.assert_allclose(decision, due, atol=0.05)


@pytest.mark.parametrize("unit", [1, 1e-3])
def test_net_load_adds_up_and_is_no_portfolio_in_any_unit(unit):
    load = pd.DataFrame(np.random.default_rng(0).normal([200, 100], 150, (314, 2)) * unit)
    problem = OWN_ORDERS.under(sr.Gaussian().fit(load[:300], kind="values"))
    result = problem.backtest(load, start=300, rebalance=7)
    due = 7 * load[:300].mean() + norm.ppf(0.75) * 7**0.5 * load[:300].std()
    np.testing.assert_allclose(result.decisions, [due] * 14, rtol=0.02)
    assert result.returns is None


@pytest.mark.parametrize("generator", [sr.Gaussian(), sr.FilteredBootstrap()], ids=repr)
def test_a_quarters_order_of_a_spare_part(generator):
    sales = pd.DataFrame({"part": np.random.default_rng(0).poisson(0.1, 1500)})
    order = ORDERS.under(generator.fit(sales, kind="amounts")).solve(horizon=90).decision.part
    assert order == pytest.approx(poisson.ppf(0.75, 90 * sales.part.mean()), abs=0.7)


def test_a_sign_is_asked_for_where_only_the_ball_or_other_dates_reach_zero():
    stream = np.random.default_rng(0)
    problem = ORDERS.under(sr.Gaussian().fit(stream.poisson(12, 400)))
    assert problem.robust_to(sr.Ambiguity(sr.L2Ball(), 0.1)).solve().converged
    with pytest.raises(sr.InputError, match=r"never negative.*kind="):
        problem.robust_to(sr.Ambiguity(sr.L2Ball(), 8)).solve()
    sun = stream.normal(size=400)
    with pytest.raises(sr.InputError, match=r"covariates predict it.*kind="):
        ORDERS.under(sr.Gaussian().fit(stream.poisson(100 * sun.clip(0)), sun)).solve(covariates=[3.0])


def test_bills_compound_under_any_loss_that_declares_them():
    bills = pd.DataFrame(np.random.default_rng(0).uniform(0.004, 0.008, (200, 2)))
    model, earning = sr.Gaussian().fit(bills), sr.Loss(lambda w, y: -(y @ w))
    for problem in [
        sr.DecisionProblem(sr.QuadraticUtility(0), sr.Simplex()).under(model),
        sr.DecisionProblem(earning, sr.Simplex(), portfolio=True).under(model),
        sr.DecisionProblem(earning, sr.Simplex()).under(model.fit(bills, kind="returns")),
    ]:
        assert -problem.evaluate([1, 0], horizon=120) == pytest.approx(
            (1 + bills[0].mean()) ** 120 - 1, rel=1e-3
        )
    with pytest.raises(sr.InputError, match="kind="):
        sr.DecisionProblem(earning, sr.Simplex()).under(model).evaluate([1, 0], horizon=120)


def test_what_makes_decisions_a_portfolio(returns):
    def earns(problem, model, table=returns):
        return problem.under(model).backtest(table, start=returns.index[-2], draws=50).returns is not None

    past, declared = returns[:300], sr.to_returns((1 + returns).cumprod())
    assert earns(OWN_UTILITY, sr.Gaussian().fit(past, kind="returns"))
    assert earns(OWN_UTILITY, sr.Gaussian().fit(past), declared)
    assert not earns(OWN_UTILITY, sr.Gaussian().fit(past, kind="values"), declared)
    assert not earns(ORDERS, sr.Gaussian().fit(past, kind="returns"))
    for portfolio in (True, False):
        problem = sr.DecisionProblem(utility, sr.Simplex(), portfolio=portfolio)
        assert earns(problem, sr.Gaussian().fit(past)) == portfolio
    for call, message in [
        (lambda: earns(OWN_UTILITY, sr.Gaussian().fit(past)), "kind="),
        (lambda: earns(UTILITY, sr.Gaussian().fit(past, kind="values")), "of the kind 'values'"),
        (lambda: sr.DecisionProblem(sr.CVaR(), sr.Simplex(), portfolio=False), "is a portfolio's loss"),
        (lambda: sr.DecisionProblem(utility, sr.Simplex(), decisions=2, portfolio=True), "one decision for"),
    ]:
        with pytest.raises(sr.InputError, match=message):
            call()


def test_a_portfolio_loss_switches_on_the_shrunk_means(returns):
    late, early = (sr.FilteredBootstrap(kind=kind).fit(returns) for kind in (None, "returns"))
    np.testing.assert_allclose(UTILITY.under(late).solve().decision, UTILITY.under(early).solve().decision)
    with pytest.raises(sr.InputError, match=r"shrinks the means.*kind="):
        OWN_UTILITY.under(late).solve()


def test_later_rows_change_no_earlier_order():
    table = pd.DataFrame(np.random.default_rng(0).normal(0.2, 0.15, (120, 2)))
    later = table.copy()
    later.iloc[80:] += 1
    problem = OWN_ORDERS.under(sr.Gaussian(kind="values"))
    one, other = (problem.backtest(x, start=60, rebalance=5, refit=20, draws=100) for x in (table, later))
    pd.testing.assert_frame_equal(one.decisions[:20], other.decisions[:20])


@pytest.fixture(scope="module")
def payday():
    days = pd.date_range("2021-01-01", "2023-03-20")
    known = pd.DataFrame({"payday": 1.0 * (days.day == 1), "heat": np.sin(np.arange(len(days)) / 50)}, days)
    sales = pd.DataFrame({"bread": np.random.default_rng(0).poisson(20 + 80 * known.payday)}, days)
    model = sr.Gaussian().fit(sales[:"2022"], known)
    return sr.DecisionProblem(sr.Newsvendor(1, 1), sr.Box(0, None)).under(model), sales, known


def test_a_horizon_reads_only_what_is_declared_known_ahead(payday):
    problem, sales, known = payday

    def orders(known, **declared):
        result = problem.backtest(sales, start="2023", rebalance="month", covariates=known, **declared)
        return result.decisions.bread[result.decided]

    with pytest.raises(sr.InputError, match=r"'payday', 'heat'.*known_ahead="):
        orders(known)
    # The last order is for as many days as the calendar still has.
    np.testing.assert_allclose(orders(known, known_ahead=True), [700, 640, 480], rtol=0.02)
    longer = known.reindex(pd.date_range("2021-01-01", "2023-04-30"), fill_value=0.0)
    assert orders(longer, known_ahead=["payday"]).iloc[-1] == pytest.approx(700, rel=0.02)
    changed = known.assign(heat=known.heat.mask(known.index > "2023-01-01", 9))
    assert orders(changed, known_ahead="payday").iloc[0] == orders(known, known_ahead="payday").iloc[0]
    # Unforeseen, later paydays are as likely on any day.
    assert orders(known, known_ahead=False).iloc[0] == pytest.approx(700 + 80 * 30 / 30.4, rel=0.02)
    with pytest.raises(sr.InputError, match="known_ahead has unknown labels 'rain'"):
        orders(known, known_ahead=["rain"])


@pytest.mark.parametrize("generator", [sr.Gaussian, sr.FilteredBootstrap])
@pytest.mark.parametrize("memory", [0.0, 0.8])
def test_an_order_allows_for_covariates_that_are_not_yet_known(generator, memory):
    stream, rows = np.random.default_rng(0), 4000
    heat = pd.Series(lfilter([1], [1, -memory], stream.normal(0, 4, rows)), name="heat")
    sales = pd.DataFrame({"ice": 200 + 5 * heat + stream.normal(0, 5, rows)})
    model = generator(kind="amounts").fit(sales[:-7], heat)
    problem = sr.DecisionProblem(sr.Newsvendor(9, 1), sr.Box(0, None)).under(model)
    result = problem.backtest(sales, start=rows - 7, rebalance=7, covariates=heat, known_ahead=False)
    echoes = np.cumsum(memory ** np.arange(7))  # of a shock, in the rows from its own to the last
    mean = 1400 + 5 * heat.iloc[-7] * echoes[-1]
    deviation = np.sqrt(7 * 25 + 400 * np.square(echoes[:-1]).sum())
    assert result.decisions.ice.iloc[0] - mean == pytest.approx(norm.ppf(0.9) * deviation, rel=0.12)


def test_a_solve_asks_for_the_rows_of_its_horizon(payday):
    problem, _, known = payday
    for short in (known[:"2023-01-01"], {"payday": 1, "heat": 0}):
        with pytest.raises(sr.InputError, match="only 1 of the 31 rows"):
            problem.solve(covariates=short, horizon=31)
    listed = {"payday": [1] + [0] * 30, "heat": [0] * 31}
    assert problem.solve(covariates=listed, horizon=31).decision.bread == pytest.approx(700, rel=0.02)


def test_costs_are_in_the_losses_once(returns):
    model, terms = sr.Gaussian(kind="returns").fit(returns[:300]), {"start": returns.index[-4], "draws": 50}
    charging = sr.QuadraticUtility(10) + 0.05 * sr.TransactionCost(0.002)
    for problem, costs in [
        (UTILITY, 0.01),
        (OWN_UTILITY, 0.01),
        *((sr.DecisionProblem(charging, sr.Simplex()), costs) for costs in (None, 0, 0.01)),
    ]:
        result = problem.under(model).backtest(returns, costs=costs, **terms)
        np.testing.assert_allclose(result.costs, (0.002 if costs is None else costs) * result.turnover)
        np.testing.assert_allclose(result.losses, 5 * (result.returns + result.costs) ** 2 - result.returns)
    robust = OWN_UTILITY.under(model).robust_to(sr.Ambiguity(sr.L2Ball(), 0.1))
    free, charged = (robust.calibrate(returns, rhos=[0], costs=c, **terms).calibration for c in (0, 0.01))
    np.testing.assert_allclose(charged.score - free.score, charged.costs / 252)


def test_a_halted_stock_does_not_get_the_portfolio(returns):
    table = returns.copy()
    table.iloc[-60:, 5] = 0.0
    problem = sr.DecisionProblem(sr.MeanVariance(100), sr.Simplex())
    assert problem.under(sr.FilteredBootstrap("ewma").fit(table)).solve().decision.F < 0.05
    result = problem.under(sr.Gaussian()).backtest(table, start=table.index[-1], refit=1, window=50)
    assert result.decisions.F.item() < 0.05


@pytest.mark.parametrize("dated", [True, False])
def test_a_generator_that_has_seen_later_rows_must_be_declared_in_sample(returns, dated):
    table = returns if dated else returns.reset_index(drop=True)
    known = pd.DataFrame({"x": np.sin(np.arange(400))}, table.index)
    model, past = sr.Gaussian().fit(table[100:390], known), table[:380]
    calls = [
        lambda problem: problem.solve(past, covariates=known, draws=50),
        lambda problem: problem.solve(past[200:], covariates=known, draws=50),
        lambda problem: problem.at(past, known),
        lambda problem: problem.backtest(table[:383], start=table.index[380], covariates=known, draws=50),
    ]
    for call in calls:
        with pytest.raises(sr.InputError, match="in_sample=True"):
            call(UTILITY.under(model))
    results = [call(UTILITY.under(model, in_sample=True)) for call in calls]
    assert "in sample" in results[-1].notes[0]
    UTILITY.under(model).solve(table[:390], covariates=known, draws=50)
    assert not UTILITY.under(model).backtest(table[:392], start=table.index[390], covariates=known).notes


@pytest.mark.parametrize("creep", [1e-16, 1e-6, 2e-5])
def test_a_halt_shows_through_rounding_and_in_excess_returns(creep):
    stream = np.random.default_rng(0)
    returns = pd.DataFrame(stream.normal(0, 0.01, (500, 4)))
    returns.iloc[-60:, 3] = 0.0
    excess = returns.sub(1e-4 + creep * stream.normal(size=500), axis=0)
    problem = sr.DecisionProblem(sr.CVaR(0.95), sr.Simplex()).under(sr.FilteredBootstrap("ewma").fit(excess))
    assert 0.1 < problem.solve().decision[3] < 0.4
