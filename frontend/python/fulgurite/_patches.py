"""The few places where PyTorch offers no hook. Each is replaced while a function is traced, and only the
tracing thread sees a difference."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from fulgurite import _custom, _optimizers
from fulgurite._tracer import thread


def _believe_hint(original: object, mask: object, is_causal: bool | None = None, size: object = None) -> bool:
    """A transformer compares its mask with the causal one only to pick a kernel."""
    return is_causal is True


def _subclasses(cls: Any) -> Iterator[type]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _subclasses(subclass)


def _replacements() -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    yield torch.autograd.function._SingleLevelFunction, "apply", _custom.apply
    yield torch.nn.modules.transformer, "_detect_is_causal_mask", _believe_hint
    yield torch.nn.Module, "zero_grad", _optimizers.zero_grad
    yield torch.optim.Optimizer, "zero_grad", _optimizers.zero_grad
    yield torch.optim.SGD, "_init_group", _optimizers.sgd
    yield torch.optim.Adam, "_init_group", _optimizers.adam
    if "_init_group" in vars(torch.optim.AdamW):  # Dynamo gives it one
        yield torch.optim.AdamW, "_init_group", _optimizers.adam
    for scheduler in set(_subclasses(torch.optim.lr_scheduler.LRScheduler)):
        if "step" in vars(scheduler):
            yield scheduler, "step", _optimizers.schedule


def _switch(original: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def either(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs) if thread.tracer else original(*args, **kwargs)

    return either


@contextlib.contextmanager
def patched() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for owner, name, replacement in _replacements():
            if name in vars(owner):
                undo.callback(setattr, owner, name, vars(owner)[name])
                setattr(owner, name, _switch(vars(owner)[name], replacement))
            else:  # Function.apply passes its call on to a base class, even if it was bound long ago
                undo.callback(delattr, owner, name)
                setattr(owner, name, classmethod(_switch(vars(torch._C._FunctionBase)[name], replacement)))

        # Libraries ask this before they take a shortcut that depends on a tensor's elements.
        undo.callback(setattr, torch.compiler, "_is_compiling_flag", torch.compiler._is_compiling_flag)
        torch.compiler._is_compiling_flag = True
        yield
