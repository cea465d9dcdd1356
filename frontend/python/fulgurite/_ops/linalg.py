"""The other names and argument forms that PyTorch has for products and factorizations."""

from typing import Any

from torch import Tensor

from fulgurite._ops.registry import define, lowers, op, same_as
from fulgurite._tracer import Unsupported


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


@lowers("_lu_with_info")
def lu_with_info(input: Tensor, pivot: bool = True, check_errors: bool = True) -> Any:
    return op("linalg_lu_factor_ex", input, pivot=pivot, check_errors=False)


@lowers("qr")
def qr(input: Tensor, some: bool = True) -> Any:
    return op("linalg_qr", input, "reduced" if some else "complete")


@lowers("triangular_solve")
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Any:
    """Its second result is a copy of the matrices."""
    x = op(
        "linalg_solve_triangular",
        A.mT if transpose else A,
        input,
        upper=upper != transpose,
        unitriangular=unitriangular,
    )
    return x, op("tie", A.expand(*x.shape[:-2], *A.shape[-2:]).clone(), [input])


@lowers("_linalg_eigh")
def eigh(input: Tensor, UPLO: str = "L", compute_v: bool = True) -> Any:
    return op("linalg_eigh", input, UPLO)


@lowers("_linalg_solve_ex")
def solve_with_factors(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    solution, info = op("linalg_solve_ex", a, b, left=left, check_errors=check_errors)
    return solution, *op("linalg_lu_factor_ex", a.detach())[:2], info


@lowers("_linalg_check_errors")
def check_errors(info: Tensor, api_name: str, *, is_matrix: bool) -> None:
    op("check", info == 0, f"{api_name}: a matrix is singular, or could not be factored")


@lowers("grouped_mm _grouped_mm")
def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: Any = None,
) -> Any:
    if bias is not None or out_dtype not in (None, mat_a.dtype):
        raise Unsupported("a bias or another out_dtype cannot be compiled")
    return op("grouped_mm", mat_a, mat_b, offs=offs)


@lowers("transformers.grouped_mm_fallback")
def grouped_mm_fallback(input: Tensor, weight: Tensor, offs: Tensor) -> Any:
    """What `transformers` calls in its place while it is being compiled."""
    return op("grouped_mm", input, weight, offs=offs.int())


@lowers("histogramdd")
def histogramdd(input: Tensor, bins: Any, range: Any = None, **kwargs: Any) -> Any:
    histogram, *edges = op("histogramdd", input, bins, range=range, **kwargs)
    return histogram, tuple(edges)


define(
    {
        "_linalg_eigvals": same_as("linalg_eigvals"),
        "matrix_exp": same_as("linalg_matrix_exp"),
        "orgqr": same_as("linalg_householder_product"),
        "inverse": lambda input: op("linalg_inv", input),
        "det": lambda input: op("linalg_det", input),
        "slogdet": lambda input: op("linalg_slogdet", input),
    }
)
