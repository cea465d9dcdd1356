"""The contract of the extension in frontend/python/native."""

from collections.abc import Callable
from types import FrameType, FunctionType
from typing import Any, TypeAlias

from torch import Tensor

# A value of a trace: its handle, dtype and sizes. Handles hold only while their recording lasts.
_Value: TypeAlias = tuple[int, int, list[int]]

# Which backward: the fields of a derivative_request, in passes/program.h.
_Request: TypeAlias = tuple[bytes, bytes | None, bool, bytes | None]

# The named sizes of one call, or None if the program has none.
_Sizes: TypeAlias = bytes | None

VERSION: str
OPS: list[str]
STAGES: list[str]

# An op's argument is None, a number, a string, a list, or a pair of one of these kinds and a number.
ARG_TENSOR: int
ARG_DTYPE: int
ARG_TRACE: int

# A named size is an int of at least SIZE_MARK: runtime/size.h. Every size is below UNBOUNDED.
SIZE_MARK: int
UNBOUNDED: int

# Which sizes get names: frontend/jit/naming.h.
NAME_NOTHING: int
NAME_WHAT_CHANGES: int
NAME_FOR_LIBRARY: int

# How a guard's step finds its object, from a source and a key.
CONSTANT: int  # the key itself
ITEM: int
ATTRIBUTE: int  # as object.__getattribute__ finds it
INHERITED: int  # what a class or a base of it has under that name
ITEM_COUNT: int
REFERENT: int  # of a weak reference
CALL_WITH: int  # key(source)
CALL_ALONE: int  # key()

# What it asks of that object.
ANYTHING: int
EQUAL: int
IDENTICAL: int
OF_TYPE: int
SAME_AS: int  # what an earlier step found, whose position is the expected object
NUMBER: int

MISSING: object  # what a step finds where there is nothing

class TraceError(RuntimeError): ...
class CheckError(RuntimeError, ValueError): ...

class Guards:
    def __init__(self, steps: tuple[tuple[int, int, object, int, object, bool], ...]) -> None:
        """Each step is (how to read, from which object, key, what to ask, expected object, whether it
        must be distinct from those of the other steps that say so)."""
    def check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any] | int:
        """The arguments, the keywords and what each step found; or the place among those that fails."""

class SizeMemory:
    """Its methods are the functions of frontend/jit/naming.h."""

    def declare(self, tensor: str, dim: int, name: str, at_most: int) -> object: ...
    def expect_change(self, tensor: str, rank: int, dim: int, up_to: int) -> object: ...
    def begin_call(self, policy: int) -> object: ...
    def learn(self) -> bool: ...
    def blames_inputs(self) -> bool: ...
    def succeed(self) -> None: ...

class Recorder:
    def input(self, given: Tensor | float, name: str, may_name_sizes: bool) -> _Value: ...
    def size(self, question: str, a: int, b: int, location: tuple[str | None, int]) -> int:
        """On both: one of + - * / % min max, or "<=", "==" or "surely <=". On `a`: "typical", "is measured"
        or "fixed". See trace/sizes.h."""
    def measure(self, handle: int, at_most: int, location: tuple[str | None, int]) -> int: ...
    def blame(self, sizes: list[int]) -> bool:
        """Says whether the recording is going to fail for its names. It does if any of these has one."""
    def apply(
        self,
        name: str,
        args: list[Any],
        keywords: list[str],
        location: tuple[str | None, int],
        grad_enabled: bool,
        autocast: int,
    ) -> _Value | list[_Value] | str:
        """The keywords name the last of `args`. A string says why they fit no overload."""
    def backward_of(
        self, program: Program, request: _Request, sizes: _Sizes, given: list[int]
    ) -> list[_Value | None]:
        """Records a backward that can be differentiated: from sources and cotangents, a gradient by slot."""
    def nest(self) -> int:
        """Begins a nested function, whose ops may use any earlier value. Gives the mark that ends it."""
    def placeholder(self, like: int) -> _Value: ...
    def captured(self, mark: int, results: list[int]) -> list[_Value]:
        """The values from before the mark that the ops since then, or these results, use."""
    def unnest(self, mark: int, parameters: list[int], results: list[int]) -> int:
        """Cuts out the ops since the mark. `parameters` has placeholders and captured values."""
    def cut(self, mark: int, results: list[int]) -> int:
        """Cuts out the ops since the mark, as they are: they may write and draw. Gives them as an excerpt."""
    def function(self, excerpt: int, name: str, parameters: list[int]) -> int:
        """An excerpt as the body of a loop or a branch. `parameters` has all that it captured."""
    def enter_checkpoint(self) -> int:
        """The ops from now on are of a new checkpoint. Gives the one that they were of, to go back to."""
    def leave_checkpoint(self, outer: int) -> None: ...
    def state(self, handle: int) -> tuple[bool, bool, list[int], int, int, bool]:
        """Its requires_grad, is_leaf and strides at this point, a number that identifies its memory, and the
        count of writes to that so far, and whether it is a view."""
    def preview(self, handle: int, seed: int) -> tuple[Tensor, int]:
        """Runs the ops that lead to a value, and writes nothing. Gives its elements, and the count of ops."""
    def effects(self) -> tuple[int, int]:
        """How many draws of random numbers, and how many writes, the trace holds so far."""
    def reached(self, outputs: list[int], targets: list[int]) -> list[_Value | None]:
        """None for each target that no gradient of the outputs reaches."""

