#!/usr/bin/env python3
"""Measures what low precision buys, beside f32: the figures of docs/quantization.md.

Run it with the Python that bench/install-peers sets up for PyTorch.
"""

from __future__ import annotations

import argparse
import copy
import dataclasses
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import emit
import numpy as np
import workloads
from engines import Bench, settled, timed
from safetensors.numpy import save_file

SCHEMES = ["fp8_e4m3", "fp8_e5m2", "fp8_blockwise", "mxfp8", "nvfp4"]
WIDTH = 4096


def product(bench: Bench, options: argparse.Namespace) -> None:
    random = workloads.Initializer()
    save_file(
        {"x": random.normal(1, WIDTH), "w": random.normal(WIDTH, WIDTH)}, bench.folder / "in.safetensors"
    )
    timings = bench.folder / "timings.json"
    counts = sorted({1, options.threads})
    best = {(kind, threads): np.inf for kind in ["f32", *SCHEMES] for threads in counts}
    for _ in range(options.rounds):
        for kind, threads in best:
            weight = f"f32[{WIDTH}, {WIDTH}]" + ("" if kind == "f32" else f" quantized={kind}")
            program = f'def f(x: "f32[1, {WIDTH}]", w: "{weight}"):\n    return linear(x, w)\n'
            (bench.folder / "step.fg").write_text(program)
            bench.command("--repeat", 200, "--threads", threads, "--timings", timings)
            seconds = min(json.loads(timings.read_text())["call_seconds"])
            best[kind, threads] = min(best[kind, threads], seconds)
    print(f"linear, batch 1, with a {WIDTH} x {WIDTH} weight: the fastest call")
    for (kind, threads), seconds in best.items():
        print(f"  {kind:14} threads {threads} {seconds * 1e3:7.2f} ms {best['f32', threads] / seconds:5.2f}x")


def lora(bench: Bench, options: argparse.Namespace) -> None:
    example, model = options.build / "examples" / "gpt2_lora", options.gpt2 / "model.safetensors"
    if not model.exists():
        raise SystemExit(f"there is no {model}; make it with examples/gpt2_prepare.py TEXT")
    print("LoRA on GPT-2, 10 steps of 2 x 64 tokens, with an empty cache of code")
    for kind in ["f32", "mxfp8", "nvfp4"]:
        weights = model if kind == "f32" else bench.folder / "frozen.safetensors"
        if kind != "f32":
            subprocess.run([example, "--weights", model, "--quantize", kind, "--save", weights], check=True)
        printed = subprocess.check_output(
            [example, "--weights", weights, "--tokens", options.gpt2 / "tokens.safetensors", "--steps", "10"],
            env=os.environ | {"FULGURITE_CACHE_MEGABYTES": "0"},
            text=True,
        )
        clock = [float(seconds) for seconds in re.findall(r"(\S+) s$", printed, re.MULTILINE)]
        before, after = re.findall(r"held-out loss (\S+)", printed)
        print(
            f"  {kind:14} {printed.splitlines()[-1]}, {(clock[-1] - clock[0]) / 9:.2f} s a step, "
            f"held-out loss from {before} to {after}"
        )


def under_autocast(workload: workloads.Workload) -> workloads.Workload:
    def loss(ops: Any, tensors: workloads.Tensors) -> Any:
        if isinstance(ops, emit.Writer):
            made = workload.loss(ops, tensors)
            ops.lines[:] = ["with autocast(bf16):", *(f"    {line}" for line in ops.lines)]
            return made
        import torch

        with torch.autocast("cpu", torch.bfloat16):
            return workload.loss(ops, tensors)

    return dataclasses.replace(workload, loss=loss)


def autocast(bench: Bench, options: argparse.Namespace) -> None:
    import peer_torch

    steps = 6
    print(f"the gpt step, and its loss after {steps}")
    for kind in ["f32", "autocast"]:
        workload = workloads.gpt() if kind == "f32" else under_autocast(workloads.gpt())
        emit.write_step(workload, bench.folder / "step.fg", bench.folder / "in.safetensors")
        ours, theirs = [], []
        for _ in range(options.rounds):
            run = bench.run_fulgurite(steps, options.threads)
            ours.append((run.step_seconds, run.last_loss))
            untrained = copy.deepcopy(workload)  # PyTorch trains the arrays in place
            calls, losses = timed(peer_torch.make_step(untrained, False, options.threads), steps)
            theirs.append((settled(calls), losses[-1]))
        for engine, (seconds, loss) in ("fulgurite", min(ours)), ("PyTorch", min(theirs)):
            print(f"  {kind:14} {engine:9} {seconds * 1e3:8.1f} ms, loss {loss:.4f}")


def main() -> None:
    figures = {figure.__name__: figure for figure in (product, lora, autocast)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", default=list(figures), help=f"of: {' '.join(figures)}")
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder")
    parser.add_argument("--gpt2", type=Path, default=Path("gpt2"), help="what gpt2_prepare.py made")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="the best of them counts")
    options = parser.parse_args()
    if unknown := set(options.figures) - set(figures):
        parser.error(f"there is no figure {unknown.pop()}")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.figures:
            figures[name](Bench(name, Path(folder), str(options.build / "fulgurite"), ""), options)


if __name__ == "__main__":
    main()
