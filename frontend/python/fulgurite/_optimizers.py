"""SGD, Adam, AdamW and schedulers inside a trace.

PyTorch's own `step` still runs, with its closure and hooks. But where it would gather a group's tensors, the
group's update is recorded, and it is left with nothing to do. The state is PyTorch's, so `state_dict()` works
and eager steps can take turns with compiled ones. Settings are inputs, so a scheduler causes no new trace.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler

from fulgurite import _native as native
from fulgurite import _private
from fulgurite._control.effects import refusal
from fulgurite._ops.registry import op
from fulgurite._tracer import Input, current
from fulgurite._values.deferred import is_deferred
from fulgurite._watch.surroundings import Entry, Place


def _attribute(owner: object, name: str) -> Any:
    """Reads it as the user's code would have, so that it is guarded."""
    current().observer.accesses.load_attribute(owner, name)
    return getattr(owner, name, None)


def _listed(container: Any) -> list[Any]:
    current().surroundings.look_into(container)
    return list(container)


def zero_grad(original: Callable[..., None], owner: Any, set_to_none: bool = True) -> None:
    """Does not look at the gradients, so a first step, which has none, shares its trace with the later
    ones."""
    if not set_to_none:
        return original(owner, set_to_none)
    if isinstance(owner, torch.nn.Module):
        parameters = list(owner.parameters())
    else:
        groups, item = _listed(_attribute(owner, "param_groups")), current().surroundings.item
        parameters = [parameter for group in groups for parameter in _listed(item(group, "params"))]
    for parameter in parameters:
        parameter.grad = None


def number_of(original: object, given: Any) -> Any:
    """Under torch.compile, PyTorch's optimizers keep a count of steps as an f32 tensor, which rounds their
    bias corrections. Eagerly it is a float, so a strict function has it as an f64 tensor."""
    if not isinstance(given, Tensor):
        return given
    tracer = current()
    return given.double() if tracer.options.strict or tracer.reader.is_in_body else given.item()


def list_of(original: object, numbers: Any) -> Any:
    return numbers


