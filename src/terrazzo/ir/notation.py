"""How an op is written and read. `terrazzo.text` supplies that, as it is a layer above.

Every class of op is declared through `terrazzo.define` or made by the parser, and either way
`terrazzo.text` has been imported first.
"""

from collections.abc import Callable
from typing import Any


class Notation:
    to_text: Callable[[Any, bool, bool], str]
    parse: Callable[[str, str, bool], Any]


NOTATION = Notation()
