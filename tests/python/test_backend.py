"""torch.compile(backend="fulgurite")."""

import copy
import warnings
from typing import Any

import fulgurite
import pytest
import torch
from support import assert_same_state, doubles, line_of, pull_back
from torch import Tensor, nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

COMPILED_WHOLE = pytest.mark.filterwarnings("error:.*fulgurite cannot")


@pytest.fixture(autouse=True)
def fresh() -> None:
    torch.compiler.reset()


@COMPILED_WHOLE
@pytest.mark.parametrize("dynamic", [None, True])
def test_a_model_trains_on_sizes_that_change(dynamic: bool | None) -> None:
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.LeakyReLU(), nn.Flatten(0)).double()
    twin, compiled = copy.deepcopy(model), torch.compile(model, backend="fulgurite", dynamic=dynamic)
    for rows in (2, 5, 7):
        x = doubles(rows, 3)
        got, expected = compiled(x), twin(x)
        assert "Compiled" in got.grad_fn.name()
        assert_close(got, expected)
        pull_back((got, expected))
    assert_same_state(model, twin)


@COMPILED_WHOLE
def test_symbolic_sizes_numbers_and_graph_breaks() -> None:
    def function(x: Tensor, scale: float) -> Any:
        y = x.view(x.shape[0] // 2, -1) * scale + torch.arange(x.shape[0] // 2)[:, None]
        with torch.no_grad():
            sign = 1 if y.sum() > 0 else -1
        return y * sign, x.shape[0] + 1

    compiled = torch.compile(function, backend="fulgurite", dynamic=True)
    for size, scale in ((4, 0.5), (6, -20.0), (10, 3.0)):
        x = doubles(size)
        assert_close(compiled(x, scale), function(x, scale))


@torch.library.custom_op("tests::tripled", mutates_args=())
def tripled(x: Tensor) -> Tensor:
    return x * 3


tripled.register_fake(torch.empty_like)
tripled.register_autograd(lambda ctx, gradient: gradient * 3)


def test_an_unsupported_op_runs_in_pytorch_with_one_warning() -> None:
    def function(x: Tensor) -> Any:
        y = tripled(x.sin()) * 2
        y[0] += 1
        with torch.no_grad(), torch.autocast("cpu"):
            plain = tripled(y).float() @ y.float()
        return y.cos(), plain

    compiled = torch.compile(function, backend="fulgurite")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        for size in (3, 3, 5):
            x = doubles(size)
            got, expected = compiled(x), function(x)
            assert_close(got, expected)
            assert not got[1].requires_grad
            assert_close(torch.autograd.grad(got[0].sum(), x), torch.autograd.grad(expected[0].sum(), x))
    (message,) = [str(each.message) for each in caught if "fulgurite" in str(each.message)]
    assert message.startswith(line_of(function, 1))
    assert "tripled" in message


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.round()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:  # type: ignore[override]
        return grad * 2


def refused_under_autocast(x: Tensor) -> Tensor:
    with torch.autocast("cpu"):
        y = tripled(x.float()) @ x.float().T
    return y.float() @ x.float()


@pytest.mark.parametrize(
    "function",
    [
        refused_under_autocast,
        lambda x: torch.vmap(torch.dot)(x.sin(), x).cos(),
        pytest.param(lambda x: torch.fft.rfft(x * 2).abs() + 1, marks=COMPILED_WHOLE),
        pytest.param(lambda x: Doubled.apply(x * 3).sin(), marks=COMPILED_WHOLE),
        pytest.param(lambda x: checkpoint(torch.tanh, x * 2, use_reentrant=False), marks=COMPILED_WHOLE),
    ],
)
def test_what_a_graph_may_hold(function: Any) -> None:
    compiled = torch.compile(function, backend="fulgurite")
    for x in (doubles(2, 4), doubles(2, 4)):
        got, expected = compiled(x), function(x)
        assert not torch.is_autocast_enabled("cpu")
        assert_close(got, expected)
        assert_close(*[torch.autograd.grad(y.sum(), x) for y in (got, expected)], atol=0.1, rtol=0.02)


def through_backend(function: Any) -> Any:
    return torch.compile(function, backend="fulgurite")


def scale(weight: Tensor) -> None:
    weight.data.mul_(3)


def zero_a_row(weight: Tensor) -> None:
    weight.data[1].zero_()


def replace(weight: Tensor) -> None:
    weight.data = weight.data * 3


@pytest.mark.parametrize("change", [scale, zero_a_row, replace])
@pytest.mark.parametrize("is_backward_inside", [False, True])
def test_a_backward_sees_what_was_written_through_data(change: Any, is_backward_inside: bool) -> None:
    def step(x: Tensor, weight: Tensor) -> Tensor:
        loss = (x * weight).sin().sum()
        change(weight)
        if is_backward_inside:
            loss.backward()
        return loss

    def outcome(function: Any) -> list[Any]:
        torch.manual_seed(1)
        x, weight = doubles(3, 2), doubles(3, 2)
        loss = function(x, weight)
        if not is_backward_inside:
            loss.backward()
        return [loss, weight, x.grad, weight.grad]

    assert_close(outcome(through_backend(step)), outcome(step))


@pytest.mark.parametrize("compile", [through_backend, fulgurite.jit])
def test_a_function_with_effects_may_be_defined_at_each_call(compile: Any) -> None:
    def run(x: Tensor, total: Tensor) -> Tensor:
        class Summing(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, x: Tensor) -> Tensor:
                return x * 2

            @staticmethod
            def backward(ctx: Any, grad: Tensor) -> Tensor:  # type: ignore[override]
                total.add_(grad.sum())
                return grad * 2

        return (Summing.apply(x) * 5).sum()

    x, total = doubles(3), torch.zeros((), dtype=torch.float64)
    compile(run)(x, total).backward()
    assert total.item() == 15
    assert x.grad.tolist() == [10, 10, 10]


class Recording(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, record: Tensor) -> Tensor:
        ctx.record = record
        return x + 1

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        ctx.record.copy_(grad)
        return grad, None


def test_a_backward_in_the_graph_may_write() -> None:
    x, record = doubles(3), torch.zeros(3, dtype=torch.float64)
    through_backend(lambda x: Recording.apply(x, record).square().sum())(x).backward()
    assert_close(record, 2 * (x.detach() + 1))
    assert_close(x.grad, record)


def test_dynamo_does_not_compile_our_own_backward() -> None:
    graphs = []

    def counting(graph: Any, inputs: Any) -> Any:
        graphs.append(graph)
        return graph.forward

    x = doubles(3)
    loss = fulgurite.jit(lambda x: x.square().sum())(x)
    torch.compile(lambda: loss.backward(), backend=counting)()
    assert not graphs
    assert_close(x.grad, 2 * x.detach())
