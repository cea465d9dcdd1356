"""Follows a function while it is traced, and tells the surroundings what each instruction reads and
writes."""

import builtins
import contextlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import torch

from fulgurite import _native as native
from fulgurite._native import ATTRIBUTE, ITEM
from fulgurite._private import LOGGING_MODULE
from fulgurite._values.deferred import is_deferred, same, settled
from fulgurite._watch import calls, handlers, objects
from fulgurite._watch.accesses import Accesses, Verdicts
from fulgurite._watch.instructions import Instruction, Reporter
from fulgurite._watch.surroundings import Reading, Surroundings

if TYPE_CHECKING:
    from fulgurite._values.substitutions import Substitutions

Frame = types.FrameType

# What these do is no part of the computation, and happens only while tracing, as a `print` does.
_UNOBSERVED = (
    *("logging", "warnings", "_py_warnings", "traceback", "linecache", "pdb", "bdb", "typing", "abc", "re"),
    *("torch.cuda", "torch.xpu", "torch.mps", "torch.mtia", "torch.autograd.profiler", "torch.compiler"),
    LOGGING_MODULE,
)

# These hand work to other threads or processes, or wait for it. Asking which thread this is does not.
_CONCURRENT = ("threading", "queue", "concurrent", "multiprocessing", "subprocess", "asyncio")
_THREAD_QUESTIONS = (
    *("current_thread", "main_thread", "name", "ident"),
    *("RLock", "__init__", "__enter__", "__exit__"),
)

# These read their groups' settings, but _optimizers.py leaves them no tensors to apply those to.
_RECORDED_STEPS = ("SGD.step", "Adam.step")

_PLAIN_JUMPS = (bool, int, types.NoneType)


class Host(Verdicts, calls.Host, Protocol):
    pass


class _Instead(NamedTuple):
    """A sequel that replaces an instruction's result."""

    result: Any


def _is_within(module: str, packages: tuple[str, ...]) -> bool:
    return any(module == each or module.startswith(f"{each}.") for each in packages)


