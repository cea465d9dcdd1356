"""PyTorch's own loops, branches and checkpoints. _patches.py puts these in their place while a function is
traced, and gives each the original first.

PyTorch has each loop twice. The function that users call takes nests of tensors, and hands them to Dynamo.
The operator that is then in Dynamo's graph takes flat lists, and then what its bodies captured.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fulgurite._control import effects, traced
from fulgurite._private import tree_flatten, tree_map_only, tree_unflatten
from fulgurite._proxy import Unsupported
from fulgurite._tracer import current


class _Nest:
    """Tuples, lists and dicts, to any depth, around some tensors. Any other leaf is part of the form."""

    def __init__(self, given: Any) -> None:
        current().observer.accesses.expose(given)
        self._leaves, self._spec = tree_flatten(given)
        self.tensors = [each for each in self._leaves if isinstance(each, Tensor)]
        self.form = (
            self._spec,
            [... if isinstance(each, Tensor) else (type(each), each) for each in self._leaves],
        )

    def around(self, tensors: Any) -> Any:
        """The same nest, with these tensors in it."""
        given = iter(tensors)
        return tree_unflatten([next(given) if isinstance(x, Tensor) else x for x in self._leaves], self._spec)

    def require_only_tensors(self, what: str) -> "_Nest":
        for leaf in self._leaves:
            if not isinstance(leaf, Tensor):
                raise Unsupported(f"{what} must be tensors, but one is a {type(leaf).__name__}")
        return self


def _refusing_by_name(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def replacement(original: object, *args: Any, **kwargs: Any) -> Any:
        with current().lowering(function.__name__.rstrip("_")):
            return function(*args, **kwargs)

    return replacement


def _steps_in(xs: list[Tensor]) -> int:
    lengths = [x.shape[0] if x.dim() else len(x) for x in xs]
    if not lengths or lengths.count(lengths[0]) != len(lengths) or lengths[0] == 0:
        raise RuntimeError(f"the xs must have one length, which is not 0, but have {sorted(set(lengths))}")
    return lengths[0]


# The functions.


@_refusing_by_name
def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Any = ()) -> Any:
    current().observer.accesses.iterate(operands)
    if not isinstance(pred, Tensor):
        chosen = true_fn if pred else false_fn
        current().observer.calls.call(chosen, list(operands), {})
        return chosen(*operands)
    returned: list[_Nest] = []

    def run(branch: Callable[..., Any]) -> list[Tensor]:
        made = effects.call(branch, *operands, shared=operands)
        returned.append(_Nest(made))
        if returned[-1].form != returned[0].form:
            raise Unsupported(
                "the branches must return the same containers, which differ only in their tensors"
            )
        return returned[-1].tensors

    made = traced.cond(pred, functools.partial(run, true_fn), functools.partial(run, false_fn))
    return returned[0].around(made)


@_refusing_by_name
def while_loop(cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Any) -> Any:
    carries = _Nest(carried_inputs).require_only_tensors("the carries")
    returned: list[_Nest] = []

    def step(*given: Tensor) -> list[Tensor]:
        returned.append(_Nest(effects.call(body_fn, *carries.around(given))))
        return returned[-1].require_only_tensors("the carries").tensors

    made = traced.while_loop(
        lambda *given: effects.call(cond_fn, *carries.around(given)), step, carries.tensors
    )
    return returned[-1].around(made)


@_refusing_by_name
def scan(combine_fn: Callable[..., Any], init: Any, xs: Any, *, dim: int = 0, reverse: bool = False) -> Any:
    carries, slices = (
        _Nest(init).require_only_tensors("the carries"),
        _Nest(xs).require_only_tensors("the xs"),
    )
    if not slices.tensors:
        return init, []
    count, dim = len(carries.tensors), dim + slices.tensors[0].ndim * (dim < 0)
    returned: list[_Nest] = []

    def step(*given: Tensor) -> list[Tensor]:
        carry, y = effects.call(combine_fn, carries.around(given[:count]), slices.around(given[count:]))
        returned.append(_Nest((carry, y)))
        return [*_Nest(carry).require_only_tensors("the carries").tensors, *_Nest(y).tensors]

    stacks = [x.movedim(dim, 0) if dim else x for x in slices.tensors]
    made = traced.scan(step, carries.tensors, stacks, _steps_in(stacks), reverse)
    carry, ys = returned[-1].around(made)
    return carry, tree_map_only(Tensor, lambda y: y.movedim(0, dim) if 0 < dim < y.ndim else y, ys)


@_refusing_by_name
def map_(f: Callable[..., Any], xs: Any, *args: Any) -> Any:
    slices = _Nest(xs).require_only_tensors("the xs")
    returned: list[_Nest] = []

    def step(*given: Tensor) -> list[Tensor]:
        returned.append(_Nest(effects.call(f, slices.around(given), *args, shared=args)))
        return returned[-1].tensors

    made = traced.scan(step, [], slices.tensors, _steps_in(slices.tensors))
    return returned[-1].around(made)


@_refusing_by_name
def associative_scan(
    combine_fn: Callable[..., Any], xs: Any, dim: int, reverse: bool = False, combine_mode: str = "pointwise"
) -> Any:
    """It goes from one end to the other, which is half the work of a tree."""
    if combine_mode not in ("pointwise", "generic"):
        raise ValueError(f"combine_mode must be 'pointwise' or 'generic', not {combine_mode!r}")
    slices = _Nest(xs).require_only_tensors("the xs")
    count, dim = len(slices.tensors), dim + slices.tensors[0].ndim * (dim < 0)
    stacks = [x.movedim(dim, 0) for x in slices.tensors]

    def step(*given: Tensor) -> list[Tensor]:
        made = effects.call(combine_fn, slices.around(given[:count]), slices.around(given[count:]))
        return 2 * _Nest(made).require_only_tensors("the results").tensors

    ends = [x[-1:] if reverse else x[:1] for x in stacks]
    others = [x[:-1] if reverse else x[1:] for x in stacks]
    totals = traced.scan(step, [x[0] for x in ends], others, _steps_in(stacks) - 1, reverse)[count:]
    joined = [torch.cat(pair[::-1] if reverse else pair) for pair in zip(ends, totals, strict=True)]
    return slices.around(y.movedim(0, dim) for y in joined)


# The operators. Each is given itself first.


def _flat(function: Callable[..., Any], captured: Any) -> Callable[..., list[Any]]:
    return lambda *given: tree_flatten(function(*given, *captured))[0]


def cond_operator(original: object, operator: object, *args: Any) -> Any:
    return cond(original, *args)


def while_loop_operator(
    original: object, operator: object, cond_fn: Any, body_fn: Any, carries: Any, captured: Any
) -> Any:
    test, step = (lambda *given: cond_fn(*given, *captured)), _flat(body_fn, captured)
    return tuple(while_loop(original, test, step, carries))


def scan_operator(
    original: object, operator: object, combine_fn: Any, init: Any, xs: Any, captured: Any
) -> Any:
    def step(carries: Any, slices: Any) -> tuple[list[Any], list[Any]]:
        made = _flat(combine_fn, captured)(*carries, *slices)
        return made[: len(init)], made[len(init) :]

    carries, ys = scan(original, step, init, xs)
    return *carries, *ys


def map_operator(original: object, operator: object, f: Any, xs: Any, captured: Any) -> Any:
    return map_(original, lambda slices: f(*slices, *captured), xs)


def associative_scan_operator(
    original: object, operator: object, combine_fn: Any, xs: Any, captured: Any
) -> Any:
    return associative_scan(original, lambda a, b: _flat(combine_fn, captured)(*a, *b), xs, 0)


# Checkpoints.


def checkpoint(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The compiler draws the same numbers again by itself, so PyTorch need not save the generator. It does
    save the arguments. The caller's hooks are kept from those, and get what the compiled call saves."""
    with current().checkpointing(), torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x):
        return original(*args, **kwargs | {"preserve_rng_state": False})
