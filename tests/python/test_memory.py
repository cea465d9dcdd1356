"""Checkpoints and budgets from Python: less is kept for a backward, and no result changes."""

import copy
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fulgurite
import pytest
import torch
from support import assert_same_state, check, doubles
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


class Stack(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.reentrant: bool | None = None  # None for no checkpoints
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(8, 64, bias=False), nn.GELU(), nn.Linear(64, 8, bias=False))
            for _ in range(8)
        )

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = x + (
                block(x) if self.reentrant is None else checkpoint(block, x, use_reentrant=self.reentrant)
            )
        return x.square().mean()


def saved_bytes(model: Callable[[Tensor], Tensor], x: Tensor) -> int:
    """Takes a step, and gives what was kept between its forward and its backward."""
    sizes = []

    def note(saved: Tensor) -> Tensor:
        sizes.append(saved.untyped_storage().nbytes())
        return saved

    with torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved):
        loss = model(x)
    loss.backward()
    return sum(sizes)


def least_budget(function: Any, *args: Any) -> int:
    with pytest.raises(fulgurite.TraceError, match="does not fit its memory budget") as refusal:
        fulgurite.jit(function, memory_budget=1)(*args)
    return int(re.findall(r"\d+", str(refusal.value))[-1])


@pytest.mark.parametrize("way", ["reentrant", "not reentrant", "backend", "budget"])
def test_less_is_saved(way: str) -> None:
    model, x = Stack().double(), torch.randn(512, 8, dtype=torch.float64, requires_grad=True)
    twin = copy.deepcopy(model)
    usual = saved_bytes(fulgurite.jit(twin), x)
    if way == "budget":
        compiled: Any = fulgurite.jit(model, memory_budget=least_budget(model, x))
    else:
        model.reentrant = way == "reentrant"
        compiled = torch.compile(model, backend="fulgurite") if way == "backend" else fulgurite.jit(model)
    assert saved_bytes(compiled, x) < usual / 3
    assert_same_state(model, twin)


def test_a_checkpoint_in_a_loop() -> None:
    def run(x: Tensor, w: Tensor) -> Any:
        return fulgurite.scan(
            lambda h: checkpoint(lambda h: (w @ h).tanh(), h, use_reentrant=False), x, length=3
        )

    check(run, doubles(2), doubles(2, 2))


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_a_reentrant_checkpoint_takes_its_history_from_its_arguments() -> None:
    check(lambda x, w: checkpoint(w.mul, x, use_reentrant=True), doubles(2).detach(), doubles(2))


def test_a_whole_step_and_its_library_keep_to_the_budget(tmp_path: Path) -> None:
    model, x = Stack(), torch.randn(2048, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step(x: Tensor) -> None:
        model(x).backward()
        optimizer.step()
        optimizer.zero_grad()

    def workspace(compiled: Any) -> float:
        compiled(x)
        size, unit = re.findall(r"memory: (\S+) (.)iB shared", fulgurite.last_traces(compiled)[-1])[0]
        return float(size) * {"K": 2**10, "M": 2**20}[unit]

    usual = workspace(fulgurite.jit(step))
    thrifty = fulgurite.jit(step, memory_budget=(budget := least_budget(step, x)))
    assert workspace(thrifty) < min(budget, usual / 2)
    fulgurite.export(thrifty, tmp_path / "libstep.so")
    model.reentrant = False
    assert workspace(fulgurite.jit(step)) < usual / 2


def test_a_norm_keeps_its_statistics() -> None:
    """So its backward makes only the sums that it needs for itself."""
    step = fulgurite.jit(lambda x: torch.nn.functional.layer_norm(x, [8]))
    step(doubles(5, 8)).sum().backward()
    backward = next(s for s in fulgurite.last_traces(step, backward=True) if s.name == "simplified")
    assert backward.count("reduce_sum(") == 2


def test_a_cotangent_that_lies_as_its_result_is_not_copied() -> None:
    x = doubles(2, 4, 3, 3).detach().contiguous(memory_format=torch.channels_last).requires_grad_()
    step, seed = fulgurite.jit(torch.sin), torch.randn_like(x)
    step(x).backward(seed)
    y = step(x)
    with torch.profiler.profile() as seen:
        (gradient,) = torch.autograd.grad(y, x, seed)
    assert "aten::copy_" not in [event.key for event in seen.key_averages()]
    torch.testing.assert_close(gradient, seed * x.cos())