class Program:
    def run(
        self,
        allocators: dict[int, Callable[..., Tensor]],
        inputs: tuple[Any, ...],
        without_grad: tuple[int, ...],
    ) -> list[Tensor] | str:
        """The buffers, or why the inputs do not fit. It first clears `grad` at the given positions. With
        named sizes, an allocator is given a shape and strides, and the call's _Sizes follow the buffers."""
    def fits(self, inputs: tuple[Any, ...]) -> bool: ...
    def backward(
        self, request: _Request, sizes: _Sizes, given: list[Tensor | None]
    ) -> list[Tensor | None] | tuple[int, list[int]]:
        """From what was saved and the cotangents, a gradient by slot. Or a place in `given`, and the strides
        that its tensor must have."""
    def reads(self, request: _Request, sizes: _Sizes) -> bytes:
        """Whether that backward reads each of the tensors that are saved."""
    def lineages(self) -> list[tuple[list[int], list[int], int]]:
        """Each slot's parents, leaves and family: passes/program.h."""
    def describe(self) -> tuple[int, bool, list[Any], list[tuple[int, int]], list[tuple[int, int]]]:
        """The count of input slots, whether it has named sizes, each slot's effect, what is saved, and the
        sources: passes/program.h."""
    def inspect(self, stage: str, backward: bool) -> str: ...
    def export(
        self,
        name: str,
        path: str | None,
        state_path: str,
        tensors: tuple[Any, ...],  # the inputs, then the rest of the state
        filings: list[tuple[str, bool, list[str], list[str], bool, bool, bool]],  # see _state.Member
        notes: list[tuple[str, str]],
        result_count: int,
        backward: bool,
        target: str | None,
        cpu: str | None,
        threads: int,
    ) -> None: ...

def record(
    name: str, body: Callable[[Recorder], list[int]], memory_budget: int, sizes: SizeMemory
) -> Program: ...
def layout_at(
    sizes: list[int], strides: list[int], offset: int, call: bytes
) -> tuple[list[int], list[int], int]:
    """What those come to in a call."""

def find(how: int, source: Any, key: Any) -> Any:
    """What a guard's step would find."""

def add_foreign(
    name: str,
    function: Callable[[list[Tensor], list[Tensor]], bool],
    input_count: int,
    result_count: int,
    backward: str | None,
) -> str:
    """The name by which the op `extern` calls it. It fills the results, and says whether it could."""

# A frame that has been stopped before an instruction.

def operands(frame: FrameType, depth: int, count: int) -> list[Any]:
    """The last slots of its stack, without those that are empty."""

def swap_operand(frame: FrameType, depth: int, count: int, old: Any, new: Any) -> None:
    """Replaces the first of those that is `old`."""

def variable(frame: FrameType, index: int) -> Any: ...
def function(frame: FrameType) -> FunctionType: ...
def is_running(frame: FrameType) -> bool: ...
