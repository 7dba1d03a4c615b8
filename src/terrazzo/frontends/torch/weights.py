"""Keeps copies of a model's weights on a device with memory of its own, and keeps them fresh."""

from collections.abc import Hashable
from typing import NamedTuple

import torch

from terrazzo.frontends.torch.checksum import checksum
from terrazzo.frontends.torch.private import is_parameter_or_buffer, version_of
from terrazzo.runtime import Array, Device
from terrazzo.runtime.array import Layout
from terrazzo.runtime.memory import Bytes
from terrazzo.support.finalizers import on_death


class _Upload(NamedTuple):
    stamp: Hashable
    array: Array


# By the id of their storage. They go when it does.
_uploads: dict[int, dict[Hashable, _Upload]] = {}


def is_weight(tensor: torch.Tensor) -> bool:
    """Whether it is a module's parameter or buffer, or a view of one."""
    # The backward pass gets detached views.
    return is_parameter_or_buffer(tensor) or id(tensor.untyped_storage()) in _uploads


def uploaded(
    tensor: torch.Tensor, data: Bytes, layout: Layout, device: Device, trusts_version: bool
) -> Array:
    """Only its bytes show every change to a tensor.

    Its version misses writes through `.data` or NumPy, and those of some of PyTorch's own kernels.
    """
    is_counted = trusts_version and not tensor.is_inference()
    stamp = version_of(tensor) if is_counted else checksum(data)
    storage = tensor.untyped_storage()
    if id(storage) not in _uploads:
        on_death(storage, _uploads.pop, id(storage), None)
    known = _uploads.setdefault(id(storage), {})
    key = device, tensor.storage_offset(), layout
    if key not in known or known[key].stamp != stamp:
        known[key] = _Upload(stamp, device.store(layout.view(data)))
    return known[key].array
