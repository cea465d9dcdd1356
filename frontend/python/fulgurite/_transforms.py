"""torch.func and forward mode, on the compiler's own transforms.

PyTorch builds all of torch.func on four private functions, which _patches.py replaces with those here. Each
runs the user's function on *stand-ins* for its arguments, and records a sweep from those to its results.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from fulgurite import _native as native
from fulgurite import _private
from fulgurite._private import tree_flatten, tree_map_only, tree_unflatten
from fulgurite._proxy import Proxy, Unsupported
from fulgurite._tracer import Tracer, current


class _Spread:
    """The values that have been made from some stand-ins."""

    def __init__(self, tracer: Tracer, kind: str, sources: Sequence[Proxy]) -> None:
        self.kind, self._recorder = kind, tracer.recorder
        self.handles, self._memories = {x.trace_handle for x in sources}, set[int]()

    def has(self, handle: int) -> bool:
        return handle in self.handles or bool(
            self._memories and self._recorder.state(handle)[3] in self._memories
        )

    def _is_in(self, encoded: Any) -> bool:
        if isinstance(encoded, list):
            return any(map(self._is_in, encoded))
        return isinstance(encoded, tuple) and encoded[0] == native.ARG_TENSOR and self.has(encoded[1])

    def note(self, name: str, encoded: list[Any], made: list[Any], writes: bool) -> None:
        is_cut = self.kind != "vmap" and (name == "detach" or name.endswith("_like"))
        if not is_cut and self._is_in(encoded):
            self.handles.update(each[0] for each in made)
            if writes:
                self._memories.add(self._recorder.state(encoded[0][1])[3])


class Transforms:
    """Those in progress."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.spreads: list[_Spread] = []
        self._duals: list[tuple[Proxy, Tensor]] = []  # of forward_ad's level, each with its tangent
        self._dual_spread: _Spread | None = None

    def reaches(self, kind: str, tensor: Tensor) -> bool:
        """Whether it was made from the arguments of a "vjp", a "jvp" or a "vmap" that is in progress."""
        return any(
            each.kind == kind and each.has(self.tracer.lift(tensor).trace_handle) for each in self.spreads
        )

    def differentiates(self, tensor: Tensor) -> bool:
        if not self.spreads or not _is_continuous(self.tracer.lift(tensor)):
            return False
        return self.reaches("jvp", tensor) or (torch.is_grad_enabled() and self.reaches("vjp", tensor))

    def record(self, name: str, *args: Any) -> Any:
        tracer = self.tracer
        tracer.graph.note_effect()
        with tracer.as_user(False), tracer.lowering(name):
            return tracer.record(name, *args)

    @contextlib.contextmanager
    def following(self, kind: str, stand_ins: Sequence[Proxy]) -> Iterator[_Spread]:
        self.spreads.append(spread := _Spread(self.tracer, kind, stand_ins))
        try:
            yield spread
        finally:
            self.spreads.remove(spread)

    # torch.autograd.forward_ad.

    def make_dual(self, primal: Tensor, tangent: Tensor) -> Proxy:
        if tangent.shape != primal.shape:
            raise RuntimeError(
                "Trying to set a forward gradient that has a different size than that of its tensor: "
                f"{list(tangent.shape)}, not {list(primal.shape)}"
            )
        dual: Proxy = self.tracer.record("stand_in", primal)
        if not self._dual_spread:
            self.spreads.append(spread := _Spread(self.tracer, "jvp", []))
            self._dual_spread = spread
        self._dual_spread.handles.add(dual.trace_handle)
        self._duals.append((dual, tangent))
        return dual

    def has_tangent(self, tensor: Tensor) -> bool:
        proxy = self.tracer.lift(tensor)
        return bool(self._dual_spread and _is_continuous(proxy) and self._dual_spread.has(proxy.trace_handle))

    def unpack_dual(self, dual: Tensor) -> tuple[Tensor, Tensor | None]:
        if not self.has_tangent(dual):
            return self.tracer.apply("view", dual, list(self.tracer.lift(dual).shape)), None
        record, spread = self.tracer.record, self._dual_spread
        assert spread
        (tangent,) = record("jvp", [dual], *map(list, zip(*self._duals, strict=True)))
        pair = [record("graft", each, each, None) for each in (dual, tangent)]  # neither has a tangent itself
        spread.handles -= {each.trace_handle for each in pair}
        return pair[0], pair[1]

    def refuse_tangents_in(self, kept: Sequence[Proxy]) -> None:
        """For the caller's tensors at the end of a call, which cannot be given a tangent."""
        if self._dual_spread and any(self.has_tangent(x) and self.tracer.state(x).writes for x in kept):
            raise Unsupported("a value with a tangent is written to a tensor of the caller's")

    def end_level(self) -> None:
        if self._dual_spread:
            self.spreads.remove(self._dual_spread)
        self._duals, self._dual_spread = [], None


