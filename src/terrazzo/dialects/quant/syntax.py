"""Reads the quantized types."""

import re

from terrazzo import ir
from terrazzo.define import kinds
from terrazzo.dialects.quant.types import AnyType, CalibratedType, Storage, UniformType, check_scale
from terrazzo.support.limits import check_rank
from terrazzo.text import Parser

_STORAGE = re.compile(r"(?:s?i|(ui?))([0-9]{1,9})\b")


def _parse_storage(parser: Parser) -> Storage:
    name = parser.require(parser.accept_match(_STORAGE), "a storage type such as i8 or u8", False)
    whole = Storage.of(ir.IntegerType(int(name[2]), "u" if name[1] else ""))
    if not parser.accept("<"):
        return whole
    low, high = _parse_pair(parser)
    parser.expect(">")
    return Storage(whole.type, low, high)


def _parse_pair(parser: Parser) -> tuple[int, int]:
    first = kinds.I64.parse(parser)
    parser.expect(":")
    return first, kinds.I64.parse(parser)


def _parse_expressed(parser: Parser) -> ir.FloatType:
    start, type = parser.position, parser.parse_type()
    if not isinstance(type, ir.FloatType):
        raise parser.error(f"expected a float type, but found {type}", start)
    return type


def _parse_float(parser: Parser) -> float:
    return parser.parse_number(ir.f64).value


@kinds.parses("!quant.any")
def _parse_any(parser: Parser) -> AnyType:
    parser.expect("<")
    type = AnyType(_parse_storage(parser), _parse_expressed(parser) if parser.accept(":") else None)
    parser.expect(">")
    return type


@kinds.parses("!quant.calibrated")
def _parse_calibrated(parser: Parser) -> CalibratedType:
    parser.expect("<")
    expressed = _parse_expressed(parser)
    parser.expect("<")
    low = _parse_float(parser)
    parser.expect(":")
    high = _parse_float(parser)
    parser.expect(">", ">")
    return CalibratedType(expressed, low, high)


@kinds.parses("!quant.uniform")
def _parse_uniform(parser: Parser) -> UniformType:
    parser.expect("<")
    storage = _parse_storage(parser)
    parser.expect(":")
    expressed, axis, blocks = _parse_expressed(parser), None, None
    if parser.accept(":"):
        if parser.peek("{"):
            blocks = tuple(parser.parse_list(lambda: _parse_pair(parser), "{}"))
        else:
            axis = kinds.I32.parse(parser)
    parser.expect(",")
    scales: list[float] = []
    zero_points: list[int] = []

    def parse_parameters() -> tuple[int, ...]:
        start = parser.position
        scales.append(_parse_float(parser))
        zero_points.append(kinds.I64.parse(parser) if parser.accept(":") else 0)
        with parser.errors_at(start):
            check_scale(scales[-1], expressed)
        return ()

    def parse_grid(depth: int) -> tuple[int, ...]:
        """Returns its shape."""
        check_rank(depth)
        shapes = parser.parse_list(lambda: parse_item(depth), "{}", least=1)
        if len(set(shapes)) > 1:
            raise parser.error("these lists of scales differ in shape")
        return len(shapes), *shapes[0]

    def parse_item(depth: int) -> tuple[int, ...]:
        return parse_grid(depth + 1) if axis is None and parser.peek("{") else parse_parameters()

    shape = parse_parameters() if axis is None and blocks is None else parse_grid(1)
    parser.expect(">")
    counts = () if blocks is None else shape
    return UniformType(storage, expressed, tuple(scales), tuple(zero_points), axis, blocks, counts)
