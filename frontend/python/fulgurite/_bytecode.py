"""Which names a piece of Python code uses, as its bytecode says. Only state with those names is guarded."""

import dis
import functools
import sys
from collections.abc import Hashable, Iterator
from types import CodeType
from typing import NamedTuple

# A name in one of these spaces is a cue: code that holds it may reach the state of that name.
ATTRIBUTE, LIBRARY_ATTRIBUTE, GLOBAL, VARIABLE = "attribute", "library attribute", "global", "variable"

_LIBRARIES = sys.stdlib_module_names | {"torch", "numpy", "fulgurite", "typing_extensions"}
_LIBRARIES_WITH_STATE = ("torch.nn", "torch.optim", "torch.distributions", "torch.ao", "collections")

_READS_ALL_ATTRIBUTES = {"vars", "asdict", "astuple"}
_ATTRIBUTE_OPS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM", "STORE_ATTR", "DELETE_ATTR"}
_GLOBAL_OPS = {"LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"}
_CONSTANT_OPS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_CHAIN_OPS = _CONSTANT_OPS | {"LOAD_ATTR", "BINARY_SUBSCR", "COPY"}


@functools.cache
def is_library(module: Hashable) -> bool:
    """Whether the module of that name is Python's, PyTorch's or ours, whose own state is taken as fixed."""
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def has_state(library: str) -> bool:
    """Whether the objects of a library's module hold what a model depends on."""
    return library.startswith(_LIBRARIES_WITH_STATE)


class Use(NamedTuple):
    space: Hashable
    name: str
    role: str  # "read", "write", or "tally": `calls += 1` and `log.append(x)`, on which nothing depends


def _tallies(instructions: list[dis.Instruction]) -> set[int]:
    found: set[int] = set()
    for index, each in enumerate(instructions):
        if each.opname in _ATTRIBUTE_OPS and each.argval == "append":
            found.add(index - 1)
        elif each.argrepr in ("+=", "-=") and instructions[index - 1].opname in _CONSTANT_OPS:
            first, last = index - 1, index
            while instructions[first].opname in _CHAIN_OPS or instructions[first].argrepr == "[]":
                first -= 1
            while not instructions[last].opname.startswith("STORE"):
                last += 1
            start, statement = instructions[first].positions, each.positions
            if start and statement and start.col_offset == statement.col_offset is not None:
                found.update(range(first, last + 1))
    return found


def _strings(constant: object) -> Iterator[str]:
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, tuple | frozenset):
        for item in constant:
            yield from _strings(item)


def _user_uses(code: CodeType) -> Iterator[Use]:
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    tallies = _tallies(instructions)
    for index, each in enumerate(instructions):
        writes = each.opname.startswith(("STORE", "DELETE")) and "LOAD" not in each.opname
        role = "tally" if index in tallies else "write" if writes else "read"
        for name in _strings(each.argval):
            if name in _READS_ALL_ATTRIBUTES:
                yield Use(ATTRIBUTE, "__dict__", "read")
            if each.opname in _ATTRIBUTE_OPS:
                yield Use(ATTRIBUTE, name, role)
            elif each.opname in _CONSTANT_OPS:  # it may be meant for getattr
                yield Use(ATTRIBUTE, name, "read" if role == "write" else role)
            elif each.opname in _GLOBAL_OPS:
                yield Use(GLOBAL, name, role)
            elif name in code.co_freevars:
                yield Use(VARIABLE, name, role)


def _library_uses(code: CodeType, module: str) -> Iterator[Use]:
    yield from (Use(VARIABLE, name, "read") for name in code.co_freevars)
    if has_state(module):
        yield from (Use(LIBRARY_ATTRIBUTE, name, "read") for name in code.co_names)
        yield from (Use(LIBRARY_ATTRIBUTE, name, "read") for name in _strings(code.co_consts))
        yield from (Use(GLOBAL, name, "read") for name in code.co_names if name.startswith("_global_"))


@functools.lru_cache(maxsize=4096)
def uses(code: CodeType, module: str | None) -> tuple[Use, ...]:
    found = _library_uses(code, module) if module and is_library(module) else _user_uses(code)
    return tuple(dict.fromkeys(found))
