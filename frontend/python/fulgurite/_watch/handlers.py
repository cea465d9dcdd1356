"""Whether the user's code is ready to catch an error at this point.

Compiled code finds its errors long after the Python has run, where no `except` would see them. So a call that
fails in such a place is made again in PyTorch.
"""

import contextlib
import dis
import functools
import sys
import types

from fulgurite._watch.objects import is_library

_MATCHES = ("CHECK_EXC_MATCH", "CHECK_EG_MATCH")


@functools.lru_cache(maxsize=1024)
def _caught_ranges(code: types.CodeType) -> list[range]:
    """The offsets that some `except` of the code covers. A `with` and a `finally` have handlers too."""
    if not code.co_exceptiontable:
        return []
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    instructions = list(dis.get_instructions(code))

    def is_except(target: int) -> bool:
        names = [each.opname for each in instructions if each.offset >= target and each.opname != "NOP"]
        if names[0] != "PUSH_EXC_INFO" or names[1] == "WITH_EXCEPT_START":
            return False
        return (
            names[1] == "POP_TOP" or next((x for x in names if x in (*_MATCHES, "RERAISE")), "") in _MATCHES
        )

    def leads_to_except(target: int) -> bool:
        """A handler's own code is covered by the next one out."""
        for _ in entries:
            if is_except(target):
                return True
            outer = [each.target for each in entries if each.start <= target < each.end]
            if not outer:
                break
            target = outer[0]
        return False

    return [range(each.start, each.end) for each in entries if leads_to_except(each.target)]


def is_caught_in(frame: types.FrameType) -> bool:
    """It is asked of the whole stack at each op, so the cheapest questions come first."""
    if is_library(frame.f_globals.get("__name__")) or not (code := frame.f_code).co_exceptiontable:
        return False
    return any(frame.f_lasti in each for each in _caught_ranges(code))


def is_caught(outermost: types.FrameType | None) -> bool:
    """By a frame that is running, and that `outermost` has called."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame and frame is not outermost:
        if is_caught_in(frame):
            return True
        frame = frame.f_back
    return False


def swallows(function: object) -> bool:
    """Whether it makes a context manager that does."""
    return function is contextlib.suppress
