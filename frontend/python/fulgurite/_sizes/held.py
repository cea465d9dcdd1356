"""Integer tensors that are only a formula of sizes, as `torch.div(length, 4, rounding_mode="trunc") - 1` is.

Models that were written to be traced by TorchScript compute their shapes so. Where such a tensor is given as
a size, its formula takes its place. Reading its element instead would cost a trace for each value.
"""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fulgurite._private import tree_map_only
from fulgurite._proxy import Proxy
from fulgurite._values.deferred import is_size
from fulgurite._watch.objects import words

if TYPE_CHECKING:
    from fulgurite._tracer import Tracer

_TAKING_SHAPES = words("view reshape expand repeat as_strided zeros ones empty new_zeros new_ones new_empty")
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "floor_divide": operator.floordiv,
}


class HeldSizes:
    def __init__(self, tracer: "Tracer") -> None:
        self.tracer = tracer
        self._sizes: dict[int, tuple[Proxy, Any]] = {}  # by the tensor's id

    def _size_in(self, given: Any) -> Any:
        """Anything else is given back as it is."""
        tensor, size = self._sizes.get(id(given), (None, None))
        return (
            given
            if tensor is None or self.tracer.state(tensor).writes or self.tracer.data.is_in_use
            else size
        )

    def note(self, name: str, args: Any, kwargs: dict[str, Any], made: Any) -> None:
        """Comes after each of the user's calls."""
        rounding = kwargs.get("rounding_mode")
        operation = operator.floordiv if name == "div" and rounding else _OPERATIONS.get(name.strip("_"))
        if not operation or len(args) != 2 or len(kwargs) != bool(rounding) or not isinstance(made, Proxy):
            return
        a, b = map(self._size_in, args)
        if not is_size(a) or self.tracer.sizes.is_measured(a) or type(b) is not int or abs(b) >= 2**31:
            return
        if made.dtype == torch.int64 and (operation is not operator.floordiv or (b > 0 and a >= 0)):
            size = operation(a, b)
            self._sizes[id(made)] = made, size

    def in_shapes(self, name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if not self._sizes or name not in _TAKING_SHAPES:
            return args, kwargs
        kept = 1 if args and isinstance(args[0], Tensor) else 0
        rest, kwargs = tree_map_only(Tensor, self._size_in, (args[kept:], kwargs))
        return (*args[:kept], *rest), kwargs
