import re
from pathlib import Path

import numba
import numpy as np
import pytest

import sroml
from sroml.core.views import take_columns, take_rows, view


def test_views_index_as_numpy_does():
    @numba.njit
    def double_a_block(array):
        block = take_columns(take_rows(view(array)[1], 1, 2), 2, 3)
        for i in range(len(block)):
            for j in range(block.shape[1]):
                block[i, j] += block[i][j]

    given, expected = (np.arange(48.0).reshape(2, 4, 6) for _ in range(2))
    double_a_block(given)
    expected[1, 1:3, 2:5] *= 2
    np.testing.assert_array_equal(given, expected)
    with pytest.raises(numba.TypingError):
        double_a_block(given.T)


def test_no_private_option_of_numba_is_used():
    """Ruff keeps out imports of numba.core. These need no import."""
    private = re.compile(r"\b_nrt\b|no_c(python|func)_wrapper|context\.(make_array|compile_internal|nrt)")
    files = Path(sroml.__file__).parent.rglob("*.py")
    assert not [file for file in files if private.search(file.read_text("utf-8"))]
