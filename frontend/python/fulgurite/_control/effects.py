"""Refuses what a body does to Python's objects, since that would happen once and not at each step.

The function's own observer cannot tell: to it, a list that the function made before the loop is no state at
all. So the body gets a second observer, to which everything that the body can reach was there before.
"""

from collections.abc import Callable
from typing import Any, NoReturn

from fulgurite._native import TraceError
from fulgurite._proxy import Location, describe
from fulgurite._tracer import Tracer, current
from fulgurite._watch import changes
from fulgurite._watch.observer import Observer
from fulgurite._watch.replay import proxies_in
from fulgurite._watch.surroundings import Place, Surroundings

_ADVICE = "Return the value from the body, as a carry or to be stacked, or do that outside it"


def refusal(tracer: Tracer, action: str, where: Location | None = None, advice: str = _ADVICE) -> TraceError:
    error = TraceError(
        f"{describe(where or tracer.where())}: the body of a loop or a branch {action}. It is traced once, "
        f"however often it runs, so that cannot be compiled. {advice}"
    )
    tracer.end_with(error)
    return error


class _Outside(Surroundings):
    """All that was there before the body began. It also remembers the line of each object's first change."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__({})
        self.tracer = tracer
        self.lines: dict[int, Location] = {}

    def _count_write(self, place: Place) -> None:
        super()._count_write(place)
        self.lines.setdefault(id(place), self.tracer.where())


class _Host:
    """What the second observer reports."""

    def __init__(self, tracer: Tracer, outside: _Outside) -> None:
        self.tracer, self.outside = tracer, outside

    def cannot_repeat(self, action: str, has_effect: bool = True) -> NoReturn:
        raise refusal(self.tracer, action, advice="Do that outside it")

    hand_off = cannot_repeat

    def refuse_draw(self, source: str) -> None:
        raise refusal(self.tracer, f"draws from {source}", advice="Draw before the loop, and pass it as xs")

    def use_generator(self, method: str, args: list[Any]) -> None:
        if method != "initial_seed":
            self.cannot_repeat(f"calls `{method}` of the random generator")

    def note_cached(self, result: Any) -> None:
        if proxies_in(result, self.outside):
            self.cannot_repeat("puts a tensor in a cache")

    def expect_array(self, array: Any) -> None:
        pass

    def bypass_sizes(self) -> None:
        pass


def _is_put_back(change: changes.Change) -> bool:
    return change.function is changes.store and change.args[-1] is change.undo[-1]


def call(function: Callable[..., Any], *args: Any, shared: object = None) -> Any:
    """Calls a body of the user's. Its `args` are its own to change, except for what is in `shared`."""
    tracer = current()
    outside, outer = _Outside(tracer), tracer.observer
    inner = Observer(outside, _Host(tracer, outside))
    outside.hold(function, "")
    outside.hold(shared, "operands")
    for observer in (outer, inner):
        observer.calls.call(function, list(args), {})

    enclosing, outer.of_body = outer.of_body, inner
    try:
        with tracer.as_user():
            returned = function(*args)
    finally:
        outer.of_body = enclosing
        undone, tallies = changes.take_back(outside, [], lambda found: bool(proxies_in(found, outside)))
    for change in undone + tallies:
        if not _is_put_back(change):
            raise refusal(tracer, f"changes `{change.label}`", outside.lines.get(id(change.place)))
    return returned
