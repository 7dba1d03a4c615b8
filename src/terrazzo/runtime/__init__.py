"""Devices, the arrays on them, and the programs that they run."""

from terrazzo.runtime import pickling  # noqa: F401
from terrazzo.runtime.array import Array
from terrazzo.runtime.device import Device
from terrazzo.runtime.devices import list_devices, load, open_device, to_device
from terrazzo.runtime.program import Program
from terrazzo.runtime.reference import wrap_function

__all__ = [
    "Array",
    "Device",
    "Program",
    "list_devices",
    "load",
    "open_device",
    "to_device",
    "wrap_function",
]
