"""Has CPython report each frame that starts, and each instruction that is about to run.

All that differs between versions of Python is here and in native/frames.c. The rest of the package sees only
the names of _KINDS.
"""

import dis
import opcode
import sys
import threading
import types
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from fulgurite import _native as native

_VERSION = sys.version_info[:2]

_KINDS = {
    "load_attribute": "LOAD_ATTR LOAD_METHOD IMPORT_FROM",
    "load_from_super": "LOAD_SUPER_ATTR",
    "store_attribute": "STORE_ATTR DELETE_ATTR",
    "load_global": "LOAD_GLOBAL LOAD_NAME LOAD_FROM_DICT_OR_GLOBALS",
    "store_global": "STORE_GLOBAL DELETE_GLOBAL",
    "load_cell": "LOAD_DEREF LOAD_CLASSDEREF LOAD_FROM_DICT_OR_DEREF",
    "store_cell": "STORE_DEREF DELETE_DEREF",
    "load_item": "BINARY_SUBSCR",
    "store_item": "STORE_SUBSCR DELETE_SUBSCR",
    "use_slice": "BINARY_SLICE STORE_SLICE",
    "contains": "CONTAINS_OP",
    "binary": "BINARY_OP",
    "compare": "COMPARE_OP MATCH_KEYS",
    "unary": "UNARY_POSITIVE UNARY_NEGATIVE UNARY_INVERT",
    "format": "FORMAT_VALUE FORMAT_SIMPLE FORMAT_WITH_SPEC CONVERT_VALUE",
    "join": "BUILD_STRING",
    "identify": "IS_OP",
    "test": "TO_BOOL UNARY_NOT GET_LEN POP_JUMP_IF_TRUE POP_JUMP_IF_FALSE JUMP_IF_TRUE_OR_POP "
    "JUMP_IF_FALSE_OR_POP POP_JUMP_FORWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE "
    "POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_BACKWARD_IF_FALSE",
    "iterate": "GET_ITER GET_YIELD_FROM_ITER UNPACK_SEQUENCE UNPACK_EX LIST_EXTEND SET_UPDATE "
    "DICT_UPDATE DICT_MERGE",
    "match_class": "MATCH_CLASS",
    "call": "CALL CALL_KW",
    "call_spread": "CALL_FUNCTION_EX",
    "make_function": "MAKE_FUNCTION",
    "import_module": "IMPORT_NAME",
    "hand_back": "RETURN_VALUE YIELD_VALUE",
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}
_VARIANTS = {"GET_LEN": "length", "CALL_KW": "keywords", "YIELD_VALUE": "yield"}
_OPERAND_COUNTS = {
    "STORE_ATTR": 2,
    "STORE_SUBSCR": 3,
    "DELETE_SUBSCR": 2,
    "BINARY_SLICE": 3,
    "STORE_SLICE": 4,
}

# The observer may want to see what these have left on the stack, at the next instruction.
_WITH_RESULTS = ("call", "call_spread", "import_module", "load_item", "use_slice", "binary", "format", "join")
_PATH_ENDS = (
    "RETURN_VALUE",
    "RETURN_CONST",
    "RAISE_VARARGS",
    "RERAISE",
    "JUMP_FORWARD",
    "JUMP_BACKWARD",
    "JUMP_BACKWARD_NO_INTERRUPT",
)
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")
_OPERATORS = [symbol for _, symbol in opcode._nb_ops]  # type: ignore[attr-defined]
_UNARY_POSITIVE = 5  # among the intrinsics
_NAME_SHIFTS = {"LOAD_GLOBAL": 1, "LOAD_ATTR": int(_VERSION >= (3, 12)), "LOAD_SUPER_ATTR": 2}

# Python 3.13 tests an operand's truth before it jumps, so a jump sees only a bool.
_IGNORED = ("POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE") if _VERSION >= (3, 13) else ()


class Instruction(NamedTuple):
    kind: str | None
    name: str  # of the attribute, global or variable; an operator's symbol; or one of _VARIANTS
    argument: int
    offset: int
    depth: int  # of the stack, before it runs
    previous: int | None  # the offset of the one before it, if that is one of _WITH_RESULTS
    operand_count: int = 0  # for the kinds whose count varies
    keywords: tuple[str, ...] = ()  # of a call's last operands
    is_augmented: bool = False  # it loads the target of `+=` or the like
    is_on_literal: bool = False  # its last operand, or what its target is counted up by, is a literal

    def operands(self, frame: types.FrameType, count: int | None = None) -> list[Any]:
        return native.operands(frame, self.depth, self.operand_count if count is None else count)

    def swap(self, frame: types.FrameType, count: int, old: Any, new: Any) -> None:
        """Replaces one of the last `count` operands."""
        native.swap_operand(frame, self.depth, count, old, new)


class _Raw(NamedTuple):
    start: int  # with its EXTENDED_ARG prefixes
    offset: int
    name: str
    argument: int


