"""The few places where PyTorch offers no hook. Each is replaced while a function is traced, and only the
tracing thread sees a difference."""

import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from fulgurite import _optimizers, _private, _subclasses, _transforms
from fulgurite._autograd import functions
from fulgurite._control import pytorch as control
from fulgurite._native import MISSING
from fulgurite._tracer import current, thread
from fulgurite._values import output


def _believe_hint(original: object, mask: object, is_causal: bool | None = None, size: object = None) -> bool:
    """A transformer compares its mask with the causal one only to pick a kernel."""
    return is_causal is True


def _batch_norm(original: Callable[..., Tensor], layer: Any, input: Tensor) -> Tensor:
    """With no momentum, PyTorch reads the count of batches into Python."""
    if layer.momentum is not None or not (layer.training and layer.track_running_stats):
        return original(layer, input)
    for name in ("momentum", "training", "track_running_stats", "eps"):
        current().observer.accesses.load_attribute(layer, name)
    _private.check_batch_norm_input(layer, input)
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


def _data_parallel(original: object, parallel: Any, *args: Any, **kwargs: Any) -> Any:
    """Its reduction hangs on nodes of PyTorch's tape, which a trace neither sees nor reaches."""
    is_alone = parallel.process_group.size() == 1 and not _private.has_communication_hook(parallel)
    shares_buffers = parallel.broadcast_buffers and next(parallel.buffers(), None) is not None
    if not is_alone and (torch.is_grad_enabled() or shares_buffers):
        raise current().refusal(
            "DistributedDataParallel cannot be compiled, since its gradients would not be reduced. Compile "
            "the model inside it instead: DistributedDataParallel(fulgurite.jit(model))"
        )
    return parallel.module(*args, **kwargs)


def _subclasses_of(cls: Any) -> Iterator[type]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _subclasses_of(subclass)


_CONTROL: list[tuple[Any, Any, Callable[..., Any], Callable[..., Any]]] = [
    (*_private.COND, control.cond, control.cond_operator),
    (*_private.WHILE_LOOP, control.while_loop, control.while_loop_operator),
    (*_private.SCAN, control.scan, control.scan_operator),
    (*_private.MAP, control.map_, control.map_operator),
    (*_private.ASSOCIATIVE_SCAN, control.associative_scan, control.associative_scan_operator),
]


def _diversions() -> Iterator[tuple[Any, Callable[..., Any]]]:
    """Functions that programs import by name, so that only their code can be replaced."""
    yield inspect.unwrap(torch.utils.checkpoint.checkpoint), control.checkpoint
    yield _private.OPTIMIZERS_NUMBER, _optimizers.number_of
    yield _private.OPTIMIZERS_LIST, _optimizers.list_of
    for function, _, replacement, _ in _CONTROL:
        yield inspect.unwrap(function), replacement


def _replacements() -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    for _, operator, _, replacement in _CONTROL:
        yield type(operator), "__call__", replacement
    yield torch.autograd.Function, "apply", functions.apply
    for function in set(_subclasses_of(torch.autograd.Function)):
        if isinstance(vars(function).get("forward"), staticmethod):
            yield function, "forward", functools.partial(functions.forward, function)
    yield *_private.FLAT_VMAP, _transforms.vmap
    yield *_private.VJP, _transforms.vjp
    yield *_private.GRAD_AND_VALUE, _transforms.grad_and_value
    yield *_private.JVP, _transforms.jvp
    yield torch.autograd.forward_ad, "exit_dual_level", _transforms.exit_dual_level
    yield from output.replacements()
    yield Tensor, "as_subclass", _subclasses.as_subclass
    yield Tensor, _private.MAKE_SUBCLASS, _subclasses.make_subclass
    yield *_private.CAUSAL_MASK_TEST, _believe_hint
    yield _private.BATCH_NORM, "forward", _batch_norm
    yield type(torch.distributions.constraints.positive_definite), "check", _is_symmetric
    yield DistributedDataParallel, "forward", _data_parallel
    yield torch.nn.Module, "zero_grad", _optimizers.zero_grad
    yield torch.optim.Optimizer, "zero_grad", _optimizers.zero_grad
    yield torch.optim.SGD, _private.GATHER_GROUP, _optimizers.sgd
    yield torch.optim.Adam, _private.GATHER_GROUP, _optimizers.adam
    if _private.GATHER_GROUP in vars(torch.optim.AdamW):  # Dynamo gives it one
        yield torch.optim.AdamW, _private.GATHER_GROUP, _optimizers.adam
    for scheduler in set(_subclasses_of(torch.optim.lr_scheduler.LRScheduler)):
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


@functools.cache
def _diverted_code(function: types.FunctionType, replacement: Callable[..., Any]) -> types.CodeType:
    """Code that calls the switch. It runs on PyTorch's globals, so it holds that as one of its constants."""
    original = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__

    def diverted(*args: Any, **kwargs: Any) -> Any:
        switch: Any = "switch"
        return switch(*args, **kwargs)

    constants = diverted.__code__.co_consts
    return diverted.__code__.replace(
        co_consts=tuple(_switch(original, replacement) if each == "switch" else each for each in constants)
    )


class Patches:
    def __init__(self) -> None:
        self.originals: dict[int, Any] = {}  # by the id of what stands in for each
        self._applied: list[tuple[Any, str, Any, Any]] = []

    def _set(self, owner: Any, name: str, own: Any, patch: Any) -> None:
        self._applied.append((owner, name, own, patch))  # first, so that `remove` is right at any moment
        setattr(owner, name, patch)

    def apply(self) -> None:
        for owner, name, replacement in _replacements():
            original = next(
                vars(each)[name] for each in getattr(owner, "__mro__", [owner]) if name in vars(each)
            )
            patch = _switch(original, replacement)
            self.originals[id(patch)] = original
            self._set(owner, name, vars(owner).get(name, MISSING), patch)
        for function, replacement in _diversions():
            self._set(function, "__code__", function.__code__, _diverted_code(function, replacement))

        # Libraries ask this before they take a shortcut that depends on a tensor's elements.
        is_compiling = torch.compiler.is_compiling
        code = _private.compiling_code(lambda: thread.tracer is not None)
        self._set(is_compiling, "__code__", is_compiling.__code__, code)

    def remove(self) -> None:
        """It may be called again. What the traced function has itself put in a patch's place stays."""
        for owner, name, own, patch in reversed(self._applied):
            if name == "__code__" or vars(owner).get(name) is patch:
                delattr(owner, name) if own is MISSING else setattr(owner, name, own)
