#!/usr/bin/env python3
"""Times the Python package. It needs `safetensors`, and for the fine-tune `transformers`.

call       A call on two small tensors, beside jax.jit's.
step       Whole steps of `mlp` and `gpt` as a PyTorch user writes them, beside the command's time for them.
           They take turns, and each keeps its best round's median.
per-sample The gradient for each of 64 images, by torch.func, beside eager PyTorch.
fine-tune  200 steps of MiniLM on batches of 8, padded to multiples of 16 up to 128, beside eager PyTorch with
           its fused AdamW. Each has a process of its own, and the disk cache starts empty.
"""

import argparse
import functools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fulgurite
import torch
import torch.nn.functional as F
from engines import Bench, settled, timed
from report import table
from torch import Tensor, nn

CALL = """
import timeit
{setup}
f = {engine}.jit(lambda x, y: x * y + x)
print(min(timeit.repeat(lambda: f(x, y){wait}, number=2000, repeat=50)) / 2000)
"""


def output_of(*command: Any, **environment: str) -> str:
    words = [str(word) for word in command]
    return subprocess.run(
        words, env=os.environ | environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def time_calls(options: argparse.Namespace) -> None:
    ours = "import torch, fulgurite; x, y = torch.ones(8), torch.ones(8)"
    theirs = "import jax; x, y = jax.numpy.ones(8), jax.numpy.ones(8)"
    rows = []
    for title, python, script in (
        ("fulgurite.jit", sys.executable, CALL.format(setup=ours, engine="fulgurite", wait="")),
        ("jax.jit", options.jax_python, CALL.format(setup=theirs, engine="jax", wait=".block_until_ready()")),
        ("jax.jit, not waited for", options.jax_python, CALL.format(setup=theirs, engine="jax", wait="")),
    ):
        rows.append([title, f"{float(output_of(python, '-c', script)) * 1e6:.1f}"])
    print(table(["A call on two small tensors", "Time, µs"], rows), end="\n\n")


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in self.qkv(self.norm(x)).chunk(3, -1)
        )
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, layers: int = 4, width: int = 256, length: int = 128) -> None:
        super().__init__()
        self.token = nn.Parameter(torch.randn(256, width) * 0.02)
        self.position = nn.Parameter(torch.randn(length, width) * 0.02)
        self.blocks = nn.Sequential(*[Block(width, 4) for _ in range(layers)], nn.LayerNorm(width))

    def forward(self, tokens: Tensor) -> Tensor:
        x = F.embedding(tokens, self.token) + self.position[: tokens.shape[1]]
        return F.linear(self.blocks(x), self.token).flatten(0, 1)


def workloads() -> dict[str, tuple[nn.Module, Tensor, Tensor]]:
    """Those of workloads.py as modules, each with a batch and its labels."""
    mlp = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))
    return {
        "mlp": (mlp, torch.randn(128, 784), torch.randint(10, (128,))),
        "gpt": (GPT(), torch.randint(256, (8, 128)), torch.randint(256, (8 * 128,))),
    }


def median_in_c(bench: Bench, steps: int) -> float:
    return bench.run_fulgurite(steps, torch.get_num_threads()).step_seconds


