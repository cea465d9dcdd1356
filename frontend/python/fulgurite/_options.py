"""How a function is to be compiled."""

from typing import NamedTuple

from fulgurite._sizes.naming import NOTHING_DECLARED, Declared


class Options(NamedTuple):
    # As for `jit`.
    check: bool = False
    strict: bool = False
    memory_budget: int | None = None
    declared: Declared = NOTHING_DECLARED

    closed: bool = False  # the function depends on nothing but its arguments
    exporting: bool = False
    examining: bool = False  # tracing goes on past a refusal, where it can