def _is_continuous(tensor: Tensor) -> bool:
    with _private.untraced():
        return tensor.is_floating_point() or tensor.is_complex()


def exit_dual_level(original: Callable[..., None], **options: Any) -> None:
    original(**options)
    current().transforms.end_level()


def _tensors(name: str, what: str, given: Any) -> tuple[list[Tensor], Any]:
    leaves, spec = tree_flatten(given)
    if not leaves or not all(isinstance(each, Tensor) and _is_continuous(each) for each in leaves):
        raise RuntimeError(
            f"{name}: the {what} must be floating-point tensors, and there must be at least one"
        )
    return leaves, spec


def _call(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    current().observer.calls.call(function, list(args), kwargs)
    return function(*args, **kwargs)


def _run_on_stand_ins(
    kind: str, function: Callable[..., Any], args: Any, kwargs: Any, argnums: Any, has_aux: bool
) -> tuple[list[Proxy], Any, Any, tuple[Any, ...]]:
    """The stand-ins and their structure, the function's result, and its auxiliary result if it has one."""
    transforms = current().transforms
    primals, spec = _tensors(
        kind, "primals", args if argnums is None else _private.chosen_args(args, argnums)
    )
    stand_ins = [transforms.record("stand_in", x) for x in primals]
    chosen = tree_unflatten(stand_ins, spec)
    args = chosen if argnums is None else _private.with_chosen_args(args, chosen, argnums)
    with transforms.following(kind, stand_ins):
        returned = _call(function, args, kwargs)
    if not has_aux:
        return stand_ins, spec, returned, ()
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise RuntimeError(f"{kind}: with has_aux=True, the function must return a tuple (output, aux)")
    return stand_ins, spec, returned[0], returned[1:]


def _reverse(
    function: Callable[..., Any], args: Any, kwargs: Any, argnums: Any, has_aux: bool
) -> tuple[Any, Callable[..., Any], tuple[Any, ...]]:
    transforms = current().transforms
    with torch.enable_grad():
        stand_ins, spec, returned, aux = _run_on_stand_ins("vjp", function, args, kwargs, argnums, has_aux)
    outputs, output_spec = _tensors("vjp", "function's results", returned)

    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        seeds, seed_spec = tree_flatten(cotangents)
        if seed_spec != output_spec:
            raise RuntimeError("vjp: the cotangents must have the structure of the function's results")
        with torch.set_grad_enabled(torch.is_grad_enabled() if create_graph is None else create_graph):
            gradients = tree_unflatten(list(transforms.record("vjp", outputs, stand_ins, seeds)), spec)
        return gradients[0] if isinstance(argnums, int) else gradients

    if not torch.is_grad_enabled():  # the function ran with grad mode on, but its caller wants no history
        returned, aux = tree_map_only(Tensor, Tensor.clone, (returned, aux))
    return returned, pull_back, aux


def vjp(original: object, function: Any, *primals: Any, argnums: Any = None, has_aux: bool = False) -> Any:
    returned, pull_back, aux = _reverse(function, primals, {}, argnums, has_aux)
    return returned, pull_back, *aux


def grad_and_value(
    original: object, function: Any, argnums: Any, has_aux: bool, args: Any, kwargs: Any
) -> Any:
    loss, pull_back, aux = _reverse(function, args, kwargs, argnums, has_aux)
    if not isinstance(loss, Tensor) or loss.dim():
        raise RuntimeError("grad: the function must return a scalar tensor. Use vjp or jacrev for any other")
    return pull_back(torch.ones_like(loss)), (loss, *aux) if has_aux else loss


def jvp(
    original: object,
    function: Any,
    primals: Any,
    tangents: Any,
    argnums: Any,
    *,
    strict: bool = False,
    has_aux: bool,
) -> Any:
    if not isinstance(primals, tuple):
        raise RuntimeError("jvp: the primals must be a tuple")
    if strict:
        raise current().refusal("jvp with strict=True cannot be compiled")
    stand_ins, spec, returned, aux = _run_on_stand_ins("jvp", function, primals, {}, argnums, has_aux)
    seeds, seed_spec = _tensors("jvp", "tangents", tangents)
    if seed_spec != spec:
        raise RuntimeError("jvp: the tangents must have the structure of the primals")
    outputs, output_spec = tree_flatten(returned)
    if not outputs or not all(isinstance(each, Tensor) for each in outputs):
        raise RuntimeError("jvp: the function must return tensors")
    pushed = current().transforms.record("jvp", outputs, stand_ins, seeds)
    return returned, tree_unflatten(list(pushed), output_spec), *aux


def vmap(
    original: object,
    function: Any,
    size: int,
    in_dims: list[int | None],
    leaves: list[Any],
    spec: Any,
    out_dims: Any,
    randomness: str,
    /,
    **kwargs: Any,
) -> Any:
    tracer = current()
    transforms, draws = tracer.transforms, tracer.recorder.effects()[0]
    batches = {at: leaves[at].movedim(dim, 0) for at, dim in enumerate(in_dims) if dim is not None}
    rows = {
        at: transforms.record("stand_in", x[0] if size else x.sum(0, dtype=x.dtype))
        for at, x in batches.items()
    }
    args = tree_unflatten([rows.get(at, each) for at, each in enumerate(leaves)], spec)
    with transforms.following("vmap", list(rows.values())) as spread:
        returned = _call(function, args, kwargs)
    has_drawn = tracer.recorder.effects()[0] > draws
    if has_drawn and randomness == "error":
        raise RuntimeError("vmap: called random operation while in randomness error mode")
    if has_drawn and randomness == "same":
        raise tracer.refusal("vmap with randomness='same' cannot be compiled; draw before the vmap instead")

    outputs, output_spec = tree_flatten(returned)
    dims = _private.dims_by_result(out_dims, returned, output_spec)
    mapped = [at for at, dim in enumerate(dims) if dim is not None]
    for at, output in enumerate(outputs):
        if at in mapped and not isinstance(output, Tensor):
            raise ValueError(f"vmap: the function must return only tensors, not a {type(output).__name__}")
        if at not in mapped and isinstance(output, Tensor):
            with tracer.as_user(False):
                if has_drawn or spread.has(tracer.lift(output).trace_handle):
                    raise ValueError("vmap: a result whose out_dim is None must not depend on the batch")
    if mapped:
        stacked = transforms.record(
            "vmap", [outputs[at] for at in mapped], [*rows.values()], [*batches.values()]
        )
        for at, each in zip(mapped, stacked, strict=True):
            outputs[at] = each.movedim(0, dims[at]) if dims[at] else each
    return tree_unflatten(outputs, output_spec)


def refuse_custom_backward(tracer: Tracer, name: str, inputs: Sequence[Tensor], is_stepwise: bool) -> None:
    """For an autograd.Function whose operands a transform may be following."""
    if any(tracer.transforms.reaches("jvp", x) for x in inputs):
        raise Unsupported(f"forward mode through `{name}` cannot be compiled")
    if is_stepwise and any(tracer.transforms.reaches(kind, x) for x in inputs for kind in ("vjp", "vmap")):
        raise Unsupported(f"`{name}.backward` must run in Python, which it cannot under torch.func")
