"""Which ops are expanded, and into which formulas."""

from collections.abc import Callable

from terrazzo import ir
from terrazzo.dialects import arith, math
from terrazzo.lowering.expand_math import algebraic, erf, exponential, power, trigonometric
from terrazzo.lowering.terms import Term
from terrazzo.rewrite import RuleSet, convert, m

FORMULAS: dict[type[ir.Operation], Callable[..., Term]] = {
    arith.RemF: algebraic.remainder,
    math.Atan2: trigonometric.atan2,
    math.Cbrt: algebraic.cbrt,
    math.Cos: trigonometric.cos,
    math.Erf: erf.erf,
    math.Erfc: erf.erfc,
    math.Exp: exponential.exp,
    math.Exp2: exponential.exp2,
    math.ExpM1: exponential.expm1,
    math.Log: exponential.log,
    math.Log1p: exponential.log1p,
    math.Log2: power.log2,
    math.PowF: power.power,
    math.Round: algebraic.round_half_away,
    math.Rsqrt: algebraic.rsqrt,
    math.Sin: trigonometric.sin,
    math.Tan: trigonometric.tan,
    math.Tanh: exponential.tanh,
}
# All of `math` that the emitters take.
PRIMITIVES = (
    *(math.AbsF, math.CopySign, math.Sqrt, math.Fma),
    *(math.Floor, math.Ceil, math.Trunc, math.RoundEven),
    *(math.Ctlz, math.CtPop),
)

RULES = RuleSet()


def _is_expandable(op: ir.Operation) -> bool:
    type = op.results[0].type
    is_flat = not isinstance(type, ir.ShapedType) or (
        isinstance(type, ir.VectorType) and type.rank == 1
    )
    return is_flat and ir.element_of(type) in (ir.f32, ir.f64)


@RULES.rule(m.op(tuple(FORMULAS)).where(_is_expandable))
def expand_function(root: ir.Operation) -> ir.Value:
    return FORMULAS[type(root)](*map(Term, root.operands)).value


def _is_legal(op: ir.Operation) -> bool:
    if op.name.startswith("math."):
        return isinstance(op, PRIMITIVES)
    return type(op) not in FORMULAS


def expand_math(module: ir.Operation) -> None:
    """Expands exp, log, pow, sin and the like into arithmetic on f32 and f64."""
    convert(module, RULES, _is_legal)
