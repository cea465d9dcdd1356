"""A size that has a name, as the traced function sees it.

It is a deferred int. But the compiler has a formula for it, so arithmetic gives another, ops take it as it
is, and a comparison is answered at once and guarded. Code that needs the number itself *fixes* it, which ends
the trace: the next one has a plain int there.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fulgurite import _native as native
from fulgurite._private import no_torch_function
from fulgurite._proxy import Proxy
from fulgurite._sizes.nodes import SizeNode
from fulgurite._values.deferred import Deferred, DeferredInteger, is_size, parts_of, settled

if TYPE_CHECKING:
    from fulgurite._tracer import Tracer


class _LaidOutAsSymInt(torch.SymInt):
    """Python lays an object out as its first base, and lets it change class only if the layouts agree."""


class NamedSize(_LaidOutAsSymInt, DeferredInteger, Deferred, torch.SymInt):  # type: ignore[misc]
    node: SizeNode
    is_size, reads_tensor, sample, args, value = True, True, 1, (), native.MISSING

    # With one, PyTorch's parser would take the first size of `ones(n, 3)` for the whole list.
    __torch_function__ = no_torch_function

    def __init__(self, node: SizeNode) -> None:
        self.node = node

    def __sym_min__(self, other: Any) -> Any:
        return self.reader.defer(min, self, other)

    def __sym_max__(self, other: Any) -> Any:
        return self.reader.defer(max, self, other)

    def __sym_float__(self) -> Any:
        return self.reader.defer(float, self)

    @property
    def reader(self) -> Any:  # type: ignore[override]
        return self.node.sizes


def has_name(code: int) -> bool:
    """Of a size as the compiler holds it."""
    return code >= native.SIZE_MARK


def code_of(size: Any) -> int:
    return size.node.code if is_size(size) else int(size)  # type: ignore[no-any-return]


def tensor_of_size(size: int) -> Tensor:
    """Sizes are read from tensors, so an int is passed as the length of one that has no elements."""
    return torch.empty(size, 0, dtype=torch.bool, device="cpu")


def could_be_size(given: object) -> bool:
    return type(given) is int and 0 <= given < 2**31


@contextlib.contextmanager
def recognized_in_pytorch() -> Iterator[None]:
    """PyTorch's C++ hands each size back to Python as a new SymInt. With this, ours come back as ours."""
    original = torch.SymInt.__init__

    def initialize(size: Any, node: Any) -> None:
        original(size, node)
        if type(node) is SizeNode:
            size.__class__ = NamedSize

    try:
        torch.SymInt.__init__ = initialize  # type: ignore[method-assign, assignment]
        yield
    finally:
        torch.SymInt.__init__ = original  # type: ignore[method-assign]


class Sizes:
    """Those of one trace."""

    def __init__(self, tracer: "Tracer") -> None:
        self.tracer = tracer
        self.are_used = self.are_measured = False
        self.are_bypassed = False  # code has run that can read a real tensor's sizes unseen
        self.is_finished = False
        self._numbers: dict[int, int | None] = {}  # in this call, by code; None if it depends on data

    def ask(self, question: str, a: int, b: int = 0) -> int:
        """About codes. _native.pyi has the questions."""
        try:
            return self.tracer.recorder.size(question, a, b, self.tracer.where())
        except native.TraceError as refusal:
            raise self.tracer.end_with(refusal) from None

    def note(self, code: int) -> int:
        if has_name(code) and code not in self._numbers:
            self._numbers[code] = None if self.ask("is measured", code) else self.ask("typical", code)
            self.are_measured |= self._numbers[code] is None
            self.are_used = True
        return code

    def of(self, code: int) -> Any:
        """An int or a NamedSize."""
        return NamedSize(SizeNode(self, self.note(code))) if has_name(code) else code

    def all_of(self, codes: list[int]) -> list[Any]:
        return list(map(self.of, codes)) if codes and has_name(max(codes)) else codes

    def number_of(self, code: int) -> int | None:
        """Nothing guards it."""
        return self._numbers.get(code, code)

    def is_measured(self, size: Any) -> bool:
        return self.number_of(code_of(size)) is None

    def finish(self) -> None:
        """Proxies hold this from C++, where Python's collector cannot see a cycle."""
        self.is_finished = True
        del self.tracer

    def defer(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*settled(args)) if self.is_finished else self.tracer.reader.defer(function, *args)

    # Giving up names.

    def settle(self, size: NamedSize) -> int:
        return self.fixed(size.node.code)

    def fixed(self, code: int) -> int:
        """A size that has outlived its trace, as in a cache, is what it was in that call."""
        if not self.is_finished:
            return self.ask("fixed", code)
        if (number := self.number_of(code)) is None:
            raise native.TraceError("a size that depends on data has escaped from a traced function")
        return number

    def _codes_in(self, given: Any) -> list[int]:
        codes: list[int] = []
        for part in parts_of(given):
            if issubclass(type(part), Tensor):
                proxy = self.tracer.stand_ins.get(id(part), (None, part))[1]
                codes += (
                    proxy.trace_sizes
                    if isinstance(proxy, Proxy) and proxy.trace_scope is self.tracer.scope
                    else ()
                )
            elif is_size(part):
                codes.append(code_of(part))
        return codes

    def fix(self, given: Any) -> None:
        """Needs plain numbers for the sizes, and for those of the tensors, that are in `given`."""
        for code in self._codes_in(given) if self.are_used else ():
            self.fixed(code)

    def blame(self, given: Any) -> bool:
        """For a call on `given` that has failed: whether names may be the cause. The trace then fails too."""
        return self.are_used and self.tracer.recorder.blame(self._codes_in(given))

    # Sizes that depend on data.

    def may_measure(self, is_steady_likely: bool = True) -> bool:
        """If not, a count is guarded. That gives static code, but holds only while it stays the same."""
        tracer, naming = self.tracer, self.tracer.lessons.naming
        is_wanted = naming.may_measure and (naming.have_counts_changed or not is_steady_likely)
        if tracer.reader.is_in_body or not (is_wanted or tracer.options.strict):
            return False
        tracer.graph.note_effect()
        tracer.may_diverge |= not tracer.options.strict
        return True

    def measure(self, count: Tensor, at_most: Any) -> Any:
        tracer = self.tracer
        return self.of(
            tracer.recorder.measure(tracer.lift(count).trace_handle, code_of(at_most), tracer.where())
        )
