"""Makes deferred values, turns them into tensors again, and settles them.

To settle one, the part of the trace that leads to it is run, and a check is recorded that it has that value.
A call whose check fails has changed nothing, so it can go on to another trace. Nothing rests on what that
*preview* gives: if it were wrong, the check would fail.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from fulgurite._foreign import callees
from fulgurite._native import MISSING
from fulgurite._private import untraced
from fulgurite._proxy import Proxy, Unsupported, describe, outside
from fulgurite._sizes import arithmetic
from fulgurite._sizes.named import tensor_of_size
from fulgurite._tracer import Input, Tracer, Unsettled
from fulgurite._values import deferred as deferrals
from fulgurite._values import forms
from fulgurite._values.deferred import (
    SAMPLES,
    Deferred,
    Formula,
    Variable,
    is_deferred,
    is_size,
    mapped,
    parts_of,
    same,
)
from fulgurite._values.settling import FAILURES
from fulgurite._watch import objects
from fulgurite._watch.surroundings import Reading

NEEDS_ELEMENTS = (
    "Python cannot branch on a tensor's value, or read it, {}. Choose between tensors with torch.where, or "
    "return the tensor and use its value afterwards"
)
_CHANGED = "Python has read a value here that differs in this call"

# Each preview runs its part of the trace from the start, so their cost grows with the square of their number.
_MOST_PREVIEWS, _MOST_PREVIEWED_OPS = 1024, 100_000

_LARGEST_EXACT = 2**53  # of the ints in an f64


def element(tensor: Tensor, index: int) -> Any:
    return tensor[index].item()


def _as_float(value: Any) -> float:
    if not isinstance(value, float) and abs(value) > _LARGEST_EXACT:
        raise OverflowError(f"{value} is too large for compiled code")
    return float(value)


def _changes_with_its_parts(deferred: Deferred) -> bool:
    """Unlike `step % 10`, which has few values, and so is worth a guard of its own."""
    seen: set[int] = set()
    for each in deferrals.lineage(deferred, lambda each: id(each) in seen):
        seen.add(id(each))
        if not each.is_size and each.function not in (same, operator.add, operator.sub, operator.mul):
            return False
    return True


class Computation(NamedTuple):
    """What each call works out from variables, before its code runs."""

    formula: Callable[..., Any]
    readings: list[Reading]
    value: Any  # in this call
    is_condition: bool  # the trace holds only while it has that value; else, while it raises no error


class Reader:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.has_deferred = False
        self.has_read = False  # from a tensor
        self.guards: list[str] = []  # the line of each branch that has become a run-time guard
        self.decisions: list[str] = []  # the values that those expect
        self.pins_a_float = False
        self.variables: list[Reading] = []
        self.computations: list[Computation] = []
        self._previews: dict[int, tuple[Proxy, Tensor]] = {}  # of what nothing writes, by the proxy's id
        self._preview_count = self._previewed_ops = 0
        self._shared: list[tuple[Proxy, int]] = []  # with NumPy arrays, and their counts of writes

    @property
    def has_stand_ins(self) -> bool:
        """Deferred values, or named sizes."""
        return self.has_deferred or self.tracer.sizes.are_used

    def give_up(self, action: str, may_pass: bool = False) -> BaseException:
        """To be raised."""
        ending = Unsettled(f"{describe(self.tracer.where())}: it {action}", may_pass)
        self.tracer.end_with(ending)
        return ending

    def before_showing(self, depth: int = 0) -> None:
        """The user's code is about to get text in which a tensor's elements are missing."""
        tracer = self.tracer
        is_users = tracer.scope.refuse and tracer.depth == depth and (depth or tracer.observer.is_watching)
        if is_users and not (tracer.options.strict or self.is_in_body):
            tracer.graph.note_effect()
            raise self.give_up("makes text of an object that holds a tensor", may_pass=True)

    # Reading tensors.

    @property
    def is_in_body(self) -> bool:
        """There a tensor stands for many: one for each row, or for each step."""
        is_mapped = any(each.kind == "vmap" for each in self.tracer.transforms.spreads)
        return is_mapped or self.tracer.observer.of_body is not None

    def require_readable(self) -> None:
        tracer = self.tracer
        if tracer.options.strict:
            raise Unsupported(NEEDS_ELEMENTS.format("in a function that is strict or exported"))
        if self.is_in_body:
            raise Unsupported(NEEDS_ELEMENTS.format("inside vmap, a loop's body or a branch"))
        tracer.graph.note_effect()
        self.has_read = True

    def _new(self, sample: Any, function: Callable[..., Any], *args: Any) -> Any:
        self.has_deferred = True
        return deferrals.class_for(sample)(self, sample, function, args)

    def snapshot(self, tensor: Tensor) -> Proxy:
        self.require_readable()
        made: Proxy = self.tracer.record("clone", self.tracer.record("detach", tensor))
        return made

    def elements(self, tensor: Tensor) -> list[Any]:
        """Each of them, in row-major order."""
        with untraced():
            sample = torch.ones((), dtype=self.tracer.lift(tensor).dtype).item()
        flat = self.tracer.record("reshape", self.snapshot(tensor), [-1])
        return [
            self._new(SAMPLES.get(type(sample), sample), element, flat, at) for at in range(tensor.numel())
        ]

    def array(self, tensor: Tensor) -> Any:
        """It shares the tensor's memory, so the function must write to neither from here on."""
        self.require_readable()
        self.tracer.sizes.fix(tensor)
        alias = self.tracer.record("detach", tensor)
        self._shared.append((alias, self.tracer.state(alias).writes))
        with untraced():
            return self._new(torch.ones(alias.shape, dtype=alias.dtype).numpy(), Tensor.numpy, alias)

    def check_shared(self) -> None:
        if any(self.tracer.state(alias).writes != writes for alias, writes in self._shared):
            raise self.give_up("writes to a tensor that it has made a NumPy array from")

    def variable(self, reading: Reading) -> Any:
        reading.is_variable = True
        self.variables.append(reading)
        return self._new(
            SAMPLES.get(type(reading.found)) or type(reading.found)(0.5), same, Variable(reading)
        )

    def size_variable(self, reading: Reading) -> Any:
        """An int as the size of an input. If that gets no name, the int is guarded like any other."""
        with untraced():
            self.computations.append(
                Computation(tensor_of_size, [reading], tensor_of_size(reading.found), False)
            )
            made = self.tracer.add_input(
                Input(self.computations[-1].value, reading.label, self.computations[-1])
            )
        size = self.tracer.sizes.of(made.trace_sizes[0])
        reading.is_variable = is_size(size)
        return size if is_size(size) else reading.found

    # Computing.

    def defer(self, function: Callable[..., Any], *args: Any, sample: Any = MISSING) -> Any:
        """The call's result. It is deferred if some argument is, and if its type can be told."""
        if not self.tracer.scope.refuse and (self.tracer.sizes.is_finished or not self.tracer.sizes.are_used):
            return function(*deferrals.settled(args))
        sizes = self.tracer.sizes
        with self.tracer.as_user(False):
            if sizes.are_used and (exact := arithmetic.compute(sizes, function, args)) is not MISSING:
                return exact
            args = mapped(args, self._frozen)
            parts = parts_of(args)
            if sample is MISSING and any(map(is_deferred, parts)) and self._is_deferrable(function, parts):
                sample = deferrals.sample_of(function, args)
            if sample is not MISSING and any(is_deferred(x) or issubclass(type(x), Proxy) for x in parts):
                made = self._new(sample, function, *args)
                if not forms.is_total(function, [each.__class__ for each in parts]):
                    self._rule_out_errors(made)
                return made
        return function(*deferrals.settled(args))

    @staticmethod
    def _frozen(part: Any) -> Any:
        if is_deferred(part):
            return part if part.value is MISSING else part.value
        return part.copy() if deferrals.is_numpy(part) else part

    @staticmethod
    def _is_deferrable(function: Callable[..., Any], parts: list[Any]) -> bool:
        kinds = {each.__class__ for each in parts}
        if function in (min, max, operator.pow) and kinds != {float}:  # the values would decide the type
            is_fixed_power = function is operator.pow and (float in kinds or not is_deferred(parts[-1]))
            if not is_fixed_power and (function is operator.pow or len(kinds) > 1):
                return False
        return all(
            is_deferred(each) or deferrals.is_numpy(each) or objects.is_value(type(each)) for each in parts
        )

    def _rule_out_errors(self, deferred: Deferred) -> None:
        """A call in which this would raise an error must not take this trace. If the value is a tensor's,
        finding that out takes a call back to Python, which is worth it only if the error may be caught."""
        if found := self._variables_only(deferred):
            formula, readings = found
            try:
                value = formula(*[each.found for each in readings])
            except Exception:
                self._need_values(readings)
            self.computations += [Computation(formula, readings, value, is_condition=False)] * bool(readings)
        elif deferred.function is operator.truediv and all(
            is_size(x) or type(x) is int for x in deferred.args
        ):
            if deferred.args[1] == 0:
                raise ZeroDivisionError("division by zero")
        elif self.tracer.observer.may_catch():
            self._computed_by_python(self._new(True, operator.is_, deferred, None))
        elif deferred.function is operator.truediv and is_deferred(divisor := deferred.args[1]):
            is_plain = all(each.__class__ in (bool, int, float) for each in deferred.args)
            if is_plain:  # its form as an op relies on this
                self.guard(self.tensor(self._new(True, operator.ne, divisor, 0)), is_branch=False)

    def _need_values(self, readings: list[Reading]) -> NoReturn:
        self.tracer.lessons.fixed_numbers.update(each.label for each in readings)
        self.tracer.retrace()

    # Back to tensors.

    def _variables_only(self, deferred: Deferred) -> tuple[Formula, list[Reading]] | None:
        leaves: list[Any] = []
        return None if deferred.reads_tensor else (Formula(deferred, leaves), [x.reading for x in leaves])

    def _input(self, formula: Callable[..., Any], readings: list[Reading]) -> Proxy:
        def compute(*values: Any) -> float:
            return _as_float(formula(*values))

        try:
            value = compute(*[each.found for each in readings])
        except OverflowError:
            self._need_values(readings)
        self.computations.append(Computation(compute, readings, value, is_condition=False))
        return self.tracer.add_input(
            Input(value, readings[0].label if readings else "number", self.computations[-1])
        )

    def tensor(self, number: Any, made: dict[int, Proxy] | None = None) -> Proxy:
        """An f64 scalar."""
        record, made = self.tracer.record, {} if made is None else made
        if not is_deferred(number) or number.value is not MISSING:
            return record("full", [], _as_float(deferrals.settled(number)), dtype=torch.float64)  # type: ignore[no-any-return]
        if is_size(number):
            return record("full", [], number, dtype=torch.float64)  # type: ignore[no-any-return]
        if id(number) not in made:
            with torch.no_grad():
                made[id(number)] = record("to", self._computed(number, made), torch.float64)
        return made[id(number)]

    def _computed(self, number: Any, made: dict[int, Proxy]) -> Any:
        record, function, args = self.tracer.record, number.function, number.args
        if found := self._variables_only(number):
            return self._input(*found)
        if function is element:
            wide = record("to", record("select", args[0], 0, args[1]), torch.float64)
            if number.__class__ is int:
                self.guard(record("lt", record("abs", wide), _LARGEST_EXACT), is_branch=False)
            return wide
        if not forms.has_form(function, number.__class__, [each.__class__ for each in args]):
            return self._computed_by_python(number)
        result, is_valid = forms.apply(record, function, [self.tensor(each, made) for each in args])
        if is_valid is not None:
            self.guard(is_valid, is_branch=False)
        return result

    def _computed_by_python(self, number: Deferred) -> Proxy:
        leaves: list[Any] = []
        formula = Formula(number, leaves)
        if self.tracer.options.strict or self.is_in_body:
            self.tracer.sizes.fix([*filter(is_size, leaves)])
        kinds = [
            type(x.reading.found) if type(x) is Variable else int if is_size(x) else same for x in leaves
        ]

        def compute(*tensors: Tensor) -> list[Tensor]:
            value = formula(*[kind(each) for kind, each in zip(kinds, tensors, strict=True)])
            return [torch.tensor(_as_float(value), dtype=torch.float64)]

        operands = [self._input(same, [x.reading]) if type(x) is Variable else x for x in leaves]
        operands = [self.tensor(x) if is_size(x) else x for x in operands]
        return callees.call(self.tracer, "python", compute, operands, [callees.Like((), torch.float64)])[0]

    # Settling.

    def preview(self, tensor: Tensor) -> Tensor:
        """Its elements in this call. It is for the caller to guard what it makes of them."""
        tracer = self.tracer
        tracer.graph.note_effect()
        self._preview_count += 1
        if self._preview_count > _MOST_PREVIEWS or self._previewed_ops > _MOST_PREVIEWED_OPS:
            raise self.give_up(f"reads more than {self._preview_count - 1} values from tensors in one call")
        handle = tracer.record("clone", tracer.record("detach", tensor)).trace_handle
        try:
            with callees.in_pytorch():
                found, ops = tracer.recorder.preview(handle, tracer.randomness.seed_of_call())
        except FAILURES as failure:  # PyTorch will raise it at its own line
            raise self.give_up(
                f"reads a value that follows from an error: {failure}", may_pass=True
            ) from None
        self._previewed_ops += ops
        return found

    def guard(self, condition: Tensor, is_branch: bool = True) -> None:
        self.tracer.record("check", condition, _CHANGED)
        self.tracer.may_diverge = True
        self.guards += [describe(self.tracer.where())] * is_branch

    def pin(self, tensor: Tensor, value: Tensor | None = None, is_discrete: bool = False) -> Tensor:
        """Its elements, which the trace then depends on."""
        self.require_readable()
        self.tracer.sizes.fix(tensor)
        record, value = self.tracer.record, self.preview(tensor) if value is None else value
        with untraced():
            expected = (
                record("full", [], value.item(), dtype=value.dtype) if not value.dim() else value.clone()
            )
            self.decisions.append(repr(value.tolist()))
            self.pins_a_float |= (value.is_floating_point() or value.is_complex()) and not is_discrete
            is_same = record("eq", tensor, expected)
            if value.is_floating_point() and not is_discrete:  # nan is itself here, and -0.0 is not 0.0
                signs = record("eq", record("signbit", tensor), record("signbit", expected))
                nans = record("logical_and", record("isnan", tensor), record("isnan", expected))
                is_same = record("logical_or", record("logical_and", is_same, signs), nans)
        self.guard(is_same)
        return value

    @staticmethod
    def now(value: Any) -> Any:
        return deferrals.settled(value)

    def settle(self, deferred: Deferred) -> Any:
        if deferred.value is MISSING and not self.tracer.scope.refuse:  # a cache has kept it
            leaves: list[Any] = []
            formula = Formula(deferred, leaves)
            leaves = deferrals.settled([x.reading.found if type(x) is Variable else x for x in leaves])
            return formula(*[outside(x) if issubclass(type(x), Proxy) else x for x in leaves])
        if deferred.value is MISSING:
            with self.tracer.as_user(False), self.tracer.lowering("reading a value"):
                deferred.value = self._find(deferred)
            if objects.is_array(deferred.value):  # a write to it would be lost
                deferred.value.flags.writeable = False
        return deferred.value

    def _fix_unless_guardable(self, deferred: Deferred) -> None:
        """A number that only sizes decide would change with them, and fail its guard at each call."""
        leaves: list[Any] = []
        if self.tracer.sizes.are_used:
            Formula(deferred, leaves)
        may_guard = type(deferred.sample) is bool and not (self.tracer.options.strict or self.is_in_body)
        if not may_guard and not any(issubclass(type(x), Proxy) for x in leaves):
            if readings := [x.reading for x in leaves if type(x) is Variable]:  # they may become sizes too
                self._need_values(readings)
            self.tracer.sizes.fix(leaves)

    def _find(self, deferred: Deferred) -> Any:
        """A bool or an int is guarded itself, since it may well stay the same while its operands change."""
        tracer, kind = self.tracer, deferred.__class__
        is_discrete = issubclass(type(deferred), deferrals.DeferredInteger) or kind.__name__ == "bool"
        if found := self._variables_only(deferred):
            formula, readings = found
            if readings and (not is_discrete or _changes_with_its_parts(deferred)):
                self._need_values(readings)
            value = formula(*[each.found for each in readings])
            self.computations += [Computation(formula, readings, value, is_condition=True)] * bool(readings)
            return value
        self._fix_unless_guardable(deferred)
        if deferred.function is element:
            self.require_readable()
            flat, index = deferred.args
            if id(flat) not in self._previews:
                self._previews[id(flat)] = flat, self.preview(flat)
            with untraced():
                value = self._previews[id(flat)][1][index]
            return self._item(self.pin(tracer.record("select", flat, 0, index), value))
        if is_discrete:
            return kind(self._item(self.pin(self.tensor(deferred), is_discrete=True)))
        args = mapped(deferred.args, lambda x: self.pin(x) if issubclass(type(x), Proxy) else x)
        args = deferrals.settled(args)
        with untraced():
            return deferred.function(*args)

    @staticmethod
    def _item(value: Tensor) -> Any:
        with untraced():
            return value.item()
