"""Loops and branches from Python: ours, PyTorch's, and what a body may not do."""

import functools
import itertools
import signal
import threading
from collections.abc import Callable
from typing import Any

import fulgurite
import pytest
import torch
import torch.nn.functional as F
from fulgurite import TraceError, cond, scan, while_loop
from support import as_in_eager, check, doubles, line_of
from torch import Tensor, nn
from torch._higher_order_ops import associative_scan
from torch._higher_order_ops import map as torch_map
from torch._higher_order_ops import scan as torch_scan
from torch.testing import assert_close


def cell(h: Tensor, xs: Tensor, w: Tensor, **options: Any) -> Any:
    return scan(lambda h, x: ((h := torch.tanh(w @ h + x)), h.sum()), [h], [xs], **options)


def roots(a: Tensor, max_steps: int = 50) -> Any:
    return while_loop(lambda x: (x * x - a).abs().max() > 1e-12, lambda x: (x + a / x) / 2, a, max_steps)


@pytest.mark.parametrize(("steps", "reverse"), [(5, False), (5, True), (0, False)])
def test_scan(steps: int, reverse: bool) -> None:
    check(
        cell, doubles(3), doubles(steps, 3).detach(), doubles(3, 3).requires_grad_(steps > 0), reverse=reverse
    )


def test_the_eager_forms_are_plain_loops() -> None:
    ones = torch.ones(3)
    assert_close(
        scan(lambda s, x: (s + x, s), ones[0], ones, reverse=True),
        (torch.tensor(4.0), 3 - ones.cumsum(0) + 1),
    )
    assert_close(roots(ones.double() * 4), (ones.double() * 2,))
    assert cond(ones[0], lambda x: x, torch.neg, ones)[0].data_ptr() != ones.data_ptr()
    with pytest.raises(RuntimeError, match="must keep its dtype and shape"):
        scan(lambda x: x.sum(), ones, length=1)


def test_while_loop() -> None:
    a = torch.tensor([2.0, 90.0], dtype=torch.float64, requires_grad=True)
    check(roots, a)
    for function in (roots, fulgurite.jit(roots)):
        with pytest.raises(RuntimeError, match="max_steps=2"):
            function(a, 2)


@as_in_eager
def test_one_trace_serves_both_branches_and_any_count_of_steps(jit: Any) -> Any:
    def collatz(n: Tensor) -> Any:
        def step(n: Tensor, count: Tensor) -> Any:
            return *cond(n % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, n), count + 1

        return while_loop(lambda n, count: n > 1, step, [n, torch.zeros_like(n)])

    compiled = jit(collatz)
    return [compiled(torch.tensor(n)) for n in (1, 6, 27)]


class Doubled(torch.autograd.Function):
    factor = 2

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.sin()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * Doubled.factor


def test_a_function_sees_that_a_carry_comes_to_require_grad() -> None:
    check(lambda h, w: scan(lambda h: Doubled.apply(h) * w, h, length=3), doubles(2).detach(), doubles(2))


def test_what_a_backward_in_a_body_reads_must_not_change(monkeypatch: pytest.MonkeyPatch) -> None:
    def step(x: Tensor) -> None:
        (y,) = scan(Doubled.apply, x, length=2)
        Doubled.factor = 3
        y.sum().backward()

    monkeypatch.setattr(Doubled, "factor", 2)
    with pytest.raises(TraceError, match=r"Doubled\.backward.*factor"):
        fulgurite.jit(step)(doubles(2))


@as_in_eager
def test_a_body_takes_gradients_and_writes_outside(jit: Any) -> Any:
    def descend(x: Tensor, w: Tensor) -> Any:
        total = torch.zeros(())

        def step(x: Tensor) -> Tensor:
            x = x.detach().requires_grad_()
            total.add_(1)
            return x.detach() - 0.1 * torch.autograd.grad((x * w).square().sum(), x)[0]

        (x,) = scan(step, x, length=4)
        (x * w).sum().backward()
        return x, total, w.grad

    return jit(descend)(torch.randn(3), torch.randn(3, requires_grad=True))


@as_in_eager
def test_an_epoch_is_one_call(jit: Any) -> Any:
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def update(x: Tensor, y: Tensor) -> Tensor:
        loss = F.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    epoch = jit(lambda xs, ys: scan(update, [], [xs, ys]))
    return [epoch(torch.randn(5, 8, 3), torch.randn(5, 8, 1)) for _ in range(2)], model.state_dict()


@as_in_eager
def test_what_a_body_reads_is_guarded(jit: Any) -> Any:
    settings, layer = {"scale": 1.0}, nn.Linear(2, 2)
    compiled = jit(lambda x: scan(lambda x: layer(x) * settings["scale"], scan(layer, x, length=2), length=2))
    before = compiled(torch.ones(2))
    settings["scale"], layer.bias = 2.0, nn.Parameter(torch.ones(2))
    return before, compiled(torch.ones(2))


