"""Questions about a tensor, and its conversions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fulgurite import _layouts
from fulgurite._ops.registry import define, lowers, op, refusing
from fulgurite._private import untraced
from fulgurite._tracer import Unsupported, current

NO_MEMORY = "a traced tensor has no memory to look at or to replace"
_CHANNELS_LAST_RANKS = {torch.channels_last: 4, torch.channels_last_3d: 5}


def describe(input: Tensor, *args: Any, **kwargs: Any) -> str:
    proxy = current().lift(input)
    current().reader.before_showing(depth=1)
    with untraced():
        return proxy.trace_text()


def _channels_last(input: Tensor) -> Tensor:
    return input.movedim(1, -1)


def lay_out(input: Tensor, memory_format: torch.memory_format) -> Tensor:
    if memory_format == torch.contiguous_format:
        return op("contiguous", input)
    return op("contiguous", _channels_last(input)).movedim(-1, 1)


@lowers("stride")
def stride(input: Tensor, dim: int | None = None) -> int | tuple[int, ...]:
    strides = tuple(current().state(input).strides)
    return strides if dim is None else strides[dim]


@lowers("storage_offset")
def storage_offset(input: Tensor) -> Any:
    tracer = current()
    if tracer.state(input).is_view:
        raise Unsupported("where a view that was made in the compiled function starts is not known")
    _, real = tracer.real.get(id(tracer.identify(input)), (None, None))
    return 0 if real is None else tracer.storage_offset(real)


def is_contiguous(input: Tensor, memory_format: torch.memory_format = torch.contiguous_format) -> bool:
    order = list(range(input.dim()))
    if memory_format in _CHANNELS_LAST_RANKS:
        if input.dim() != _CHANNELS_LAST_RANKS[memory_format]:
            return False
        order = [0, *order[2:], 1]
    return _layouts.is_dense(input.shape, input.stride(), order)


lowers("is_contiguous")(is_contiguous)


def _cast(input: Tensor, dtype: torch.dtype | None, copy: bool = False) -> Any:
    return (
        input
        if dtype in (None, input.dtype) and not copy
        else op("to", input, dtype or input.dtype, copy=copy)
    )


@lowers("to")
def to(input: Tensor, *args: Any, dtype: Any = None, copy: bool = False, other: Any = None) -> Any:
    for given in (*args, other):
        if isinstance(given, Tensor | torch.dtype):
            dtype = getattr(given, "dtype", given)
        elif isinstance(given, str | torch.device) and torch.device(given).type != "cpu":
            raise Unsupported("only tensors on the CPU can be compiled")
    flags = [given for given in args if isinstance(given, bool)]  # non_blocking, then copy
    return _cast(input, _PYTHON_DTYPES.get(dtype or next(iter(args), None), dtype), copy or any(flags[1:]))


_PYTHON_DTYPES: dict[object, torch.dtype] = {
    bool: torch.bool,
    int: torch.int64,
    float: torch.float64,
    complex: torch.complex128,
}


def _caster(dtype: torch.dtype) -> Callable[[Tensor], Any]:
    return lambda input: _cast(input, dtype)


@lowers("type")
def type_(input: Tensor, dtype: Any = None) -> Any:
    with untraced():
        model = torch.empty(0, dtype=current().lift(input).dtype)
        if dtype is None:
            return model.type()
        dtype = model.type(dtype).dtype
    return _cast(input, dtype)


def rebinding(name: str) -> Callable[..., Tensor]:
    """An op that changes a tensor's shape or history in place makes the tensor stand for another value."""

    def lowering(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        tracer = current()
        if id(tracer.identify(input)) in tracer.real:
            if name == "detach" and not input.requires_grad:
                return input
            raise Unsupported(
                f"it would change a tensor of the caller's; assign the result of {name}() instead"
            )
        tracer.graph.note_effect()
        tracer.stand_ins[id(input)] = input, getattr(input, name)(*args, **kwargs)
        return input

    return lowering


@lowers("_is_all_true")
def is_all_true(input: Tensor) -> Tensor:
    """PyTorch validates arguments with this. The check is made when the code runs."""
    op("check", input, "invalid values: an argument is outside of what a distribution or a check allows")
    with untraced():
        truth = torch.tensor(True)
    return current().literal(truth)


@lowers("_assert _assert_async")
def assert_(condition: Any, message: str = "an assertion failed") -> Any:
    if not isinstance(condition, Tensor):
        return NotImplemented
    op("check", condition.bool(), message)
    return None


_CASTS = {
    "bool": torch.bool,
    "byte": torch.uint8,
    "char": torch.int8,
    "short": torch.int16,
    "int": torch.int32,
    "long": torch.int64,
}
_CASTS |= {"half": torch.float16, "bfloat16": torch.bfloat16, "float": torch.float32, "double": torch.float64}
_CASTS |= {"cfloat": torch.complex64, "cdouble": torch.complex128}

define({name: _caster(dtype) for name, dtype in _CASTS.items()})
define({f"{name}_": rebinding(name) for name in ("detach", "squeeze", "unsqueeze", "t", "transpose")})
define(
    {
        "data_ptr untyped_storage storage __dlpack__ __reduce_ex__": refusing(NO_MEMORY),
        "set_ resize_ resize_as_ as_strided_": refusing(NO_MEMORY),
        "__repr__": describe,
        "__deepcopy__": lambda input, memo: input.detach().clone().requires_grad_(input.requires_grad),
        "data": lambda input: current().data.get(input),
        "data=": lambda input, data: current().data.set(input, data),
        "size": lambda input: [*map(int, input.shape)],  # as C++ asks, where it takes no named size
        "cpu": lambda input: input,
        "type_as": lambda input, other: _cast(input, other.dtype),
        "prims.convert_element_type": _cast,
        "_to_copy": lambda input, dtype=None: _cast(input, dtype, copy=True),
    }
)
