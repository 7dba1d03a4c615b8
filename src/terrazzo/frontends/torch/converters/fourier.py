"""Fourier transforms."""

from collections.abc import Sequence

from terrazzo import nn
from terrazzo.frontends.torch.converters.table import Call, converts
from terrazzo.support.sizes import Symbolic
from terrazzo.tensor import Tensor, real_type, scalar


def _transform(x: Tensor, axis: int, kind: str, length: int, scaling: int) -> Tensor:
    """The scalings divide by 1, the root of the length, or the length."""
    y = nn.fft(x, axis, kind, length)
    exponent = kind.startswith("I") - scaling / 2  # An inverse has divided by the length already.
    if exponent and isinstance(length, Symbolic):
        return y * (scalar(length, real_type(y.element)) ** exponent).to(y.element)
    return y * length**exponent if exponent else y


@converts("_fft_c2c", takes_complex=True)
def complex_fft(
    call: Call, x: Tensor, axes: Sequence[int], scaling: int, is_forward: bool
) -> Tensor:
    for axis in axes:
        x = _transform(x, axis, "FFT" if is_forward else "IFFT", x.shape[axis], scaling)
    return x


@converts("_fft_r2c", takes_complex=True)
def real_fft(
    call: Call, x: Tensor, axes: Sequence[int], scaling: int, is_one_sided: bool
) -> Tensor:
    if not is_one_sided:
        return complex_fft(call, x.to(call.element), axes, scaling, is_forward=True)
    x = _transform(x, axes[-1], "RFFT", x.shape[axes[-1]], scaling)
    return complex_fft(call, x, axes[:-1], scaling, is_forward=True)


@converts("_fft_c2r", takes_complex=True)
def inverse_real_fft(
    call: Call, x: Tensor, axes: Sequence[int], scaling: int, length: int
) -> Tensor:
    x = x.slice(axes[-1], 0, length // 2 + 1)
    x = complex_fft(call, x, axes[:-1], scaling, is_forward=False)
    return _transform(x, axes[-1], "IRFFT", length, scaling)
