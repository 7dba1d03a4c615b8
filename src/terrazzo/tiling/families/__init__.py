"""The kinds of worker that run tiles. Each answers the scheduler's questions in its own way."""

import pkgutil
from functools import cache

from terrazzo import ir
from terrazzo.artifact import Target
from terrazzo.artifact.backends import backend_of
from terrazzo.passes.target import target_of
from terrazzo.tiling.families.base import Distribution, Family
from terrazzo.tiling.families.invocation import InvocationFamily
from terrazzo.tiling.families.thread import ThreadFamily
from terrazzo.tiling.families.workgroup import WorkgroupFamily

__all__ = ["Distribution", "Family", "ThreadFamily", "family_for", "family_of", "shader_family"]


def shader_family(target: Target) -> Family:
    return WorkgroupFamily(target) if target.threads > 1 else InvocationFamily(target)


@cache
def family_for(target: Target) -> Family:
    family: Family = pkgutil.resolve_name(backend_of(target).families)(target)
    return family


def family_of(op: ir.Operation) -> Family:
    """That of the target of the module around `op`."""
    return family_for(target_of(op))
