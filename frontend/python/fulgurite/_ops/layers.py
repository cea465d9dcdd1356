"""The layers of torch.nn.functional that the table lacks."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fulgurite._ops.registry import define, lowers, op, refusing, same_as
from fulgurite._tracer import Mismatch, Unsupported


def _per_dim(given: Any, count: int) -> list[Any]:
    listed = list(given) if isinstance(given, list | tuple) else [given]
    return listed * count if len(listed) == 1 else listed


@lowers("conv_transpose1d")
def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    def flat(given: Any, usual: int) -> list[int]:
        return [usual, *_per_dim(given, 1)]

    options = flat(stride, 1), flat(padding, 0), flat(output_padding, 0), groups, flat(dilation, 1)
    return F.conv_transpose2d(input.unsqueeze(-2), weight.unsqueeze(-2), bias, *options).squeeze(-2)


@lowers("conv3d")
def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """A 2-d convolution whose channels are the input's at each depth of the kernel."""
    if input.dim() == 4:
        return conv3d(input[None], weight, bias, stride, padding, dilation, groups)[0]
    (step, *strides), (gap, *dilations) = _per_dim(stride, 3), _per_dim(dilation, 3)
    reach = (weight.shape[2] - 1) * gap
    if isinstance(padding, str):
        ends, paddings = ((reach // 2, reach - reach // 2) if padding == "same" else (0, 0)), padding
    else:
        ends, paddings = (_per_dim(padding, 3)[0],) * 2, _per_dim(padding, 3)[1:]  # type: ignore[assignment]
    windows = F.pad(input, (0, 0, 0, 0, *ends)).unfold(2, reach + 1, step)[..., ::gap]  # [n, c, d, h, w, k]
    planes = windows.permute(0, 2, 1, 5, 3, 4).flatten(2, 3).flatten(0, 1)
    found = F.conv2d(planes, weight.flatten(1, 2), bias, strides, paddings, dilations, groups)
    return found.unflatten(0, (len(input), windows.shape[2])).transpose(1, 2).contiguous()


def _pool_3d(pool: Callable[..., Tensor], input: Tensor, *settings: list[Any], **options: Any) -> Tensor:
    """Pools each plane, and then the depth."""
    planes = pool(input.flatten(0, -3), *[each[1:] for each in settings], **options)
    columns = planes.reshape(-1, input.shape[-3], planes.shape[-2] * planes.shape[-1])
    across = [[each[0], usual] for each, usual in zip(settings, (1, 1, 0, 1), strict=False)]
    return pool(columns, *across, **options).reshape(*input.shape[:-3], -1, *planes.shape[-2:])


@lowers("max_pool3d")
def max_pool3d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Tensor:
    settings = [_per_dim(each, 3) for each in (kernel_size, stride or kernel_size, padding, dilation)]
    return _pool_3d(F.max_pool2d, input, *settings, ceil_mode=ceil_mode)


@lowers("avg_pool3d")
def avg_pool3d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    settings = [_per_dim(each, 3) for each in (kernel_size, stride or kernel_size, padding)]
    options = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return _pool_3d(F.avg_pool2d, input, *settings, **options, divisor_override=divisor_override and 1) / (
        divisor_override or 1
    )


def _adaptive(
    reduce: Callable[..., tuple[Tensor, ...]], tensors: tuple[Tensor, ...], sizes: list[Any]
) -> tuple[Tensor, ...]:
    """Pools the last dims one by one. `reduce` takes a dim and the tensors, which have one shape."""
    for dim, wanted in zip(itertools.count(-1, -1), reversed(sizes), strict=False):
        size = tensors[0].shape[dim]
        wanted = size if wanted is None else wanted
        if size % wanted == 0:
            tensors = reduce(dim, *[x.unflatten(dim, (wanted, size // wanted)) for x in tensors])
        else:
            spans = [(i * size // wanted, -(-(i + 1) * size // wanted)) for i in range(wanted)]
            parts = [
                reduce(dim, *[x.narrow(dim, start, end - start) for x in tensors]) for start, end in spans
            ]
            tensors = tuple(torch.stack(each, dim) for each in zip(*parts, strict=True))
    return tensors


def _largest(dim: int, values: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    found, where = values.max(dim)
    return found, places.gather(dim, where.unsqueeze(dim)).squeeze(dim)


def _adaptive_max_pool(count: int) -> Callable[..., tuple[Tensor, ...]]:
    def lowering(input: Tensor, output_size: Any) -> tuple[Tensor, ...]:
        places = torch.arange(input.shape[-count:].numel()).view(input.shape[-count:]).expand_as(input)
        return _adaptive(_largest, (input, places), _per_dim(output_size, count))

    return lowering


@lowers("adaptive_avg_pool3d")
def adaptive_avg_pool3d(input: Tensor, output_size: Any) -> Tensor:
    return _adaptive(lambda dim, x: (x.mean(dim),), (input,), _per_dim(output_size, 3))[0]


@lowers("interpolate")
def interpolate(input: Tensor, *args: Any, mode: str = "nearest", **kwargs: Any) -> Any:
    if mode not in ("nearest", "linear", "bilinear") or input.dim() > 4:
        raise Mismatch(f"the mode {mode}")
    return NotImplemented


@lowers("instance_norm")
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not use_input_stats:
        return F.batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    if running_mean is not None and running_var is not None:
        variance, mean = torch.var_mean(input.detach().flatten(2), 2)
        running_mean.lerp_(mean.mean(0), momentum)
        running_var.lerp_(variance.mean(0), momentum)
    return op("group_norm", input, input.shape[1], weight, bias, eps)


@lowers("embedding")
def embedding(first: Tensor, second: Tensor, *args: Any, **kwargs: Any) -> Any:
    """torch.embedding takes the table first, and F.embedding the indices."""
    if not first.is_floating_point():
        return NotImplemented
    padding_idx, *options = (*args, *kwargs.values()) or (-1,)
    if options and options[0]:
        raise Unsupported("scale_grad_by_freq cannot be compiled")
    return op("embedding", second, first, None if padding_idx < 0 else padding_idx)


@lowers("gaussian_nll_loss")
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Any, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Any:
    """PyTorch's own branches on the variance, to check it."""
    var = torch.as_tensor(var, dtype=input.dtype)
    op("check", ~(var < 0), "var has negative entry/entries")
    var = var.unsqueeze(-1) if var.shape == input.shape[:-1] else var
    var = var + (var.clamp(min=eps) - var).detach()
    loss = (var.log() + (input - target).square() / var + full * math.log(2 * math.pi)) / 2
    return {"none": loss, "mean": loss.mean(), "sum": loss.sum()}[reduction]


@lowers("_weight_norm")
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    others = [each for each in range(v.dim()) if each != dim or dim == -1]
    return v * (g / (torch.linalg.vector_norm(v, dim=others, keepdim=True) if others else v.abs()))


def _threshold(input: Tensor, threshold: float, value: float) -> Tensor:
    return torch.where(input <= threshold, value, input)


def _scaled_elu(input: Tensor, alpha: float, scale: float, input_scale: float = 1) -> Any:
    if isinstance(scale, bool):  # F.elu's `inplace`
        return NotImplemented
    return torch.where(input > 0, input, F.elu(input * input_scale, alpha)) * scale


def _with_indices(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: op(name, *args, **kwargs | {"return_indices": True})


def _bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.linear((input1.unsqueeze(-1) * input2.unsqueeze(-2)).flatten(-2), weight.flatten(1), bias)


define({f"adaptive_max_pool{count}d": _adaptive_max_pool(count) for count in (1, 2, 3)})
define(
    {
        "log_sigmoid": same_as("logsigmoid"),
        "threshold": _threshold,
        "elu": _scaled_elu,
        "_softmax": lambda input, dim, half_to_float: input.softmax(dim),
        "_log_softmax": lambda input, dim, half_to_float: input.log_softmax(dim),
        "_adaptive_avg_pool2d": same_as("adaptive_avg_pool2d"),
        "max_pool1d_with_indices": _with_indices("max_pool1d"),
        "max_pool2d_with_indices": _with_indices("max_pool2d"),
        "bilinear": _bilinear,
        "_pack_padded_sequence": refusing(
            "the shape of a packed sequence depends on its lengths; pad and mask instead"
        ),
    }
)
