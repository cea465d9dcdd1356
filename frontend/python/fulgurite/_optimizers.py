"""SGD, Adam and AdamW inside a trace.

PyTorch's own `step` still runs, with its closure and hooks. But where it would gather a group's tensors, the
group's update is recorded, and it is left with nothing to do. The state is PyTorch's, so `state_dict()` works
and eager steps can take turns with compiled ones. Settings are inputs, so a scheduler causes no new trace.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fulgurite._constants import untraced
from fulgurite._ops.registry import op
from fulgurite._tracer import Input, Unsupported, current


def _watch(optimizer: torch.optim.Optimizer, *names: str) -> None:
    current().surroundings.hold(optimizer, "optimizer")
    current().surroundings.read_by_library(*names)


def zero_grad(original: Callable[..., None], owner: Any, set_to_none: bool = True) -> None:
    """Does not look at the gradients, so a first step, which has none, shares its trace with the later
    ones."""
    if not set_to_none:
        return original(owner, set_to_none)
    if isinstance(owner, torch.nn.Module):
        parameters = list(owner.parameters())
    else:
        _watch(owner, "param_groups")
        parameters = [parameter for group in owner.param_groups for parameter in group["params"]]
    for parameter in parameters:
        parameter.grad = None


def _step_scheduler(scheduler: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    scheduler.step(*args, **kwargs)


def schedule(original: object, scheduler: Any, *args: Any, **kwargs: Any) -> None:
    """A scheduler is plain Python, so it steps after each call."""
    current().later.append((_step_scheduler, (scheduler, args, kwargs)))


class _Group:
    def __init__(self, optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> None:
        self.tracer, self.optimizer, self.group = current(), optimizer, group
        self.surroundings = self.tracer.surroundings
        _watch(optimizer, "param_groups", "state")
        if "_opt_called" in vars(
            optimizer
        ):  # a scheduler's note of a first step, which is no reason for a second trace
            self.surroundings.accept(optimizer, "_opt_called")
        for function, args in self.tracer.later:
            if function is _step_scheduler and args[0].optimizer is optimizer:
                raise Unsupported("a scheduler can step only after the function's last step of its optimizer")

    def setting(self, *path: Any) -> Tensor:
        """As an f64 scalar. It is a constant if the user's code may have read or set it."""
        key, surroundings = path[0], self.surroundings
        value = self.group[key][path[1]] if len(path) > 1 else self.group[key]
        if isinstance(value, Tensor):
            return value.reshape(()).double()
        has_tensors = key == "betas" and any(isinstance(each, Tensor) for each in self.group[key])
        if has_tensors or surroundings.names_setting(key):
            return torch.tensor(value, dtype=torch.float64)
        surroundings.exempt(self.group, key)
        label = ".".join([surroundings.label(self.group), *map(str, path)])
        return self.tracer.add_input(Input(value, label, self.group, path))

    def optional(self, key: str) -> Tensor | None:
        return self.setting(key) if isinstance(self.group[key], Tensor) or self.group[key] else None

    def gradients(self) -> list[tuple[Tensor, Tensor]]:
        pairs = [(parameter, parameter.grad) for parameter in self.group["params"]]
        return [(p, -grad if self.group["maximize"] else grad) for p, grad in pairs if grad is not None]

    def state(self, parameter: Tensor, name: str) -> Tensor:
        """It starts as zeros, and starts now, so that the first step is like any other."""
        with untraced():
            state = self.optimizer.state[parameter]
            if state.get(name) is None:
                counter = torch.float64 if torch.get_default_dtype() == torch.float64 else torch.float32
                state[name] = (
                    torch.zeros((), dtype=counter) if name == "step" else torch.zeros_like(parameter)
                )
                self.surroundings.accept(self.optimizer.state, parameter)
                self.surroundings.accept(state, name)
        self.surroundings.rename(state[name], f"{self.surroundings.label(parameter)}.{name}")
        return state[name]


def _recorded(update: Callable[[_Group], None]) -> Callable[..., Any]:
    def init_group(original: Callable[..., Any], optimizer: Any, group: dict[str, Any], *lists: Any) -> Any:
        if not sys._getframe(2).f_globals["__name__"].startswith("torch.optim."):  # a subclass's own `step`
            return original(optimizer, group, *lists)
        update(_Group(optimizer, group))
        return False

    return init_group


def _times(x: Tensor, factor: Tensor) -> Tensor:
    """Scalars are worked out in f64, as PyTorch's are, and must not widen a parameter that has no dims."""
    return x * (factor if x.dim() else factor.to(x.dtype))


@_recorded
def sgd(group: _Group) -> None:
    rate, decay = group.setting("lr"), group.optional("weight_decay")
    momentum, dampening = group.optional("momentum"), group.optional("dampening")
    for parameter, direction in group.gradients():
        if decay is not None:
            direction = direction + _times(parameter, decay)
        if momentum is not None:
            if dampening is not None and group.optimizer.state[parameter].get("momentum_buffer") is None:
                velocity = group.optimizer.state[parameter]["momentum_buffer"] = direction.detach().clone()
            else:
                velocity = group.state(parameter, "momentum_buffer")
                push = direction if dampening is None else _times(direction, 1 - dampening)
                velocity.copy_(_times(velocity, momentum) + push)
            direction = direction + _times(velocity, momentum) if group.group["nesterov"] else velocity
        parameter.sub_(_times(direction, rate))


@_recorded
def adam(group: _Group) -> None:
    rate, decay, epsilon = group.setting("lr"), group.optional("weight_decay"), group.setting("eps")
    beta1, beta2 = group.setting("betas", 0), group.setting("betas", 1)
    share1, share2, kept = 1 - beta1, 1 - beta2, None if decay is None else 1 - rate * decay
    for parameter, gradient in group.gradients():
        steps = group.state(parameter, "step").add_(1).double()
        mean, square_mean = group.state(parameter, "exp_avg"), group.state(parameter, "exp_avg_sq")
        weight = parameter
        if kept is not None and group.group["decoupled_weight_decay"]:
            weight = _times(parameter, kept)
        elif decay is not None:
            gradient = gradient + _times(parameter, decay)
        op("lerp_", mean, gradient, share1)
        op("addcmul_", op("mul_", square_mean, beta2), gradient, gradient, value=share2)
        if group.group["amsgrad"]:
            highest = group.state(parameter, "max_exp_avg_sq")
            square_mean = highest.copy_(torch.maximum(highest, square_mean))

        # Both averages start at zero; the powers undo that bias.
        spread = _times(square_mean.sqrt(), (1 - beta2**steps).rsqrt()) + epsilon
        parameter.copy_(weight - _times(mean, rate / (1 - beta1**steps)) / spread)
