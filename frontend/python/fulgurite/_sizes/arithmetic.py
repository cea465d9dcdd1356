"""Python's functions of ints, on named sizes. What has no formula is deferred, as for any other number."""

import functools
import math
import numbers
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from fulgurite._native import MISSING, UNBOUNDED
from fulgurite._sizes.named import Sizes, code_of
from fulgurite._values.deferred import is_deferred, is_numpy, is_size, parts_of

_OPERATIONS: dict[Any, str] = {
    operator.add: "+",
    operator.sub: "-",
    operator.mul: "*",
    operator.floordiv: "/",
    operator.mod: "%",
}
_ROUNDINGS = (int, round, math.floor, math.ceil, math.trunc)
_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_UNARY: dict[Any, Callable[[Any], Any]] = {
    **dict.fromkeys((*_ROUNDINGS, operator.pos, operator.index), lambda size: size),
    operator.neg: lambda size: 0 - size,
    operator.abs: lambda size: size if size >= 0 else -size,
    bool: lambda size: size != 0,
}
_LARGEST_FACTOR = 1 << 12  # times any size, it is still exact as a float


def _is_integer(given: Any) -> bool:
    return is_size(given) or type(given) in (int, bool)


def _compare(sizes: Sizes, function: Any, a: Any, b: Any) -> Any:
    """A size that depends on data has no value yet, so only what holds for all its values is answered."""
    if function in (operator.gt, operator.ge):
        function, a, b = operator.lt if function is operator.gt else operator.le, b, a
    first, second = (
        code_of(x) if is_size(x) else max(-UNBOUNDED << 16, min(x, UNBOUNDED << 16)) for x in (a, b)
    )
    if sizes.is_measured(a) or sizes.is_measured(b):
        gap = sizes.ask("-", second, first)
        signs = {-1, 0, 1}  # that the gap may have
        for least, most, others in ((0, gap, {-1}), (1, gap, {0}), (gap, 0, {1}), (gap, -1, {0})):
            signs -= others if sizes.ask("surely <=", least, most) else set()
        answers = {function(0, sign) for sign in signs}
        return answers.pop() if len(answers) == 1 else MISSING
    if function in (operator.eq, operator.ne):
        return bool(sizes.ask("==", first, second)) == (function is operator.eq)
    return (
        bool(sizes.ask("<=", first, second))
        if function is operator.le
        else not sizes.ask("<=", second, first)
    )


def _as_fraction(given: Any) -> tuple[Any, Any] | None:
    """A deferred float that is a size over an int, or a size times a float such as 0.8."""
    if not is_deferred(given) or len(given.args) != 2 or not any(map(is_size, given.args)):
        return None
    a, b = given.args
    if given.function is operator.truediv and _is_integer(a) and _is_integer(b):
        return a, b
    size, factor = (a, b) if is_size(a) else (b, a)
    if given.function is operator.mul and type(factor) is float and math.isfinite(factor):
        # Where the exact product is whole, a float that is this close to the ratio gives just that number.
        ratio = Fraction(factor).limit_denominator(_LARGEST_FACTOR)
        if abs(Fraction(factor) - ratio) <= abs(ratio) / 2**54 and abs(ratio.numerator) <= _LARGEST_FACTOR:
            return size * ratio.numerator, ratio.denominator
    return None


def _rounded(function: Any, above: Any, below: Any) -> Any:
    is_upward = function is math.ceil or (function is not math.floor and (above < 0) != (below < 0))
    return -(-above // below) if is_upward else above // below


def _binary(sizes: Sizes, function: Any, a: Any, b: Any) -> Any:
    if function in _COMPARISONS:
        return _compare(sizes, function, a, b)
    if any(not is_size(x) and abs(x) > UNBOUNDED for x in (a, b)):
        return MISSING
    if function in _OPERATIONS:
        is_by_zero = function in (operator.floordiv, operator.mod) and b == 0
        return (
            function(1, 0)
            if is_by_zero
            else sizes.of(sizes.ask(_OPERATIONS[function], code_of(a), code_of(b)))
        )
    if function is divmod:
        return a // b, a % b
    if function is operator.pow and not is_size(b) and 0 <= b <= 2:
        return math.prod([a] * b)
    if function in (operator.lshift, operator.rshift) and not is_size(b) and 0 <= b <= 16:
        return a * 2**b if function is operator.lshift else a // 2**b
    return MISSING


def _extreme(sizes: Sizes, function: Any, a: Any, b: Any) -> Any:
    if not is_size(a) and not is_size(b):
        return function(a, b)
    if any(not is_size(x) and abs(x) > UNBOUNDED for x in (a, b)):
        return a if (a <= b) == (function is min) else b
    return sizes.of(sizes.ask(function.__name__, code_of(a), code_of(b)))


def compute(sizes: Sizes, function: Any, args: tuple[Any, ...]) -> Any:
    """The call's result, or MISSING."""
    if (
        function in _ROUNDINGS
        and function is not round
        and len(args) == 1
        and (fraction := _as_fraction(args[0]))
    ):
        return _rounded(function, *fraction)
    if not any(map(is_size, parts := parts_of(args))):
        return MISSING
    if function in (operator.eq, operator.ne) and not all(
        is_deferred(x) or is_numpy(x) or isinstance(x, numbers.Number) for x in args
    ):
        return function is operator.ne
    if not all(map(_is_integer, parts)):
        return MISSING
    if function is math.prod and len(args) == 1:
        return math.prod(*args)
    are_numbers = all(map(_is_integer, args))
    if function in (min, max) and (
        are_numbers if len(args) > 1 else list(map(id, args[0])) == list(map(id, parts))
    ):
        return functools.reduce(functools.partial(_extreme, sizes, function), parts)
    if are_numbers and len(args) == 1 and function in _UNARY:
        return _UNARY[function](*args)
    return _binary(sizes, function, *args) if are_numbers and len(args) == 2 else MISSING
