"""Brings every PyTorch call in a traced function to the op table. The first of these that applies is taken:

1. a lowering in _ops/, for what the table spells differently or does not have;
2. the table's op of the same name, if the arguments fit;
3. PyTorch's own definition: a function's Python body, the parsing and composites of its dispatcher, or one of
   its decompositions. The calls that these make come back here;
4. PyTorch's own kernel, which the compiled code calls, unless the function is strict.

So there are two modes, for PyTorch's Python functions and for the ATen ops below them. The second also sees
what bypasses the first, such as TorchScript, so nothing is ever computed from real tensors while tracing.
"""

import collections
import contextlib
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fulgurite import _native as native
from fulgurite import _private, _settings, _subclasses
from fulgurite._autograd import hooks
from fulgurite._constants import tensors_in
from fulgurite._foreign import operators
from fulgurite._native import TraceError
from fulgurite._ops import LOWERINGS, lay_out
from fulgurite._private import OpOverload, OpOverloadPacket, decomposition_table, tree_map_only, untraced
from fulgurite._proxy import Proxy, describe, users_class
from fulgurite._sizes.held import HeldSizes
from fulgurite._tracer import Mismatch, Tracer, Unsupported
from fulgurite._values import operands
from fulgurite._values.deferred import Deferred, has_deferred
from fulgurite._watch import objects

_TABLE = frozenset(native.OPS) - {"grad", "jacobian", "check", "quantize", "dequantize"}
_OPTIONS = {
    "device",
    "layout",
    "pin_memory",
    "non_blocking",
    "memory_format",
    "generator",
    "requires_grad",
    "out",
}
_SHAPE_QUESTIONS = {
    "shape",
    "size",
    "dim",
    "ndim",
    "numel",
    "dtype",
    "device",
    "is_floating_point",
    "is_complex",
}
_SHARING_MEMORY = {"as_tensor", "asarray"}  # with an array, whose elements they do not read
_READING_ARRAYS = {"tensor", "new_tensor", "__getitem__", "__setitem__"}
_FACTORIES = {"zeros", "ones", "full", "arange", "linspace", "eye", "rand", "randn", "tensor"}
_FACTORIES |= {name for name in _TABLE if name.endswith(("_window", "fftfreq"))}
_TABLES_DEFAULTS = (torch.float32, torch.complex64)  # whatever PyTorch's default dtype is
_ADVICE = 'It can run outside the function, or under torch.compile(backend="fulgurite"), which falls back'


@functools.cache
def _name_of(function: Any) -> str:
    """PyTorch's name for a function, method, property or ATen op. Another library's has a dot in it."""
    if isinstance(function, OpOverload | OpOverloadPacket):
        namespace, _, name = _private.qualified_name(function).partition("::")
        return name if namespace == "aten" else f"{namespace}.{name}"
    if function is Tensor.where:  # the one method whose arguments are in another order than its function's
        return "Tensor.where"
    name = getattr(function, "__name__", repr(function))
    if name in ("__get__", "__set__", "__delete__"):
        owner = function.__self__
        return getattr(owner, "fget", owner).__name__ + "=" * (name != "__get__")
    module = getattr(function, "__module__", None) or "torch"
    return name if module.partition(".")[0] == "torch" else f"{module}.{name}"


@functools.cache
def _defaults_of(function: Any) -> dict[str, object]:
    if not isinstance(function, types.FunctionType):
        return {}
    return {
        name: each.default
        for name, each in inspect.signature(function, follow_wrapped=False).parameters.items()
    }