def median_in_python(model: nn.Module, x: Tensor, y: Tensor, keeps_grads: bool) -> Callable[[int], float]:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    @fulgurite.jit
    def step(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        if not keeps_grads:
            optimizer.zero_grad()
        return loss

    return lambda steps: settled(timed(lambda: step(x, y).item(), steps)[0])


def time_steps(options: argparse.Namespace) -> None:
    rows = []
    for name, (model, x, y) in workloads().items():
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(name, Path(folder), options.fulgurite, options.jax_python)
            steps = bench.emit()
            ways: list[Callable[[int], float]] = [
                functools.partial(median_in_c, bench),
                median_in_python(model, x, y, keeps_grads=False),
                median_in_python(model, x, y, keeps_grads=True),
            ]
            rounds = [[way(steps) for way in ways] for _ in range(options.rounds)]
        in_c, *in_python = (min(each) for each in zip(*rounds, strict=True))
        rows.append([name, *(f"{seconds / in_c:.2f}" for seconds in in_python)])
    print(table(["Step", "Time, Python / C", "The same, keeping `.grad`"], rows), end="\n\n")


def convolutional_networks() -> dict[str, nn.Module]:
    """For images of 28 by 28. The first is the usual one for differentially private training."""
    strided = [
        nn.Conv2d(1, 16, 8, 2, 3),
        nn.ReLU(),
        nn.MaxPool2d(2, 1),
        nn.Conv2d(16, 32, 4, 2),
        nn.ReLU(),
        nn.MaxPool2d(2, 1),
    ]
    padded = [
        nn.Conv2d(1, 16, 3, 1, 1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 3, 1, 1),
        nn.ReLU(),
        nn.MaxPool2d(2),
    ]
    return {
        "kernels of 8 and 4, strided": nn.Sequential(
            *strided, nn.Flatten(), nn.Linear(512, 32), nn.ReLU(), nn.Linear(32, 10)
        ),
        "two kernels of 3": nn.Sequential(*padded, nn.Flatten(), nn.Linear(32 * 7 * 7, 10)),
    }


def per_sample_seconds(model: nn.Module, rounds: int) -> list[float]:
    def loss_of(parameters: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(torch.func.functional_call(model, parameters, x[None]), y[None])

    eager = torch.func.vmap(torch.func.grad(loss_of), (None, 0, 0))
    given = dict(model.state_dict()), torch.randn(64, 1, 28, 28), torch.randint(10, (64,))
    ways = [functools.partial(lambda way: way(*given) and 0.0, way) for way in (eager, fulgurite.jit(eager))]
    times = [[settled(timed(way, 30)[0]) for way in ways] for _ in range(rounds)]
    return [min(each) for each in zip(*times, strict=True)]


def time_per_sample(options: argparse.Namespace) -> None:
    rows = []
    for name, model in convolutional_networks().items():
        eager, compiled = per_sample_seconds(model, options.rounds)
        rows.append([name, f"{eager * 1e3:.2f}", f"{compiled * 1e3:.2f}", f"{eager / compiled:.1f}"])
    print(table(["Gradients for each sample", "PyTorch, ms", "fulgurite.jit, ms", "Ratio"], rows), end="\n\n")


def fine_tune(is_compiled: bool) -> None:
    from transformers import AutoModelForSequenceClassification, get_linear_schedule_with_warmup, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model = AutoModelForSequenceClassification.from_pretrained(
        "sentence-transformers/all-MiniLM-L6-v2"
    ).train()
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, fused=True)
    scheduler = get_linear_schedule_with_warmup(optimizer, 20, 200)

    batches = []
    for longest in torch.randint(8, 129, (200,)).tolist():
        lengths, labels = torch.randint(longest // 2, longest + 1, (8, 1)), torch.randint(2, (8,))
        mask = (torch.arange(-(-longest // 16) * 16) < lengths).long()
        tokens = (
            torch.randint(2000, 3000, mask.shape) + labels[:, None] * 1000
        )  # so there is something to learn
        batches.append({"input_ids": tokens * mask, "attention_mask": mask, "labels": labels})

    def step(batch: dict[str, Tensor]) -> Tensor:
        optimizer.zero_grad()
        loss = model(**batch).loss
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    run: Callable[..., Tensor] = fulgurite.jit(step) if is_compiled else step
    remaining = iter(batches)

    def next_step() -> float:
        loss = run(next(remaining)).item()
        scheduler.step()
        return loss

    seconds, losses = timed(next_step, len(batches))
    print(f"{sum(seconds):.0f} {statistics.mean(losses[:20]):.3f} {statistics.mean(losses[-20:]):.3f}")


def time_fine_tunes(options: argparse.Namespace) -> None:
    rows = []
    for title, figure in ("PyTorch", "fine-tune-eager"), ("fulgurite.jit", "fine-tune-compiled"):
        command = sys.executable, __file__, figure, "--threads", options.threads
        with tempfile.TemporaryDirectory() as cache:
            rows.append([title, *output_of(*command, FULGURITE_CACHE_DIR=cache).split()])
    print(table(["200 steps of MiniLM", "Time, s", "Loss of the first 20", "Of the last 20"], rows))


FIGURES: dict[str, Callable[[argparse.Namespace], None]] = {
    "call": time_calls,
    "step": time_steps,
    "per-sample": time_per_sample,
    "fine-tune": time_fine_tunes,
    "fine-tune-eager": lambda options: fine_tune(is_compiled=False),
    "fine-tune-compiled": lambda options: fine_tune(is_compiled=True),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("figures", nargs="*", default=["call", "step", "per-sample", "fine-tune"])
    parser.add_argument("--fulgurite", default="build/fulgurite", help="the executable")
    parser.add_argument("--jax-python", default=sys.executable, help="if JAX is in another environment")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(arguments.threads)
    for chosen in arguments.figures:
        FIGURES[chosen](arguments)
