"""The layers whose names or arguments differ between torch.nn.functional, torch and ATen."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fulgurite import _private
from fulgurite._ops.registry import define, lowers, op, same_as
from fulgurite._tracer import Mismatch, Unsupported


@lowers("interpolate")
def interpolate(input: Tensor, *args: Any, mode: str = "nearest", **kwargs: Any) -> Any:
    if mode == "bicubic" and input.dtype == torch.uint8:
        raise Mismatch("bytes are resampled in fixed point")  # as PyTorch's decomposition does
    return NotImplemented


@lowers("embedding")
def embedding(first: Tensor, second: Tensor, *args: Any, **kwargs: Any) -> Any:
    """torch.embedding takes the table first, and F.embedding the indices."""
    if not (first.is_floating_point() or first.is_complex()):
        return NotImplemented
    padding_idx, *options = (*args, *kwargs.values()) or (-1,)
    if options and options[0]:
        raise Unsupported("scale_grad_by_freq cannot be compiled")
    return op("embedding", second, first, None if padding_idx < 0 else padding_idx)


@lowers("embedding_bag")
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    *args: Any,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
    **kwargs: Any,
) -> Any:
    if input.is_floating_point():
        raise Unsupported("torch.embedding_bag cannot be compiled, though F.embedding_bag can")
    if (scale_grad_by_freq or sparse) and torch.is_grad_enabled() and weight.requires_grad:
        raise Unsupported(f"{'a sparse gradient' if sparse else 'scale_grad_by_freq'} cannot be compiled")
    if max_norm is not None:
        with torch.no_grad():
            op("embedding_renorm_", weight, input, max_norm, norm_type)
    return op("embedding_bag", input, weight, *args, **kwargs)


@lowers("elu")
def elu(input: Tensor, alpha: float, scale: float, input_scale: float = 1) -> Any:
    """ATen's has two factors where F.elu has `inplace`."""
    if isinstance(scale, bool):
        return NotImplemented
    return torch.where(input > 0, input, op("elu", input * input_scale, alpha)) * scale


@lowers("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Any:
    """ATen numbers the modes that F.grid_sample names."""
    mode = ("bilinear", "nearest", "bicubic")[interpolation_mode]
    return op(
        "grid_sample", input, grid, mode, ("zeros", "border", "reflection")[padding_mode], align_corners
    )


@lowers("native_batch_norm _native_batch_norm_legit")
def native_batch_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None, *args: Any) -> Any:
    """One of ATen's forms leaves out the running statistics."""
    statistics = (None, None) if args and isinstance(args[0], bool) else ()
    return op("native_batch_norm", input, weight, bias, *statistics, *args)


@lowers("_batch_norm_with_update")
def batch_norm_with_update(*args: Any) -> Any:
    """Its last result is memory that only cuDNN uses."""
    *tensors, momentum, eps = args
    return *op("native_batch_norm", *tensors, True, momentum, eps), torch.zeros(0, dtype=torch.uint8)


@lowers("max_pool2d_with_indices_backward")
def max_pool_backward(grad_output: Tensor, input: Tensor, *args: Any) -> Any:
    """The indices come last. The result requires grad if the input does, and its derivative by it is zero."""
    zeros = op("tie", torch.zeros_like(input), [input]).flatten(-2)
    return zeros.scatter_add(-1, args[-1].flatten(-2), grad_output.flatten(-2)).reshape(input.shape)


@lowers("ctc_loss")
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int | str = 1,
    zero_infinity: bool = False,
) -> Any:
    """ATen numbers the reductions that F.ctc_loss names."""
    how = ("none", "mean", "sum")[reduction] if isinstance(reduction, int) else reduction
    return op("ctc_loss", log_probs, targets, input_lengths, target_lengths, blank, how, zero_infinity)


def _ignoring_input_dtype(backward: Callable[..., Tensor]) -> Callable[..., Any]:
    """PyTorch's decomposition casts its result to the input's dtype, but its kernel for the CPU does not."""

    def lowering(grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Any:
        dtype = grad_output.dtype
        return NotImplemented if input_dtype == dtype else backward(grad_output, output, dim, dtype)

    return lowering


def _with_indices(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: op(name, *args, **kwargs | {"return_indices": True})


def _with_indices_unless_told(name: str) -> Callable[..., Any]:
    """torch.nn.functional always says whether it wants the indices. ATen's op of that name gives them."""
    return lambda input, output_size, return_indices=True: op(name, input, output_size, return_indices)


for _dims in ("1d", "2d", "3d"):
    lowers(f"max_pool{_dims}_with_indices")(_with_indices(f"max_pool{_dims}"))
    lowers(f"adaptive_max_pool{_dims}")(_with_indices_unless_told(f"adaptive_max_pool{_dims}"))

define(
    {
        "fractional_max_pool2d_with_indices": _with_indices("fractional_max_pool2d"),
        "fractional_max_pool3d_with_indices": _with_indices("fractional_max_pool3d"),
        "_softmax_backward_data": _ignoring_input_dtype(_private.softmax_backward),
        "_log_softmax_backward_data": _ignoring_input_dtype(_private.log_softmax_backward),
        "log_sigmoid": same_as("logsigmoid"),
        "_softmax": lambda input, dim, half_to_float: input.softmax(dim),
        "_safe_softmax": same_as("safe_softmax"),
        "native_layer_norm": same_as("native_layer_norm"),
        "_log_softmax": lambda input, dim, half_to_float: input.log_softmax(dim),
        "_adaptive_avg_pool2d": same_as("adaptive_avg_pool2d"),
        "_adaptive_avg_pool3d": same_as("adaptive_avg_pool3d"),
        "_weight_norm": same_as("weight_norm"),
    }
)
