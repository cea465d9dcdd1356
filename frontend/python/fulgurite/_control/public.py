"""`scan`, `while_loop` and `cond`. Outside a trace they are the Python loops that define them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from fulgurite._control import effects, traced
from fulgurite._tracer import thread

Tensors: TypeAlias = Tensor | Sequence[Tensor] | None
Body = Callable[..., Tensors]


def _listed(given: Any, what: str) -> list[Tensor]:
    if thread.tracer:
        thread.tracer.observer.accesses.iterate(given)
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    for item in items:
        if not isinstance(item, Tensor):
            raise TypeError(f"{what} must be tensors, but one is a {type(item).__name__}")
    return items


def _results(body: Body, arguments: Sequence[Tensor]) -> list[Tensor]:
    return _listed(body(*arguments), "a body's results")


def _watched(body: Body) -> Callable[..., list[Tensor]]:
    return lambda *arguments: _results(functools.partial(effects.call, body), arguments)


def _copies(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(x.clone() for x in tensors)


def _next_carries(carries: Sequence[Tensor], updated: Sequence[Tensor]) -> Sequence[Tensor]:
    before, after = ([(x.dtype, list(x.shape)) for x in each] for each in (carries, updated))
    if before != after:
        raise RuntimeError(f"a carry must keep its dtype and shape, but the body makes {before} into {after}")
    return updated


def _count_steps(xs: list[Tensor], length: int | None) -> int:
    lengths = [x.shape[0] if x.dim() else len(x) for x in xs] + ([] if length is None else [length])
    if not lengths or lengths.count(lengths[0]) != len(lengths) or lengths[0] < 0:
        raise RuntimeError(f"the xs and `length` must give one number of steps, not {sorted(set(lengths))}")
    return lengths[0]


def scan(
    body: Body, carries: Tensors, xs: Tensors = None, length: int | None = None, reverse: bool = False
) -> tuple[Tensor, ...]:
    """Calls `body(*carries, *slices)` for each index along the first dim of the `xs`, or `length` times.

    The body returns the new carries, and then any other tensors. This gives the last carries, and then those
    others, stacked in the order of the `xs`.
    """
    carries, xs = _listed(carries, "the carries"), _listed(xs, "the xs")
    count, kept = _count_steps(xs, length), len(carries)
    if thread.tracer:
        return traced.scan(_watched(body), carries, xs, count, bool(reverse))
    if count == 0:  # only the body knows what it would have stacked
        with torch.no_grad():
            samples = _results(body, [*carries, *[x.new_zeros(x.shape[1:]) for x in xs]])
        return *_copies(carries), *[y.new_empty(0, *y.shape) for y in samples[kept:]]
    slices, rows = [x.unbind() for x in xs], []
    for step in reversed(range(count)) if reverse else range(count):
        results = _copies(_results(body, [*carries, *[x[step] for x in slices]]))
        carries = _next_carries(carries, results[:kept])
        rows.append(results[kept:])
    return *carries, *[torch.stack(each) for each in zip(*(rows[::-1] if reverse else rows), strict=True)]


def while_loop(
    condition: Callable[..., Tensor], body: Body, carries: Tensors, max_steps: int | None = None
) -> tuple[Tensor, ...]:
    """Calls `body(*carries)` for as long as `condition(*carries)` is true, and gives the last carries.

    A loop that would take more than `max_steps` raises a RuntimeError.
    """
    carries, steps = _listed(carries, "the carries"), 0
    if thread.tracer:
        test = functools.partial(effects.call, condition)
        return traced.while_loop(test, _watched(body), carries, max_steps)
    while condition(*carries):
        if max_steps is not None and steps >= max_steps:
            raise RuntimeError(f"the loop has not ended within max_steps={max_steps}")
        carries, steps = _next_carries(carries, _copies(_results(body, carries))), steps + 1
    return _copies(carries)


def cond(
    predicate: Tensor | bool, if_true: Body, if_false: Body, operands: Tensors = None
) -> tuple[Tensor, ...]:
    """Calls one of the two on the operands. Both must return the same dtypes and shapes."""
    given = _listed(operands, "the operands")
    if thread.tracer and isinstance(predicate, Tensor):
        branches = [functools.partial(_watched(each), *given) for each in (if_true, if_false)]
        return traced.cond(predicate, *branches)
    return _copies(_results(if_true if predicate else if_false, given))
