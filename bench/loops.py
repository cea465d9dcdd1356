"""Times training steps that are long loops, beside JAX's scan and beside the same steps unrolled."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from pathlib import Path

import report
from compare import check_loss
from engines import Bench, Run

ALL = ["pendulum", "swarm", "gru", "ode", "kalman", "sinkhorn"]
LENGTHS = [1_000, 10_000, 1_000_000]


def measure(bench: Bench, options: argparse.Namespace) -> tuple[report.Result, Run]:
    """The scans take turns, and keep their best rounds. The unrolled form compiles slowly, and has one."""
    steps = bench.emit(unrolled=True)
    unrolled = bench.run_fulgurite(steps, options.threads)
    bench.emit()
    best: dict[str, Run] = {}
    for _ in range(options.rounds):
        runs = {
            "jax": bench.run_peer("jax", options.threads),
            "fulgurite": bench.run_fulgurite(steps, options.threads),
            "alone": bench.run_fulgurite(steps, 1),
        }
        for engine, run in runs.items():
            check_loss(run, runs["jax"])
            first = best.setdefault(engine, run)
            first.step_seconds = min(first.step_seconds, run.step_seconds)
    return report.Result(bench.spec, best["fulgurite"], best["alone"], {"jax": best["jax"]}, 0), unrolled


def comparison(results: list[tuple[report.Result, Run]]) -> str:
    header = ["Step, ms", "JAX", "fulgurite", "Speed-up", "1 thread", "Unrolled"]
    header += ["First step, s: JAX, fulgurite, unrolled", "Peak memory, MB: the same"]
    rows = []
    for r, unrolled in results:
        all_three = [r.peers["jax"], r.ours, unrolled]
        rows.append(
            [
                r.name,
                *map(report.milliseconds, all_three[:2]),
                f"{r.speedup:.1f}",
                *map(report.milliseconds, [r.alone, unrolled]),
                ", ".join(f"{run.first_seconds:.2f}" for run in all_three),
                ", ".join(f"{run.peak_megabytes:.0f}" for run in all_three),
            ]
        )
    return (
        f"{report.table(header, rows)}\n\nAs geometric means:\n\n{report.headline([r for r, _ in results])}"
    )


def growth(folder: Path, options: argparse.Namespace) -> str:
    """What more steps cost. The first step less a later one is the time to compile."""
    rows = []
    for length in LENGTHS:
        bench = Bench(f"pendulum:length={length}", folder, options.fulgurite, options.jax_python)
        bench.emit()
        run = bench.run_fulgurite(5, options.threads)
        compiling = run.first_seconds - run.step_seconds
        rows.append(
            [f"{length:,}", report.milliseconds(run), f"{compiling:.2f}", f"{run.peak_megabytes:.0f}"]
        )
    return report.table(["Steps of `pendulum`", "Step, ms", "Compiling, s", "Peak memory, MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", default=ALL, help="NAME, or NAME:key=value,... for other sizes"
    )
    parser.add_argument("--fulgurite", default="build/fulgurite", help="the executable")
    parser.add_argument("--jax-python", default=sys.executable, help="if JAX lives in another environment")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        benches = [Bench(spec, folder, options.fulgurite, options.jax_python) for spec in options.workloads]
        print(comparison([measure(bench, options) for bench in benches]))
        print(f"\n{growth(folder, options)}")


if __name__ == "__main__":
    main()
