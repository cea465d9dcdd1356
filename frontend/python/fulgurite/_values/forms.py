"""Python's functions of floats, as ops on f64 scalars. Compiled code calls back to Python for any other."""

import math
import operator
from collections.abc import Callable
from typing import Any

from fulgurite._proxy import Proxy
from fulgurite._watch.objects import words

_TOTAL: dict[Any, str] = {
    getattr(operator, name): name for name in words("add sub mul neg abs lt le gt ge eq ne")
}

# Where these give inf or nan, Python raises an error or gives a complex number.
_PARTIAL: dict[Any, str] = {getattr(math, name): name for name in words("sqrt exp log sin cos tanh")}
_PARTIAL[operator.pow] = "pow"


def is_total(function: Any, operand_kinds: list[type]) -> bool:
    """Whether no values of those types make it raise an error."""
    return (function in _TOTAL or function in (float, bool, min, max)) and set(operand_kinds) <= {
        bool,
        int,
        float,
    }


def has_form(function: Any, kind: type, operand_kinds: list[type]) -> bool:
    """An op on ints that gives an int has none, since its result may be too large for an f64."""
    if kind not in (bool, float) or not set(operand_kinds) <= {bool, int, float}:
        return False
    if function in (min, max):
        return len(operand_kinds) == 2
    if function in _PARTIAL:
        return len(operand_kinds) == (2 if function is operator.pow else 1)
    return function in _TOTAL or function in (float, bool, operator.truediv)


def apply(record: Callable[..., Any], function: Any, operands: list[Proxy]) -> tuple[Proxy, Proxy | None]:
    """The result, and the condition on which it is Python's."""
    first, last = operands[0], operands[-1]
    if function in (float, bool):
        return first if function is float else record("ne", first, 0), None
    if function in (min, max):  # Python keeps the first unless the second beats it, which matters for a nan
        return record("where", record("lt" if function is min else "gt", last, first), last, first), None
    if function is operator.truediv:  # a zero divisor has been ruled out
        return record("div", *operands), None
    if function in _TOTAL:
        return record(_TOTAL[function], *operands), None
    result = record(_PARTIAL[function], *operands)
    return result, record("logical_or", record("isfinite", result), record("isnan", first))