@as_in_eager
def test_a_body_may_change_what_it_made_and_what_it_puts_back(jit: Any) -> Any:
    layer = nn.Dropout()

    def step(x: Tensor) -> Tensor:
        parts, count = [], 0
        layer.eval()
        for count in range(3):
            parts.append(layer(x) * count)
        layer.train()
        with torch.no_grad():
            return sum(parts) + count

    return jit(lambda x: scan(step, x, length=2))(torch.ones(2))


@as_in_eager
def test_a_result_can_be_hooked(jit: Any) -> Any:
    def step(x: Tensor) -> Any:
        (y,) = scan(torch.sin, x, length=2)
        loss = y.sum()
        y.register_hook(lambda gradient: gradient * 3)
        return torch.autograd.grad(loss, x)

    return jit(step)(torch.ones(2, requires_grad=True))


def test_each_step_draws_anew() -> None:
    (draws,) = fulgurite.jit(lambda: scan(lambda: torch.rand(()), None, length=20))()
    assert draws.unique().numel() == 20


calls = 0


def leaves_a_trace(x: Tensor, way: str, layer: nn.Module) -> Any:
    seen, count, numbers, zero = [], 0, iter([1, 2, 3]), torch.zeros(())
    table = functools.cache(lambda: torch.ones(2))

    def step(x: Tensor) -> Tensor:
        global calls
        nonlocal count
        # fmt: off
        if way == "changes `seen`": seen.append(x)  # noqa: E701
        if way == "changes `count`": count += 1  # noqa: E701
        if way == "changes `calls`": calls += 1  # noqa: E701
        if way == "changes `layer.last`": layer.last = x  # noqa: E701
        if way == "draws from `numbers`": x = x * next(numbers)  # noqa: E701
        if way == "manual_seed": torch.manual_seed(0)  # noqa: E701
        if way == "in a cache": x = x * table()  # noqa: E701
        if way == "item": x = x * zero.add_(1).item()  # noqa: E701
        if way == "its own parameters": x.add_(1)  # noqa: E701
        # fmt: on
        return x + 1

    return scan(step, x, length=3)


WAYS = [
    "changes `seen`",
    "changes `count`",
    "changes `calls`",
    "changes `layer.last`",
    "draws from `numbers`",
]
WAYS += ["manual_seed", "in a cache", "item", "its own parameters"]


@pytest.mark.parametrize("way", WAYS)
def test_a_side_effect_is_refused_at_its_line(way: str) -> None:
    layer = nn.Identity()
    with pytest.raises(TraceError, match=way) as refusal:
        fulgurite.jit(leaves_a_trace)(torch.ones(2), way, layer)
    assert str(refusal.value).startswith(line_of(leaves_a_trace, 8 + WAYS.index(way)))
    assert calls == 0
    assert not hasattr(layer, "last")


class Noisy(Doubled):
    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * torch.rand(())


def escapes(x: Tensor) -> Tensor:
    holder = x + 1
    cond(x.sum() > 0, lambda: setattr(holder, "kept", x * 2), lambda: None)
    return holder.kept + 1


def catches(x: Tensor) -> Any:
    try:
        return cond(x.sum() > 0, lambda: x, lambda: x.view(7))
    except RuntimeError:
        return -x


def transposes(x: Tensor) -> Any:
    square = x[:, None] * torch.arange(2)
    return scan(lambda h: square.t_() @ h, x, length=2)


def dampens(x: Tensor) -> None:
    optimizer = torch.optim.SGD([x], momentum=0.9, dampening=0.5)
    x.sum().backward()
    scan(optimizer.step, [], length=2)


REFUSED: dict[str, Callable[[Tensor], Any]] = {
    "leaves another `grad` in `x`": lambda x: scan(lambda: x.sum().backward(), [], length=2),
    "hooks a tensor from outside": lambda x: scan(lambda: x.register_hook(torch.neg) and None, [], length=2),
    "changes grad mode": lambda x: scan(lambda: torch.set_grad_enabled(False) and None, [], length=2),
    "`data`": lambda x: scan(lambda: setattr(x, "data", x + 1), [], length=2),
    "Noisy.backward": lambda x: scan(Noisy.apply, x, length=2),
    "escaped": escapes,
    "reshapes or detaches": transposes,
    "its first state": dampens,
    "7": catches,
    "the same containers": lambda x: torch.cond(x.sum() > 0, lambda: (x, 1), lambda: (x, 2)),
    "one is a int": lambda x: torch.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, x), (0, x)),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_stand_for_every_step_is_refused(reason: str) -> None:
    with pytest.raises(RuntimeError, match=reason) as refusal:
        fulgurite.jit(REFUSED[reason])(doubles(2))
    assert __file__ in str(refusal.value)
    assert torch.is_grad_enabled()


def with_cond(x: Tensor, w: Tensor) -> Any:
    return torch.cond(x.sum() > 0, lambda x: {"y": x @ w}, lambda x: {"y": x.cos()}, (x,))["y"]


def with_while_loop(x: Tensor, w: Tensor) -> Any:
    start = torch.tensor(0), x
    return torch.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, torch.tanh(x @ w)), start)[1]


