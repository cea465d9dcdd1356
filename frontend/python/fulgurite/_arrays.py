"""Tensors on the memory of a NumPy array that was there before the call.

Such a tensor is an input like any other, so new elements need no new trace, and a write reaches the array.
But NumPy runs while the function is traced and the ops run afterwards, so the two cannot both change that
memory.
"""

from typing import Any

import torch
from torch import Tensor

from fulgurite import _native as native
from fulgurite._private import untraced
from fulgurite._proxy import Proxy, Unsupported
from fulgurite._tracer import Tracer, can_cross
from fulgurite._watch import objects
from fulgurite._watch.surroundings import Place


def _is_changed(place: Place) -> bool:
    contents = objects.array_contents
    return place.before is not None and contents(place.before) != contents(place.found)


class Arrays:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.expected: Any = None  # the array that torch.from_numpy is about to be given
        self._latest: object = self
        self._shared: list[tuple[Place, Proxy]] = []

    def take_expected(self) -> list[Tensor]:
        array, self.expected = self.expected, None
        return self.share(array)

    def as_operands(self, given: tuple[Any, ...]) -> tuple[Any, ...]:
        """For a call that would only copy an array, or index with it."""

        def convert(each: Any) -> Any:
            if type(each) is tuple:
                return self.as_operands(each)
            is_plain = type(each).__name__ == "ndarray" and objects.is_array(each)
            return [*self.share(each), each][0] if is_plain and each.ndim and each.flags.writeable else each

        return tuple(map(convert, given))

    def share(self, array: Any, dtype: torch.dtype | None = None) -> list[Tensor]:
        """A tensor on the array's memory, if it can have one; or a copy of that in another dtype."""
        tracer, surroundings = self.tracer, self.tracer.surroundings
        place = surroundings.place(array)
        if place is None or not objects.is_array(array) or not hasattr(array, "dtype"):
            return []
        with untraced():
            real = native.find(native.CALL_WITH, array, torch.from_numpy)
            if real is native.MISSING or not can_cross(real) or _is_changed(place):
                surroundings.read_all(place)
                return []
            if (native.CALL_WITH, torch.from_numpy) not in place.readings:
                surroundings.adopt(place, native.CALL_WITH, torch.from_numpy, real)
        given = tracer.identify(place.readings[native.CALL_WITH, torch.from_numpy].found)
        made: Tensor = tracer.record("to", tracer.record("detach", given), dtype or given.dtype)
        self._shared.append((place, given))
        self._latest = made

        def elements() -> Tensor:
            """For Python code that asks for them, as it may of a constant. They are guarded from then on."""
            surroundings.read_all(place)
            return real.to(dtype, copy=True)

        varies = any(f"{label}.".startswith(f"{place.label}.") for label in tracer.lessons.varying_numbers)
        if not tracer.state(given).writes and not varies:
            tracer.scope.constants.note(elements, (), {}, made)
        return [made]

    def has_just_shared(self, made: object) -> bool:
        return made is self._latest

    def check(self) -> None:
        for place, given in self._shared:
            if _is_changed(place) or (self.tracer.state(given).writes and place.is_wholly_read):
                raise Unsupported(
                    f"`{place.label}` is written, and used both by NumPy and through a tensor. Use only one "
                    "of them"
                )
