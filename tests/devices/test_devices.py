import subprocess
import sys
from pathlib import Path


def test_work_follows_the_model_to_another_device():
    command = [sys.executable, "-m", "tests.devices.agreement"]
    finished = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert finished.stdout == "They agree.\n", finished.stderr
