"""The state of the process and of the thread while a function is traced, and how it is put back however that
ends: by an error, by Ctrl-C at any point, or by a fork on another thread."""

import contextlib
import gc
import os
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch

from fulgurite import _private
from fulgurite._dispatch import Dispatcher
from fulgurite._patches import Patches
from fulgurite._tracer import Tracer, thread

_PATIENCE = 0.05  # seconds between looks at what the thread that is tracing waits for


class _Process:
    lock = threading.RLock()  # one thread traces at a time, since the patches are the whole process's
    session: "Session | None" = None


@contextlib.contextmanager
def turn_to_trace() -> Iterator[bool]:
    """False if the thread that is tracing may be waiting for this one, which must then run in PyTorch."""
    lock = _Process.lock
    while not lock.acquire(timeout=_PATIENCE):
        if (session := _Process.session) and session.has_handed_off:
            yield False
            return
    try:
        yield True
    finally:
        lock.release()


def _after_fork() -> None:
    """In the child, where a thread that was tracing does not exist."""
    session = _Process.session
    if session and session.thread == threading.get_ident():
        return
    _Process.lock, _Process.session = threading.RLock(), None
    if session:
        session.patches.remove()
        session.tracer.observer.stop()
        session.resume_collecting()


os.register_at_fork(after_in_child=_after_fork)


def _finish_abandoned_blocks(interruption: BaseException) -> None:
    """An interruption inside contextlib leaves a `with` block's generator alive in the traceback. Its
    clean-up would run when that is freed, and bring back some state of the trace."""
    for frame, _ in traceback.walk_tb(interruption.__traceback__):
        if frame.f_globals is vars(contextlib):
            frame.clear()


class Session:
    def __init__(self, tracer: Tracer, patches: Patches) -> None:
        self.tracer, self.patches, self.thread = tracer, patches, threading.get_ident()
        self.has_handed_off, self._collects = False, gc.isenabled()
        self.modes, self._dispatch_modes = _private.function_modes(), _private.dispatch_mode_count()
        self._grad_enabled, self._forward_grad = torch.is_grad_enabled(), _private.is_forward_grad_enabled()

    def run(self, body: Callable[[], Any]) -> Any:
        with _private.PreserveDispatchKeys(), _private.EnableFunctions():
            try:
                _Process.session, thread.tracer = self, self.tracer
                gc.disable()  # a trace keeps nearly all that it makes, so a collection would be in vain
                self.patches.apply()
                Dispatcher(self.tracer).begin()
                return body()
            except BaseException as error:
                _finish_abandoned_blocks(error)
                raise
            finally:
                try:
                    self._end()
                except BaseException:  # it was interrupted itself
                    self._end()
                    raise

    def resume_collecting(self) -> None:
        if self._collects:
            gc.enable()

    def _end(self) -> None:
        self.tracer.observer.stop()
        while _private.dispatch_mode_count() > self._dispatch_modes:
            _private.pop_dispatch_mode()
        while _private.function_mode_count():
            _private.pop_function_mode()
        torch.set_grad_enabled(self._grad_enabled)
        _private.set_forward_grad(self._forward_grad)
        for mode in self.modes:
            _private.push_function_mode(mode)
        self.patches.remove()
        self.resume_collecting()
        _Process.session = thread.tracer = self.tracer.scope.refuse = None
        self.tracer.scope.before_showing = lambda: None
