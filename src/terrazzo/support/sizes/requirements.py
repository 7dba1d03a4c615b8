"""What must hold of a call's sizes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from terrazzo.support.sizes.algebra import Size, evaluate

_PLACEHOLDER = re.compile(r"\{([0-9]{1,4})\}")


@dataclass(frozen=True)
class Requirement:
    """It holds unless `margin` is negative."""

    margin: Size
    message: str  # `{0}` stands for the value of the first of `shown`, and so on.
    shown: tuple[Size, ...] = ()

    def fault(self, values: Mapping[str, int]) -> str | None:
        """The message, if it does not hold for these values of the symbols."""
        if evaluate(self.margin, values) >= 0:
            return None
        numbers = {str(n): str(evaluate(size, values)) for n, size in enumerate(self.shown)}
        return _PLACEHOLDER.sub(lambda match: numbers.get(match[1], match[0]), self.message)