def _step_scheduler(scheduler: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    scheduler.step(*args, **kwargs)


def schedule(original: Callable[..., None], scheduler: Any, *args: Any, **kwargs: Any) -> None:
    """A scheduler's count of steps would make each call a new trace, so it steps after the call instead. That
    is the same unless the function goes on to use what the step changes."""
    tracer = current()
    if tracer.lessons.steps_schedulers_inside or not tracer.surroundings.place(scheduler):
        return original(scheduler, *args, **kwargs)
    groups = {id(group) for group in scheduler.optimizer.param_groups}

    def notice(place: Place, entry: Entry) -> None:
        owner, key = place.way.owner, entry[1]
        is_own = (
            owner is not None and isinstance(owner.found, LRScheduler) and place.found is vars(owner.found)
        )
        if (id(place.found) in groups and key != "params") or (
            is_own and key in place.found and key != "optimizer"
        ):
            tracer.lessons.steps_schedulers_inside = True
            tracer.retrace()

    tracer.surroundings.listeners.append(notice)
    tracer.later.append((_step_scheduler, (scheduler, args, kwargs)))
    return None


@functools.cache
def _is_set(key: str) -> Callable[[dict[str, Any]], bool]:
    return lambda group: bool(group[key])


class _Group:
    def __init__(self, optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> None:
        self.tracer, self.optimizer, self.group = current(), optimizer, group
        self.surroundings = self.tracer.surroundings
        self.place = self.surroundings.place(group)
        self.states = _attribute(optimizer, "state")

        # A GradScaler leaves these for a fused step to apply.
        self.scaling = {name: _attribute(optimizer, name) for name in ("grad_scale", "found_inf")}

    def option(self, key: str) -> Any:
        return self.surroundings.item(self.group, key)

    def _is_input(self, key: str) -> bool:
        """Whether a setting is a number, or numbers, that each call can read from the group."""
        value, place = self.group[key], self.place
        if place is None or (native.ITEM, key) in place.written:
            return False
        self.surroundings.tell(place, native.ITEM, key)
        return not any(
            isinstance(each, Tensor) for each in (value if isinstance(value, tuple | list) else [value])
        )

    def setting(self, key: str, *index: int) -> Any:
        if not self._is_input(key):
            value = _listed(self.option(key))[index[0]] if index else self.option(key)
            return self.tracer.reader.tensor(value) if is_deferred(value) else value
        value = self.group[key][index[0]] if index else self.group[key]
        label = ".".join([self.surroundings.label(self.group), key, *map(str, index)])
        return self.tracer.add_input(Input(value, label, self.group, (key, *index)))

    def optional(self, key: str) -> Any:
        """None if it is zero, which leaves out its arithmetic."""
        if self.place and self._is_input(key):
            is_set = self.surroundings.read(
                self.place, native.CALL_WITH, _is_set(key), f"{self.place.label}.{key}"
            )
        else:
            is_set = isinstance(self.option(key), Tensor) or self.option(key)
        return self.setting(key) if is_set else None

    def gradients(self) -> list[tuple[Tensor, Tensor]]:
        pairs = [(parameter, parameter.grad) for parameter in _listed(self.option("params"))]
        return [(parameter, grad) for parameter, grad in pairs if grad is not None]

    def has_state(self, parameter: Tensor, name: str) -> bool:
        state = self.surroundings.item(self.states, parameter)
        return state is not native.MISSING and isinstance(self.surroundings.item(state, name), Tensor)

    def store(self, parameter: Tensor, name: str, value: Tensor) -> Tensor:
        """As the user's code would, so each call of this trace repeats it."""
        if self.tracer.observer.of_body:
            raise refusal(self.tracer, "gives an optimizer its first state", advice="Take one step before it")
        accesses = self.tracer.observer.accesses
        accesses.load_item(self.states, parameter)
        accesses.store_item(self.states[parameter], name)
        self.states[parameter][name] = value
        return value

    def state(self, parameter: Tensor, *names: str) -> list[Tensor]:
        """What is missing starts as zeros, and starts now, so that the first step is like any other."""
        state: Any = dict.get(self.states, parameter, {})
        if missing := [name for name in names if state.get(name) is None]:
            place = self.surroundings.place(self.states)
            is_read = (
                self.tracer.options.examining
                or place is None
                or place.is_wholly_read
                or (native.ITEM, parameter) in place.readings
            )
            if is_read or not self.surroundings.place(parameter):
                for name in missing:
                    self.store(parameter, name, _zeros(parameter, name))
            else:
                with _private.untraced():
                    state.update({name: _zeros(parameter, name) for name in missing})
                self.states[parameter] = state  # all at once, whenever Ctrl-C comes
        state = self.surroundings.item(self.states, parameter)
        found = [self.surroundings.item(state, name) for name in names]
        for name, each in zip(names, found, strict=True):
            if place := self.surroundings.place(each):
                place.way.label = f"{self.surroundings.label(parameter)}.{name}"
        return found


def _zeros(parameter: Tensor, name: str) -> Tensor:
    counter = torch.float64 if torch.get_default_dtype() == torch.float64 else torch.float32
    return torch.zeros((), dtype=counter) if name == "step" else torch.zeros_like(parameter)


def _recorded(update: Callable[[_Group], None]) -> Callable[..., Any]:
    def init_group(original: Callable[..., Any], optimizer: Any, group: dict[str, Any], *lists: Any) -> Any:
        if not _private.is_gathering_for_own_step():
            return original(optimizer, group, *lists)
        tracer = current()
        tracer.graph.note_effect()
        with tracer.as_user(False), tracer.lowering(f"{type(optimizer).__name__}.step"):
            update(_Group(optimizer, group))
        return False

    return init_group


@_recorded
def sgd(group: _Group) -> None:
    settings = {"lr": group.setting("lr")} | {
        key: group.optional(key) for key in ("weight_decay", "momentum")
    }
    settings |= {key: group.option(key) for key in ("nesterov", "maximize")} | group.scaling
    settings["dampening"] = None if settings["momentum"] is None else group.optional("dampening")
    for parameter, gradient in group.gradients():
        # The first step leaves out the dampening. With none, a velocity of zeros gives the same.
        is_first = settings["dampening"] is not None and not group.has_state(parameter, "momentum_buffer")
        velocity = None if settings["momentum"] is None else group.state(parameter, "momentum_buffer")[0]
        op("sgd_step_", parameter, gradient, velocity, is_first_step=is_first, **settings)


@_recorded
def adam(group: _Group) -> None:
    settings = {
        "lr": group.setting("lr"),
        "weight_decay": group.optional("weight_decay"),
        "eps": group.setting("eps"),
    }
    settings |= {"beta1": group.setting("betas", 0), "beta2": group.setting("betas", 1)}
    settings |= {key: group.option(key) for key in ("decoupled_weight_decay", "maximize")} | group.scaling
    names = ["step", "exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group.option("amsgrad")]
    for parameter, gradient in group.gradients():
        op("adam_step_", parameter, gradient, *[*group.state(parameter, *names), None][:4], **settings)
