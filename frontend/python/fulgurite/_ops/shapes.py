"""Views, and ops that only move elements."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fulgurite._ops.registry import define, lowers, op, same_as
from fulgurite._tracer import Unsupported, current


@lowers("unfold")
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Any:
    """Tensor.unfold. F.unfold is another op, whose keywords do not fit here."""
    return op("unfold_dim", input, dimension, size, step)


@lowers("fill_diagonal_")
def fill_diagonal_(input: Tensor, fill_value: Any) -> Any:
    if input.dim() != 2:
        return NotImplemented
    input.diagonal().fill_(fill_value)
    return input


@lowers("as_strided")
def as_strided(input: Tensor, size: Any, stride: Any, storage_offset: int | None = None) -> Any:
    """To the table, each of the caller's tensors is at the start of its storage."""
    tracer = current()
    for proxy, real in tracer.real.values() if storage_offset is not None else ():
        if tracer.state(proxy).memory == tracer.state(input).memory and tracer.storage_offset(real):
            raise Unsupported(
                "a storage_offset cannot reach into a tensor of the caller's that is itself a slice"
            )
    return op("as_strided", input, size, stride, storage_offset)


def _scattering(view: str) -> Callable[..., Tensor]:
    """A copy of the input, with `src` written to that view of it."""

    def lowering(input: Tensor, src: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        made = input.clone()
        target = op(view, made, *args, **kwargs)
        if target.shape != src.shape:
            raise RuntimeError(f"src must have the shape {list(target.shape)}, but has {list(src.shape)}")
        target.copy_(src)
        return made

    return lowering


define({f"{view}_scatter": _scattering(view) for view in ("diagonal", "select", "slice")})


@lowers("as_strided_scatter")
def as_strided_scatter(input: Tensor, src: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if input.requires_grad and torch.is_grad_enabled():
        raise Unsupported(
            "PyTorch's gradient for its input is not the true one; write to x.clone().as_strided() instead"
        )
    return _scattering("as_strided")(input, src, *args, **kwargs)


@lowers("prims.broadcast_in_dim")
def broadcast_in_dim(input: Tensor, shape: list[int], dims: list[int]) -> Tensor:
    sizes = dict(zip(dims, input.shape, strict=True))
    return input.view([sizes.get(dim, 1) for dim in range(len(shape))]).expand(shape)


def _transposed(input: Tensor) -> Tensor:
    return input.transpose(-2, -1) if input.dim() else input


def _reversed_dims(input: Tensor) -> Tensor:
    return input.permute(list(reversed(range(input.dim()))))


define(
    {
        "T": _reversed_dims,
        "H": lambda input: _reversed_dims(input).conj(),
        "mT": _transposed,
        "mH adjoint": lambda input: _transposed(input).conj(),
        "_conj": same_as("conj"),
        "_conj_physical": same_as("conj_physical"),
        "resolve_conj": lambda input: op("resolve_conj", input) if input.is_complex() else input,
        "resolve_neg": lambda input: input if input.is_complex() else op("resolve_conj", input),
        "positive": lambda input: input,
        "alias prims.view_of": lambda input: input.view(input.shape),
        "view_as": lambda input, other: input.view(other.shape),
        "reshape_as": lambda input, other: input.reshape(other.shape),
        "fill": lambda input, value: input.clone().fill_(value),
        "copy": lambda input, src: input.clone().copy_(src),
        "ravel": lambda input: input.flatten(),
        # Code may rely on strides that PyTorch's results have, such as attention's, and ours lack.
        "view _unsafe_view": same_as("reshape"),
        "_reshape_alias": lambda input, size, stride: input.reshape(size),
        "split_with_sizes unsafe_split unsafe_split_with_sizes": same_as("split"),
        "concat concatenate prims.cat": same_as("cat"),
        "constant_pad_nd": lambda input, pad, value=0: op("pad", input, pad, "constant", value),
        "prims.transpose": same_as("permute"),
        "prims.reshape": same_as("reshape"),
        "prims.squeeze": same_as("squeeze"),
        "prims.rev": same_as("flip"),
        "prims.clone": same_as("clone"),
        "prims.collapse_view prims.collapse": same_as("flatten"),
        "prims.split_dim": lambda input, dim, size: input.unflatten(dim, (size, input.shape[dim] // size)),
    }
)
