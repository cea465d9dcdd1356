"""Values that Python reads from tensors: deferred ones, branches, and functions that never settle."""

import contextlib
import copy
import functools
import heapq
import io
import json
import logging
import math
import queue
import sys
import types
import warnings

import fulgurite
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import as_in_eager, check, line_of
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("error")  # so a function that is left to PyTorch fails its test


def trace_count(traced):
    return 1 + sum(message.startswith("tracing") for message in traced.messages)


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: x.sum().item(),
        lambda x: (float(x[0]), int(x[1] * 10), x.argmax().item(), (x[0] > 0).item(), x.tolist()),
        lambda x: math.exp(x[0].item()) / (1 + abs(x[1].item())) ** 2 - round(x[2].item(), 2),
        lambda x: (max(0.5, x[0].item()), sum(x.tolist()), x.argmax().item() // 2, -x[0].item() % 1),
        lambda x: (np.mean([x[0].item(), 2.0]), np.float32(3) * x[1].item(), np.var(x.numpy() - 1)),
        lambda x: f"{x[0]:.3f} and {x[1].item():>8.2f}" + " %d" % x.argmax() + " {:.1f}".format(x[2]),  # noqa: UP031, UP032
        lambda x: (isinstance(x[0].item(), float), type(x.argmax().item()), torch.equal(x, x.abs())),
        lambda x: (json.dumps({"top": x.max().item()}), f"{x!r} { {'a': x[0].item()} }", str(x[0])),
        lambda x: " | ".join(f"{at}: {each:.2f}" for at, each in enumerate(x.tolist())),
        lambda x: x * x.max().item() + (x > x[0].item()) - x.clamp(-1, x[1].item()),
        lambda x: torch.add(x, x, alpha=math.sin(x[0].item())).masked_fill(x < 0, x.argmin().item()),
        lambda x: x * min(0.5, math.exp(x[0].item()) ** -0.5 / max(x[1].item(), 0.1)) * math.erf(x[2].item()),
        lambda x: (torch.full((2,), x[0].item()), torch.tensor([x.argmax().item(), 3]), x[0] * x[1].item()),
        lambda x: (
            torch.arange(3) * x[0].item(),
            torch.arange(3) * x.argmax().item(),
            x.double() / x[0].item(),
        ),
    ],
)
def test_a_value_that_is_only_computed_with_needs_one_trace(compute, traced):
    as_in_eager(lambda jit: [*map(jit(compute), torch.randn(4, 3))])()
    assert trace_count(traced) == 1


def test_totals_and_logs(traced, capsys, caplog):
    caplog.set_level("INFO", "user")

    @as_in_eager
    def program(jit):
        run, best = types.SimpleNamespace(total=0.0, mean=0.0, history=[]), math.inf

        @jit
        def step(x):
            nonlocal best
            loss = x.square().mean()
            run.total += loss.item()
            run.mean = 0.9 * run.mean + 0.1 * float(loss)
            best = min(best, loss.item())
            run.history.append({"loss": round(loss.item(), 3)})
            print("loss", end=" ")
            print(f"{loss:.3f}", x, end=";")
            logging.getLogger("user").info("best %.3f", best)

        for x in torch.randn(6, 4, dtype=torch.float64):
            step(x)
        logged = [record.getMessage() for record in caplog.records if record.name == "user"][-6:]
        return (
            [round(each, 9) for each in (run.total, run.mean, best)],
            run.history,
            capsys.readouterr().out,
            logged,
        )

    program()
    assert trace_count(traced) == 1
    assert {record.funcName for record in caplog.records if record.name == "user"} == {"step"}


def test_numbers_that_change_become_inputs(traced):
    @as_in_eager
    def program(jit):
        run = types.SimpleNamespace(steps=0)

        @jit
        def step(x, rate, unused):
            run.steps += 1
            warmed = min(1.0, run.steps / 5) * rate
            return x * warmed if run.steps % 4 else x - run.steps

        return [step(torch.ones(2), 0.9**at, at) for at in range(40)], run.steps

    program()
    assert trace_count(traced) <= 9


@as_in_eager
def test_a_number_that_changes_and_is_a_size(jit):
    first = jit(lambda x, count: (x[:count].sum(), x.new_ones(count + 1), [*range(count)], f"{count}"))
    return [first(torch.arange(8.0), count) for count in range(7)]


def test_a_branch_goes_on_to_the_trace_that_fits(traced):
    @as_in_eager
    def program(jit):
        model, seen = nn.Linear(3, 1), []
        optimizer = torch.optim.SGD(model.parameters(), 0.1)

        @jit
        def step(x):
            loss = model(x).square().mean()
            if x[0, 0] > 0:  # gradients add up while it does not step
                optimizer.step()
                optimizer.zero_grad()
                return "stepped"
            loss.backward()
            return loss.detach()

        for x in torch.randn(16, 2, 3):
            seen.append((step(x), copy.deepcopy((model.weight.detach(), model.weight.grad))))
        return seen

    program()
    assert trace_count(traced) <= 4