def _read(code: types.CodeType) -> list[_Raw]:
    found, argument, start, is_in_call = [], 0, None, False
    for offset in range(0, len(raw := code.co_code), 2):
        name, argument = dis.opname[raw[offset]], argument << 8 | raw[offset + 1]
        start = offset if start is None else start
        if name == "EXTENDED_ARG":
            continue
        if name == "PRECALL" or (name == "CACHE" and is_in_call):  # Python 3.11 begins each call with this
            argument, is_in_call = 0, True
            continue
        if name != "CACHE":
            found.append(_Raw(start, offset, name, argument))
        argument, start, is_in_call = 0, None, False
    return found


def _effect(this: _Raw, jumps: bool) -> int:
    if this.name == "RETURN_GENERATOR":  # the generator begins with what it is first sent
        return 1
    if this.name == "CALL":  # Python 3.11 books part of this to PRECALL
        return -1 - this.argument
    number = dis.opmap[this.name]
    return dis.stack_effect(number, this.argument if number >= dis.HAVE_ARGUMENT else None, jump=jumps)


def _depths(code: types.CodeType, raw: list[_Raw]) -> dict[int, int]:
    """The depth of the stack before each instruction that can run, by its place. It is the same on every
    path."""
    places = {each.start: place for place, each in enumerate(raw)}
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    pending = [(0, 0), *[(places[each.target], each.depth + 1 + each.lasti) for each in handlers]]
    depths: dict[int, int] = {}
    while pending:
        place, depth = pending.pop()
        while place < len(raw) and place not in depths:
            depths[place], this = depth, raw[place]
            # END_ASYNC_FOR names a place, but does not jump there.
            if dis.opmap[this.name] in dis.hasjrel and this.name != "END_ASYNC_FOR":
                after = raw[place + 1].start if place + 1 < len(raw) else len(code.co_code)
                target = after + 2 * this.argument * (-1 if "BACKWARD" in this.name else 1)
                pending.append((places[target], depth + _effect(this, True)))
            if this.name in _PATH_ENDS:
                break
            place, depth = place + 1, depth + _effect(this, False)
    return depths


def _call(code: types.CodeType, this: _Raw, earlier: _Raw) -> tuple[int, tuple[str, ...]]:
    """How many slots of the stack a call takes, and its keywords."""
    if this.name == "CALL_FUNCTION_EX":
        return 4 if _VERSION >= (3, 14) else 3 + (this.argument & 1), ()
    keywords = code.co_consts[earlier.argument] if earlier.name == "KW_NAMES" else ()
    return this.argument + 2 + (this.name == "CALL_KW"), keywords


def _decode(
    code: types.CodeType, before: list[_Raw], this: _Raw, after: list[_Raw], depth: int
) -> Instruction:
    kind, name = None if this.name in _IGNORED else _KIND_OF.get(this.name), _VARIANTS.get(this.name, "")
    if this.name == "CALL_INTRINSIC_1" and this.argument == _UNARY_POSITIVE:
        kind = "unary"
    previous = before[-1].offset if _KIND_OF.get(before[-1].name) in _WITH_RESULTS else None
    made = Instruction(kind, name, this.argument, this.offset, depth, previous)
    if kind == "binary":
        name = _OPERATORS[this.argument]
        kind = "load_item" if name == "[]" else kind
    elif kind in ("load_cell", "store_cell"):
        name = code._varname_from_oparg(this.argument)  # type: ignore[attr-defined]
    elif kind and dis.opmap[this.name] in dis.hasname:
        name = code.co_names[this.argument >> _NAME_SHIFTS.get(this.name, 0)]
    made = made._replace(kind=kind, name=name)

    if kind in ("call", "call_spread"):
        count, keywords = _call(code, this, before[-1])
        return made._replace(
            operand_count=count, keywords=keywords, is_on_literal=before[-1].name in _CONSTANT_LOADS
        )
    if kind in ("load_attribute", "load_item"):
        copies = [("COPY", 1)] if kind == "load_attribute" else [("COPY", 2)] * 2
        return made._replace(is_augmented=[each[2:] for each in before[-len(copies) :]] == copies)
    if kind in ("load_global", "load_cell"):
        counts = (
            len(after) == 2 and after[1].name == "BINARY_OP" and _OPERATORS[after[1].argument] in ("+=", "-=")
        )
        return made._replace(is_augmented=counts and after[0].name in _CONSTANT_LOADS)
    if this.name in ("FORMAT_VALUE", "CONVERT_VALUE"):
        made = made._replace(name=("", "str", "repr", "ascii")[this.argument & 3])
    has_spec = this.name == "FORMAT_WITH_SPEC" or (this.name == "FORMAT_VALUE" and this.argument & 4)
    return made._replace(operand_count=2 if has_spec else _OPERAND_COUNTS.get(this.name, 1))


