"""Online softmax: attention over any number of keys, in memory that is linear in it.

`matching` finds a softmax between two products, `blocking` makes it a loop over blocks of keys,
`skipping` finds the blocks that a mask rules out, and `fusing` puts the kernel in its place.
"""

import math

from terrazzo import ir
from terrazzo.dialects import tile
from terrazzo.tiling import spaces, tuning
from terrazzo.tiling.attention.fusing import fuse
from terrazzo.tiling.attention.matching import is_maximum, match_attention
from terrazzo.tiling.families import family_of
from terrazzo.tiling.outlining import Kernels

__all__ = ["fuse_attention"]


def fuse_attention(module: ir.Operation) -> None:
    """Makes one kernel of each long softmax and the products around it, which stores no scores."""
    long = [s for s in spaces.free_stages(module) if math.prod(s.over) > tuning.LONGEST_SOFTMAX]
    lengths = {math.prod(stage.over) for stage in long if is_maximum(stage)}
    if not lengths:
        return
    kernels, family = Kernels(module), family_of(module)
    for stage in long:
        keys = math.prod(stage.over)  # The softmax has one more if it has a sink.
        is_candidate = not stage.erased and not lengths.isdisjoint((keys, keys + 1))
        if is_candidate and isinstance(stage, tile.Reduce) and (found := match_attention(stage)):
            fuse(found, kernels, family)
    spaces.simplify_spaces(module)
