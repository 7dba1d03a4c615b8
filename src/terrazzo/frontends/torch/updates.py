"""Has PyTorch write a few elements of a large input in place, as those of a key-value cache.

A program never writes its arguments. It would copy the whole tensor to update it, and PyTorch would
then copy the whole result back.
"""

import torch
from torch import fx

from terrazzo.frontends.torch.private import input_updates, statically_known_true

# Below this, the two copies cost less than leaving a program and starting another.
LEAST_BYTES = 2**19
PUT, PUT_IN_PLACE = torch.ops.aten.index_put.default, torch.ops.aten.index_put_.default


def update_inputs_in_place(graph: fx.Graph) -> None:
    """PyTorch still copies the result to the input, but a copy onto itself costs nothing."""
    for old, new in input_updates(graph):
        # Any other reader may want the old elements.
        if new.target is PUT and new.args[0] is old and len(old.users) == 1:
            example = new.meta["val"]
            if statically_known_true(example.numel() * example.itemsize >= LEAST_BYTES):
                new.target = PUT_IN_PLACE
