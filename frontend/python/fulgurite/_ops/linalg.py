"""The other names and argument forms that PyTorch has for products and factorizations."""

from typing import Any

from torch import Tensor

from fulgurite._ops.registry import define, lowers, op


@lowers("einsum")
def einsum(equation: Any, *operands: Any) -> Any:
    if not isinstance(equation, str):
        return NotImplemented
    return op("einsum", equation, operands[0] if isinstance(operands[0], list | tuple) else operands)


@lowers("cdist")
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str | int | None = None) -> Any:
    """ATen numbers the modes that torch.cdist names."""
    if isinstance(compute_mode, int):
        compute_mode = (None, "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")[compute_mode]
    return op("cdist", x1, x2, p, compute_mode)


@lowers("cholesky")
def cholesky(input: Tensor, upper: bool = False) -> Any:
    return op("linalg_cholesky", input, upper=upper)


@lowers("_linalg_svd")
def svd(input: Tensor, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    return op("linalg_svd", input, full_matrices)


define(
    {
        "inverse": lambda input: op("linalg_inv", input),
        "det": lambda input: op("linalg_det", input),
        "slogdet": lambda input: op("linalg_slogdet", input),
    }
)
