"""Python functions of tensors that compiled code calls.

Each becomes the op `extern`, whose first operand is the function's number. Its backward is another, which
runs the function again under PyTorch's autograd.
"""

import contextlib
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from fulgurite import _native as native
from fulgurite import _private
from fulgurite._proxy import Proxy
from fulgurite._tracer import Input, Tracer, thread

Function = Callable[..., Sequence[Tensor]]

_HIGHEST_ORDER = 2  # of the derivatives that pass through a foreign op


class Like(NamedTuple):
    shape: Sequence[int]
    dtype: torch.dtype


class Callee:
    """A function and its derivatives. Compiled code can call it for as long as this lives."""

    _numbers = itertools.count(1)
    by_number: ClassVar[weakref.WeakValueDictionary[int, "Callee"]] = weakref.WeakValueDictionary()

    def __init__(self, functions: list[Function]) -> None:
        self.functions, self.number = functions, next(Callee._numbers)
        self.failure: Exception | None = None  # the latest
        Callee.by_number[self.number] = self

    def take_failure(self) -> Exception | None:
        failure, self.failure = self.failure, None
        return failure


@contextlib.contextmanager
def in_pytorch() -> Iterator[None]:
    """Puts aside the trace in progress, and whatever modes this thread is in."""
    tracer, thread.tracer = thread.tracer, None
    try:
        with _private.plain_dispatch(), torch.no_grad():
            yield
    finally:
        thread.tracer = tracer


# PyTorch's kernels have threads of their own, so two at once would only take turns on the cores.
_one_at_a_time = threading.RLock()


def _run(order: int, inputs: list[Tensor], results: list[Tensor]) -> bool:
    with _one_at_a_time, in_pytorch():
        callee = Callee.by_number[int(inputs[0])]
        callee.failure = None
        try:
            for result, made in zip(results, callee.functions[order](*inputs), strict=True):
                if (made.shape, made.dtype) != (result.shape, result.dtype):
                    raise native.TraceError(f"an op has given the shape {list(made.shape)} in this call")
                result.copy_(made)
        except Exception as error:
            callee.failure = error
            return False
    return True


@functools.cache
def _extern(label: str, input_count: int, result_count: int, order: int, highest: int) -> str:
    """A backward takes the inputs, the results and their cotangents, and gives a gradient for each input."""
    backward = None
    if order < highest:
        backward = _extern(label, input_count + 2 * result_count, input_count, order + 1, highest)
    name = "the backward of " * order + label
    return native.add_foreign(name, functools.partial(_run, order), input_count, result_count, backward)


def _backward_of(function: Function, wanted: list[bool], result_count: int) -> Function:
    def backward(*given: Tensor) -> list[Tensor]:
        cotangents, creates = given[len(wanted) + result_count :], torch.is_grad_enabled()
        with torch.enable_grad():
            inputs = [
                x.detach().requires_grad_() if is_wanted and not x.requires_grad else x
                for x, is_wanted in zip(given, wanted, strict=False)
            ]
            pairs = [
                pair for pair in zip(function(*inputs), cotangents, strict=True) if pair[0].requires_grad
            ]
            targets = [x for x, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
            outputs, seeds = [y for y, _ in pairs], [seed for _, seed in pairs]
            found = iter(
                torch.autograd.grad(outputs, targets, seeds, create_graph=creates, materialize_grads=True)
                if pairs
                else map(torch.zeros_like, targets)
            )
        return [
            next(found) if is_wanted else torch.zeros_like(x)
            for x, is_wanted in zip(inputs, wanted, strict=True)
        ]

    return backward


def call(
    tracer: Tracer,
    label: str,
    function: Function,
    operands: Sequence[Tensor],
    likes: Sequence[Like],
    wanted: Sequence[bool] = (),
) -> tuple[Proxy, ...]:
    """`wanted` marks the operands that may be given a gradient. A failure fails the call like a guard."""
    if any(each.dtype.is_complex for each in (*operands, *likes)):
        return _call_on_parts(tracer, label, function, operands, likes, wanted)
    functions: list[Function] = [lambda number, *tensors: function(*tensors)]
    marks, dtypes = [False, *wanted], [like.dtype for like in likes]
    inputs = [torch.float64, *[x.dtype for x in operands]]
    for _ in range(_HIGHEST_ORDER * any(wanted)):
        functions.append(_backward_of(functions[-1], marks, len(dtypes)))
        marks = [*marks, *[False] * len(dtypes), *[dtype.is_floating_point for dtype in dtypes]]
        inputs, dtypes = [*inputs, *dtypes, *dtypes], inputs

    callee = Callee(functions)
    tracer.callees.append(callee)
    tracer.may_diverge = True
    number = tracer.add_input(Input(float(callee.number), "callee", callee))
    operands = [
        x if place < len(wanted) and wanted[place] else tracer.record("detach", x)
        for place, x in enumerate(operands)
    ]
    name = _extern(label, 1 + len(operands), len(likes), 0, len(functions) - 1)
    made: tuple[Proxy, ...] = tracer.record(
        "extern",
        [number, *operands],
        name,
        [like.dtype for like in likes],
        [list(like.shape) for like in likes],
    )
    return made


def _call_on_parts(
    tracer: Tracer,
    label: str,
    function: Function,
    operands: Sequence[Tensor],
    likes: Sequence[Like],
    wanted: Sequence[bool],
) -> tuple[Proxy, ...]:
    """`extern` takes no complex tensors, so each crosses as a real one with a last dim of 2."""
    are_complex = [x.dtype.is_complex for x in operands]

    def on_parts(*given: Tensor) -> list[Tensor]:
        made = function(
            *[torch.view_as_complex(x) if it else x for x, it in zip(given, are_complex, strict=True)]
        )
        return [torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in made]

    parts = [tracer.record("view_as_real", x) if x.dtype.is_complex else x for x in operands]
    real_likes = [Like((*x.shape, 2), x.dtype.to_real()) if x.dtype.is_complex else x for x in likes]
    made = call(tracer, label, on_parts, parts, real_likes, wanted)
    return tuple(
        tracer.record("clone", tracer.record("view_as_complex", y)) if like.dtype.is_complex else y
        for y, like in zip(made, likes, strict=True)
    )
