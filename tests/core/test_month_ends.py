"""What is known at the end of a month cannot decide that month."""

import pytest

import sroml as sr

pytest.importorskip("arch")
pytest.importorskip("linearmodels")

MACRO = sr.datasets.load_macro()
RETURNS = sr.datasets.load_returns("industries").loc["1960":"2010"].iloc[:, :3]
PROBLEM = sr.DecisionProblem(sr.MeanVariance(5), sr.Simplex())


@pytest.mark.parametrize(
    "form",
    [
        lambda macro: macro,
        lambda macro: macro.trend,
        lambda macro: (100 * macro[["dfy", "tms"]]).to_timestamp().iloc[::-1],
        lambda macro: (macro - macro.mean()) / macro.std(),
    ],
)
def test_unshifted_covariates_are_refused_and_shifted_ones_pass(form):
    problem = PROBLEM.under(sr.Gaussian().fit(RETURNS[:"2009"], form(MACRO.shift(1).dropna())))
    for use in (
        lambda known: sr.Gaussian().fit(RETURNS, known),
        lambda known: problem.solve(covariates=known, draws=50),
        lambda known: problem.backtest(RETURNS, start="2010-11", covariates=known, draws=50),
        lambda known: sr.EqualWeight().backtest(RETURNS, start="2010-11", covariates=known),
    ):
        use(form(MACRO.shift(1).dropna()))
        with pytest.raises(sr.InputError, match=r"known only at the end of each month.*shift\(1\)"):
            use(form(MACRO))


def test_one_unshifted_column_is_named_and_can_be_declared():
    mixed = MACRO.shift(1, freq="M").assign(trend=MACRO.trend).dropna()
    with pytest.raises(sr.InputError, match="covariates 'trend' are"):
        sr.Gaussian().fit(RETURNS, mixed)
    mixed.attrs.clear()
    assert "trend" in sr.Gaussian().fit(RETURNS, mixed).covariate_names


def test_a_month_spread_over_its_days_must_wait_for_its_end():
    days = MACRO.to_timestamp().resample("B").ffill().index[-900:]
    daily = RETURNS.iloc[-450:].iloc[list(range(450)) * 2].set_axis(days)
    sr.Gaussian().fit(daily, MACRO.to_timestamp(how="end").reindex(days, method="ffill"))
    with pytest.raises(sr.InputError, match="known only at the end"):
        sr.Gaussian().fit(daily, MACRO.to_timestamp().reindex(days, method="ffill"))


def test_a_backtest_refuses_the_returns_of_the_row_that_it_decides():
    factor = sr.to_returns((1 + RETURNS.mean(axis=1)).cumprod().rename("market"))
    sr.EqualWeight().backtest(RETURNS[2:], start="2010", covariates=factor.shift(1).dropna())
    with pytest.raises(sr.InputError, match=r"'market' are returns of the row.*shift\(1\)"):
        sr.EqualWeight().backtest(RETURNS[2:], start="2010", covariates=factor)


def test_saved_tables_keep_what_they_declare(tmp_path):
    returns, trend = sr.load(sr.save([RETURNS, MACRO.trend], tmp_path / "tables.sroml"))
    assert set(sr.Gaussian().fit(returns).kinds.values()) == {"returns"}
    with pytest.raises(sr.InputError, match="known only at the end"):
        sr.Gaussian().fit(returns, trend)
