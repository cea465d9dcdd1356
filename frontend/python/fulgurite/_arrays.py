"""Tensors on the memory of a NumPy array that was there before the call.

Such a tensor is an input like any other, so new elements need no new trace, and a write reaches the array.
But NumPy runs while the function is traced and the ops run afterwards, so the two cannot both change that
memory.
"""

import operator
import sys
from typing import Any

import torch
from torch import Tensor

from fulgurite import _native as native
from fulgurite._private import untraced
from fulgurite._proxy import Proxy, Unsupported
from fulgurite._tracer import Tracer, can_cross
from fulgurite._watch import objects
from fulgurite._watch.surroundings import Place


def _copy(array: Any) -> Tensor:
    return torch.from_numpy(array).clone()


def _is_read(place: Place) -> bool:
    """By NumPy or Python. A part that is an array has a place of its own."""
    parts = (each.found for (_, key), each in place.readings.items() if isinstance(key, operator.itemgetter))
    return place.is_wholly_read or not all(map(objects.is_array, parts))


def _is_changed(place: Place) -> bool:
    contents = objects.array_contents
    return place.before is not None and contents(place.before) != contents(place.found)


class Arrays:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.expected: Any = None  # the array that torch.from_numpy is about to be given
        self._latest: object = self
        self._shared: list[tuple[Place, Proxy]] = []
        self._conflict: Place | None = None

    def take_expected(self) -> list[Tensor]:
        array, self.expected = self.expected, None
        return self.share(array)

    def as_operands(self, given: tuple[Any, ...]) -> tuple[Any, ...]:
        """For a call that would only copy an array, or index with it."""

        def convert(each: Any) -> Any:
            if type(each) is tuple:
                return self.as_operands(each)
            is_plain = type(each).__name__ == "ndarray" and objects.is_array(each)
            return (
                [*self.share(each, is_copy=True), each][0]
                if is_plain and each.ndim and each.flags.writeable
                else each
            )

        return tuple(map(convert, given))

    def share(self, array: Any, dtype: torch.dtype | None = None, is_copy: bool = False) -> list[Tensor]:
        """A tensor on the array's memory, if it can have one; or a copy of that, as in another dtype.

        A copy is taken as the call starts, so NumPy is then free to change the array, even before the
        backward. That is too early if the call has written to a tensor, which may be on the same memory."""
        tracer, surroundings = self.tracer, self.tracer.surroundings
        place = surroundings.place(array)
        if place is None or not objects.is_array(array) or not hasattr(array, "dtype"):
            return []
        with untraced():
            real = native.find(native.CALL_WITH, array, torch.from_numpy)
            if real is native.MISSING or not can_cross(real) or _is_changed(place):
                surroundings.read_all(place)
                return []
            is_copy |= dtype not in (None, real.dtype)
            is_early = is_copy and not any(tracer.state(each).writes for each, _ in tracer.real.values())
            convert: Any = _copy if is_early else torch.from_numpy
            if (native.CALL_WITH, convert) not in place.readings:
                surroundings.adopt(place, native.CALL_WITH, convert, convert(array))
        real = place.readings[native.CALL_WITH, convert].found
        given = tracer.identify(real)
        made: Tensor = tracer.record("to", tracer.record("detach", given), dtype or given.dtype)
        made = tracer.record("clone", made) if is_copy else made
        self._shared += [] if is_early else [(place, given)]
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

    def find_conflict(self) -> None:
        """Comes before NumPy's changes are taken back."""
        places = self.tracer.surroundings.places.values() if self._shared else ()
        arrays = [each for each in places if objects.is_array(each.found) and hasattr(each.found, "dtype")]
        for place, given in self._shared:
            is_written = self.tracer.state(given).writes
            for other in arrays:
                overlaps = sys.modules["numpy"].may_share_memory(place.found, other.found)
                if overlaps and (_is_changed(other) or (is_written and _is_read(other))):
                    self._conflict = place

    def check(self) -> None:
        if self._conflict:
            raise Unsupported(
                f"`{self._conflict.label}` is written, and used both by NumPy and through a tensor. Use only "
                "one of them"
            )
