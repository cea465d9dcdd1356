"""The checking mode: a trace that its guards have let through must be the one that tracing gives now."""

import contextlib
import difflib
from collections.abc import Iterator
from typing import Any

from torch.utils.hooks import RemovableHandle

from fulgurite._entry import Entry
from fulgurite._native import TraceError
from fulgurite._watch import objects as kinds


@contextlib.contextmanager
def keeping_hook_numbers() -> Iterator[None]:
    """Around a trace that gives its hooks the numbers that those of an earlier one had."""
    number = RemovableHandle.next_id
    try:
        yield
    finally:
        RemovableHandle.next_id = max(number, RemovableHandle.next_id)


def _describe(label: str, given: Any) -> str:
    if kinds.is_value(type(given)):
        return repr(given)
    return (
        repr(given.tolist()) if label == "constant" else f"at {given.data_ptr():#x}"
    )  # each trace makes its own


def _lines(entry: Entry, objects: list[Any]) -> list[str]:
    """All that a call does, as text. An object that was there before the call is known by its address, and a
    tensor by that of its elements."""
    inputs = [
        f"{label} is {_describe(label, given)}"
        for label, given in zip(entry.input_labels, entry.gather(objects), strict=True)
        if label != "callee"
    ]
    program = entry.program.inspect("captured", False).splitlines()
    return [*program, *inputs, *entry.describe_replay(objects).splitlines()]


def require_same(kept: Entry, kept_objects: list[Any], fresh: Entry, fresh_objects: list[Any]) -> None:
    if kept.decisions != fresh.decisions:  # the kept one is going to find that it does not fit
        return
    lines = difflib.unified_diff(_lines(kept, kept_objects), _lines(fresh, fresh_objects), lineterm="", n=0)
    if differences := [line for line in lines if line[0] in "+-"][2:]:
        raise TraceError(
            f"`{kept.name}` would reuse a trace (-) that differs from a new one (+), so it depends on "
            "something that is not guarded:\n" + "\n".join(differences[:12])
        )