class Observer:
    def __init__(self, surroundings: Surroundings, host: Host) -> None:
        self.surroundings, self.host = surroundings, host
        self.accesses = Accesses(surroundings, host)
        self.calls = calls.Calls(self.accesses, host)
        self.is_paused = False
        self.store_count = 0  # of the times that the user's code has stored anything but a tensor
        self.variable_tallies: list[Reading] = []
        self.substitutions: Substitutions | None = None
        self.of_body: Observer | None = None  # a second one, while the body of a loop or a branch is traced

        self._reporter = Reporter(self)
        self._hidden: Frame | None = None  # nothing is observed while this frame runs
        self._outermost: Frame | None = None
        self._has_catching_manager = False  # a `with` block may swallow errors, from here on
        self._modules: dict[str, str] = {}
        self._made: dict[int, types.CodeType] = {}  # the code of the functions that were made while tracing
        self._counting: dict[Frame, Reading] = {}  # the target of the augmented assignment in progress
        self._sequels: dict[Frame, tuple[int, Callable[[Any], None] | _Instead]] = {}
        self._in_foreign_call: set[Frame] = set()

    def watch(self, function: Callable[[], Any]) -> Any:
        try:
            self._outermost = sys._getframe()
            self._reporter.begin()
            return function()
        finally:
            if not self.stop():
                self.host.cannot_repeat("was stopped by a debugger", has_effect=False)

    def stop(self) -> bool:
        self._hidden = self._outermost = None
        for frames in (self._counting, self._sequels, self._in_foreign_call):
            frames.clear()
        return self._reporter.end()

    @contextlib.contextmanager
    def pausing(self, is_paused: bool = True) -> Iterator[None]:
        was_paused, self.is_paused = self.is_paused, is_paused
        try:
            yield
        finally:
            self.is_paused = was_paused

    def may_catch(self) -> bool:
        """Whether the function is ready for an error at this point."""
        return self._has_catching_manager or bool(self._outermost and handlers.is_caught(self._outermost))

    def _is_hidden(self) -> bool:
        if self._hidden and not native.is_running(self._hidden):
            self._hidden = None
        return self._hidden is not None

    @property
    def is_watching(self) -> bool:
        return self._outermost is not None and not self.is_paused and not self._is_hidden()

    @property
    def is_importing(self) -> bool:
        return (
            self._is_hidden() and self._hidden is not None and self._hidden.f_code.co_name == "_find_and_load"
        )

    # Frames.

    def is_own(self, frame: Frame) -> bool:
        return str(frame.f_globals.get("__name__")).startswith("fulgurite.")

    def _classify(self, module: str) -> str:
        if module not in self._modules:
            is_unobserved, is_concurrent = _is_within(module, _UNOBSERVED), _is_within(module, _CONCURRENT)
            self._modules[module] = "unobserved" if is_unobserved else "concurrent" if is_concurrent else ""
        return self._modules[module]

    def start(self, frame: Frame) -> bool:
        code = frame.f_code
        if code.co_name == "_find_and_load" and not self.is_importing:
            self._hidden = frame
        if self.is_paused or self._is_hidden():
            return False
        module = frame.f_globals.get("__name__")
        if kind := self._classify(str(module)):
            self._hidden = frame
            if kind == "concurrent" and code.co_name not in _THREAD_QUESTIONS:
                (self.of_body or self).host.hand_off("works with another thread or process")
            return False
        self.surroundings.is_user_running = not objects.is_library(module)
        self._enter_function(native.function(frame), module)
        if code.co_name.startswith("__") and code.co_argcount:  # Python looks these up by itself
            first = native.variable(frame, 0)
            first = first.cell_contents if code.co_varnames[0] in code.co_cellvars else first
            self.surroundings.inherited(type(first), code.co_name)
        return self.of_body.start(frame) if self.of_body else True

    def _enter_function(self, function: types.FunctionType, module: object) -> None:
        surroundings = self.surroundings
        place = surroundings.place(function)
        if place is None and id(function.__code__) not in self._made and not objects.is_standard(module):
            place = surroundings.hold(function, function.__name__, module)
        if place is None:
            return
        if function.__closure__:
            surroundings.read(place, ATTRIBUTE, "__closure__", f"the closure of {function.__name__}")
        if not place.is_library:
            surroundings.read(place, ATTRIBUTE, "__defaults__")
            surroundings.look_into(surroundings.read(place, ATTRIBUTE, "__kwdefaults__"))

    # Instructions.

    def run(self, frame: Frame, instruction: Instruction) -> None:
        if self.is_paused or (self._hidden and self._is_hidden()):
            return
        if self.of_body:
            self.of_body.run(frame, instruction)
        self.surroundings.is_user_running = not objects.is_library(frame.f_globals.get("__name__"))
        if self._sequels and frame in self._sequels:
            offset, sequel = self._sequels.pop(frame)
            if instruction.previous == offset:  # rather than a handler of what it raised
                (result,) = instruction.operands(frame, 1)
                instruction.swap(frame, 1, result, sequel.result) if isinstance(sequel, _Instead) else sequel(
                    result
                )
        if instruction.kind:
            getattr(self, f"_{instruction.kind}")(frame, instruction)

    def _note_store(self, stored: object = None) -> None:
        self.store_count += self.surroundings.is_user_running and not isinstance(stored, torch.Tensor)

    def _may_count(self, frame: Frame, reading: Reading | None) -> None:
        if reading:
            self._counting[frame] = reading

    def _load_attribute(self, frame: Frame, instruction: Instruction) -> None:
        (owner,) = instruction.operands(frame, 1)
        self._may_count(
            frame, self.accesses.load_attribute(owner, instruction.name, instruction.is_augmented)
        )

    def _load_from_super(self, frame: Frame, instruction: Instruction) -> None:
        _, after, instance = instruction.operands(frame, 3)
        self.accesses.load_from_super(after, instance, instruction.name)

    def _store_attribute(self, frame: Frame, instruction: Instruction) -> None:
        *stored, owner = instruction.operands(frame)
        self.accesses.store_attribute(owner, instruction.name, "__setattr__" if stored else "__delattr__")
        self._note_store(*stored)

    def _read_variable(
        self, frame: Frame, instruction: Instruction, holder: object, how: int, key: str
    ) -> None:
        place = self.surroundings.place(holder)
        if place and instruction.is_augmented and self.surroundings.is_user_running:
            reading = self.surroundings.read_to_count(place, how, key, instruction.name)
            self._may_count(frame, reading)
            self.variable_tallies += [reading] if reading else []
        elif place:
            self.surroundings.read_variable(place, how, key, instruction.name)

    def _globals(self, frame: Frame) -> object:
        module = frame.f_globals.get("__name__")
        if not objects.is_standard(module):
            self.surroundings.hold(frame.f_globals, "", module)
            return frame.f_globals
        return None

    def _load_global(self, frame: Frame, instruction: Instruction) -> None:
        if instruction.name in frame.f_globals or self.surroundings.is_user_running:
            self._read_variable(frame, instruction, self._globals(frame), ITEM, instruction.name)

    def _store_global(self, frame: Frame, instruction: Instruction) -> None:
        if place := self.surroundings.place(self._globals(frame)):
            self.surroundings.write(place, ITEM, instruction.name)

    def _load_cell(self, frame: Frame, instruction: Instruction) -> None:
        cell = native.variable(frame, instruction.argument)
        self._read_variable(frame, instruction, cell, ATTRIBUTE, "cell_contents")

    def _store_cell(self, frame: Frame, instruction: Instruction) -> None:
        if place := self.surroundings.place(native.variable(frame, instruction.argument)):
            self.surroundings.write(place, ATTRIBUTE, "cell_contents")
        if instruction.name in frame.f_code.co_freevars:
            self._note_store()

    def _import_module(self, frame: Frame, instruction: Instruction) -> None:
        def hold(module: Any) -> None:
            self.surroundings.hold(module, instruction.name)

        self._sequels[frame] = instruction.offset, hold

    def _take(self, frame: Frame, instruction: Instruction, container: Any, key: Any) -> None:
        if frame.f_code.co_qualname in _RECORDED_STEPS and not self.surroundings.is_user_running:
            return
        if not instruction.is_augmented and (part := self.accesses.array_part(container, key)):
            self._sequels[frame] = instruction.offset, lambda made: self.accesses.read_array_part(*part, made)
        else:
            self._may_count(
                frame, self.accesses.load_item(container, key, is_augmented=instruction.is_augmented)
            )

    def _load_item(self, frame: Frame, instruction: Instruction) -> None:
        self._take(frame, instruction, *instruction.operands(frame, 2))

    def _store_item(self, frame: Frame, instruction: Instruction) -> None:
        *stored, container, key = instruction.operands(frame)
        self._put(container, key, stored)

    def _put(self, container: Any, key: Any, stored: list[Any]) -> None:
        self.accesses.store_item(container, key, "__setitem__" if stored else "__delitem__")
        if type(key) is slice or objects.is_array(container):
            self.accesses.expose(stored)
        if not isinstance(container, torch.Tensor):
            self._note_store(*stored)

    def _use_slice(self, frame: Frame, instruction: Instruction) -> None:
        *stored, container, start, stop = instruction.operands(frame)
        if stored:
            self._put(container, slice(start, stop), stored)
        else:
            self._take(frame, instruction, container, slice(start, stop))

    def _contains(self, frame: Frame, instruction: Instruction) -> None:
        key, container = instruction.operands(frame, 2)
        self.accesses.contains(container, key)

    def _binary(self, frame: Frame, instruction: Instruction) -> None:
        left, right = instruction.operands(frame, 2)
        symbol = instruction.name
        if symbol.endswith("=") and (reading := self._counting.pop(frame, None)):
            if reading.increments is not None and symbol in ("+=", "-=") and type(right) in (int, float):
                reading.increments.append(right if symbol == "+=" else -right)
                reading.awaits_store = True
            else:
                reading.increments = None
        is_template = symbol in ("%", "%=") and type(left) is str
        if is_template and self.substitutions and (template := self.substitutions.for_template(left, right)):
            instruction.swap(frame, 2, left, template)
        if symbol == "+=" and type(left) is list and type(right) in (list, tuple):
            self.calls.call(list.extend, [left, right], {})
        elif symbol != "%" and isinstance(left, (tuple, *objects.CONTAINERS)) and not objects.is_array(right):
            self.accesses.iterate(left)
            self.accesses.iterate(right)
        else:
            self.accesses.expose((left, right))

    def _compare(self, frame: Frame, instruction: Instruction) -> None:
        self.accesses.expose(instruction.operands(frame, 2))

    def _unary(self, frame: Frame, instruction: Instruction) -> None:
        self.accesses.expose(instruction.operands(frame, 1))

    def _format(self, frame: Frame, instruction: Instruction) -> None:
        operands = instruction.operands(frame)
        self.accesses.expose(operands)
        if len(operands) == 2 and is_deferred(operands[1]):
            instruction.swap(frame, 1, operands[1], settled(operands[1]))
        conversion = getattr(builtins, instruction.name, same)
        if self.substitutions and (
            pair := self.substitutions.for_format(operands[0], [*operands, ""][1], conversion)
        ):
            instruction.swap(frame, len(operands), operands[0], pair[0])
            self._sequels[frame] = instruction.offset, _Instead(pair[1])

    def _join(self, frame: Frame, instruction: Instruction) -> None:
        parts = instruction.operands(frame, instruction.argument)
        if self.substitutions and (text := self.substitutions.for_joining(parts)) is not None:
            for part in filter(is_deferred, parts):
                instruction.swap(frame, len(parts), part, "")
            self._sequels[frame] = instruction.offset, _Instead(text)

    def _identify(self, frame: Frame, instruction: Instruction) -> None:
        """As in `flag is True`."""
        left, right = instruction.operands(frame, 2)
        for this, other in ((left, right), (right, left)):
            if is_deferred(this) and this is not other and this.__class__ is other.__class__:
                instruction.swap(frame, 2, this, settled(this))

    def _test(self, frame: Frame, instruction: Instruction) -> None:
        (operand,) = instruction.operands(frame, 1)
        if type(operand) not in _PLAIN_JUMPS:
            self.accesses.measure(operand, instruction.name != "length")

    def _iterate(self, frame: Frame, instruction: Instruction) -> None:
        self.accesses.iterate(*instruction.operands(frame, 1))

    def _match_class(self, frame: Frame, instruction: Instruction) -> None:
        subject, cls, names = instruction.operands(frame, 3)
        for name in (*getattr(cls, "__match_args__", ())[: instruction.argument], *names):
            self.accesses.load_attribute(subject, name)

    def _make_function(self, frame: Frame, instruction: Instruction) -> None:
        (code,) = instruction.operands(frame, 1)
        self._made[id(code)] = code

    def _begin_call(
        self, frame: Frame, instruction: Instruction, function: Any, args: list[Any], kwargs: dict[str, Any]
    ) -> None:
        self._has_catching_manager |= handlers.swallows(function) and self.surroundings.is_user_running
        self.calls.globals, self.calls.has_stored = frame.f_globals, False
        if sequel := self.calls.call(function, args, kwargs, instruction.is_on_literal):
            self._sequels[frame] = instruction.offset, sequel
        (self._in_foreign_call.add if self.calls.is_foreign else self._in_foreign_call.discard)(frame)
        if self.calls.has_stored:
            self._note_store()
        if self.substitutions and (
            callee := self.substitutions.for_callee(function, args, kwargs, self.calls.is_foreign)
        ):
            instruction.swap(frame, instruction.operand_count, function, callee)

    def _call(self, frame: Frame, instruction: Instruction) -> None:
        function, *args = instruction.operands(frame)
        keywords = instruction.keywords
        if instruction.name == "keywords":
            keywords = args.pop()
        count = len(args) - len(keywords)
        self._begin_call(
            frame, instruction, function, args[:count], dict(zip(keywords, args[count:], strict=True))
        )

    def _call_spread(self, frame: Frame, instruction: Instruction) -> None:
        function, args, *kwargs = instruction.operands(frame)
        for each in (args, *kwargs):
            self.accesses.iterate(each)
        self._begin_call(
            frame,
            instruction,
            function,
            list(args) if isinstance(args, list | tuple) else [args],
            dict(*kwargs) if all(type(each) is dict for each in kwargs) else {},
        )

    def _hand_back(self, frame: Frame, instruction: Instruction) -> None:
        """What a generator or a callback gives to C code, that code may look into."""
        self._has_catching_manager |= instruction.name == "yield" and handlers.is_caught_in(frame)
        if (
            instruction.name == "yield"
            or frame.f_back in self._in_foreign_call
            or frame.f_code.co_name == "<lambda>"
        ):
            (given,) = instruction.operands(frame, 1)
            if self.surroundings.is_user_running or frame.f_back in self._in_foreign_call:
                self.accesses.expose(given)
        self._in_foreign_call.discard(frame)
