"""Random streams made from a seed, so that global generators are left alone."""

import zlib

import numpy as np
import torch

from sroml.core.errors import check_count


def numpy_stream(seed: int, *purpose: str | int) -> np.random.Generator:
    """A generator that is independent of every other purpose's under the same seed."""
    keys = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in purpose]
    return np.random.default_rng(np.random.SeedSequence(check_count(seed, "seed", least=0), spawn_key=keys))


def torch_stream(seed: int, *purpose: str | int) -> torch.Generator:
    """`numpy_stream` for torch. It draws on the CPU, so that every device sees the same numbers."""
    return torch.Generator().manual_seed(int(numpy_stream(seed, *purpose).integers(2**63)))
