"""LLVM IR that computes sizes in 64 bits, never traps, and tells whether anything overflowed."""

import operator
from collections.abc import Callable, Mapping

from terrazzo.artifact.formulas import Formulas, Instruction, Opcode, Operand
from terrazzo.support.sizes import Size, Symbol, most
from terrazzo.targets.cpu.writer import Writer

_LEAST, _MOST = -(2**63), 2**63 - 1
_APPLY: dict[Opcode, Callable[[int, int], int]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": lambda a, b: a // max(b, 1),
    "min": min,
    "max": max,
}


class SizeWriter(Writer):
    """A function of one block, in which `%sizes` points to the symbols' values, in their ranges."""

    def __init__(self, symbols: Mapping[str, Symbol]) -> None:
        super().__init__()
        self.overflows = "false"  # Whether any of the sizes so far is wrong.
        self._formulas = Formulas(symbols)
        self._written = 0
        self._texts: list[str] = []  # For each register, and likewise the next.
        self._ranges: list[tuple[int, int]] = []
        for position, each in enumerate(symbols.values()):
            self._texts.append(self.compute(f"load i64, ptr {self.slot('%sizes', position)}"))
            self._ranges.append((0, min(most(each.high), _MOST)))

    def slot(self, table: str, position: int) -> str:
        return self.compute(f"getelementptr inbounds i64, ptr {table}, i64 {position}")

    def value(self, size: Size) -> str:
        operand, instructions = self._formulas.add(size), self._formulas.instructions
        if self._written < len(instructions):
            for instruction in list(instructions)[self._written :]:
                self._write(instruction)
            self._written = len(instructions)
        return self._text(operand)

    def _text(self, operand: Operand) -> str:
        if not isinstance(operand, int):
            return self._texts[operand.number]
        if not _LEAST <= operand <= _MOST:
            self.overflows, operand = "true", 0
        return str(operand)

    def _write(self, instruction: Instruction) -> None:
        """Only an instruction whose operands' ranges allow an overflow is checked for one."""
        opcode, *operands = instruction
        left, right = map(self._text, operands)
        first, second = ((x, x) if isinstance(x, int) else self._ranges[x.number] for x in operands)
        corners = [_APPLY[opcode](a, b) for a in first for b in second]
        low, high = min(corners), max(corners)
        if opcode == "floordiv":
            text = self._floor_quotient(left, right, is_natural=first[0] >= 0)
        elif opcode in ("min", "max"):
            text = self.compute(f"call i64 @llvm.s{opcode}(i64 {left}, i64 {right})")
        elif low >= _LEAST and high <= _MOST:
            text = self.compute(f"{opcode} i64 {left}, {right}")
        else:
            text = self._checked(opcode, left, right)
        self._texts.append(text)
        self._ranges.append((max(low, _LEAST), min(high, _MOST)))

    def _floor_quotient(self, dividend: str, divisor: str, is_natural: bool) -> str:
        divisor = self.compute(f"call i64 @llvm.smax(i64 {divisor}, i64 1)")
        if is_natural:
            return self.compute(f"udiv i64 {dividend}, {divisor}")
        # For a negative x, the floor of x / d is the complement of ~x / d.
        sign = self.compute(f"ashr i64 {dividend}, 63")
        natural = self.compute(f"xor i64 {dividend}, {sign}")
        return self.compute(f"xor i64 {self.compute(f'udiv i64 {natural}, {divisor}')}, {sign}")

    def _checked(self, opcode: str, left: str, right: str) -> str:
        pair = self.compute(
            f"call {{i64, i1}} @llvm.s{opcode}.with.overflow(i64 {left}, i64 {right})"
        )
        flag = self.compute(f"extractvalue {{i64, i1}} {pair}, 1")
        self.overflows = self.compute(f"or i1 {self.overflows}, {flag}")
        return self.compute(f"extractvalue {{i64, i1}} {pair}, 0")