def _without_defaults(function: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """PyTorch's Python functions pass on every keyword, even those that are deprecated or private."""
    defaults = _defaults_of(function) if kwargs else {}

    def is_default(name: str, given: object) -> bool:
        return name in defaults and type(given) is type(defaults[name]) and given == defaults[name]

    return {
        name: given for name, given in kwargs.items() if not is_default(name, given) and name != "_stacklevel"
    }


def _check_options(options: dict[str, Any]) -> None:
    if options.get("device") is not None and torch.device(options["device"]).type != "cpu":
        raise Unsupported("only tensors on the CPU can be compiled")
    if options.get("layout") not in (None, torch.strided):
        raise Unsupported("only dense tensors can be compiled")
    if options.get("generator") not in (None, torch.default_generator):
        raise Unsupported("random ops draw from the default generator, and cannot follow another")


def _check_dense_gradient(name: str, args: Any, kwargs: dict[str, Any]) -> None:
    is_sparse = (
        kwargs.get("sparse") or kwargs.get("sparse_grad") or (name == "embedding" and args[4:5] == (True,))
    )
    if (
        is_sparse is True
        and torch.is_grad_enabled()
        and any(x.requires_grad for x in tensors_in((args, kwargs)))
    ):
        raise Unsupported("a sparse gradient cannot be compiled; pass sparse=False for a dense one")


def _shaped_like(function: Any, name: str, made: Any) -> Any:
    """Gives a tuple of results the fields that PyTorch's has."""
    named = (
        isinstance(made, tuple)
        and not isinstance(function, OpOverload)
        and getattr(torch.return_types, name, None)
    )
    return named(made) if named and type(made) is tuple else made


class _Functions(TorchFunctionMode):
    def __init__(self, dispatcher: "Dispatcher") -> None:
        self.dispatcher = dispatcher

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tracer, kwargs = self.dispatcher.tracer, kwargs or {}
        is_users = not tracer.depth and _private.are_subclasses_enabled() and not tracer.observer.is_importing
        types = [kind for kind in types if not issubclass(kind, Deferred)]
        handlers = _subclasses.overrides(types, args, kwargs) if is_users else []
        kinds = tuple(dict.fromkeys(users_class(kind) or kind for kind in types)) if handlers else ()
        for handler in handlers:
            with self:
                made = handler(func, kinds, args, kwargs)
            if made is not NotImplemented:
                return made
        if handlers:
            raise TypeError(f"no __torch_function__ among {kinds} implements {_name_of(func)}")
        with _private.DisableSubclassFunctions():
            return self.dispatcher.intercept(self.dispatcher.function, func, args, kwargs)


class _Operators(_private.DispatchMode):
    def __init__(self, dispatcher: "Dispatcher") -> None:
        super().__init__()
        self.dispatcher = dispatcher

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """PyTorch has taken this mode off, and may have left those for functions on."""
        modes = [_private.pop_function_mode() for _ in range(_private.function_mode_count())]
        if not (tracer := self.dispatcher.tracer).depth:  # the C++ above this has seen real tensors' sizes
            tracer.sizes.are_bypassed |= (
                any(not isinstance(x, Proxy) for x in tensors_in((args, kwargs)))
                and _name_of(func) != "lift_fresh"
            )
        _private.push_dispatch_mode(self)
        try:
            with _private.EnableFunctions(), _private.DisableSubclassFunctions():
                return self.dispatcher.intercept(self.dispatcher.operator, func, args, kwargs or {})
        finally:
            _private.pop_dispatch_mode()
            for mode in reversed(modes):
                _private.push_function_mode(mode)


class Dispatcher:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self._functions, self._held = _Functions(self), HeldSizes(tracer)
        self._callers_saving = _private.saved_tensor_hooks()  # those apply to the call as a whole
        self._checked_saving: list[Any] = []

        # Of the user's call in progress. Below PyTorch's dispatcher, autocast seems to be off.
        self._may_be_foreign, self._autocast = False, _settings.autocast()

    def begin(self) -> None:
        """Puts our modes on, below the caller's, which are traced like the rest of the user's code."""
        callers = [_private.pop_function_mode() for _ in range(_private.function_mode_count())]
        for mode in (self._functions, *reversed(callers)):
            _private.push_function_mode(mode)
        _private.push_dispatch_mode(_Operators(self))

    # The user's own calls.

    def intercept(self, handle: Callable[..., Any], function: Any, args: Any, kwargs: Any) -> Any:
        tracer, observer = self.tracer, self.tracer.observer
        if observer.is_importing:  # a module's own tensors must outlive the trace
            with untraced():
                return function(*args, **kwargs)
        if tracer.depth:
            return handle(function, args, kwargs)
        was_paused, observer.is_paused, tracer.depth = observer.is_paused, True, 1
        first = tracer.proxy_count
        try:
            if _name_of(function) in _READING_ARRAYS:
                args = tracer.arrays.as_operands(args)
            if _name_of(function) not in _SHARING_MEMORY or not args or not objects.is_array(args[0]):
                observer.accesses.expose((args, kwargs))
            args, kwargs = self._held.in_shapes(_name_of(function), args, kwargs)
            made = self._lower_users_call(handle, function, args, kwargs)
            self._held.note(_name_of(function), args, kwargs, made)
            self._note_results(function, made, first)
            return made
        except TraceError as refusal:
            tracer.sizes.blame((args, kwargs))
            raise tracer.end_with(refusal) from None
        except Exception as error:
            if tracer.sizes.blame((args, kwargs)):
                tracer.end_with(error)
            raise
        finally:
            observer.is_paused, tracer.depth = was_paused, 0

    def _lower_users_call(self, handle: Callable[..., Any], function: Any, args: Any, kwargs: Any) -> Any:
        tracer, constants = self.tracer, self.tracer.scope.constants
        is_constant = constants.has_all(args, kwargs) and not self._has_deferred(args, kwargs)
        self._autocast = _settings.autocast()
        draws, writes = tracer.recorder.effects()
        try:
            try:
                made = self._attempt(handle, function, args, kwargs, may_be_foreign=not is_constant)
            except Unsupported:
                if not is_constant or tracer.recorder.effects()[1] != writes:
                    raise
                if (made := self._evaluate(function, args, kwargs)) is not NotImplemented:
                    return made
                made, is_constant = self._attempt(handle, function, args, kwargs, may_be_foreign=True), False
        except Unsupported as refusal:
            return self._refuse(function, args, kwargs, refusal)
        now = tracer.recorder.effects()
        if is_constant and now[0] == draws:
            if not tracer.graph.is_rehearsing and not tracer.arrays.has_just_shared(made):
                constants.note(function, args, kwargs, made)
        elif now[1] != writes:
            constants.forget()
        return made

    def _attempt(
        self, handle: Callable[..., Any], function: Any, args: Any, kwargs: Any, may_be_foreign: bool
    ) -> Any:
        if _private.is_under_functorch():
            raise Unsupported("this transform of torch.func cannot be compiled")
        if _private.dispatch_mode_count() > 1 and _private.has_users_dispatch_mode():
            raise Unsupported("a TorchDispatchMode cannot see the ops of compiled code")
        for tensor in tensors_in((args, kwargs)):  # a lowering may hand one back without looking at it
            self.tracer.identify(tensor)
        self._may_be_foreign = may_be_foreign and not self.tracer.options.strict
        return handle(function, args, kwargs)

    def _has_deferred(self, *given: Any) -> bool:
        return self.tracer.reader.has_stand_ins and has_deferred(given)

    def _needs_help(self, name: str, args: Any, kwargs: Any) -> bool:
        return self.tracer.reader.has_stand_ins and operands.needs_help(name, args, kwargs)

    def _refuse(self, function: Any, args: Any, kwargs: Any, refusal: Unsupported) -> Any:
        """An examination goes on, with what PyTorch gives for the call."""
        tracer, reason = self.tracer, f"{_name_of(function)}: {refusal}. {_ADVICE}"
        if tracer.options.examining and not tracer.graph.is_rehearsing:
            with contextlib.suppress(Exception):
                made = operators.stand_in_for_results(tracer, function, args, kwargs)
                tracer.refusals.append(f"{describe(tracer.where())}: {reason}")
                return made
        raise tracer.refusal(reason) from None

    def _note_results(self, function: Any, made: Any, first: int) -> None:
        tracer = self.tracer
        if tracer.graph.is_rehearsing or not torch.is_grad_enabled():
            return
        results = [
            each
            for each in tensors_in(made)
            if isinstance(each, Proxy) and each.trace_number >= first and each.trace_scope is tracer.scope
        ]
        birth = (tracer.where(), _name_of(function)) if results else None
        saving = _private.saved_tensor_hooks() if results else None
        for each in results:
            each.trace_birth = birth
            if (
                saving not in (None, self._callers_saving, *self._checked_saving)
                and tracer.state(each).requires_grad
            ):
                self._checked_saving.append(saving)
                with self._functions, tracer.lowering(_name_of(function)):
                    hooks.check_saving(tracer, saving, each)
            if birth in tracer.lessons.hooked_births and not tracer.state(each).is_leaf:
                with self._functions:
                    hooks.make_hookable(tracer, each, collections.OrderedDict())

    def _evaluate(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Has PyTorch make a call on constants. NotImplemented if it would not give the same at each call."""
        name = _name_of(function)
        writes = (
            name == "__setitem__" or name.endswith("=") or (name.endswith("_") and not name.endswith("__"))
        )
        if writes or any(kwargs.get(option) for option in ("generator", "requires_grad")) or "out" in kwargs:
            return NotImplemented
        with untraced():
            state = torch.get_rng_state()
            made = self.tracer.scope.constants.evaluate(function, args, kwargs)
            if not torch.equal(state, torch.get_rng_state()):
                torch.set_rng_state(state)
                return NotImplemented
        return tree_map_only(Tensor, self.tracer.literal, made)

    # The two levels.

    def function(self, function: Any, args: Any, kwargs: Any) -> Any:
        if self._needs_help(_name_of(function), args, kwargs) and not _name_of(function).startswith(
            "_foreach_"
        ):
            with self._functions:
                return operands.call(self.tracer, function, _name_of(function), args, kwargs)
        if _name_of(function) in _SHAPE_QUESTIONS and args and isinstance(args[0], Tensor):
            return function(self.tracer.lift(args[0]), *args[1:], **kwargs)
        try:
            return self._with_options(function, args, _without_defaults(function, kwargs))
        except Mismatch:
            pass
        if isinstance(function, types.FunctionType) and not tensors_in((args, kwargs)):
            return function(*args, **kwargs)  # such a one hands itself to any mode that is on, for ever
        if isinstance(function, types.FunctionType):
            with self._functions:
                return torch.overrides.redispatch_function(function, (), args, kwargs)
        if _name_of(function).endswith("="):
            raise Unsupported("this attribute of a tensor cannot be set in compiled code")
        lifted, lifted_kwargs = tree_map_only(Tensor, self.tracer.lift, (args, kwargs))
        try:
            made = function(*lifted, **lifted_kwargs)
        except RuntimeError as error:
            if _private.has_needed_plain_sizes(error):
                self.tracer.sizes.fix((lifted, lifted_kwargs))
            if _private.has_reached_for_elements(error):
                raise Unsupported("PyTorch's own code for it reads a tensor's memory") from None
            raise
        return args[0] if lifted and made is lifted[0] else made

    def operator(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        if op.namespace == "profiler":
            with untraced():
                return op(*args, **kwargs)
        try:
            return self._with_options(op, args, kwargs)
        except Mismatch as mismatch:
            reason = str(mismatch)
        with self._functions:
            made = decomposition_table[op](*args, **kwargs) if op in decomposition_table else NotImplemented
        if made is NotImplemented:  # in inference mode, composites arrive whole
            made = op.decompose(*args, **kwargs)
        if made is NotImplemented and self._may_be_foreign:
            with self._functions:
                made = operators.apply(self.tracer, op, args, kwargs, self._autocast)
        if made is NotImplemented:
            raise Unsupported(f"fulgurite has no {op}" + (f" of this form: {reason}" if reason else ""))
        return made

    # Lowering.

    def _with_options(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Applies the keywords that many of PyTorch's functions share."""
        name = _name_of(function)
        if _OPTIONS.isdisjoint(kwargs) or name in ("requires_grad_", "is_contiguous"):
            return self._lower(function, name, args, kwargs)
        _check_options(kwargs)
        made = self._lower(function, name, args, {key: kwargs[key] for key in kwargs if key not in _OPTIONS})
        with self._functions:
            if kwargs.get("memory_format") not in (None, torch.preserve_format):
                made = lay_out(made, kwargs["memory_format"])
            if kwargs.get("requires_grad"):
                made.requires_grad_()
            if kwargs.get("out") is None:
                return made
            for target, source in zip(tensors_in(kwargs["out"]), tensors_in(made), strict=True):
                if target.shape != source.shape:
                    raise Unsupported("`out` must already have the result's shape")
                target.copy_(source)
        return kwargs["out"]

    def _lower(self, function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if name in ("embedding", "embedding_bag", "gather"):
            with self._functions:
                _check_dense_gradient(name, args, kwargs)
        if name in LOWERINGS:
            lowering, signature = LOWERINGS[name]
            try:
                signature.bind(*args, **kwargs)
            except TypeError:
                made: Any = NotImplemented
            else:
                with self._functions:
                    made = lowering(*args, **kwargs)
            if made is not NotImplemented:
                return _shaped_like(function, name, made)
        if name in _TABLE:
            return _shaped_like(function, name, self._apply(name, args, kwargs))
        if name.startswith("_foreach_"):
            return self._for_each(name.removeprefix("_foreach_"), args, kwargs)
        if (
            name.endswith("_")
            and not name.startswith("_")
            and (name[:-1] in _TABLE or name[:-1] in LOWERINGS)
        ):
            return self.tracer.apply("copy_", args[0], self._lower(function, name[:-1], args, kwargs))
        raise Mismatch("")

    def _apply(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        made = self.tracer.apply(name, *args, **kwargs)
        usual = torch.get_default_dtype()
        if usual == torch.float32 or getattr(made, "dtype", None) not in _TABLES_DEFAULTS:
            return made

        given = [
            getattr(each, "dtype", each) for each in (*args, *kwargs.values(), *tensors_in((args, kwargs)))
        ]
        if any(each is dtype for each in given for dtype in _TABLES_DEFAULTS):
            return made
        wanted = usual.to_complex() if made.dtype.is_complex else usual
        if name in _FACTORIES:
            return self.tracer.apply(name, *args, **kwargs | {"dtype": wanted})
        with self._functions:
            args = tree_map_only(
                Tensor, lambda x: x if name == "where" and x is args[0] else x.to(usual), args
            )
        return self.tracer.apply("to", self.tracer.apply(name, *args, **kwargs), wanted)

    def _for_each(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        name = {"maximum_": "clamp_min_", "minimum_": "clamp_max_"}.get(name, name)
        if not hasattr(Tensor, name) or not isinstance(args[0], list | tuple):
            raise Mismatch("")

        def call(*row: Any, **options: Any) -> Any:
            if isinstance(options.get("value"), Tensor):  # which addcmul and addcdiv take only as a number
                row = row[0], row[1] * options.pop("value"), *row[2:]
            if self._needs_help(name, row, options):
                return operands.call(self.tracer, getattr(Tensor, name), name, row, options)
            return getattr(Tensor, name)(*row, **options)

        with self._functions:
            rows = zip(
                *[each if isinstance(each, list | tuple) else [each] * len(args[0]) for each in args],
                strict=True,
            )
            keyword = "value" if name.startswith(("addcmul", "addcdiv")) and len(args) == 4 else None
            return tuple(
                call(*row[:3], **{keyword: row[3]}) if keyword else call(*row, **kwargs) for row in rows
            )
