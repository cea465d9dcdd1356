"""`export`: the trace of a function's latest call as a standalone library."""

import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from fulgurite._capture import capture
from fulgurite._function import last_call, recompute
from fulgurite._native import TraceError


def _prefix(objects: list[Any], labels: list[str]) -> str:
    """What the labels of a model's tensors have before their keys in its state_dict, if there is just one."""
    modules = {
        id(each): (each, label)
        for each, label in reversed(list(zip(objects, labels, strict=True)))
        if isinstance(each, torch.nn.Module)
    }
    inner = {id(child) for module, _ in modules.values() for child in module.children()}
    models = [label for key, (module, label) in modules.items() if key not in inner and module.state_dict()]
    return f"{models[0]}." if len(models) == 1 else ""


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
    function, _, args, kwargs = last_call(compiled)
    entry, objects = capture(function.__wrapped__, args, kwargs, False, recompute)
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
    if entry.has_sequel:
        warnings.warn(
            f"the library leaves out what `{entry.name}` does in Python after each call, such as a "
            "scheduler's step; the optimizer's settings are in its state, for C to change",
            stacklevel=2,
        )
    library = Path(path)
    name = library.stem if library.suffix == ".o" else library.stem.removeprefix("lib")
    state = library.with_name(f"{name}.safetensors")
    prefix = _prefix(objects, entry.labels)
    names = [re.sub("[^A-Za-z0-9_.]", "_", label.removeprefix(prefix)) for label in entry.input_labels]
    inputs = entry.gather(objects)
    is_state = bytes(
        index >= entry.argument_count or isinstance(x, torch.nn.Parameter) for index, x in enumerate(inputs)
    )
    entry.program.export(
        name,
        os.fspath(library),
        os.fspath(state),
        inputs,
        names,
        is_state,
        entry.returned_count,
        backward,
        target,
        cpu,
        threads,
    )
    return state
