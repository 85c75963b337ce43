import threading
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
import torch

import sroml as sr

GRID = {"seed": range(3), "scale": [0.5, 2.0]}


def study(seed, scale):
    draws = scale * np.random.default_rng(seed).normal(size=(200, 200))
    return {"trace": np.trace(draws @ draws), "threads": torch.get_num_threads()}


def test_every_combination_is_one_row_in_order():
    table = sr.sweep(lambda a, b: a * b, {"a": [1, 2], "b": np.array([10, 20])})
    assert table.columns.tolist() == ["a", "b", "result", "error"]
    assert table[["a", "b", "result"]].to_numpy().tolist() == [
        [1, 10, 10],
        [1, 20, 20],
        [2, 10, 20],
        [2, 20, 40],
    ]
    assert table.error.isna().all()


def test_jobs_can_be_listed_and_values_labelled():
    listed = [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    for grid in (listed, pd.DataFrame(listed)):
        assert sr.sweep(lambda a, b: a + b, grid).result.tolist() == [3, 7]
    table = sr.sweep(lambda rule: pd.Series({"rule": rule([1, 5])}), {"rule": {"low": min, "high": max}})
    assert table.set_index("rule").result_rule.to_dict() == {"low": 1, "high": 5}


@pytest.mark.parametrize(
    "result", [pd.DataFrame({"x": [1, 2]}), np.eye(2), torch.ones(2), (1, 2), sr.Simplex()]
)
def test_any_result_fills_one_cell(result):
    table = sr.sweep(lambda a: result, {"a": [0, 1]})
    assert [type(cell) for cell in table.result] == [type(result)] * 2


def test_results_do_not_depend_on_the_workers():
    torch.set_num_threads(2)
    try:
        here = sr.sweep(study, GRID)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert (here.threads == 1).all()
    pd.testing.assert_frame_equal(sr.sweep(lambda **inputs: study(**inputs), GRID), here, check_exact=True)
    with joblib.parallel_config("threading"):
        pd.testing.assert_frame_equal(sr.sweep(study, GRID, n_jobs=3), here, check_exact=True)


def test_a_result_that_cannot_travel_fails_its_own_job():
    with pytest.warns(sr.SromlWarning, match="x=1: TypeError"):
        assert sr.sweep(lambda x: threading.Lock() if x else 5, {"x": [0, 1]}).result[0] == 5


def test_warnings_name_their_job_even_from_the_cache(tmp_path):
    def job(x):
        if x:
            warnings.warn("not converged", sr.ConvergenceWarning, stacklevel=1)

    for _ in range(2):
        with pytest.warns(sr.ConvergenceWarning, match="With x=1: not converged"):
            sr.sweep(job, {"x": [0, 1]}, cache=tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"function": 3}, "needs a function"),
        ({"grid": {"y": [1]}}, "cannot be called with 'y'"),
        ({"grid": {"x": "abc"}}, r"write \['abc'\]"),
        ({"grid": {"x": []}}, "at least 1"),
        ({"grid": [1, 2]}, "must name its arguments"),
        ({"grid": dict.fromkeys("xyz", range(1000))}, "at most 1,000,000"),
        ({"n_jobs": 0}, "cannot be 0"),
        ({"cache": True}, "must name a folder"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(sr.InputError, match=message):
        sr.sweep(**{"function": lambda x: x, "grid": {"x": [1]}} | changes)
