import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # the test workers already fill the cores


@pytest.fixture(scope="session")
def data_folder():
    folder = Path(os.environ.get("SROML_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"needs the real data; set SROML_DATA (looked in {folder})")
    return folder
