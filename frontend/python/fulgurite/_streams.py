"""Python objects that give something new whenever they are asked: random generators and iterators. A trace
would keep what it drew for good, so a function that draws from one is refused."""

import io
import pickle
import random
import sys
from collections.abc import Iterator
from typing import Any


def _state(generator: Any) -> bytes:
    ask = getattr(generator, "getstate", None) or getattr(generator, "get_state", None)
    return pickle.dumps(ask() if ask else generator.bit_generator.state)


class Streams:
    def __init__(self) -> None:
        self._generators = [("Python's random numbers", random, _state(random))]
        self._iterators: list[str] = []
        if numpy := sys.modules.get("numpy.random"):
            self._generators.append(("NumPy's random numbers", numpy, _state(numpy)))

    def note(self, found: Any, label: str) -> None:
        numpy = sys.modules.get("numpy.random")
        if type(found) in (random.Random, *((numpy.Generator, numpy.RandomState) if numpy else ())):
            self._generators.append((f"`{label}`", found, _state(found)))
        elif isinstance(found, Iterator) and not isinstance(found, io.IOBase):
            self._iterators.append(f"`{label}`")

    def drawn(self, calls_next: bool) -> list[str]:
        """What the function has drawn from. An iterator does not tell, so the code must."""
        changed = [label for label, generator, state in self._generators if _state(generator) != state]
        return changed + self._iterators * calls_next
