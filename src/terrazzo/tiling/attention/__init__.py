"""Online softmax: attention over any number of keys, in memory that is linear in it.

`matching` finds a softmax between two products, `blocking` makes it a loop over blocks of keys,
`skipping` finds the blocks that a mask rules out, and `fusing` puts the kernel in its place.
"""

import math

from terrazzo import ir
from terrazzo.dialects import math as math_ops
from terrazzo.dialects import tile
from terrazzo.dialects.tile.structure import contraction_of
from terrazzo.support.sizes import at_most, most
from terrazzo.tiling import spaces
from terrazzo.tiling.attention.fusing import fuse
from terrazzo.tiling.attention.matching import match_attention
from terrazzo.tiling.families import family_of
from terrazzo.tiling.outlining import Kernels

__all__ = ["fuse_attention"]

# Fusion leaves no more maps than this between a softmax's exponential and its product.
_MOST_MAPS = 4


def fuse_attention(module: ir.Operation) -> None:
    """Makes one kernel of each long softmax and the products around it, which stores no scores."""
    stages, family = spaces.free_stages(module), family_of(module)
    longest, kernels = family.granularity.longest_softmax, Kernels(module)
    long = [s for s in stages if isinstance(s, tile.Reduce) and _may_be_long(s, longest)]
    candidates = [s for s in long if contraction_of(s) and _follows_exp(s, _MOST_MAPS)]
    for stage in candidates:
        if not stage.erased and (found := match_attention(stage)):
            fuse(found, kernels, family)
    if candidates:
        spaces.simplify_spaces(module)


def _may_be_long(stage: tile.Reduce, longest: int) -> bool:
    """Online softmax needs a key: over none, it would divide by an empty sum."""
    keys = math.prod(stage.over)
    return most(keys) > longest and at_most(1, keys)


def _follows_exp(stage: tile.Stage, depth: int) -> bool:
    """A quick test, which spares most products the matching."""
    if any(isinstance(op, math_ops.Exp) for op in stage.body):
        return True
    sources = {load.source.op for load in stage.loads} if depth else ()
    return any(isinstance(op, tile.Map) and _follows_exp(op, depth - 1) for op in sources)
