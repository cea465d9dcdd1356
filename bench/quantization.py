#!/usr/bin/env python3
"""Measures what low precision buys, beside f32.

Run it with the Python that bench/install-peers sets up for PyTorch.
"""

from __future__ import annotations

import argparse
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
from engines import Bench
from report import table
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

    def cell(kind: str, threads: int) -> str:
        return f"{best[kind, threads] * 1e3:.2f} ms, {best['f32', threads] / best[kind, threads]:.1f} times"

    header = ["Weight", *(f"{threads} thread{'s' * (threads > 1)}: time, speed-up" for threads in counts)]
    print(table(header, ([f"`{kind}`", *(cell(kind, n) for n in counts)] for kind in ["f32", *SCHEMES])))


def lora(bench: Bench, options: argparse.Namespace) -> None:
    example, model = options.build / "examples" / "gpt2_lora", options.gpt2 / "model.safetensors"
    if not model.exists():
        raise SystemExit(f"there is no {model}; make it with examples/gpt2_prepare.py TEXT")
    rows = []
    for kind in ["f32", "mxfp8", "nvfp4"]:
        weights = model if kind == "f32" else bench.folder / "frozen.safetensors"
        if kind != "f32":
            subprocess.check_output([example, "--weights", model, "--quantize", kind, "--save", weights])
        printed = subprocess.check_output(
            [example, "--weights", weights, "--tokens", options.gpt2 / "tokens.safetensors", "--steps", "10"],
            env=os.environ | {"FULGURITE_CACHE_MEGABYTES": "0"},
            text=True,
        )
        clock = [float(seconds) for seconds in re.findall(r"(\S+) s$", printed, re.MULTILINE)]
        before, after = re.findall(r"held-out loss (\S+)", printed)
        (peak,) = re.findall(r"peak memory (\d+)", printed)
        rows.append([f"`{kind}`", peak, f"{(clock[-1] - clock[0]) / 9:.2f}", before, after])
    print(
        table(
            ["LoRA's frozen weights", "Peak memory, MiB", "Step, s", "Held-out loss, before", "After"], rows
        )
    )


def under_autocast(workload: workloads.Workload) -> workloads.Workload:
    def loss(ops: emit.Writer, tensors: workloads.Tensors) -> Any:
        made = workload.loss(ops, tensors)
        ops.lines[:] = ["with autocast(bf16):", *(f"    {line}" for line in ops.lines)]
        return made

    return dataclasses.replace(workload, loss=loss)


def autocast(bench: Bench, options: argparse.Namespace) -> None:
    steps, kinds = 6, {"f32": workloads.gpt(), "autocast(bf16)": under_autocast(workloads.gpt())}
    best = dict.fromkeys(kinds, (np.inf, np.nan))
    for _ in range(options.rounds):
        for kind, workload in kinds.items():
            emit.write_step(workload, bench.folder / "step.fg", bench.folder / "in.safetensors")
            run = bench.run_fulgurite(steps, options.threads)
            best[kind] = min(best[kind], (run.step_seconds, run.last_loss))
    rows = (
        [f"`{kind}`", f"{best['f32'][0] / seconds:.2f}", f"{loss:.4f}"]
        for kind, (seconds, loss) in best.items()
    )
    print(table(["The `gpt` step", "Speed-up", f"Loss after {steps} steps"], rows))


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
