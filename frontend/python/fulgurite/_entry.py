"""An entry of a function's cache: one trace, and all that a call needs around its code."""

import re
from collections.abc import Callable
from typing import Any

from torch import Tensor

from fulgurite import _native as native
from fulgurite._watch import objects as kinds
from fulgurite._watch.replay import Replay


class Entry:
    # A call goes through these in turn.
    check: Callable[[tuple[Any, ...], dict[str, Any]], list[Any] | int]
    gather: Callable[[list[Any]], tuple[Any, ...]]  # the inputs, from what `check` found
    without_grad: tuple[int, ...]  # the inputs whose grad is cleared before the code runs
    run: Callable[[tuple[Any, ...], tuple[int, ...]], list[Tensor] | str]
    results: Callable[[tuple[Any, ...], list[Tensor]], list[Any]] | None  # None if they are the buffers
    replay: Replay

    program: native.Program
    unrepeatable: str  # if it serves only the call that made it, why

    # For a trace that has read values, or that calls Python.
    may_diverge: bool  # its code may find that it does not fit the call
    draws: bool
    reads_values: bool
    pins_a_float: bool
    branches: list[str]  # the line of each
    decisions: list[str]  # the value that each expects
    variables: set[str]  # the labels of the numbers that it defers
    callees: list[Any]
    foreign_ops: dict[str, str]  # with the line of each
    refusals: list[str]  # that an examination has gone past

    # For messages, the checking mode and export.
    name: str
    labels: list[str]  # of the guards
    input_labels: list[str]
    replay_source: str
    first_hook_number: int
    argument_count: int  # the first inputs are the tensors among the arguments
    returned_count: int  # the first results are those that the function returns
    unsteady: list[str]  # what it guards and also changes, so that the next call may not fit
    kept: list[str]  # where the function stores tensors
    has_sequel: bool  # in Python, such as a scheduler's step
    accumulated: list[str]  # the gradients of earlier calls that it reads

    def finish(self, objects: list[Any], inputs: tuple[Any, ...], buffers: list[Tensor]) -> Any:
        return self.replay(objects, self.results(inputs, buffers) if self.results else buffers)

    def describe_replay(self, objects: list[Any]) -> str:
        """Its source, with what each name stands for in one call."""

        def describe(name: re.Match[str]) -> str:
            if name[2]:
                return f"<{self.labels[int(name[2])]} at {id(objects[int(name[2])]):#x}>"
            found = self.replay.__globals__[name[0]]  # type: ignore[attr-defined]
            return (
                repr(found)
                if kinds.is_value(type(found))
                else getattr(found, "__qualname__", type(found).__name__)
            )

        return re.sub(r"(constant\d+)|objects\[(\d+)\]", describe, self.replay_source)
