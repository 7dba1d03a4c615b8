"""MLIR's text, in the generic and the custom form."""

from terrazzo.ir.notation import NOTATION
from terrazzo.text.parser import Argument, Parser, Use, parse, parse_attribute
from terrazzo.text.printer import Printer, to_text

# The other names above are for Terrazzo's own use.
__all__ = ["Parser", "Printer"]

NOTATION.to_text, NOTATION.parse = to_text, parse
