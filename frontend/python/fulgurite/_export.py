"""The trace of a function's latest call as a standalone library, and that library's state as a file."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from fulgurite._capture import capture
from fulgurite._entry import Entry
from fulgurite._function import last_call, recompute
from fulgurite._native import NAME_FOR_LIBRARY, TraceError
from fulgurite._sizes.naming import Naming
from fulgurite._state import Member, State
from fulgurite._tracer import Lessons


def _trace_again(compiled: Callable[..., Any]) -> tuple[Entry, State]:
    function, _, args, kwargs = last_call(compiled)
    options = function._options._replace(strict=True, exporting=True)
    entry, objects = capture(
        function.__wrapped__,
        args,
        kwargs,
        options,
        recompute,
        Lessons(naming=Naming(options.declared, NAME_FOR_LIBRARY)),
    )
    if entry.kept:
        raise TraceError(
            f"`{entry.name}` stores a tensor in `{entry.kept[0]}`, which a library cannot do; write to a "
            "tensor that is already there, with copy_"
        )
    if entry.accumulated:
        raise TraceError(
            f"`{entry.name}` adds to `{entry.accumulated[0]}`, which a library does not keep; have the "
            "function call zero_grad()"
        )
    return entry, State(entry, objects)


def _for_native(state: State) -> tuple[tuple[Any, ...], list[Any], list[tuple[str, str]]]:
    members = state.members
    return tuple(each.value for each in members), [each.filing() for each in members], [*state.notes.items()]


def export(
    compiled: Callable[..., Any],
    path: str | os.PathLike[str],
    /,
    *,
    backward: bool = False,
    target: str | None = None,
    cpu: str | None = None,
    threads: int = 0,
) -> Path:
    """Writes libNAME.so (or libNAME.a or NAME.o), NAME.h and NAME.safetensors. Returns the path of the last.

    The library does what one more call with the latest call's arguments would, and the file has its state as
    it is now: weights, buffers, and the optimizer's state and settings. The options are those of `fulgurite
    compile`.
    """
    entry, state = _trace_again(compiled)
    if entry.has_sequel:
        warnings.warn(
            f"the library leaves out what `{entry.name}` does in Python after each call, such as a "
            "scheduler's step; the optimizer's settings are in its state, for C to change",
            stacklevel=2,
        )
    library = Path(path)
    name = library.stem if library.suffix == ".o" else library.stem.removeprefix("lib")
    file = library.with_name(f"{name}.safetensors")
    entry.program.export(
        name,
        str(library),
        str(file),
        *_for_native(state),
        entry.returned_count,
        backward,
        target,
        cpu,
        threads,
    )
    return file


def save_state(compiled: Callable[..., Any], path: str | os.PathLike[str], /) -> None:
    """Writes the state as it is now, for a library that was exported from this function to load."""
    entry, state = _trace_again(compiled)
    entry.program.export(
        "state", None, os.fspath(path), *_for_native(state), entry.returned_count, False, None, None, 0
    )


def _find(member: Member, tensors: dict[str, torch.Tensor], other_keys: list[str]) -> torch.Tensor | None:
    """What a library would load into this member; None leaves it as it is."""
    keys = [key for key in member.keys if key in tensors] or [key for key in other_keys if key in tensors][:1]
    if not keys:
        if member.is_used and not member.is_optional:
            raise ValueError(f"{member.keys[0]} is missing")
        return torch.zeros_like(member.value) if member.starts_at_zero else None
    found, like = tensors[keys[0]], torch.as_tensor(member.value)
    if found.shape != like.shape or (
        isinstance(member.value, torch.Tensor) and found.is_floating_point() != like.is_floating_point()
    ):
        raise ValueError(
            f"{keys[0]} is {found.dtype} {list(found.shape)}, not {like.dtype} {list(like.shape)}"
        )
    for key in keys[1:]:
        if not torch.equal(tensors[key].flatten().view(torch.uint8), found.flatten().view(torch.uint8)):
            raise ValueError(f"{keys[0]} and {key} differ, but they are one tensor in the model")
    return found


def _restore(member: Member, found: torch.Tensor) -> None:
    if isinstance(member.value, torch.Tensor):
        member.value.detach().copy_(found)
    elif member.setting:
        group, key, place = member.setting
        if place is None:
            group[key] = found.item()
        else:
            group[key] = (*group[key][:place], found.item(), *group[key][place + 1 :])


def load_state(compiled: Callable[..., Any], path: str | os.PathLike[str], /) -> None:
    """Goes on from a state that a library saved: restores the models that this function uses, and its
    optimizers' state and settings. If the file does not fit, it raises ValueError and changes nothing."""
    from safetensors import safe_open

    state = _trace_again(compiled)[1]
    with safe_open(path, "pt") as file:
        tensors, notes = {key: file.get_tensor(key) for key in file.keys()}, file.metadata() or {}  # noqa: SIM118
    taken = {key for member in state.members for key in member.keys}
    loaded = []
    try:
        for key, text in state.notes.items():
            if notes.get(key, text) != text:
                raise ValueError(f"its {key} is {notes[key]}, but the function's is {text}")
        for member in state.members:
            other_keys = [key for key in (member.name, *member.other_keys) if key not in taken]
            loaded.append(_find(member, tensors, other_keys) if member.keys and member.is_state else None)
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    for member, found in zip(state.members, loaded, strict=True):
        if found is not None and not (
            isinstance(member.value, torch.Tensor) and torch.equal(member.value, found)
        ):
            _restore(member, found)
