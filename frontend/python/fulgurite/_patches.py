"""The few places where PyTorch offers no hook. Each is replaced while a function is traced, and only the
tracing thread sees a difference."""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from fulgurite import _custom, _optimizers
from fulgurite._tracer import thread


def _believe_hint(original: object, mask: object, is_causal: bool | None = None, size: object = None) -> bool:
    """A transformer compares its mask with the causal one only to pick a kernel."""
    return is_causal is True


def _batch_norm(original: Callable[..., Tensor], layer: Any, input: Tensor) -> Tensor:
    """With no momentum, PyTorch reads the count of batches into Python."""
    if layer.momentum is not None or not (layer.training and layer.track_running_stats):
        return original(layer, input)
    layer._check_input_dim(input)
    mean, variance = torch.zeros_like(layer.running_mean), torch.zeros_like(layer.running_var)
    output = torch.nn.functional.batch_norm(
        input, mean, variance, layer.weight, layer.bias, True, 1.0, layer.eps
    )
    share = 1 / layer.num_batches_tracked.add_(1).to(mean.dtype)
    layer.running_mean.lerp_(mean, share)
    layer.running_var.lerp_(variance, share)
    return output


def _is_symmetric(original: object, constraint: object, value: Tensor) -> Tensor:
    """Whether it is also positive definite shows when the distribution factors it."""
    return torch.distributions.constraints.symmetric.check(value)


def _subclasses(cls: Any) -> Iterator[type]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _subclasses(subclass)


def _replacements() -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    yield torch.autograd.Function, "apply", _custom.apply
    for function in set(_subclasses(torch.autograd.Function)):
        if isinstance(vars(function).get("forward"), staticmethod):
            yield function, "forward", functools.partial(_custom.forward, function)
    yield torch.nn.modules.transformer, "_detect_is_causal_mask", _believe_hint
    yield torch.nn.modules.batchnorm._BatchNorm, "forward", _batch_norm
    yield type(torch.distributions.constraints.positive_definite), "check", _is_symmetric
    yield torch.nn.Module, "zero_grad", _optimizers.zero_grad
    yield torch.optim.Optimizer, "zero_grad", _optimizers.zero_grad
    yield torch.optim.SGD, "_init_group", _optimizers.sgd
    yield torch.optim.Adam, "_init_group", _optimizers.adam
    if "_init_group" in vars(torch.optim.AdamW):  # Dynamo gives it one
        yield torch.optim.AdamW, "_init_group", _optimizers.adam
    for scheduler in set(_subclasses(torch.optim.lr_scheduler.LRScheduler)):
        if "step" in vars(scheduler):
            yield scheduler, "step", _optimizers.schedule


def _switch(original: Any, replacement: Callable[..., Any]) -> Any:
    """What takes the place of a function or of a method of any kind. The replacement is given the
    original."""
    if isinstance(original, staticmethod):
        return staticmethod(_switch(original.__func__, replacement))
    if isinstance(original, classmethod | types.ClassMethodDescriptorType):
        return classmethod(
            _switch(lambda cls, *args, **kwargs: original.__get__(None, cls)(*args, **kwargs), replacement)
        )

    @functools.wraps(original)
    def either(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs) if thread.tracer else original(*args, **kwargs)

    return either


@contextlib.contextmanager
def patched() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for owner, name, replacement in _replacements():
            undo.callback(setattr, owner, name, vars(owner)[name])
            setattr(owner, name, _switch(vars(owner)[name], replacement))

        # Libraries ask this before they take a shortcut that depends on a tensor's elements.
        undo.enter_context(torch.compiler._compile_session_context())
        yield
