"""What is going on around a call: PyTorch's modes and settings, which no instruction reads."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from fulgurite import _native as native
from fulgurite import _private
from fulgurite._native import TraceError
from fulgurite._proxy import describe, locate
from fulgurite._watch.surroundings import Surroundings

# None of these can see into compiled code, so each would take its results for constants.
_OBSTACLES: dict[str, Callable[[], object]] = {
    "torch.func": _private.is_under_functorch,
    "torch.jit.trace": _private.is_jit_tracing,
    "a TorchDispatchMode, such as make_fx's": _private.dispatch_mode_count,
}


def autocast() -> torch.dtype | None:
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None


def lasting() -> dict[str, object]:
    """The settings that a function must leave as it found them."""
    return {"autocast": autocast(), "the default dtype": torch.get_default_dtype()}


def refuse_obstacles() -> None:
    found = [name for name, ask in _OBSTACLES.items() if ask()]
    if found:
        raise TraceError(
            f"{describe(locate())}: a compiled function cannot be called under {found[0]}; call the "
            "function that it was made from"
        )


def guard(surroundings: Surroundings, questions: Iterable[Callable[[], Any]]) -> None:
    """Guards the present answers of some of PyTorch's functions."""
    for question in questions:
        if (answer := native.find(native.CALL_ALONE, None, question)) is not native.MISSING:
            surroundings.ask(question, f"{question.__name__}()", answer)


def guard_usual(surroundings: Surroundings) -> None:
    questions = _OBSTACLES | {
        "grad mode": torch.is_grad_enabled,
        "the default dtype": torch.get_default_dtype,
        "autocast": autocast if _private.is_any_autocast_enabled() else _private.is_any_autocast_enabled,
        "the TorchFunctionModes": _private.function_mode_count,
    }
    for label, question in questions.items():
        surroundings.ask(question, label, question())
    if modes := _private.function_modes():
        surroundings.ask(_private.function_modes, "the TorchFunctionModes", modes)
        surroundings.look_into(modes)
    forward_mode = surroundings.hold(_private.forward_mode_globals, "", "torch")
    assert forward_mode
    surroundings.read(forward_mode, native.ITEM, _private.forward_mode_level, "forward mode")
