import pickle

import numpy as np
import pandas as pd
import pytest

from sroml.core.errors import InputError
from sroml.data.panel import Panel
from sroml.data.ranks import rank_cross_section

MONTHS = pd.period_range("2000-01", periods=36, freq="M")
KEYS = {"date": "date", "asset": "name", "target": "ret"}


@pytest.fixture
def tables():
    random = np.random.default_rng(0)
    firms = pd.MultiIndex.from_product([MONTHS, list("ABCDEFG")], names=["date", "name"]).to_frame(
        index=False
    )
    firms = firms.assign(
        sector="x",
        size=random.lognormal(size=len(firms)),
        value=random.integers(4, size=len(firms)),
        ret=random.normal(0.01, 0.05, len(firms)),
    )
    firms.loc[random.random(len(firms)) < 0.2, "size"] = np.nan
    macro = pd.DataFrame(random.normal(size=(36, 2)), MONTHS, ["m", "n"])
    return firms.sample(frac=0.9, random_state=0), macro


@pytest.mark.parametrize("count", [1, 2, 7, 101, 102, 350])
def test_ranks_match_the_recipe_written_in_pandas(count):
    random = np.random.default_rng(count)
    values = np.column_stack(
        [
            random.standard_cauchy((count, 3)),
            random.integers(5, size=count),
            np.ones(count),
            np.full(count, np.nan),
        ]
    )
    values[1:][random.random(values[1:].shape) < 0.2] = np.nan
    table = pd.DataFrame(values)
    table = table.fillna(table.median()).fillna(0)
    # Between two values, where an interpolated quantile lies, a cut makes the same ties as one at the outer.
    table = table.clip(
        table.quantile(0.01, interpolation="lower"), table.quantile(0.99, interpolation="higher"), axis=1
    )
    expected = (2 * table.rank() - count - 1) / max(count - 1, 1)
    np.testing.assert_allclose(rank_cross_section(values), expected, atol=1e-7)


def test_targets_are_matched_to_the_risk_free_rate_of_the_month_earned(tables):
    firms, macro = tables
    rates = pd.Series(np.arange(36) / 1e4, MONTHS)
    panel = Panel(firms, macro, **KEYS, risk_free=rates)
    assert panel.characteristics == ("size", "value")
    wide = firms.pivot(index="date", columns="name", values="ret").shift(freq="M")
    np.testing.assert_allclose(panel.returns, wide.sub(rates.reindex(wide.index), axis=0))
    assert panel.returns.index.equals(MONTHS + 1)
    assert panel.returns.iloc[-1].isna().all()  # the rates end a month before it is earned


def test_order_date_format_and_dtypes_change_nothing_and_inputs_stay_as_they_were(tables):
    firms, macro = tables
    panel = Panel(firms, macro, **KEYS)
    other = firms.iloc[::-1].assign(
        date=lambda table: table.date.dt.to_timestamp(how="end").dt.tz_localize("UTC")
    )
    other = other.astype({"name": "category", "value": "Int64", "size": "Float64"})
    numbered = macro.set_axis(MONTHS.strftime("%Y%m").astype(int)).iloc[::-1]
    before = other.copy()
    for same in Panel(other, numbered, **KEYS), Panel(firms.set_index(["date", "name"]), macro, **KEYS):
        pd.testing.assert_frame_equal(same.cross_section(200105), panel.cross_section("2001-05"))
        pd.testing.assert_frame_equal(same.returns, panel.returns)
        np.testing.assert_array_equal(same.states, panel.states)
    pd.testing.assert_frame_equal(other, before)


def test_slices_take_whole_years_and_survive_pickling(tables):
    panel = Panel(*tables, **KEYS)
    assert panel[:"2000"].months.equals(MONTHS[:12])
    assert panel["2001":"2002-03"].months.equals(MONTHS[12:27])
    assert panel[2001:][:"2001-02"].months.equals(MONTHS[12:14])
    assert panel["2002"].before("2002-03").months.equals(MONTHS[:26])
    copy = pickle.loads(pickle.dumps(panel["2001"]))
    assert copy == panel["2001"] != panel["2002"]
    pd.testing.assert_frame_equal(copy.returns, panel["2001"].returns)
    with pytest.raises(InputError, match="2000-01 to 2002-12"):
        panel["2010":]
    with pytest.raises(InputError, match="no rows for 2000-05"):
        panel["2001"].cross_section("2000-05")


