"""Times training steps that have a named size, beside static code for the same size."""

import argparse
import copy
import statistics
import time
from collections.abc import Callable

import fulgurite
import torch
import torch.nn.functional as F
from python import GPT
from report import table
from torch import Tensor, nn

# They take turns, so that none is steady enough to be given static code.
SHARES = (0.25, 0.5, 0.75, 1.0)
TURNS = 8


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cell, self.head = nn.GRU(64, 128, batch_first=True), nn.Linear(128, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.cell(x)[0]).flatten(0, 1)


def workloads() -> dict[str, tuple[nn.Module, Tensor, Tensor, int]]:
    """A model, its largest batch, the labels of that, and the dim that is named."""
    mlp = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))
    tokens, sequences, tags = (
        torch.randint(256, (8, 128)),
        torch.randn(32, 128, 64),
        torch.randint(10, (32, 128)),
    )
    return {
        "mlp, batch": (mlp, torch.randn(128, 784), torch.randint(10, (128,)), 0),
        "gpt, batch": (GPT(), tokens, tokens.roll(1), 0),
        "gpt, length": (GPT(), tokens, tokens.roll(1), 1),
        "gru, batch": (Tagger(), sequences, tags, 0),
        "gru, length": (Tagger(), sequences, tags, 1),
    }


def step_of(model: nn.Module) -> Callable[[Tensor, Tensor], Tensor]:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    def step(x: Tensor, y: Tensor) -> Tensor:
        loss = F.cross_entropy(model(x), y.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def seconds_of(step: Callable[..., Tensor], batch: list[Tensor]) -> float:
    start = time.perf_counter()
    step(*batch)
    return time.perf_counter() - start


def ratios(model: nn.Module, x: Tensor, y: Tensor, dim: int, rounds: int) -> list[float]:
    """Each side has one model for all its sizes, so that both find the same in the CPU's caches."""
    bound, twin = x.shape[dim], step_of(copy.deepcopy(model))
    batches = [[each.narrow(dim, 0, int(bound * share)).contiguous() for each in (x, y)] for share in SHARES]
    named = fulgurite.jit(step_of(model), sizes={"x": {dim: "n"}, "y": {dim: "n"}}, at_most={"n": bound})
    sides = [named] * len(SHARES), [fulgurite.jit(twin) for _ in SHARES]
    best = [[float("inf")] * len(SHARES) for _ in range(2)]
    for _ in range(rounds):
        for times, steps in zip(best, sides, strict=True):
            turns = [list(map(seconds_of, steps, batches)) for _ in range(TURNS)]
            times[:] = map(min, times, map(statistics.median, zip(*turns, strict=True)))
    return [ours / theirs for ours, theirs in zip(*best, strict=True)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    torch.manual_seed(0)
    rows = [[name, *[f"{x:.2f}" for x in ratios(*each, rounds)]] for name, each in workloads().items()]
    print(table(["Step, and what is named", *[f"{share:.0%}" for share in SHARES]], rows))
