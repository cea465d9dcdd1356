"""`examine`: all that stands between a function and one compiled call, in one report."""

import contextlib
import copy
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from fulgurite._capture import capture
from fulgurite._entry import Entry
from fulgurite._function import function_behind, recompute
from fulgurite._native import ATTRIBUTE, ITEM, TraceError, find
from fulgurite._options import Options
from fulgurite._private import tree_flatten
from fulgurite._tracer import Lessons, Unsettled
from fulgurite._values.settling import Settling
from fulgurite._watch import changes, objects

# Of the root mean square. Fused code rounds in other places than PyTorch does, and a deep model adds that up.
_TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-3, torch.complex128: 1e-7, torch.complex64: 1e-3}
_TOLERANCE_OF_HALVES = 5e-2

# A gradient that is zero but for rounding has no size of its own, so it is measured by this share of the
# largest of its kind.
_LEAST_SCALE = 1e-2

Findings = dict[str, dict[str, Any]]  # by kind, and then by name


@dataclass
class Report:
    """What `examine` has found. It prints as a list."""

    refused: list[str] = field(default_factory=list)
    in_pytorch: list[str] = field(default_factory=list)
    traced_again: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    comparison: str = "Nothing was compared with eager PyTorch, since this call is not compiled."

    def __str__(self) -> str:
        sections = {
            "Refused": self.refused,
            "Runs in PyTorch": self.in_pytorch,
            "Traced again": self.traced_again,
            "Differs from eager PyTorch": self.differences,
        }
        lines = ["\n  ".join([f"{title}:", *found]) for title, found in sections.items() if found]
        return "\n".join([*(lines or ["It compiles whole."]), self.comparison])


def _restorer(found: Any) -> Callable[[], Any]:
    """What puts one object back as it is now."""
    if isinstance(found, Tensor):
        data, elements = found.data, found.detach().clone()
        grad, flag = found.grad if found.is_leaf else None, found.requires_grad

        def restore() -> None:
            if not torch.equal(data, elements):
                data.copy_(elements)
            if found.is_leaf:
                found.data, found.requires_grad, found.grad = data, flag, grad

        return restore
    if isinstance(found, objects.CONTAINERS):
        items = found.copy()
        is_dict = isinstance(found, dict)

        def refill() -> None:
            if not is_dict:
                return objects.replace_items(found, *items)
            for key in [*found, *items]:
                changes.store(found, ITEM, key, find(ITEM, items, key))
            return None

        return refill
    if type(found) is types.CellType:
        contents = find(ATTRIBUTE, found, "cell_contents")
        return lambda: changes.store(found, ATTRIBUTE, "cell_contents", contents)
    if objects.is_array(found) and getattr(getattr(found, "flags", None), "writeable", True):
        copied = copy.copy(found)
        return lambda: changes.fill(found, copied)
    return lambda: None


@contextlib.contextmanager
def _leaving_as_found(known: list[Any]) -> Iterator[None]:
    """For the objects that a call's guards find, which are all that it can change."""
    is_plain = [not isinstance(each, type | types.ModuleType | Tensor) for each in known]
    attributes = [
        getattr(each, "__dict__", None) for each, plain in zip(known, is_plain, strict=True) if plain
    ]
    distinct = {id(each): each for each in (*known, *attributes)}.values()
    restorers = [
        _restorer(each)
        for each in distinct
        if not (type(each) is dict and objects.is_library(each.get("__name__")))
    ]
    with torch.random.fork_rng(devices=[]):
        try:
            yield
        finally:
            for restore in restorers:
                restore()


def _gradients(results: list[Any], inputs: dict[str, Tensor]) -> dict[str, Any]:
    outputs = [y for y in results if isinstance(y, Tensor) and y.requires_grad]
    wanted = {label: x for label, x in inputs.items() if x.requires_grad}
    seeds = [torch.arange(y.numel()).cos().view(y.shape).to(y.dtype) for y in outputs]
    try:
        found = torch.autograd.grad(outputs, [*wanted.values()], seeds, retain_graph=True, allow_unused=True)
    except (RuntimeError, ValueError):  # there are none, or the function has used up their history itself
        return {}
    return {f"the gradient of `{label}`": each for label, each in zip(wanted, found, strict=True)}


def _observe(returned: Any, inputs: dict[str, Tensor]) -> Findings:
    results = tree_flatten(returned)[0]
    leaves = {label: x for label, x in inputs.items() if x.is_leaf}
    found = {
        **{f"result {at}": {f"result {at}": each} for at, each in enumerate(results)},
        "gradients": _gradients(results, inputs),
        "grads": {f"`{label}.grad`": x.grad for label, x in leaves.items() if x.grad is not None},
        "tensors": {f"`{label}` after the call": x for label, x in inputs.items()},
    }
    return {
        kind: {name: x.detach().clone() if isinstance(x, Tensor) else x for name, x in group.items()}
        for kind, group in found.items()
    }


