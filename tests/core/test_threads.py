import numpy as np
import pytest
import threadpoolctl

from sroml.core.threads import in_lanes, quiet_blas


@pytest.mark.parametrize("rows", [0, 1, 9, 10_001])
def test_lanes_cover_each_row_once(rows, monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: 4)
    visits = np.zeros(rows, dtype=int)
    in_lanes(lambda _, share: np.add(visits[share], 1, out=visits[share]), rows, 6000, length=1000)
    assert (visits == 1).all()


def test_the_last_of_overlapping_callers_gives_the_threads_back():
    pools = threadpoolctl.ThreadpoolController().select(threading_layer="pthreads")
    if not len(pools):
        pytest.skip("This NumPy's BLAS has no threads of its own.")
    with pools.limit(limits=2):
        with quiet_blas:
            with quiet_blas:
                pass
            assert {pool["num_threads"] for pool in pools.info()} == {1}
        assert {pool["num_threads"] for pool in pools.info()} == {2}
