"""Complex tensors: values, views and gradients."""

from typing import Any

import fulgurite
import pytest
import torch
import torch.nn.functional as F
from support import as_in_eager, check, doubles
from torch import Tensor

# Each is given the complex z and w and the real x, all [3, 4].
EXPRESSIONS = """
(z * w, z / w, z - 2j, x * z, 1 / z, z**2, z**w, 2**z, z.lerp(w, 0.3), z == w, z.isfinite())
(z.abs(), z.angle(), z.sgn(), z.real, z.imag, z.conj(), z.mH, torch.polar(x * x, x), torch.view_as_real(z))
(z.exp(), z.expm1(), z.log(), z.log1p(), z.log2(), z.sqrt(), z.rsqrt(), z.sigmoid())
(z.sin(), z.cos(), z.tan(), z.sinh(), z.cosh(), z.tanh())
(z.asin(), z.acos(), z.atan(), z.asinh(), z.acosh(), z.atanh())
(z.sum(0), z.prod(1), z.cumsum(1), z.cumprod(0), z.var(1), z.norm(), z.logsumexp(0))
(z @ w.mH, torch.vdot(z[0], w[0]), F.conv1d(z, w[None, :, :2]), z[[2, 0]], torch.cat([z, x]), z.cfloat())
(torch.linalg.solve(z[:, :3], w), z[:, :3].slogdet(), torch.linalg.cholesky(z @ z.mH), z.pinverse())
(torch.linalg.qr(z), torch.linalg.lu(w.T), z[:, :3].matrix_exp(), torch.linalg.svdvals(z))
(torch.linalg.eigvalsh(z @ z.mH), torch.linalg.eigvals(z[:, :3]).exp().sum())
(torch.linalg.eig(x[:, :3])[1].abs().sum(1), torch.linalg.lstsq(x.T, x.T.cos()).solution)
(torch.fft.fft(z, 5), torch.fft.ifft2(z, norm="ortho"), torch.fft.rfftn(x), torch.fft.irfft(z, dim=0))
(torch.fft.hfft(z, 5), torch.fft.ihfft(x), torch.fft.fftshift(z), torch.fft.fftfreq(5))
torch.istft(x.stft(4, 1, 4, h := torch.hann_window(4, dtype=x.dtype), return_complex=True), 4, 1, 4, h)
"""

# The same, on y, a copy of z.
STATEMENTS = """
y.real.mul_(x); y.imag[0] = 2; y[1] = 1j
y.conj().mul_(w); y.mH[0] += 1j; torch.view_as_real(y)[..., 0].neg_()
"""


def complexes(*sizes: int) -> Tensor:
    return torch.randn(sizes, dtype=torch.complex128, requires_grad=True)


@pytest.mark.parametrize("source", EXPRESSIONS.strip().splitlines())
def test_expression(source: str) -> None:
    function = eval(f"lambda z, w, x: {source}", {"torch": torch, "F": F})
    check(function, complexes(3, 4), complexes(3, 4), doubles(3, 4))


@pytest.mark.parametrize("source", STATEMENTS.strip().splitlines())
def test_statement(source: str) -> None:
    namespace: dict[str, Any] = {"torch": torch}
    exec(f"def function(z, w, x): y = z.clone(); {source}; return y", namespace)
    check(namespace["function"], complexes(3, 4), complexes(3, 4), doubles(3, 4))


@as_in_eager
def test_a_conjugate_flag_is_guarded(compile: Any) -> Any:
    function, z = compile(lambda z: z * 2j), complexes(3)
    return [function(z), function(z.conj()), function(z), function(z.conj().imag)]


@as_in_eager
def test_a_returned_part_shares_its_memory(compile: Any) -> Any:
    z = complexes(3).detach()
    compile(lambda z: z.imag)(z).zero_()
    return z


@as_in_eager
def test_adam_trains_a_complex_weight(compile: Any) -> Any:
    weight, signal = complexes(5), doubles(8).detach()
    optimizer = torch.optim.Adam([weight], 0.1)

    def step() -> None:
        optimizer.zero_grad()
        torch.fft.irfft(torch.fft.rfft(signal) * weight).square().sum().backward()
        optimizer.step()

    step = compile(step)
    for _ in range(3):
        step()
    return weight


@pytest.mark.parametrize("sizes", [(37,), (64, 40), (5, 129)])
def test_parts_that_are_stored_together_fill_vectors_and_their_tails(sizes: tuple[int, ...]) -> None:
    z, w = torch.randn(2, *sizes, dtype=torch.complex64)
    check(
        lambda z, w: (z * w, z + w, torch.complex(z.imag, w.real), z.sum(0), w[..., 1:].mul_(2j)),
        z,
        w.clone(),
    )


def test_a_loss_that_depends_on_a_phase_has_no_gradient() -> None:
    vectors = fulgurite.jit(lambda z: torch.linalg.eig(z)[1])(complexes(3, 3))
    with pytest.raises(RuntimeError, match="phases"):
        vectors.imag.sum().backward()