def with_scan(x: Tensor, w: Tensor) -> Any:
    def step(carry: Any, x: Tensor) -> Any:
        return {"h": torch.tanh(carry["h"] @ w + x.sum())}, (x * 2, carry["h"].sum())

    last, ys = torch_scan(step, {"h": w[0].clone()}, x, dim=1, reverse=True)
    return last["h"], *ys


def with_map(x: Tensor, w: Tensor) -> Any:
    return torch_map(lambda row, w: (row @ w).sin(), x, w)


def with_associative_scan(x: Tensor, w: Tensor) -> Any:
    def compose(f: Any, g: Any) -> Any:
        return f[0] * g[0], f[1] * g[0] + g[1]

    return associative_scan(compose, (x, x @ w), -1, reverse=True, combine_mode="generic")


def unrolled(function: Callable[..., Any], x: Tensor, w: Tensor) -> Any:
    """PyTorch's own would each take seconds to compile."""
    if function is with_cond:
        return x @ w if x.sum() > 0 else x.cos()
    if function is with_while_loop:
        return torch.tanh(torch.tanh(torch.tanh(x @ w) @ w) @ w)
    if function is with_scan:
        h, ys, sums = scan(
            lambda h, x: (torch.tanh(h @ w + x.sum()), x * 2, h.sum()), w[0], x.T, reverse=True
        )
        return h, ys.T, sums
    return (x @ w).sin() if function is with_map else function(x, w)


PYTORCHS = [with_cond, with_while_loop, with_scan, with_map]


@pytest.mark.filterwarnings("error:.*fulgurite cannot compile")
@pytest.mark.parametrize(
    ("function", "backend"), [*itertools.product(PYTORCHS, [False, True]), (with_associative_scan, False)]
)
def test_pytorchs_own(function: Callable[..., Any], backend: bool) -> None:
    compiled = (
        torch.compile(function, backend="fulgurite", fullgraph=True) if backend else fulgurite.jit(function)
    )
    x, w = doubles(4, 3), doubles(3, 3)
    for given in (x, -x):
        outcomes = []
        for made in (compiled(given, w), unrolled(function, given, w)):
            loss = sum(y.cos().sum() for y in ([made] if isinstance(made, Tensor) else made))
            outcomes.append((made, torch.autograd.grad(loss, (given, w), materialize_grads=True)))
        assert_close(*outcomes)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(40, 4, 2, bidirectional=True, proj_size=2),
        lambda: nn.GRU(3, 4, bias=False),
        lambda: nn.RNN(3, 4),
    ],
)
def test_a_long_sequence_is_a_loop(make: Callable[[], nn.Module]) -> None:
    layer = make().double()
    x = doubles(300, 2, layer.input_size)
    check(layer, x)
    compiled = fulgurite.jit(layer)
    compiled(x)
    assert len(fulgurite.last_traces(compiled)[-1].splitlines()) < 1000


def test_a_long_sequence_under_autocast() -> None:
    layer, x = nn.RNN(3, 4), torch.randn(300, 2, 3)
    with torch.autocast("cpu"):
        assert_close(fulgurite.jit(layer)(x), layer(x), atol=0.02, rtol=0)


@pytest.fixture
def ctrl_c() -> Any:
    """A shell starts a background job with the signal ignored, and Python then leaves it so."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def test_ctrl_c_ends_a_loop_that_never_would(ctrl_c: None) -> None:
    def spin(count: Tensor, limit: Tensor) -> Any:
        count.add_(1)
        return while_loop(lambda x: x < limit, lambda x: x.cos() + 1, torch.zeros(()))

    compiled, count = fulgurite.jit(spin), torch.zeros(())
    compiled(count, torch.tensor(1.0))
    threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(count, torch.tensor(5.0))
    assert count == 1
    assert compiled(count, torch.tensor(1.0))[0] == 2


@torch.library.custom_op("loops_test::interrupted", mutates_args=())
def interrupted(x: Tensor) -> Tensor:
    signal.raise_signal(signal.SIGINT)
    return x.clone()


interrupted.register_fake(torch.empty_like)


def test_ctrl_c_in_a_foreign_op_ends_its_loop(ctrl_c: None) -> None:
    with pytest.raises(KeyboardInterrupt):
        fulgurite.jit(lambda x: while_loop(lambda x: x < 1, interrupted, x))(torch.zeros(()))


def test_a_gradient_by_a_carry_that_is_also_closed_over_needs_a_clone() -> None:
    def run(h: Tensor, first: Any) -> Tensor:
        def body(a: Tensor) -> Tensor:
            return torch.autograd.grad((a * a * h).sum(), a, create_graph=True)[0]

        return fulgurite.scan(body, first(h), length=2)[0]

    h = torch.tensor([3.0], requires_grad=True)
    with pytest.raises(fulgurite.TraceError, match="pass the loop a clone"):
        fulgurite.jit(run)(h, lambda h: h)
    assert fulgurite.jit(run)(h, torch.clone).item() == run(h, torch.clone).item() == 108
