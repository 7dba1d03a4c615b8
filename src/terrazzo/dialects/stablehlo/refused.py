"""The ops that no device runs. They are known by name only so that an error can say why."""

from collections.abc import Iterable
from typing import ClassVar, Self

from terrazzo.define import Op
from terrazzo.text import Parser

SEVERAL_PROCESSES = "a program runs in one process, on one device"
_REASONS = {
    SEVERAL_PROCESSES: (
        "all_gather all_reduce all_to_all async_done async_start collective_broadcast "
        "collective_permute cross-replica-sum reduce_scatter"
    ),
    "data reaches a program only as arguments, and leaves only as results": (
        "infeed outfeed recv send"
    ),
}


class Refused(Op):
    reason: ClassVar[str]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        raise parser.error(f"'{cls.name}' is not supported: {cls.reason}", parser.op_start)

    def check_declaration(self) -> None:
        raise self.error(f"is not supported: {self.reason}")


def refuse(dialect: str, names: Iterable[str], reason: str) -> None:
    for name in names:
        members = {"reason": reason, "__doc__": f"Refused: {reason}."}
        type(name, (Refused,), members, name=f"{dialect}.{name}")


for _reason, _names in _REASONS.items():
    refuse("stablehlo", _names.split(), _reason)