def _size(tensor: Tensor) -> float:
    return float(tensor.to(torch.complex128).abs().nan_to_num(0, 0).square().mean().nan_to_num().sqrt())


def _difference(got: Any, expected: Any, least_scale: float, are_random: bool) -> str:
    if type(got) is type(expected) is float:
        got, expected = torch.tensor(got), torch.tensor(expected)
    if not isinstance(got, Tensor) or not isinstance(expected, Tensor):
        is_comparable = type(got) in (bool, int) and not are_random
        is_same = type(got) is type(expected) and (not is_comparable or got == expected)
        return "" if is_same else f"is {got!r:.60}, not {expected!r:.60}"
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"is {got.dtype} {list(got.shape)}, not {expected.dtype} {list(expected.shape)}"
    if are_random:
        return ""
    if not (got.is_floating_point() or got.is_complex()):
        return f"differs in {count} elements" if (count := int((got != expected).sum())) else ""
    if not torch.equal(got.isnan(), expected.isnan()) or not torch.equal(got.isinf(), expected.isinf()):
        return "is not finite in other places"
    error, scale = _size(got - expected), max(_size(expected), least_scale)
    is_close = error <= _TOLERANCES.get(got.dtype, _TOLERANCE_OF_HALVES) * scale
    return "" if is_close else f"is off by {error:.2g}, where its size is {_size(expected):.2g}"


def _compare(report: Report, got: Findings, expected: Findings, are_random: bool) -> None:
    count = 0
    for kind in got | expected:
        ours, theirs = got.get(kind, {}), expected.get(kind, {})
        least_scale = _LEAST_SCALE * max(
            [_size(x) for x in theirs.values() if isinstance(x, Tensor)], default=0
        )
        for name in ours | theirs:
            count += 1
            if difference := _difference(ours.get(name), theirs.get(name), least_scale, are_random):
                report.differences.append(f"{name} {difference}")
    report.comparison = f"{count} results, gradients and tensors were compared with eager PyTorch's" + (
        ", by type and shape alone, since the function's random numbers are not PyTorch's."
        if are_random
        else "."
    )


def _describe(report: Report, entry: Entry) -> None:
    report.refused += dict.fromkeys(entry.refusals)
    report.in_pytorch += [f"{line}: `{op}`" for op, line in entry.foreign_ops.items()]
    report.traced_again += [
        f"{line}: for each new value that Python reads here" for line in dict.fromkeys(entry.branches)
    ]
    report.traced_again += [f"{entry.unrepeatable}, so at every call"] * bool(entry.unrepeatable)
    report.traced_again += [
        f"when `{label}` changes, as the function itself makes it" for label in entry.unsteady
    ]


def examine(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Reports what `jit` would refuse in this call, leave to PyTorch or trace again for, each with its line.

    If the call compiles, it is made once compiled and once eagerly, and results, gradients and written
    tensors are compared. Tensors, their `grad`s, Python's objects and the random generator are then put back.
    """
    report, compiled = Report(), function_behind(function)
    plain = compiled.__wrapped__ if compiled else function
    if isinstance(function, types.MethodType) and (compiled := function_behind(function.__func__)):
        plain = types.MethodType(compiled.__wrapped__, function.__self__)
    try:
        entry, known = capture(plain, args, kwargs, Options(examining=True), recompute, Lessons())
    except (TraceError, Unsettled) as ending:
        report.refused += dict.fromkeys(getattr(ending, "__notes__", ()))
        section = report.refused if isinstance(ending, TraceError) else report.in_pytorch
        section.append(f"{ending} (the whole function is affected, so the rest was not examined)")
        return report
    _describe(report, entry)
    if report.refused:
        return report

    given = entry.gather(known)
    inputs = {label: x for label, x in zip(entry.input_labels, given, strict=True) if isinstance(x, Tensor)}
    with _leaving_as_found(known):
        buffers = (Settling().watch(entry.run, entry.draws) if entry.may_diverge else entry.run)(
            given, entry.without_grad
        )
        if isinstance(buffers, str):
            report.in_pytorch.append(f"{buffers} (so this call is left to PyTorch)")
            return report
        got = _observe(entry.finish(known, given, buffers), inputs)
    with _leaving_as_found(known):
        expected = _observe(plain(*args, **kwargs), inputs)
    _compare(report, got, expected, entry.draws)
    return report
