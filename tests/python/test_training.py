"""Training loops and whole steps, beside the same in eager PyTorch."""

import copy
import functools
import warnings
from collections.abc import Callable
from typing import Any

import fulgurite
import numpy
import pytest
import torch
import torch.nn.functional as F
from support import as_in_eager, assert_same_state, check, doubles
from torch import Tensor, nn, optim
from torch.distributions import Categorical, MultivariateNormal, Normal, kl_divergence
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


class Trainer:
    def __init__(self, make_optimizer: Callable[..., optim.Optimizer]) -> None:
        torch.manual_seed(0)
        self.model = nn.Sequential(
            nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3)
        ).double()
        self.model.register_parameter("unused", nn.Parameter(torch.ones(2)))
        weights = [p for p in self.model.parameters() if p.dim() > 1]
        others = [p for p in self.model.parameters() if p.dim() == 1]
        self.optimizer = make_optimizer(
            [{"params": weights}, {"params": others, "lr": 0.02, "weight_decay": 0}], lr=0.1
        )

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(self.model(x), y)

    def step(self, x: Tensor, y: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        loss = self.loss(x, y)
        loss.backward()
        self.optimizer.step()
        return loss

    def clipped_step(self, x: Tensor, y: Tensor) -> Tensor:
        self.loss(x, y).backward()
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
        nn.utils.clip_grad_value_(self.model.parameters(), 0.03)
        self.optimizer.step()
        self.model.zero_grad()
        return norm

    def step_by_grad(self, x: Tensor, y: Tensor) -> None:
        parameters = list(self.model.parameters())
        for p, grad in zip(
            parameters, torch.autograd.grad(self.loss(x, y), parameters, allow_unused=True), strict=True
        ):
            p.grad = grad
        self.optimizer.step()

    def step_by_closure(self, x: Tensor, y: Tensor) -> Any:
        def closure() -> Any:
            self.optimizer.zero_grad(set_to_none=False)
            loss = self.loss(x, y)
            loss.backward()
            return loss

        return self.optimizer.step(closure)

    def step_by_hand(self, x: Tensor, y: Tensor) -> None:
        self.loss(x, y).backward()
        for p in self.model[3].parameters():
            assert p.grad is not None
            p.data = p.data - 0.1 * p.grad
            p.grad.zero_()

    def accumulate(self, x: Tensor, y: Tensor) -> None:
        self.loss(x, y).backward()
        (self.loss(-x, y) / 2).backward()


def batches(count: int) -> list[tuple[Tensor, Tensor]]:
    return [(torch.randn(6, 4, dtype=torch.float64), torch.randint(3, (6,))) for _ in range(count)]


def assert_same_training(got: Trainer, expected: Trainer) -> None:
    assert_same_state(got.model, expected.model)
    assert_close(got.optimizer.state_dict()["state"], expected.optimizer.state_dict()["state"])
    assert got.optimizer.state_dict()["param_groups"] == expected.optimizer.state_dict()["param_groups"]


OPTIMIZERS = {
    "sgd": optim.SGD,
    "nesterov": functools.partial(optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.1),
    "dampened": functools.partial(optim.SGD, momentum=0.9, dampening=0.3, maximize=True),
    "adam": functools.partial(optim.Adam, weight_decay=0.1, foreach=True),
    "amsgrad": functools.partial(optim.Adam, amsgrad=True, betas=(0.5, 0.6)),
    "adamw": optim.AdamW,
    "fused": functools.partial(optim.AdamW, fused=True),
    "rmsprop": optim.RMSprop,
    "adadelta": optim.Adadelta,
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_whole_step(name: str, traced: pytest.LogCaptureFixture) -> None:
    trainer, twin = Trainer(OPTIMIZERS[name]), Trainer(OPTIMIZERS[name])
    step = fulgurite.jit(trainer.step)
    for batch in batches(4):
        assert_close(step(*batch), twin.step(*batch))
    assert_same_training(trainer, twin)
    assert len(traced.messages) == (name in ("dampened", "rmsprop", "adadelta"))


@pytest.mark.parametrize(
    "form", ["clipped_step", "step_by_grad", "step_by_closure", "step_by_hand", "accumulate"]
)
def test_other_forms_of_a_step(form: str) -> None:
    trainer, twin = Trainer(optim.AdamW), Trainer(optim.AdamW)
    step = fulgurite.jit(getattr(trainer, form))
    for batch in batches(3):
        assert_close(step(*batch), getattr(twin, form)(*batch))
    assert_same_training(trainer, twin)


def test_an_eager_loop_with_any_optimizer() -> None:
    trainer, twin = Trainer(optim.NAdam), Trainer(optim.NAdam)
    trainer.model = fulgurite.jit(trainer.model)
    for batch in batches(3):
        assert_close(trainer.step(*batch), twin.step(*batch))
    assert_same_training(trainer, twin)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("name", ["nesterov", "adamw"])
def test_a_scheduler_causes_no_new_trace(name: str, inside: bool, traced: pytest.LogCaptureFixture) -> None:
    def train(compile: Callable[..., Any]) -> Trainer:
        trainer = Trainer(OPTIMIZERS[name])
        scheduler = optim.lr_scheduler.OneCycleLR(trainer.optimizer, [0.1, 0.05], total_steps=10)

        @compile
        def step(x: Tensor, y: Tensor) -> None:
            trainer.step(x, y)
            if inside:
                scheduler.step()

        for batch in batches(5):
            step(*batch)
            if not inside:
                scheduler.step()
        return trainer

    assert_same_training(train(fulgurite.jit), train(lambda function: function))
    assert not traced.messages


def test_a_rate_that_the_function_sets() -> None:
    def step(trainer: Trainer, rate: Any, x: Tensor, y: Tensor) -> None:
        for group in trainer.optimizer.param_groups:
            group["lr"] = rate
        trainer.step(x, y)

    trainer, twin, compiled = Trainer(optim.Adam), Trainer(optim.Adam), fulgurite.jit(step)
    for rate, batch in zip((0.1, 0.2, torch.tensor(0.25).double(), 0.1), batches(4), strict=True):
        compiled(trainer, rate, *batch)
        step(twin, rate, *batch)
    assert_same_training(trainer, twin)


def test_a_rate_that_the_function_reads_after_its_step() -> None:
    trainer, (batch,) = Trainer(optim.SGD), batches(1)

    def rate() -> float:
        return trainer.optimizer.param_groups[0]["lr"]

    step = fulgurite.jit(lambda: (trainer.step(*batch), rate()))
    for wanted in (0.1, 0.2):
        trainer.optimizer.param_groups[0]["lr"] = wanted
        assert step()[1] == wanted


def test_checkpoints_and_eager_steps_take_turns_with_compiled_ones() -> None:
    trainer, twin, data = Trainer(optim.AdamW), Trainer(optim.AdamW), batches(5)
    step = fulgurite.jit(trainer.step)
    step(*data[0])
    for batch in data[1:3]:
        twin.step(*batch)
    trainer.model.load_state_dict(twin.model.state_dict())
    trainer.optimizer.load_state_dict(copy.deepcopy(twin.optimizer.state_dict()))
    for run, batch in zip((step, trainer.step, step), data, strict=False):
        assert_close(run(*batch), twin.step(*batch))
    assert_same_training(trainer, twin)


def test_the_loss_of_a_whole_step_has_no_second_backward() -> None:
    loss = fulgurite.jit(Trainer(optim.SGD).step)(*batches(1)[0])
    assert loss.requires_grad
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_backward_goes_on_into_the_callers_graph_and_runs_hooks() -> None:
    x, w = doubles(3), doubles(3)
    w.register_hook(lambda grad: grad * 2)
    fulgurite.jit(lambda h: (h * w).sum().backward())(x.sin())
    assert_close((x.grad, w.grad), (x.cos() * w, x.sin() * 2))


def test_derivatives_by_an_input_inside_the_loss() -> None:
    def residual(x: Tensor, w: Tensor) -> Tensor:
        x.requires_grad_()
        (slope,) = torch.autograd.grad((x @ w).tanh().sum(), x, create_graph=True)
        return slope.square().mean()

    check(residual, torch.randn(4, 2, dtype=torch.float64), doubles(2, 3))


class Clipped(torch.autograd.Function):
    """The backward is not the forward's derivative, writes in place, and uses all that a context can hold."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, limit: float, w: Tensor) -> tuple[Tensor, Tensor]:
        y = x.round() * w
        ctx.save_for_backward(x, y)
        ctx.limit, ctx.sign = limit, w.sign()
        return y, x.argmax()

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor, None, Tensor]:  # type: ignore[override]
        x, y = ctx.saved_tensors
        passed = grad.clone()
        passed[x.abs() > ctx.limit] = 0
        return passed * ctx.sign, None, (grad * y).sum(0)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(x: Tensor) -> Tensor:  # type: ignore[override]
        return x * x

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:  # type: ignore[override]
        return 3 * ctx.saved_tensors[0] * grad


def test_custom_functions() -> None:
    clip, square = Clipped.apply, Square.apply  # bound before tracing begins

    def function(x: Tensor, w: Tensor) -> Any:
        with torch.no_grad():
            plain = square(w)
        (slope,) = torch.autograd.grad(Square.apply(x).sum(), x, create_graph=True)
        return (
            clip(x * 2, 1.0, w)[0].sin(),
            square(w).tile(2),
            square(x + 1),
            Clipped.apply(x, 0.5, w),
            plain,
            slope,
        )

    check(function, doubles(4, 3), doubles(3))


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpoints(reentrant: bool) -> None:
    check(
        lambda x, w: checkpoint(lambda x, w: (x @ w).tanh(), x, w, use_reentrant=reentrant),
        doubles(2, 3),
        doubles(3, 3),
    )


def test_distributions() -> None:
    def function(mean: Tensor, logits: Tensor, action: Tensor) -> Any:
        normal, choice = Normal(mean, logits.exp()), Categorical(logits=logits)
        return [
            *(
                normal.log_prob(mean * 2),
                normal.entropy(),
                normal.cdf(logits),
                kl_divergence(normal, Normal(0.0, 1.0)),
            ),
            *(
                choice.log_prob(action),
                choice.entropy(),
                kl_divergence(choice, Categorical(probs=mean.sigmoid())),
            ),
        ]

    check(function, doubles(4, 3), doubles(4, 3), torch.tensor([0, 2, 1, 1]))
    check(lambda x: MultivariateNormal(x[0], x.T @ x, validate_args=True).log_prob(x), doubles(4, 2))
    with pytest.raises(ValueError, match="invalid values"):
        fulgurite.jit(lambda scale: Normal(0.0, scale, validate_args=True).entropy())(torch.tensor(-1.0))


def test_samples() -> None:
    def function(mean: Tensor, probs: Tensor) -> Any:
        normal = Normal(mean, 2.0)
        return normal.sample((4000,)), normal.rsample((4000,)), Categorical(probs).sample((4000,)), normal

    mean, probs = torch.tensor(3.0, requires_grad=True), torch.tensor([0.2, 0.0, 0.8])
    plain, differentiable, choices, normal = fulgurite.jit(function)(mean, probs)
    for sample in (plain, differentiable):
        assert_close(torch.stack(torch.std_mean(sample)), torch.tensor([2.0, 3.0]), atol=0.15, rtol=0)
    assert_close(choices.bincount() / 4000, probs, atol=0.03, rtol=0)
    assert not plain.requires_grad
    assert_close(torch.autograd.grad(differentiable.mean() + normal.mean, mean)[0], torch.tensor(2.0))


@as_in_eager
def test_a_scheduler_whose_rate_is_used_inside(jit: Any) -> Any:
    found = []
    for steps_first in (False, True):
        trainer = Trainer(optim.SGD)
        scheduler = optim.lr_scheduler.StepLR(trainer.optimizer, 2, 0.5)

        @jit
        def step(
            *batch: Tensor, trainer: Any = trainer, scheduler: Any = scheduler, first: bool = steps_first
        ) -> Any:
            for action in [lambda: trainer.step(*batch), scheduler.step][:: -1 if first else 1]:
                action()
            return None if first else scheduler.get_last_lr()[0]

        with warnings.catch_warnings(action="ignore"):
            found.append(([step(*batch) for batch in batches(4)], trainer.model[3].weight))
    return found


@as_in_eager
def test_settings_of_numpys_and_one_that_becomes_zero(jit: Any) -> Any:
    trainer = Trainer(functools.partial(optim.SGD, momentum=0.9))
    step = jit(trainer.step)
    for rate, momentum, batch in zip(
        numpy.float32([0.5, 0.25, 0.125]), (0.9, 0, 0.5), batches(3), strict=True
    ):
        trainer.optimizer.param_groups[0].update(lr=rate, momentum=momentum)
        step(*batch)
    return trainer.model[3].weight


@as_in_eager
def test_a_fused_step_under_a_scaler(jit: Any) -> Any:
    found = []
    for make in (functools.partial(optim.SGD, momentum=0.9), optim.AdamW):
        w, scaler = nn.Parameter(torch.randn(4)), torch.amp.GradScaler("cpu")
        optimizer = make([w], 0.1, fused=True)
        update = jit(optimizer.step)
        optimizer.step = lambda update=update: update()
        for x in (1.0, float("inf"), 2.0):
            optimizer.zero_grad()
            scaler.scale((w * x).square().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            found.append(w.detach().clone())
    return found
