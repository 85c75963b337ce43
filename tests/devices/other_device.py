"""A second torch device that computes on the CPU. Like a GPU, it refuses NumPy and tensors from elsewhere.

Importing this registers the device for good, so only a process of its own may do so.
"""

from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "elsewhere"
_setup_privateuseone_for_python_backend(NAME)
aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}  # these take CPU indices


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        remote = cls._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), inner.storage_offset(), dtype=inner.dtype, device=f"{NAME}:0"
        )
        remote.inner = inner
        return remote

    def tolist(self):
        return self.inner.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        return run(operation, *arguments, **options or {})


def run(operation, *arguments, **options):
    kind = operation.overloadpacket
    given = tree_leaves((arguments[0], arguments[2:]) if kind in INDEXING else (arguments, options))
    strays = [t for t in given if isinstance(t, torch.Tensor) and not isinstance(t, Remote) and t.ndim]
    if (strays and kind is not aten.copy_) or options.get("generator"):
        raise RuntimeError(f"{operation} mixes devices")
    leaves = (options.get("device") or torch.device(NAME)).type == "cpu"
    options = {**options, "device": torch.device("cpu")} if "device" in options else options
    inner, inner_options = tree_map_only(Remote, lambda t: t.inner, (arguments, options))
    result = operation(*inner, **inner_options)
    if kind.__name__.endswith("_"):
        return arguments[0]
    return result if leaves else tree_map_only(torch.Tensor, Remote, result)


library = torch.library.Library("_", "IMPL")
library.fallback(run, "PrivateUse1")
# The fallback cannot serve torch.tensor(), nor factories that resize an empty tensor.
operations = torch.library.Library("aten", "IMPL")
for factory in (aten.empty_strided, aten.arange, aten.eye, aten.copy_):
    for name in {"default", "start", "start_step", "m"} & set(factory.overloads()):
        operations.impl(getattr(factory, name), partial(run, getattr(factory, name)), "PrivateUse1")
