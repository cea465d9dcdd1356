"""Output: `print`, loggers, and the methods by which libraries record metrics.

If a function shows or reads values, all of its output is made after each call, in its order. Any other
function's is made once, when its trace is complete.
"""

import functools
import io
import logging
import sys
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from fulgurite._proxy import users_frame
from fulgurite._tracer import Tracer, current
from fulgurite._values.deferred import has_deferred, is_deferred, mapped, parts_of, settled
from fulgurite._watch import objects

# Tracing these would record how a library keeps its books, which differs at each call.
_RECORDERS = {
    ("lightning.pytorch", "LightningModule"): ("log", "log_dict"),
    ("pytorch_lightning", "LightningModule"): ("log", "log_dict"),
    ("torch.utils.tensorboard", "SummaryWriter"): ("add_scalar", "add_scalars", "add_histogram"),
}


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    function(*args, **kwargs)


def _print(stream: Any, options: dict[str, Any], *args: Any) -> None:
    print(*args, file=getattr(sys, stream) if isinstance(stream, str) else stream, **options)


def _log(logger: logging.Logger, level: int, place: tuple[str, int, str], message: Any, *args: Any) -> None:
    if logger.isEnabledFor(level):
        logger.handle(logger.makeRecord(logger.name, level, *place[:2], message, args, None, place[2]))


def _has_values(given: Any) -> bool:
    return any(is_deferred(each) or issubclass(type(each), Tensor) for each in parts_of(given))


def _is_plain(given: Any) -> bool:
    return all(
        is_deferred(each) or issubclass(type(each), Tensor) or objects.is_value(type(each))
        for each in parts_of(given)
    )


class Output:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self._streams = {"stdout": sys.stdout, "stderr": sys.stderr}
        self._once: list[Callable[[], None]] = []
        self._would_repeat = self._shows_values = False

    def _text_now(self, make: Callable[[], str], given: Any) -> str:
        """Of objects that may change before the call ends. It is guarded only if it is to be repeated."""
        if not self.tracer.lessons.repeats_output:
            with self.tracer.as_user(False):
                return make()
        self.tracer.observer.accesses.expose(given)
        return make()

    def _add(
        self, function: Callable[..., None], destination: tuple[Any, ...], args: tuple[Any, ...]
    ) -> None:
        tracer = self.tracer
        is_ever_once = tracer.reader.is_in_body or tracer.observer.calls.cached_depth > 0
        if is_ever_once or not (_has_values(args) or tracer.lessons.repeats_output):
            with tracer.as_user(False):
                texts = mapped(settled(args), lambda each: repr(each) if isinstance(each, Tensor) else each)
            self._once.append(functools.partial(function, *destination, *texts))
            self._would_repeat |= not is_ever_once
            return
        self._shows_values = True
        tracer.graph.note_effect()
        tracer.observer.accesses.expose(args)
        with tracer.as_user(False):
            copies = mapped(
                args, lambda each: tracer.reader.snapshot(each) if isinstance(each, Tensor) else each
            )
        tracer.later.append((function, (*destination, *copies)))

    def _stream_for(self, file: Any) -> Any:
        """A standard one's name, or a file that outlasts the call; or else None."""
        for name, stream in self._streams.items():
            if (sys.stdout if file is None else file) is stream:
                return name
        return file if isinstance(file, io.IOBase) and self.tracer.surroundings.place(file) else None

    def print(self, *args: Any, file: Any = None, **options: Any) -> None:
        if (stream := self._stream_for(file)) is None or has_deferred(options):
            self.tracer.observer.accesses.expose(args)
            return print(*settled(args), file=file, **settled(options))
        parts = [x if _is_plain(x) else self._text_now(functools.partial(str, x), x) for x in args]
        return self._add(_print, (stream, options), tuple(parts))

    def write(self, file: Any, text: Any) -> Any:
        if self._stream_for(file) is None or not isinstance(text, str):
            return file.write(settled(text))
        self.print(text, file=file, end="")
        return self.tracer.reader.defer(len, text)

    def log(self, logger: logging.Logger, level: int, message: Any, *args: Any) -> None:
        if not logger.isEnabledFor(level):
            if _has_values((message, args)):
                question = functools.partial(logger.isEnabledFor, level)
                self.tracer.surroundings.ask(question, f"the level of the logger `{logger.name}`", False)
            return
        if not _is_plain((message, args)):
            record = logging.makeLogRecord({"msg": message, "args": settled(args)})
            message, args = self._text_now(record.getMessage, (message, args)), ()
        frame = users_frame()
        place = (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name) if frame else ("", 0, "")
        self._add(_log, (logger, level, place), (message, *args))

    def finish(self) -> None:
        """For when the function has returned."""
        if self._would_repeat and (self._shows_values or self.tracer.reader.has_read):
            self.tracer.lessons.repeats_output = True
            self.tracer.retrace()

    def flush(self) -> None:
        for make in self._once:
            make()


def _log_at(
    level: int | None, original: Callable[..., None], logger: Any, /, *args: Any, **kwargs: Any
) -> None:
    tracer = current()
    if tracer.options.strict or tracer.depth or tracer.observer.is_importing or kwargs:
        return original(logger, *settled(args), **settled(kwargs))
    return tracer.output.log(logger, *(args if level is None else (level, *args)))


def _record(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """With copies of its lists and tensors, which the function may go on to change."""
    tracer = current()
    tracer.graph.note_effect()
    tracer.observer.accesses.expose((args, kwargs))
    copies = mapped((args, kwargs), lambda each: each.clone() if issubclass(type(each), Tensor) else each)
    tracer.later.append((_call, (method, *copies)))


def replacements() -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    for name in ("debug", "info", "warning", "error", "critical", "log"):
        yield (
            logging.Logger,
            name,
            functools.partial(_log_at, logging.getLevelNamesMapping().get(name.upper())),
        )
    for (module, name), methods in _RECORDERS.items():
        if cls := getattr(sys.modules.get(module), name, None):
            yield from ((cls, method, _record) for method in methods)