def test_a_branch_on_a_random_number_is_fair_and_repeatable():
    coin = fulgurite.jit(lambda: "heads" if torch.rand(()) < 0.5 else "tails")
    runs = []
    for _ in range(2):
        torch.manual_seed(1)
        runs.append([coin() for _ in range(400)])
    changes = sum(a != b for a, b in zip(runs[0], runs[0][1:], strict=False))
    assert runs[0] == runs[1] and 160 < changes < 240


@as_in_eager
def test_a_branch_protects_what_follows_it(jit):
    @jit
    def look_up(table, index):
        assert index.min() >= 0, "negative"
        try:
            share = 1 / (index == 0).sum().item()
        except ZeroDivisionError:
            share = 0.0
        return (table[index] if index.max() < len(table) else None), share, (index[0] > 0).item() is True

    with warnings.catch_warnings(action="ignore"):
        found = [look_up(torch.arange(3.0), torch.tensor(each)) for each in ([0, 1], [0, 7], [1, 2], [0, 0])]
    with pytest.raises(AssertionError, match="negative"):
        look_up(torch.arange(3.0), torch.tensor([-1, 0]))
    return found


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x > 0],
        lambda x: (x.gt(0).nonzero(), torch.where(x > 0), x.masked_select(x[0] < 0), x[:, x[1] > 0]),
        lambda x: (x.argmax(1).bincount(), F.one_hot(x.argmax(1)), x.repeat_interleave(x.argmax(1), 0)),
        lambda x: x[:, : x[0].argmax().item() + 1].sum(),
    ],
)
def test_shapes_that_depend_on_values(function):
    compiled = fulgurite.jit(function)
    for x in torch.randn(3, 3, 4):
        assert_close(compiled(x), function(x))
    check(function, torch.randn(3, 4, requires_grad=True))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[: int(x.sum().abs() * 1000) % 97],
        lambda x: float(x.sum()).hex(),
        lambda x: x.numpy().__setitem__(0, 1.0) or x,
        lambda x: [x.numpy(), x.add_(1)][0].tolist(),
    ],
)
def test_what_never_settles_is_left_to_pytorch(function, traced):
    compiled = fulgurite.jit(function)
    with pytest.warns(UserWarning, match="has run in PyTorch") as warned:
        for x in torch.randint(-50, 50, (60, 100)) / 8:
            got, expected = compiled(x.clone()), function(x.clone())
            assert got == expected if type(got) in (str, list) else torch.equal(got, expected)
    assert len(warned) == 1 and trace_count(traced) <= 9 and not compiled._entries


@pytest.mark.parametrize(
    "kind",
    [
        functools.partial(torch.optim.NAdam, foreach=True),
        torch.optim.RAdam,
        torch.optim.ASGD,
        torch.optim.Adafactor,
        torch.optim.RMSprop,
    ],
)
def test_optimizers_that_read_values_under_a_schedule(kind, traced):
    @as_in_eager
    def program(jit):
        model = nn.Linear(3, 2).double()
        optimizer = kind(model.parameters(), lr=0.01)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

        @jit
        def step(x):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

        for x in torch.randn(14, 4, 3).double():
            step(x)
            scheduler.step()
        return [round(each, 10) for each in model.weight.flatten().tolist()]

    program()
    assert trace_count(traced) <= 6


def test_a_policy_update_with_its_logging(traced):
    @as_in_eager
    def program(jit):
        policy, log = nn.Linear(4, 3).double(), types.SimpleNamespace(clipped=[], rows=[])
        optimizer = torch.optim.Adam(policy.parameters(), 0.05)

        @jit
        def update(observations, actions, old, advantages):
            clipped = []
            for _ in range(2):
                new = torch.distributions.Categorical(logits=policy(observations)).log_prob(actions)
                ratio = (new - old).exp()
                with torch.no_grad():
                    divergence = (ratio - 1 - ratio.log()).mean()
                    clipped += [((ratio - 1).abs() > 0.2).double().mean().item()]
                loss = torch.max(-advantages * ratio, -advantages * ratio.clamp(0.8, 1.2)).mean()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                if divergence > 0.2:
                    break
            variance = np.var(advantages.numpy())
            explained = np.nan if variance == 0 else 1 - np.var(advantages.numpy() - old.numpy()) / variance
            log.rows.append(f"{loss.item():.4f} {np.mean(clipped):.2f} {explained:.3f}")

        for _ in range(10):
            x, old = torch.randn(8, 4).double(), torch.full((8,), -1.1).double()
            update(x, torch.randint(3, (8,)), old, torch.randn(8).double())
        return log.rows, policy.state_dict()

    program()
    assert trace_count(traced) <= 3


