import numpy as np
import pytest
from compiler.engines import ENGINES

from terrazzo.runtime import open_device


@pytest.fixture(params=ENGINES)
def engine(request, monkeypatch):
    """Its results and workspaces start as NaNs. Here they would be zeros, but not on a GPU."""
    device, _ = ENGINES[request.param]
    if device == "vulkan":
        request.getfixturevalue("vulkan")
    memory = open_device(device).memory
    allocate = memory.allocate

    def allocate_spoilt(size, *room):
        buffer = allocate(size, *room)
        memory.write(buffer, np.full(size, 0xFF, np.uint8))
        return buffer

    monkeypatch.setattr(memory, "allocate", allocate_spoilt)
    return request.param
