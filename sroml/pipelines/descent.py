"""Gradient descent with early stopping: the one loop behind both ways to train a network."""

import copy
import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from sroml.core.errors import InputError
from sroml.core.progress import progress_bar


def descend(
    module: nn.Module,
    epoch: Callable[[], Iterable[Tensor]],
    validate: Callable[[], float],
    *,
    learning_rate: float,
    weight_decay: float,
    epochs: int,
    patience: int,
    progress: bool,
    least_epochs: int = 1,
    clip: float | None = None,
) -> tuple[float, ...]:
    """Take an AdamW step on each loss that `epoch` yields, and leave `module` at its best epoch.

    Returns the validation loss after each epoch.
    """
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, learning_rate, weight_decay=weight_decay, fused=True)
    history: list[float] = []
    best, best_state = 0, {}
    with progress_bar("Training", epochs, show=progress, unit="epoch") as bar:
        while len(history) < epochs and len(history) - best <= patience:
            with torch.enable_grad():
                for loss in epoch():
                    optimizer.zero_grad()
                    loss.backward()
                    if clip is not None:
                        nn.utils.clip_grad_norm_(parameters, clip, foreach=True)
                    optimizer.step()
            with torch.no_grad():
                history.append(validate())
            if not math.isfinite(history[-1]):
                raise InputError(
                    f"The predictor's validation loss is {history[-1]} after epoch {len(history)}. "
                    "Check that it gives finite forecasts, or lower its learning_rate."
                )
            if len(history) <= least_epochs or history[-1] < history[best]:
                best, best_state = len(history) - 1, copy.deepcopy(module.state_dict())
            bar.update()
    optimizer.zero_grad()
    module.load_state_dict(best_state)
    return tuple(history)
