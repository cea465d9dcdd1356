"""Gradients inside a trace. The compiler takes them; this finds their owners, and runs the user's code on the
way.

The compiler sweeps from outputs to inputs in one go. Where Python must run in between, the graph is cut by a
*joint*: what follows it starts from new leaves, so a sweep ends there, and the next begins from its inputs.
"""

import collections
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fulgurite import _layouts
from fulgurite import _native as native
from fulgurite._private import HOOKS, POST_ACCUMULATE_HOOKS, untraced
from fulgurite._proxy import Location, Proxy
from fulgurite._tracer import Tracer, Value

if TYPE_CHECKING:
    from fulgurite._autograd.functions import Application, Sealed

Hooks = collections.OrderedDict[int, Callable[..., Any]]
Gradients = list[Tensor | None]


@dataclass(eq=False)
class Joint:
    application: "Application"
    inputs: list[Proxy]  # copies that nothing writes, of the operands that require grad
    leaves: list[Proxy]  # one for each result that does
    is_spent: bool = False  # a backward has passed, and kept no graph


class Graph:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.joints: list[Joint] = []
        self.compiled: list[Application] = []  # whose backward was compiled ahead, and is not yet confirmed
        self.sealed: list[Sealed] = []  # the same, in the bodies of loops and branches
        self.is_rehearsing = False  # a backward is being traced ahead of its time, so it must have no effects

        # Each of these is by the proxy's id.
        self.grads: dict[int, tuple[Proxy, Tensor | None]] = {}  # as the function has left them
        self.receivers: dict[int, Proxy] = {}  # made inside: leaves, and those that retain a grad
        self.hooks: dict[tuple[int, str], tuple[Proxy, Hooks]] = {}  # registered inside; by their kind too
        self.nodes: dict[int, tuple[Proxy, Application]] = {}  # the results of autograd.Functions
        self.used: dict[int, tuple[Proxy, tuple[Location, str]]] = {}  # with their births

        # Each hooked tensor, its copy, and the count of its writes when that was made.
        self.copies: list[tuple[Proxy, Proxy, int]] = []

    def note_use(self, proxy: Proxy) -> None:
        assert proxy.trace_birth
        self.used[id(proxy)], proxy.trace_birth = (proxy, proxy.trace_birth), None

    def note_effect(self) -> None:
        if self.is_rehearsing:
            raise Impure

    # What a tensor holds.

    def attribute(self, owner: Proxy, name: str) -> Any:
        """What the real tensor has, if there is one. The trace then depends on it."""
        surroundings = self.tracer.surroundings
        if (real := self.tracer.real_of(owner)) is None:
            return None
        with untraced():
            return surroundings.read(surroundings.places[id(real)], native.ATTRIBUTE, name)

    def grad(self, owner: Proxy) -> Tensor | None:
        if id(owner) in self.grads:
            return self.grads[id(owner)][1]
        real = self.tracer.real_of(owner)
        with untraced():
            has_grad = real is not None and (real.is_leaf or real.retains_grad)
        found: Tensor | None = self.attribute(owner, "grad") if has_grad else None
        return found

    def set_grad(self, owner: Proxy, grad: Tensor | None) -> None:
        self.note_effect()
        self.grads[id(owner)] = owner, grad

    def _hooks(self, owner: Proxy, kind: str) -> list[Callable[..., Any]]:
        earlier = self.attribute(owner, kind)
        self.tracer.surroundings.look_into(earlier)
        is_leaf = (id(owner), kind) in self.hooks and self.tracer.state(owner).is_leaf
        return [*(earlier or {}).values(), *(self.hooks[id(owner), kind][1].values() if is_leaf else ())]

    def _hooked(self, owner: Proxy, gradient: Tensor) -> Tensor:
        for hook in self._hooks(owner, HOOKS):
            with self.tracer.as_user():
                changed = hook(gradient)
            gradient = gradient if changed is None else changed
        return gradient

    # Sweeps.

    def reached(self, outputs: Iterable[Tensor], targets: Iterable[Proxy]) -> list[bool]:
        starts, ends = [self.tracer.lift(y).trace_handle for y in outputs], [x.trace_handle for x in targets]
        return [found is not None for found in self.tracer.recorder.reached(starts, ends)]

    def _pull(
        self, roots: list[tuple[Tensor, Tensor | None]], targets: list[Proxy], *options: bool
    ) -> Gradients:
        """One sweep by the compiler. It gives None where no gradient arrives."""
        outputs, seeds = [y for y, _ in roots], [seed for _, seed in roots]
        is_reached = self.reached(outputs, targets)
        ends = [Value(x) for x, found in zip(targets, is_reached, strict=True) if found]
        made = iter(self.tracer.record("grad", outputs, ends, seeds, *options) if ends else ())
        return [next(made) if found else None for found in is_reached]

    def _joints_toward(self, targets: list[Proxy]) -> list[Joint]:
        found, ends = [], list(targets)
        for joint in self.joints:
            if any(self.reached(joint.inputs, ends)):
                found.append(joint)
                ends += joint.leaves
        return found

    def _through(
        self, joints: list[Joint], roots: list[tuple[Tensor, Tensor | None]], retains: bool, creates: bool
    ) -> list[tuple[Tensor, Tensor | None]]:
        """The roots, and the inputs of the joints that they reach, with their cotangents."""
        roots = list(roots)
        for joint in reversed(joints):
            cotangents = self._pull(roots, joint.leaves, retains, creates)
            if any(each is not None for each in cotangents):
                with torch.set_grad_enabled(creates):
                    gradients = joint.application.run_now(cotangents)
                roots += [
                    (x, each) for x, each in zip(joint.inputs, gradients, strict=True) if each is not None
                ]
                joint.is_spent = not retains
        return roots

    def _begin(
        self, outputs: list[Tensor], seeds: Any, retains: bool, creates: bool
    ) -> list[tuple[Tensor, Tensor | None]]:
        self.note_effect()
        for index, output in enumerate(outputs):
            if not self.tracer.state(output).requires_grad:
                raise RuntimeError(
                    f"element {index} of tensors does not require grad and does not have a grad_fn"
                )
        self.confirm(outputs, retains, creates)
        return list(zip(outputs, [None] * len(outputs) if seeds is None else seeds, strict=True))

    def confirm(self, outputs: list[Tensor], retains: bool, creates: bool) -> None:
        """Checks that each backward that was compiled ahead is what it would be if it ran now."""
        for sealed in self.sealed:
            sealed.confirm()
        if not self.compiled:
            return
        starts = [*outputs, *[x for joint in self.joints for x in joint.inputs]]
        is_due = self.reached(starts, [each.marker for each in self.compiled])
        due = [each for each, found in zip(self.compiled, is_due, strict=True) if found]
        for application in reversed(due):
            application.confirm(creates)
        if not retains:
            self.compiled = [each for each, found in zip(self.compiled, is_due, strict=True) if not found]

    def gradients(
        self, outputs: list[Tensor], inputs: Sequence[Tensor], seeds: Any, retains: bool, creates: bool
    ) -> Gradients:
        targets = [self.tracer.identify(x) for x in inputs]
        if not all(self.tracer.state(x).requires_grad for x in targets):
            raise RuntimeError("One of the differentiated Tensors does not require grad")
        roots = self._through(
            self._joints_toward(targets), self._begin(outputs, seeds, retains, creates), retains, creates
        )
        found = self._pull(roots, targets, retains, creates)
        with torch.set_grad_enabled(creates):
            return [
                None if each is None else self._hooked(x, each)
                for x, each in zip(targets, found, strict=True)
            ]

    def backward(
        self, outputs: list[Tensor], inputs: Sequence[Tensor] | None, seeds: Any, retains: bool, creates: bool
    ) -> None:
        tracer, roots = self.tracer, self._begin(outputs, seeds, retains, creates)
        chosen = None if inputs is None else [tracer.identify(x) for x in inputs]
        roots = self._through(
            list(self.joints) if chosen is None else self._joints_toward(chosen), roots, retains, creates
        )
        candidates = chosen or [*[proxy for proxy, _ in tracer.real.values()], *self.receivers.values()]
        owners = [x for x in {id(x): x for x in candidates}.values() if tracer.state(x).requires_grad]
        onward = []
        with torch.set_grad_enabled(creates):
            for owner, found in zip(owners, self._pull(roots, owners, retains, creates), strict=True):
                real = tracer.real_of(owner)
                with untraced():
                    has_history = real is not None and not real.is_leaf
                if found is not None and has_history and chosen is None:
                    onward.append((real, found))
                elif found is not None:
                    self._accumulate(owner, self._hooked(owner, found), creates)
        if onward:  # into the graph that PyTorch had made before the call
            tracer.later.append((torch.autograd.backward, (*zip(*onward, strict=True), retains, creates)))

    def _laid_out_like(self, owner: Proxy, gradient: Tensor) -> Tensor:
        """PyTorch gives a grad its tensor's order of dims, and its fused optimizers rely on that."""
        strides = self.tracer.state(owner).strides
        order = _layouts.order_of(owner.shape, strides)
        if not _layouts.is_dense(owner.shape, strides, order):
            strides = _layouts.strides_in(owner.shape, order)
        if self.tracer.state(gradient).strides == strides:
            return gradient
        return gradient.permute(order).contiguous().permute([order.index(dim) for dim in range(len(order))])

    def _accumulate(self, owner: Proxy, gradient: Tensor, creates: bool) -> None:
        earlier = self.grad(owner)
        if earlier is None:
            self.set_grad(owner, self._laid_out_like(owner, gradient))
        else:
            self.set_grad(owner, earlier + gradient if creates else earlier.add_(gradient))
        for hook in self._hooks(owner, POST_ACCUMULATE_HOOKS):
            real = self.tracer.real_of(owner)
            with self.tracer.as_user():
                hook(owner if real is None else real)


class Impure(BaseException):
    """A backward that is being traced ahead of its time has tried to change something."""
