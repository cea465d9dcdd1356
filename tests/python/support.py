"""Comparing a compiled function with eager PyTorch."""

import copy
import inspect
import shutil
import sysconfig
from collections.abc import Callable
from typing import Any

import fulgurite
import torch
from torch import Tensor, nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

COMMAND = shutil.which("fulgurite", path=sysconfig.get_path("scripts")) or "fulgurite"


def tensors(given: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(given) if isinstance(leaf, Tensor)]


def _cotangent(y: Tensor) -> Tensor:
    angles = torch.arange(y.numel(), dtype=y.dtype.to_real()).view(y.shape)
    return (1j * angles).exp() if y.is_complex() else angles.cos()


def pull_back(result: object) -> None:
    """Back-propagates cotangents that depend only on each result's shape."""
    outputs = [y for y in tensors(result) if y.requires_grad]
    torch.autograd.backward(outputs, [_cotangent(y) for y in outputs])


def assert_same_state(got: nn.Module, expected: nn.Module, **tolerance: Any) -> None:
    assert_close(got.state_dict(), expected.state_dict(), **tolerance)
    assert_close([p.grad for p in got.parameters()], [p.grad for p in expected.parameters()], **tolerance)


def check(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Results, flags, gradients and writes must be PyTorch's. Returns the compiled call's result."""
    twin, twin_args, twin_kwargs = copy.deepcopy((function, args, kwargs))
    expected, got = twin(*twin_args, **twin_kwargs), fulgurite.jit(function)(*args, **kwargs)
    assert type(got) is type(expected)
    assert_close(got, expected, equal_nan=True)
    assert [(y.requires_grad, y.is_leaf) for y in tensors(got)] == [
        (y.requires_grad, y.is_leaf) for y in tensors(expected)
    ]
    pull_back(got)
    pull_back(expected)
    for x, twin_x in zip(tensors((args, kwargs)), tensors((twin_args, twin_kwargs)), strict=True):
        assert_close(x, twin_x, equal_nan=True)
        assert_close(x.grad if x.is_leaf else None, twin_x.grad if x.is_leaf else None, equal_nan=True)
    if isinstance(function, nn.Module) and isinstance(twin, nn.Module):
        assert_same_state(function, twin)
    return got


def doubles(*sizes: int) -> Tensor:
    return torch.randn(sizes, dtype=torch.float64, requires_grad=True)


def line_of(function: Callable[..., Any], offset: int) -> str:
    """How a message cites a line of a function."""
    return f"{inspect.getfile(function)}:{inspect.getsourcelines(function)[1] + offset}:"


def _assert_alike(got: Any, expected: Any) -> None:
    assert type(got) is type(expected)
    if isinstance(expected, Tensor):
        assert got.requires_grad == expected.requires_grad
        assert_close(got, expected, rtol=1e-4, atol=1e-5)
    elif isinstance(expected, dict):
        _assert_alike(list(got.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        assert len(got) == len(expected), (got, expected)
        for pair in zip(got, expected, strict=True):
            _assert_alike(*pair)
    else:
        assert got == expected, f"{got!r} is not {expected!r}"


def as_in_eager(program: Callable[[Any], Any]) -> Callable[[], None]:
    """Makes a test of a program that is given `jit`. It must return what it does when given the identity."""

    def test() -> None:
        outcomes = []
        for compile in (fulgurite.jit, lambda function: function):
            torch.manual_seed(0)
            outcomes.append(program(compile))
        _assert_alike(*outcomes)

    test.__name__, test.__doc__ = program.__name__, program.__doc__
    return test
