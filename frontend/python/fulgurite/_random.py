"""PyTorch's default generator inside a trace: `manual_seed`, `get_rng_state`, `set_rng_state` and `fork_rng`.

A call draws one seed from that generator, and its random ops take their numbers from that seed in turn: a
*stream*. Seeding starts another stream, and a state that the function has read marks a place to return to.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fulgurite import _native as native
from fulgurite._private import untraced
from fulgurite._proxy import Proxy
from fulgurite._tracer import Tracer

_LARGEST_SEED = 2**63 - 1  # as in native/program.c


class Position(NamedTuple):
    start: Tensor | None  # the generator's state where the stream began, or None for the call's own stream
    has_drawn: bool


def _draw_seed(state: Tensor) -> tuple[int, Tensor]:
    """The seed that a call would draw from a generator in this state, and the state after that."""
    generator = torch.Generator().set_state(state)
    return int(torch.randint(_LARGEST_SEED, (), generator=generator)), generator.get_state()


def _contents(state: Tensor) -> bytes:
    return bytes(state.tolist())


class Randomness:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.callers_state: Tensor | None = None  # if the function has changed the real generator's
        self._position, self._draws = Position(None, False), 0
        self._marks: dict[int, tuple[Tensor, int, Position]] = {}  # the states that it has read, by their ids

    def _now(self) -> Position:
        draws = self.tracer.recorder.effects()[0]
        if draws > self._draws:
            self._position = self._position._replace(has_drawn=True)
        self._draws = draws
        return self._position

    def is_mark(self, found: object) -> bool:
        return id(found) in self._marks

    def use(self, method: str, args: list[Any]) -> Callable[[Any], None] | None:
        """Comes before a call of one of the generator's methods, and gives what must follow it."""
        tracer = self.tracer
        if method == "get_state":
            return self._mark
        if method == "initial_seed":
            if self._now().start is None:
                tracer.surroundings.ask(torch.initial_seed, "the seed", torch.initial_seed())
            return None
        if method not in ("manual_seed", "set_state") or (args and isinstance(args[0], Proxy)):
            raise tracer.refusal(f"this use of the default generator's `{method}` cannot be compiled")
        tracer.graph.note_effect()
        if self.callers_state is None:
            with untraced():
                self.callers_state = torch.get_rng_state()
        if args and self.is_mark(args[0]):
            return lambda _: self._resume(args[0])
        if method == "set_state" and (place := tracer.surroundings.place(args[0])):
            with untraced():
                tracer.surroundings.read(place, native.CALL_WITH, _contents)
        return lambda _: self._seed()

    def _mark(self, state: Tensor) -> None:
        self._marks[id(state)] = state, len(self._marks), self._now()
        self.tracer.record("note_stream", self._marks[id(state)][1])

    def _resume(self, state: Tensor) -> None:
        self._now()
        _, number, self._position = self._marks[id(state)]
        self.tracer.record("resume_stream", number)

    def _seed(self) -> None:
        self._now()
        with untraced():
            self._position = Position(torch.get_rng_state(), False)
            seed = _draw_seed(torch.get_rng_state())[0]
        self.tracer.record("seed_stream", seed)

    def seed_of_call(self) -> int:
        """The one that the call in progress is going to draw."""
        with untraced():
            return _draw_seed(torch.get_rng_state() if self.callers_state is None else self.callers_state)[0]

    def state_after(self) -> Tensor | None:
        """What each call must leave in the generator, if that is the same every time."""
        start, has_drawn = self._now()
        with untraced():
            return _draw_seed(start)[1] if start is not None and has_drawn else start

    def leaves_generator_alone(self) -> bool:
        """Whether the function has drawn, but put the generator back as it was."""
        return self._now() == (None, False) and self._draws > 0