def test_strict_functions_and_exports_read_no_values(tmp_path):
    def magnitude(x):
        return x if x.sum() > 0 else -x

    with pytest.raises(fulgurite.TraceError, match=f"{line_of(magnitude, 1)}.*torch.where"):
        fulgurite.jit(magnitude, strict=True)(torch.ones(2))
    with pytest.raises(fulgurite.TraceError, match="vmap"):
        fulgurite.jit(torch.vmap(magnitude))(torch.ones(2, 2))
    compiled = fulgurite.jit(magnitude, check=True)
    assert [compiled(torch.tensor([sign])).item() for sign in (1.0, -2.0, 3.0)] == [1, 2, 3]
    with pytest.raises(fulgurite.TraceError, match="exported"):
        fulgurite.export(compiled, tmp_path / "libf.so")


def test_a_librarys_recorder_runs_after_each_call(monkeypatch, traced):
    class LightningModule:
        def log(self, name, value):
            rows.append((name, value.item(), len(rows)))

    rows = []
    monkeypatch.setitem(
        sys.modules, "lightning.pytorch", types.SimpleNamespace(LightningModule=LightningModule)
    )
    LightningModule.log_dict, module = LightningModule.log, LightningModule()
    step = fulgurite.jit(lambda x: (module.log("x", x), x.add_(1)))
    x = torch.zeros(())
    for _ in range(3):
        step(x)
    assert rows == [("x", 0, 0), ("x", 1, 1), ("x", 2, 2)] and trace_count(traced) == 1


def _or_else(compute):
    def function(x, t):
        try:
            with torch.no_grad():
                return compute(x, t)
        except (ArithmeticError, ValueError, IndexError, torch.linalg.LinAlgError):
            return "caught"

    return function


def _suppressed(x, t):
    with contextlib.suppress(ValueError):
        return math.log(x.item())
    return "caught"


@pytest.mark.usefixtures("may_run_in_pytorch")
@pytest.mark.parametrize(
    "function",
    [
        _or_else(lambda x, t: x * t**-0.5),
        _or_else(lambda x, t: x * math.log(t)),
        _or_else(lambda x, t: 1 // x.item()),
        _or_else(lambda x, t: torch.linalg.cholesky(x.view(1, 1))),
        _or_else(lambda x, t: torch.arange(20.0)[(20 - x).long().view(1)]),
        _suppressed,
    ],
)
def test_an_except_is_taken_just_when_eager_takes_it(function):
    for values in ([5, 4, 3, 2, 0, 4, 16, 0, 1], [0, 1, 4]):
        as_in_eager(lambda jit, values=values: [*map(jit(function), torch.tensor(values).float(), values)])()


@pytest.mark.usefixtures("may_run_in_pytorch")
@as_in_eager
def test_values_that_c_code_stores(jit):
    heap, listed, waiting, captured = [], [], queue.Queue(), io.StringIO()

    def redirected(x):
        with contextlib.redirect_stdout(captured):
            print(x.item())

    for function in (
        lambda x: heapq.heappush(heap, x.item()),
        lambda x: list(map(listed.append, [x.item()])),
        lambda x: waiting.put(x.item()),
        redirected,
    ):
        for _ in map(jit(function), torch.arange(4.0)):
            pass
    return heap, listed, list(waiting.queue), captured.getvalue()


@as_in_eager
def test_output_on_a_branch_is_made_whenever_that_is_taken(jit):
    shown = io.StringIO()

    @jit
    def step(x):
        if x < 0:
            print("skipping", file=shown)
        shown.write(f"{x.item()};")

    for x in torch.tensor([1.0, -1, 2, -2]):
        step(x)
    return shown.getvalue()


def test_a_step_as_an_index(traced):
    @as_in_eager
    def program(jit):
        table, cache = torch.arange(12.0), torch.zeros(12)

        @jit
        def step(t, rate):
            cache[t] = table[t] * rate

        for t in range(12):
            step(t, np.float64(t) / 4)
        return cache

    program()
    assert trace_count(traced) <= 5


def test_the_checking_mode_accepts_a_hook_that_reads_a_value():
    def hooked(x):
        (hidden := x * 2).register_hook(lambda gradient: seen.append(gradient.sum().item()))
        return hidden.sum()

    seen, compiled = [], fulgurite.jit(hooked, check=True)
    for _ in range(3):
        compiled(torch.ones(2, requires_grad=True)).backward()
    assert seen == [2, 2, 2]


@pytest.mark.parametrize(
    "sized",
    [
        lambda x, n: x.new_zeros((3, n + 1, 2)),
        lambda x, n: torch.ones([n, 2]) * x[0],
        lambda x, n: torch.full((n,), 2.0),
        lambda x, n: x.view(n, -1),
        lambda x, n: x.reshape((-1, n)),
        lambda x, n: x.expand(n, 12),
        lambda x, n: x.repeat([n, 1]),
        lambda x, n: x.split([n, 12 - n]),
        lambda x, n: F.pad(x, (n, 1)),
    ],
)
def test_a_tensor_as_a_size(sized):
    compiled, x = fulgurite.jit(sized), torch.randn(12)
    for n in map(torch.tensor, (2, 3, 2)):
        assert_close(compiled(x, n), sized(x, n))
