#!/usr/bin/env python3
"""Measures what a memory budget saves, and what it costs in time.

Run it with the Python that bench/install-peers sets up for PyTorch.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

from engines import Bench, settled
from report import table

UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
STEPS = 8


def plan(bench: Bench, budget: int | None) -> str:
    """The fused stage, or the refusal."""
    options = [] if budget is None else ["--memory-budget", str(budget)]
    command = [bench.fulgurite, "trace", str(bench.folder / "step.fg"), "--stage", "fused", *options]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def workspace(bench: Bench, budget: int | None, threads: int) -> float:
    (found,) = re.findall(r"memory: (\S+) (\S+) shared, and (\S+) (\S+) of scratch", plan(bench, budget))
    return float(found[0]) * UNITS[found[1]] + threads * float(found[2]) * UNITS[found[3]]


def run(bench: Bench, budget: int | None, threads: int) -> tuple[float, float, float]:
    """The seconds of a step and of compiling, and the process's peak megabytes."""
    timings = bench.folder / "timings.json"
    options = [] if budget is None else ["--memory-budget", budget]
    _, peak = bench.command("--repeat", STEPS, "--threads", threads, "--timings", timings, *options)
    seconds = json.loads(timings.read_text())
    return settled(seconds["call_seconds"]), seconds["compile_seconds"], peak


def measure(bench: Bench, threads: int, rounds: int) -> None:
    bench.emit()
    usual = workspace(bench, None, threads)
    least = int(re.findall(r"run in is (\d+) bytes", plan(bench, 1))[0])
    budgets = {"None": None, "Half of that": int(usual / 2), "A third": int(usual / 3), "The least": least}
    budgets = {name: budget for name, budget in budgets.items() if budget is None or budget >= least}
    runs = [{name: run(bench, budget, threads) for name, budget in budgets.items()} for _ in range(rounds)]
    best = {name: min(each[name] for each in runs) for name in budgets}
    rows = (
        [
            name,
            f"{workspace(bench, budget, threads) / 2**20:.1f}",
            f"{best[name][2]:.0f}",
            f"{best[name][0] * 1e3:.0f}",
            f"{best[name][0] / best['None'][0]:.2f}",
            f"{best[name][1]:.1f}",
        ]
        for name, budget in budgets.items()
    )
    print(
        table(
            ["Budget", "Workspace, MiB", "Whole process, MiB", "Step, ms", "Relative", "Compiling, s"], rows
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="gpt:layers=12")
    parser.add_argument("--fulgurite", default="build/fulgurite")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="the best of them counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(Bench(options.workload, Path(folder), options.fulgurite, ""), options.threads, options.rounds)


if __name__ == "__main__":
    main()