def test_sparse_characteristics_are_judged_on_the_months_of_the_slice(tables):
    firms, macro = tables
    panel = Panel(firms.assign(late=firms["ret"].where(firms.date >= "2002-05") ** 2), macro, **KEYS)
    assert "late" not in panel.characteristics
    assert "late" in panel["2002":].characteristics


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f, m: (pd.concat([f, f.iloc[:1]]), m), "duplicate rows for"),
        (lambda f, m: (f.assign(ret=100 * f.ret), m), "percentages"),
        (lambda f, m: (f.assign(ret=np.r_[-99.0, f.ret[1:]]), m), "total loss"),
        (lambda f, m: (f.assign(ret=np.r_[np.inf, f.ret[1:]]), m), "infinity in 'ret'"),
        (lambda f, m: (f.assign(ret="x"), m), "not numbers: 'ret'"),
        (lambda f, m: (f.assign(name=[None, *f.name[1:]]), m), "no name"),
        (lambda f, m: (f.assign(size=np.nan, value=np.nan), m), "70% missing"),
        (lambda f, m: (f.drop(columns="name"), m), "lacks 'name'"),
        (lambda f, m: (f.drop(columns=["size", "value"]), m), "needs a characteristic"),
        (lambda f, m: (f.iloc[:0], m), "no rows"),
        (lambda f, m: (f, m.iloc[1:]), "macro lacks 2000-01"),
        (lambda f, m: (f, m.assign(n=m.n.where(m.index != "2001-02"))), "NaN in column 'n' at 2001-02"),
        (lambda f, m: (f, pd.concat([m, m.iloc[:1]])), "duplicates"),
        (lambda f, m: (f, m.reset_index(drop=True)), "must give a month"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(tables, change, message):
    with pytest.raises(InputError, match=message):
        Panel(*change(*tables), **KEYS)


def test_bad_risk_free_rates_are_refused(tables):
    with pytest.raises(InputError, match="not percentages"):
        Panel(*tables, **KEYS, risk_free=pd.Series(0.4, MONTHS))
    with pytest.raises(InputError, match=r"risk_free .* lacks 2002-12"):
        Panel(*tables, **KEYS, risk_free=pd.Series(0.004, MONTHS[:-1]))


def test_padding_and_numbers_held_as_objects_change_nothing(tables):
    firms, macro = tables
    unlisted = pd.concat([firms[["date"]].drop_duplicates().assign(name=name) for name in "UVWXYZ"])
    odd = pd.concat([firms, unlisted]).astype({"size": object, "ret": object})
    plain, padded = (Panel(table, macro, **KEYS) for table in (firms, odd))
    pd.testing.assert_frame_equal(padded.cross_section("2001-01"), plain.cross_section("2001-01"))
    pd.testing.assert_frame_equal(padded.returns, plain.returns)


def test_a_slice_knows_no_later_macro_state_and_covariates_precede_their_returns(tables):
    firms, macro = tables
    part = Panel(firms, macro, **KEYS)[:"2001-06"]
    assert part.macro.equals(macro.loc[:"2001-06"])
    np.testing.assert_array_equal(part.covariates.loc[part.returns.index], part.states)


def test_a_target_alone_does_not_put_a_firm_in_the_cross_section(tables):
    firms, macro = tables
    unknown = firms[["date"]].drop_duplicates().assign(name="Z", ret=0.01)
    plain, wider = (Panel(table, macro, **KEYS) for table in (firms, pd.concat([firms, unknown])))
    pd.testing.assert_frame_equal(wider.cross_section("2001-01"), plain.cross_section("2001-01"))


def test_a_stray_cell_does_not_drop_a_characteristic(tables):
    firms, macro = tables
    text = firms.astype({"size": str}).assign(code="10")
    text.loc[text.index[3], "size"] = "."
    with pytest.raises(InputError, match=r"'size' holds numbers as text, beside '\.'"):
        Panel(text, macro, **KEYS)
    assert Panel(text.drop(columns="size"), macro, **KEYS).characteristics == ("value",)
