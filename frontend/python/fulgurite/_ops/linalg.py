"""Products, distances and factorizations. One that fails, fails the call, so an `_ex` form always reports
0."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fulgurite._ops.registry import define, lowers, op, same_as


@lowers("einsum")
def einsum(equation: Any, *operands: Any) -> Any:
    if not isinstance(equation, str):
        return NotImplemented
    return op("einsum", equation, operands[0] if isinstance(operands[0], list | tuple) else operands)


def _adding(product: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def lowering(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
        made = product(batch1, batch2) * alpha
        return made + input.to(made.dtype) * beta if beta else made

    return lowering


@lowers("cdist")
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: object = None) -> Tensor:
    return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


@lowers("pdist")
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    rows, columns = torch.triu_indices(len(input), len(input), 1)
    return torch.linalg.vector_norm(input[rows] - input[columns], p, -1)


@lowers("linalg_det det")
def det(input: Tensor) -> Tensor:
    sign, logarithm = torch.linalg.slogdet(input)
    return sign * logarithm.exp()


@lowers("logdet")
def logdet(input: Tensor) -> Tensor:
    sign, logarithm = torch.linalg.slogdet(input)
    return torch.where(sign < 0, math.nan, logarithm)


def _with_info(name: str) -> Callable[..., tuple[Tensor, Tensor]]:
    def lowering(
        input: Tensor, *args: Any, check_errors: bool = False, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        return op(name, input, *args, **kwargs), torch.zeros(input.shape[:-2], dtype=torch.int32)

    return lowering


define({f"linalg_{name}_ex": _with_info(f"linalg_{name}") for name in ("cholesky", "inv", "solve")})
define(
    {
        "baddbmm": _adding(torch.bmm),
        "addbmm": _adding(lambda a, b: torch.bmm(a, b).sum(0)),
        "mv": same_as("matmul"),
        "inverse": same_as("linalg_inv"),
        "slogdet": same_as("linalg_slogdet"),
        "cholesky": lambda input, upper=False: torch.linalg.cholesky(input, upper=upper),
        "cholesky_inverse": lambda input, upper=False: torch.cholesky_solve(
            torch.eye(input.shape[-1]).to(input), input, upper
        ),
        "_linalg_svd": lambda input, full_matrices=False, compute_uv=True: op(
            "linalg_svd", input, full_matrices
        ),
    }
)
