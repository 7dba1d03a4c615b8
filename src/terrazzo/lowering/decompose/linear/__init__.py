"""Rules for linear systems and for factoring matrices."""

from dataclasses import astuple

from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo import lapack
from terrazzo.lowering.decompose.linear import householder, jacobi, lu, triangular
from terrazzo.lowering.decompose.linear.matrices import as_matrices, restored
from terrazzo.rewrite import RuleSet
from terrazzo.tensor import Tensor, expands, wrap

RULES = RuleSet(triangular.RULES)


@expands(RULES, hlo.CustomCall)
def replace_lapack_call(root: hlo.CustomCall, *inputs: Tensor) -> list[Tensor] | None:
    routine = lapack.routine_of(root)
    if routine is None:
        return None
    if isinstance(routine, lapack.Trsm):
        return wrap(hlo.TriangularSolve(*root.inputs, *astuple(routine)).results)
    if inputs[0].size == 0:
        return [output.like(0) for output in wrap(root.outputs)]
    results = _results(routine, as_matrices(inputs[0]), *inputs[1:])
    return list(map(restored, results, wrap(root.outputs)))


def _results(routine: lapack.Routine, a: Tensor, *others: Tensor) -> list[Tensor]:
    match routine:
        case lapack.Potrf(is_lower):
            return triangular.factor_in_place(a, is_lower)
        case lapack.Getrf():
            return lu.factor(a)
        case lapack.Geqrf():
            return householder.factor(a)
        case lapack.Orgqr():
            weights = others[0].reshape((a.shape[0], 1, others[0].shape[-1]))
            return [householder.product(a, weights.to(a.element), a.shape[2])]
        case lapack.Syevd(is_lower):
            return jacobi.eigenpairs(a, is_lower)
        case lapack.Gesdd(wants_vectors, is_full):
            values, *vectors, status = jacobi.singular_triples(a, is_full)
            return [a, values, *(x if wants_vectors else x.like(0) for x in vectors), status]
    raise NotImplementedError(routine)
