"""Calls that only report values. They are made after the compiled code has run, when those are known."""

import logging
import sys
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from fulgurite._tracer import current
from fulgurite._values.deferred import has_deferred, mapped

# Tracing these would record how a library keeps its books, which differs at each call.
_RECORDERS = {
    ("lightning.pytorch", "LightningModule"): ("log", "log_dict"),
    ("pytorch_lightning", "LightningModule"): ("log", "log_dict"),
    ("torch.utils.tensorboard", "SummaryWriter"): ("add_scalar", "add_scalars", "add_histogram"),
}


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    function(*args, **kwargs)


def _call_later(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """With copies of its lists and tensors, which the function may go on to change."""
    tracer = current()
    tracer.graph.note_effect()
    tracer.observer.accesses.expose((args, kwargs))
    copies = mapped((args, kwargs), lambda each: each.clone() if issubclass(type(each), Tensor) else each)
    tracer.later.append((_call, (function, *copies)))


def show(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Output that has no deferred value is made now, and only now."""
    (_call_later if has_deferred((args, kwargs)) else _call)(function, args, kwargs)


def _record(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    _call_later(method, args, kwargs)


def replacements() -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    for level in ("debug", "info", "warning", "error", "critical", "log"):
        yield logging.Logger, level, show
    for (module, name), methods in _RECORDERS.items():
        if cls := getattr(sys.modules.get(module), name, None):
            yield from ((cls, method, _record) for method in methods)
