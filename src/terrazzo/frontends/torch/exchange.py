"""Passes tensors and numbers to programs, and tensors back."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from terrazzo import ir
from terrazzo.artifact import ArrayType
from terrazzo.frontends.torch.converters import ELEMENTS
from terrazzo.frontends.torch.options import Options
from terrazzo.frontends.torch.strided import Strided
from terrazzo.frontends.torch.weights import is_weight, uploaded
from terrazzo.runtime import Array, open_device
from terrazzo.runtime.array import Layout
from terrazzo.runtime.host import HOST_MEMORY
from terrazzo.runtime.memory import Bytes, Mapping
from terrazzo.support import Error
from terrazzo.support.sizes import MOST_SIZE


class _Geometry(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    layout: Layout
    needs_copy: bool


class Feed:
    """Makes one argument of a program from tensors of any size, in the order that it expects."""

    def __init__(self, form: Strided, type: ArrayType, options: Options) -> None:
        self._form, self._dtype = form, type.dtype
        self._device, self._trusts_versions = open_device(options.device), options.trust_versions
        self._is_host = self._device.memory is HOST_MEMORY
        # Most arguments are weights, which are the same at each call.
        self._seen: _Geometry | None = None
        self._last: tuple[int, Layout, Array] | None = None

    def __call__(self, tensor: torch.Tensor) -> object:
        seen = self._seen
        if seen is None or seen.shape != tensor.shape or seen.strides != tensor.stride():
            seen = self._seen = self._geometry(tensor)
        address, layout = tensor.data_ptr(), seen.layout
        # A gradient may have no memory since it is all zeros, or be lazily negated or conjugated.
        if seen.needs_copy or not address or tensor.is_neg() or tensor.is_conj():
            tensor = self._form.empty(tensor.shape).copy_(tensor)
        elif self._is_host:
            return self._in_place(address, layout)
        elif is_weight(tensor):
            data = _bytes(address, layout, tensor)
            return uploaded(tensor, data, layout, self._device, self._trusts_versions)
        return layout.view(_bytes(tensor.data_ptr(), layout, tensor))

    def _geometry(self, tensor: torch.Tensor) -> _Geometry:
        form = self._form
        if tensor.dtype is not form.dtype or tensor.ndim != len(form.order):
            raise Error(
                f"PyTorch traced a {form.dtype} tensor of rank {len(form.order)}, but got"
                f" {tensor.dtype} of rank {tensor.ndim}: check the fake kernels of custom ops"
            )
        in_memory = tensor.detach().permute(form.order)
        layout = Layout.of(ArrayType(tuple(in_memory.shape), self._dtype))
        return _Geometry(tensor.shape, tensor.stride(), layout, not in_memory.is_contiguous())

    def _in_place(self, address: int, layout: Layout) -> Array:
        """The array is only an address. The caller holds the tensor for as long as it is used."""
        last = self._last
        if last is None or last[0] != address or last[1] is not layout:
            buffer = HOST_MEMORY.borrow(_bytes(address, layout, None))
            last = self._last = address, layout, Array(self._device, layout, buffer)
        return last[2]


def host_values(tensor: torch.Tensor, form: Strided) -> NDArray[Any]:
    """With its axes in the order that a program sees, and where it is if it is dense."""
    dense = tensor.detach().permute(form.order).resolve_neg().contiguous()
    layout = Layout.of(ArrayType(tuple(dense.shape), ir.dtype_of(ELEMENTS[dense.dtype]).name))
    return layout.view(_bytes(dense.data_ptr(), layout, dense))


def _bytes(address: int, layout: Layout, owner: object) -> Bytes:
    if not layout.nbytes:
        return np.empty(0, np.uint8)
    return np.asarray(Mapping(address, layout.nbytes, owner, writable=False))


def as_size(sign: int, number: int) -> object:
    """An empty array whose first axis is the positive or the negative part of an integer."""
    if abs(number) > MOST_SIZE:
        raise Error(f"{number} is beyond the greatest size, {MOST_SIZE}")
    return np.empty((max(sign * number, 0), 0), np.int32)


def as_scalar(type: ArrayType, number: float) -> object:
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        raise Error(f"{number} does not fit in 64 bits")
    return np.array(number, type.dtype)


def to_tensor(array: Array, form: Strided) -> torch.Tensor:
    """Takes over a result's memory, which nothing else may use from now on."""
    values = np.asarray(array)
    shape = [0] * values.ndim
    for axis, size in zip(form.order, values.shape, strict=True):
        shape[axis] = size
    if not values.size:
        return form.empty(shape)
    data = np.asarray(Mapping(values.ctypes.data, values.nbytes, values, writable=True))
    storage = torch.from_numpy(data).untyped_storage()
    # Autograd would not let a caller write to a view.
    blank = torch.empty(0, dtype=form.dtype, device="cpu")
    return blank.set_(storage, 0, shape, form.strides_at(shape))
