"""A device called "sim", whose tensors compute on the CPU but follow a GPU's rules.

It refuses to mix them with the CPU's, has no float64 (as Apple's MPS has none), and notes each
place that waits for a value. Unlike meta tensors they hold numbers, so a whole fit runs. Importing
this module changes torch for good, so only a process of its own may.
"""

import collections
import traceback

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
reads = collections.Counter()  # by "file:line" of arpo

_COPIES = (aten.copy_, aten._to_copy)
_TAKE_CPU_INDICES = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
# The host needs their answer, or the size of it.
_WAIT = (
    *(aten._local_scalar_dense, aten.equal, aten.is_nonzero, aten.nonzero, aten.masked_select),
    *(aten._unique2, aten.unique_dim, aten.unique_consecutive, aten.bincount),
)


class _Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)


backend_registration._setup_privateuseone_for_python_backend("sim", _Backend())
DEVICE = torch.device("sim", 0)


def _note_a_read():
    frames = [frame for frame in traceback.extract_stack() if "/arpo/" in frame.filename]
    if frames:
        reads[f"{frames[-1].filename.rpartition('/arpo/')[2]}:{frames[-1].lineno}"] += 1


def _refuse_float64(dtype):
    if dtype in (torch.float64, torch.complex128):
        raise TypeError(f"The device has no {dtype}.")


class Simulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        _refuse_float64(values.dtype)
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, **layout, dtype=values.dtype, device=DEVICE
        )
        tensor.values_ = values
        return tensor

    def __tensor_flatten__(self):
        return ["values_"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return Simulated(inner["values_"])

    def __repr__(self):
        return f"Simulated({self.values_})"

    def __format__(self, spec):
        return format(self.cpu(), spec)

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.values_ = other.values_

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, *args, **(kwargs or {}))


def _run(op, *args, **kwargs):
    kind = op.overloadpacket
    tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
    checked = [args[0], *args[2:3]] if kind in _TAKE_CPU_INDICES else tensors
    is_on_cpu = kind in _TAKE_CPU_INDICES and args[0].is_cpu
    if kind not in _COPIES and (is_on_cpu or any(x.is_cpu and x.ndim for x in checked)):
        raise RuntimeError(f"{op} got tensors on both the CPU and the device.")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{op} got the CPU's generator for the device.")
    leaves = (kwargs.get("device") or DEVICE).type == "cpu" or (
        kind is aten.copy_ and args[0].is_cpu
    )
    masks = args[1] if kind in _TAKE_CPU_INDICES else ()
    has_mask = any(isinstance(x, Simulated) and x.dtype == torch.bool for x in masks)
    if kind in _WAIT or has_mask or (leaves and kind in _COPIES):
        _note_a_read()

    def on_cpu(value):
        if isinstance(value, torch.device):
            return torch.device("cpu")
        return value.values_ if isinstance(value, Simulated) else value

    if kind is aten._to_copy:
        kwargs["non_blocking"] = False
    out = op(*tree_map(on_cpu, args), **tree_map(on_cpu, kwargs))
    if leaves:
        _refuse_float64(out.dtype)  # MPS converts a tensor before it copies it
        return out
    out = tree_map(lambda value: Simulated(value) if torch.is_tensor(value) else value, out)
    return return_and_correct_aliasing(op, args, kwargs, out)


_library = torch.library.Library("aten", "IMPL")
_RANGES = (aten.arange.default, aten.arange.start, aten.arange.start_step)
_EMPTIES = (aten.empty.memory_format, aten.empty_strided.default)
for _op in (*_EMPTIES, *_RANGES, aten.eye.default, aten.tril_indices.default):
    _library.impl(_op, lambda *args, op=_op, **kwargs: _run(op, *args, **kwargs), "PrivateUse1")


def _copy(source, target, non_blocking=False):
    """`torch.tensor` fills a new tensor without asking its class."""
    target.values_.copy_(source)
    return target


_library.impl("_copy_from", _copy, "PrivateUse1")
