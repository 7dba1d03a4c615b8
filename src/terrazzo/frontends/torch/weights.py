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

# A model may take a new view of a weight at each call, as of a table by position. So the views of
# one storage get room for this many copies of it: enough for the whole, and for its parts.
COPIES = 2
MOST_VIEWS = 4096  # Small views cost more than their bytes.


class _Upload(NamedTuple):
    stamp: Hashable
    nbytes: int
    array: Array


# By the id of their storage. They go when it does. The view that was used last comes last.
_uploads: dict[int, dict[Hashable, _Upload]] = {}


def is_weight(tensor: torch.Tensor) -> bool:
    """Whether it is a module's parameter or buffer, or a view of one."""
    # The backward pass gets detached views.
    return is_parameter_or_buffer(tensor) or id(tensor.untyped_storage()) in _uploads


def is_counted(tensor: torch.Tensor, trusts_version: bool) -> bool:
    """Whether to go by a tensor's version. Only its bytes show every change to it.

    Its version misses writes through `.data` or NumPy, and those of some of PyTorch's own kernels.
    """
    return trusts_version and not tensor.is_inference()


def uploaded(
    tensor: torch.Tensor, data: Bytes, layout: Layout, device: Device, trusts_version: bool
) -> Array:
    stamp = version_of(tensor) if is_counted(tensor, trusts_version) else checksum(data)
    storage = tensor.untyped_storage()
    if id(storage) not in _uploads:
        on_death(storage, _uploads.pop, id(storage), None)
    known = _uploads.setdefault(id(storage), {})
    key = device, tensor.storage_offset(), layout
    upload = known.pop(key, None)
    if upload is None or upload.stamp != stamp:
        _make_room(known, COPIES * storage.nbytes() - layout.nbytes)
        upload = _Upload(stamp, layout.nbytes, device.store(layout.view(data)))
    known[key] = upload
    return upload.array


def _make_room(known: dict[Hashable, _Upload], budget: int) -> None:
    """Forgets the views that were used longest ago, until the rest fit."""
    for count, (key, upload) in enumerate(reversed(known.copy().items()), 1):
        budget -= upload.nbytes
        if budget < 0 or count >= MOST_VIEWS:
            known.pop(key, None)
