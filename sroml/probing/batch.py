"""A batch of states, with what each policy decided in them."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.errors import InputError, listing
from sroml.core.labels import as_array, as_table


class Decisions(NamedTuple):
    """A policy's answer: values (batch, n), their labels, and the forecasts behind them if it has any."""

    values: Tensor
    labels: pd.Index
    forecasts: Tensor | None = None


@runtime_checkable
class PolicyLike(Protocol):
    """What a quantity needs of its `Policy`."""

    @property
    def variables(self) -> Any: ...

    @property
    def labels(self) -> Any: ...

    @property
    def covariance(self) -> Any: ...

    @property
    def differentiable(self) -> bool | None: ...

    def _run(self, batch: Batch) -> Decisions: ...

    def __call__(self, states: Any) -> Any: ...


class Batch:
    """States (batch, k) in float64. It runs each policy once, however often a behaviour names it.

    `variables` names the columns, or is None if they go by position.
    """

    def __init__(self, states: Tensor, variables: pd.Index | None) -> None:
        self.states = states
        self.variables = None if isinstance(variables, pd.RangeIndex) else variables
        self._decided: dict[int, Decisions] = {}

    def decisions(self, policy: PolicyLike) -> Decisions:
        if id(policy) not in self._decided:
            self._decided[id(policy)] = policy._run(self)
        return self._decided[id(policy)]

    def columns(self, wanted: pd.Index | None, reader: str) -> Tensor:
        """The states' columns that `reader` asks for, in its order."""
        if wanted is None or (self.variables is not None and self.variables.equals(wanted)):
            return self.states
        if self.variables is None or isinstance(wanted, pd.RangeIndex):
            if self.states.shape[1] != len(wanted):
                raise InputError(
                    f"{reader} needs {len(wanted)} state variables ({listing(wanted)}), "
                    f"but the states have {self.states.shape[1]}."
                )
            return self.states
        positions = self.variables.get_indexer(wanted)
        if (positions < 0).any():
            raise InputError(
                f"{reader} needs the state variables {listing(wanted[positions < 0])}, but the states "
                f"or their prior have only {listing(self.variables, 12)}."
            )
        return self.states[:, torch.from_numpy(positions)]

    def check_finite(self, values: Tensor, source: str) -> Tensor:
        """Refuse NaN and infinity in values (batch, ...), showing the state that gave them."""
        # In NumPy, since torch would wake threads that then spin while compiled code needs the cores.
        if (finite := np.isfinite(values.detach().numpy())).all():
            return values
        row = int((~finite).reshape(len(values), -1).any(1).argmax())
        names = range(self.states.shape[1]) if self.variables is None else self.variables
        state = ", ".join(f"{name}={x:.6g}" for name, x in zip(names, self.states[row].tolist(), strict=True))
        raise InputError(
            f"{source} gave {'NaN' if values[row].isnan().any() else 'infinity'} at the state ({state}). "
            "Make it finite there, or leave such states out with prior.within(...)."
        )


def as_tensor(values: Any, name: str) -> Tensor:
    """float64 on the CPU, keeping a tensor's gradient."""
    if isinstance(values, Tensor):
        return values.to("cpu", torch.float64)
    return torch.from_numpy(as_array(values, name))


def on_states(states: Any, work: Callable[[Batch], tuple[Tensor, Any]]) -> Any:
    """Run `work` on a user's states, and answer in the form that they came in.

    `work` gives values (batch, n) with their labels, or values (batch,) with their name. A Series, a dict
    or a vector is one state, and its answer has no batch axis.
    """
    if isinstance(states, dict | pd.Series):
        answer = on_states(pd.Series(states).to_frame().T.infer_objects(), work).iloc[0]
        return answer if isinstance(answer, pd.Series) else float(answer)
    if isinstance(states, pd.DataFrame):
        table = as_table(states, "states")
        with torch.no_grad():
            values, labels = work(Batch(torch.tensor(table.to_numpy()), table.columns))
        if values.ndim == 1:
            return pd.Series(values.detach().numpy(), table.index, name=labels)
        return pd.DataFrame(values.detach().numpy(), table.index, labels)
    tensor = as_tensor(states, "states")
    if tensor.ndim not in (1, 2):
        raise InputError(f"states must have the shape (batch, variables), not {tuple(tensor.shape)}.")
    rows = torch.atleast_2d(tensor)
    as_table(rows, "states")
    values = work(Batch(rows, None))[0]
    values = values[0] if tensor.ndim == 1 else values
    return values.to(states.device) if isinstance(states, Tensor) else values.detach().numpy()
