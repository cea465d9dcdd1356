"""Special functions against PyTorch's, over a wide range and at their special points."""

from typing import Any

import fulgurite
import pytest
import torch
from torch import Tensor, special
from torch.testing import assert_close

SIZES = torch.cat([torch.logspace(-8, 1.9, 60), torch.tensor([0, 1, 2, 5, 8, torch.inf, torch.nan])]).double()
POINTS = torch.cat([SIZES, -SIZES])

# With the relative and the absolute error that PyTorch's own f64 has.
FUNCTIONS = [
    ("i0 i0e i1 i1e erfcx log_ndtr ndtri spherical_bessel_j0", 1e-13, 0),
    ("modified_bessel_i1 modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0", 1e-13, 0),
    ("bessel_j0 bessel_j1 bessel_y0 bessel_y1 airy_ai", 1e-13, 1e-6),
]


@pytest.mark.parametrize(("names", "rtol", "atol"), FUNCTIONS)
def test_a_function_of_one_tensor(names: str, rtol: float, atol: float) -> None:
    def function(x: Tensor) -> Any:
        return {name: getattr(special, name)(x) for name in names.split()}

    compiled, singles = fulgurite.jit(function), POINTS.float()
    assert_close(compiled(POINTS), function(POINTS), rtol=rtol, atol=atol, equal_nan=True)
    rounded = {name: y.float() for name, y in function(singles.double()).items()}
    assert_close(compiled(singles), rounded, rtol=3e-6, atol=1e-6, equal_nan=True)


def test_the_gamma_family() -> None:
    def function(a: Tensor, x: Tensor) -> Any:
        return torch.igamma(a, x), torch.igammac(a, x), special.zeta(a.clamp(max=9), x), x.polygamma(3)

    large = torch.tensor([1e3, 1.01e3, 1e6, 1.001e6, 1.003e6], dtype=torch.float64)
    a, x = torch.cat([SIZES, large])[:, None], torch.cat([POINTS, large])
    assert_close(fulgurite.jit(function)(a, x), function(a, x), rtol=1e-9, atol=1e-13, equal_nan=True)


def test_polynomials_of_fixed_and_varying_degrees() -> None:
    def function(x: Tensor, n: Tensor) -> Any:
        names = [name for name in special.__all__ if "polynomial" in name]
        return [(getattr(special, name)(x, 5), getattr(special, name)(x, n)) for name in names]

    x, n = torch.linspace(-1.5, 1.5, 13, dtype=torch.float64), torch.tensor([[-1], [0], [1], [2], [9]])
    assert_close(fulgurite.jit(function)(x, n), function(x, n))
