"""The discrete Fourier transform."""

from terrazzo import ir
from terrazzo.define import Attr, Operand, Result, kinds
from terrazzo.dialects.stablehlo.attributes import enumeration
from terrazzo.dialects.stablehlo.base import COMPLEX, Checked, tensor_of
from terrazzo.dialects.stablehlo.claims import same_shape
from terrazzo.dialects.stablehlo.elementwise import INEXACT
from terrazzo.ir import Trait


class Fft(Checked, name="stablehlo.fft", traits=(Trait.PURE,)):
    """Transforms the last one to three dimensions. An inverse divides by the number of points.

    RFFT takes real numbers, and gives the first half of the last dimension, which fixes the rest.
    IRFFT undoes that.
    """

    operand = Operand(tensor_of(INEXACT))
    fft_type = Attr(enumeration("fft_type", "FFT", "IFFT", "RFFT", "IRFFT"))
    fft_length = Attr(kinds.SIZES)
    result = Result(tensor_of(INEXACT))
    syntax = """$operand `,` `type` `=` $fft_type `,` `length` `=` $fft_length attr-dict
        `:` functional-type(operands, results)"""

    def verify_sized(self) -> None:
        sides = [("its operand", self.operand), ("its result", self.result)]
        (what, signal), (other, spectrum) = sides[::-1] if self.fft_type == "IRFFT" else sides
        shape, element, count = signal.shaped.shape, signal.shaped.element, len(self.fft_length)
        if not 1 <= count <= 3:
            raise self.error(f"transforms 1 to 3 dimensions, not {count}")
        if not same_shape(shape[-count:], self.fft_length):
            raise self.error(
                f"needs the shape of {what} to end with {list(self.fft_length)},"
                f" but it is {signal.type}"
            )
        if self.fft_type in ("RFFT", "IRFFT"):
            if element not in (ir.f32, ir.f64):
                raise self.error(f"needs {what} to hold f32 or f64, but it is {signal.type}")
            length = self.fft_length[-1]
            element, shape = ir.ComplexType(element), (*shape[:-1], length and length // 2 + 1)
        elif not COMPLEX.test(element):
            raise self.error(f"needs {what} to hold complex numbers, but it is {signal.type}")
        self.check_element(other, spectrum, element)
        self.check_shape(other, spectrum, shape)
