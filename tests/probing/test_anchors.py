import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sroml as sr

MONTHS = pd.period_range("2020-01", periods=3, freq="M")
PRIOR = sr.GaussianPrior({"x": 0, "y": 0}, np.eye(2))


def probe(month, sign=1):
    """x drives January and y February; in March the behaviour cannot happen."""
    policy = sr.Policy(lambda states: sign * states[:, [month.month == 1, month.month != 1]].tanh())
    return sr.Probe(policy.weight(0) >= (2 if month.month == 3 else np.tanh(2)), PRIOR)


def test_drivers_probabilities_and_unreachable_months_are_found():
    timeline = sr.explain_months(probe, MONTHS, {"long": 1, "short": -1})
    months, table = timeline.months, timeline.table.set_index(["pipeline", "month", "variable"])
    assert list(months.driver) == 2 * ["x", "y", "y"]
    assert list(months.verdict) == 2 * ["reached", "reached", "unreachable"]
    assert np.allclose(months.probability, 2 * [stats.norm.sf(2), stats.norm.sf(2), 0], rtol=0.15)
    assert table.from_prior["long", MONTHS[0], "x"] > 2 > -2 > table.from_prior["short", MONTHS[0], "x"]
    assert "unreachable in 1" in repr(timeline)
    assert np.allclose(
        timeline.plot().axes[0].images[0].get_array().max(0), table.from_prior["long"].unstack().max(axis=1)
    )


def test_a_mapping_gives_the_same_table_as_a_function():
    mapped = sr.explain_months({str(month): probe(month) for month in MONTHS[:2]})
    assert mapped.table.equals(sr.explain_months(probe, MONTHS[:2]).table)


def test_a_failing_month_loses_no_other():
    with pytest.warns(sr.SromlWarning):
        timeline = sr.explain_months(
            {"2020-01": probe(MONTHS[0]), "2020-02": sr.Probe(lambda s: s[:, 0].log(), PRIOR)}
        )
    assert list(timeline.table.month.unique()) == [MONTHS[0]]
    assert list(timeline.failures.month) == [MONTHS[1]] and "NaN" in timeline.failures.error.iloc[0]


@pytest.mark.parametrize(
    "arguments", [(probe,), (probe, []), (probe, ["2020-01", 202001]), ({"soon": None},)]
)
def test_bad_input_is_refused(arguments):
    with pytest.raises(sr.InputError):
        sr.explain_months(*arguments)