class Listing:
    """The instructions of one piece of code. Each is decoded when it first runs."""

    def __init__(self, code: types.CodeType) -> None:
        self.code, self._raw = code, _read(code)

        # Python 3.11 reports an instruction at its first prefix, and later versions at the instruction
        # itself.
        def prefixes(each: _Raw) -> int:
            return max(each.argument.bit_length() - 1, 0) // 8 if _VERSION < (3, 12) else 0

        self._places = {each.offset - 2 * prefixes(each): at for at, each in enumerate(self._raw)}
        self._depths = _depths(code, self._raw)
        self._decoded: dict[int, Instruction | None] = {}

    def at(self, offset: int) -> Instruction | None:
        """None for one that touches nothing but the frame's own variables."""
        if offset not in self._decoded:
            raw, place, made = self._raw, self._places.get(offset), None
            if place:
                made = _decode(
                    self.code,
                    raw[max(place - 2, 0) : place],
                    raw[place],
                    raw[place + 1 : place + 3],
                    self._depths[place],
                )
            self._decoded[offset] = made if made and (made.kind or made.previous is not None) else None
        return self._decoded[offset]


class Listener(Protocol):
    is_paused: bool

    def is_own(self, frame: types.FrameType) -> bool:
        """Whether a frame's code is never of interest."""

    def start(self, frame: types.FrameType) -> bool:
        """Says whether it wants the instructions of a frame that has just started."""

    def run(self, frame: types.FrameType, instruction: Instruction) -> None: ...


class _Reporter:
    def __init__(self, listener: Listener) -> None:
        self.listener, self.thread = listener, threading.get_ident()
        self.listings: dict[int, Listing] = {}  # by the code's id

    def list(self, code: types.CodeType) -> bool:
        """Whether the code is new."""
        if is_new := id(code) not in self.listings:
            self.listings[id(code)] = Listing(code)
        return is_new


if sys.version_info >= (3, 12):
    _EVENTS = sys.monitoring.events

    class Reporter(_Reporter):
        """Uses sys.monitoring, and so leaves debuggers and profilers alone. It hears every thread."""

        _tool: int | None = None

        def begin(self) -> None:
            if Reporter._tool is None:  # 3 and 4 are the ids that Python reserves for nobody
                Reporter._tool = next(
                    tool for tool in (4, 3, 5, 2, 1, 0) if not sys.monitoring.get_tool(tool)
                )
                sys.monitoring.use_tool_id(Reporter._tool, "fulgurite")
            self.tool = Reporter._tool
            sys.monitoring.register_callback(self.tool, _EVENTS.PY_START, self._on_start)
            sys.monitoring.register_callback(self.tool, _EVENTS.INSTRUCTION, self._on_instruction)
            sys.monitoring.set_events(self.tool, _EVENTS.PY_START)

        def end(self) -> bool:
            """Returns whether it heard everything. It may be called again."""
            if Reporter._tool is not None:
                sys.monitoring.set_events(Reporter._tool, 0)
                for listing in self.listings.values():
                    sys.monitoring.set_local_events(Reporter._tool, listing.code, 0)
                for event in (_EVENTS.PY_START, _EVENTS.INSTRUCTION):
                    sys.monitoring.register_callback(Reporter._tool, event, None)
            return True

        def _on_start(self, code: types.CodeType, offset: int) -> Any:
            frame = sys._getframe(1)
            if self.listener.is_own(frame):
                return sys.monitoring.DISABLE
            if threading.get_ident() == self.thread and self.listener.start(frame) and self.list(code):
                sys.monitoring.set_local_events(self.tool, code, _EVENTS.INSTRUCTION)
            return None

        def _on_instruction(self, code: types.CodeType, offset: int) -> Any:
            if self.listener.is_paused or threading.get_ident() != self.thread:
                return None
            if not (listing := self.listings.get(id(code))):
                return None
            if instruction := listing.at(offset):
                return self.listener.run(sys._getframe(1), instruction)
            return sys.monitoring.DISABLE

else:

    class Reporter(_Reporter):
        """Uses sys.settrace, which a debugger may take back."""

        def begin(self) -> None:
            self._outer, self._hook = sys.gettrace(), self._on_start
            sys.settrace(self._hook)

        def end(self) -> bool:
            """Returns whether it heard everything. It may be called again."""
            is_whole = sys.gettrace() is getattr(self, "_hook", self)
            if is_whole:
                sys.settrace(self._outer)
            return is_whole

        def _on_start(
            self, frame: types.FrameType, event: str, argument: object
        ) -> Callable[..., Any] | None:
            if self.listener.is_own(frame) or not self.listener.start(frame):
                return None
            self.list(frame.f_code)
            frame.f_trace_lines, frame.f_trace_opcodes = False, True
            return self._on_instruction

        def _on_instruction(self, frame: types.FrameType, event: str, argument: object) -> Any:
            if event == "opcode" and (instruction := self.listings[id(frame.f_code)].at(frame.f_lasti)):
                self.listener.run(frame, instruction)
            return self._on_instruction
