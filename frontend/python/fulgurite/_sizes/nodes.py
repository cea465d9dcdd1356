"""What is inside a SymInt: the methods by which PyTorch's C++ computes with a size and asks about it.

It works out strides and the like for every tensor, and mostly never looks at them. So each answer is found
only when it is needed, and adds no guard until then. A method that is missing here fails the call, and its
sizes are then fixed.
"""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fulgurite._sizes.named import Sizes


class _Node:
    def is_int(self) -> bool:
        return type(self) is SizeNode

    def is_bool(self) -> bool:
        return type(self) is _Truth

    def is_float(self) -> bool:
        return False

    is_nested_int = is_constant = is_float

    def has_hint(self) -> bool:
        return True

    is_symbolic = has_hint

    def clone(self) -> Any:
        return self

    def wrap_bool(self, truth: bool) -> "_Truth":
        return _Truth(lambda: truth)


class _Truth(_Node):
    def __init__(self, find: Callable[[], Any]) -> None:
        self._find = find

    def guard_bool(self, *location: Any) -> bool:
        return bool(self._find())

    bool_ = expect_true = guard_size_oblivious = guard_or_false = guard_or_true = guard_bool

    def statically_known_true(self, *location: Any) -> bool:
        return False

    def maybe_as_bool(self) -> None:
        return None

    def sym_not(self) -> "_Truth":
        return _Truth(lambda: not self.guard_bool())

    def sym_and(self, other: "_Truth") -> "_Truth":
        return _Truth(lambda: self.guard_bool() and other.guard_bool())

    def sym_or(self, other: "_Truth") -> "_Truth":
        return _Truth(lambda: self.guard_bool() or other.guard_bool())

    and_, or_ = sym_and, sym_or


class SizeNode(_Node):
    def __init__(self, sizes: "Sizes", code: int | Callable[[], int]) -> None:
        self.sizes, self._code = sizes, code

    @property
    def code(self) -> int:
        """As the compiler holds it. It may turn out to be a plain number."""
        if callable(self._code):
            self._code = self.sizes.note(self._code())
        return self._code

    def __repr__(self) -> str:
        number = self.sizes.number_of(self.code)
        return "?" if number is None else f"{number}"

    _graph_repr = str = __repr__

    def wrap_int(self, number: int) -> "SizeNode":
        return SizeNode(self.sizes, number)

    def maybe_as_int(self) -> None:
        return None

    def guard_int(self, *location: Any) -> int:
        return self.sizes.fixed(self.code)

    int_ = sym_float = guard_int

    def expect_size(self, *location: Any) -> bool:
        return bool(self.sizes.of(self.code) >= 0)

    def neg(self) -> "SizeNode":
        return SizeNode(self.sizes, lambda: self.sizes.ask("-", 0, self.code))


def _computing(question: str) -> Callable[[SizeNode, SizeNode], SizeNode]:
    return lambda a, b: SizeNode(a.sizes, lambda: a.sizes.ask(question, a.code, b.code))


def _comparing(function: Callable[[Any, Any], Any]) -> Callable[[SizeNode, SizeNode], _Truth]:
    return lambda a, b: _Truth(lambda: function(a.sizes.of(a.code), a.sizes.of(b.code)))


_OPERATIONS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "/", "int_floordiv": "/", "mod": "%"}
for _name, _question in (_OPERATIONS | {"sym_min": "min", "sym_max": "max"}).items():
    setattr(SizeNode, _name, _computing(_question))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(SizeNode, _name, _comparing(getattr(operator, _name)))
