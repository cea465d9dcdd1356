"""Measures training steps as libraries beside the JIT, and their compiles with a cold and a warm disk cache.

The two ways take turns in separate processes, and each figure is that of its best round.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from engines import Bench, settled, spawn
from report import table


def measure(bench: Bench, options: argparse.Namespace) -> list[str]:
    source, library, timings = (bench.folder / name for name in ("step.fg", "libstep.so", "timings.json"))
    steps = bench.emit()

    def run(target: Path, cache: str, calls: int) -> Any:
        files = ["--inputs", bench.folder / "in.safetensors", "--outputs", os.devnull, "--timings", timings]
        command = [bench.fulgurite, "run", target, *files, "--repeat", calls, "--threads", options.threads]
        spawn(command, {"FULGURITE_CACHE_DIR": cache, "FULGURITE_CACHE_MEGABYTES": "256"})
        return json.loads(timings.read_text())

    spawn([bench.fulgurite, "compile", source, "-o", library], {})
    rounds = []
    for _ in range(options.rounds):
        cache = tempfile.mkdtemp(dir=bench.folder)
        first, second, compiled = run(source, cache, 1), run(source, cache, steps), run(library, cache, steps)
        calls = [settled(each["call_seconds"]) for each in (second, compiled)]
        rounds.append([*calls, first["compile_seconds"], second["compile_seconds"]])
    jit, ahead, cold, warm = (min(column) for column in zip(*rounds, strict=True))
    return [bench.spec, f"{library.stat().st_size / 1e3:.0f}", f"{ahead / jit:.2f}", f"{warm / cold:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["tiny", "mlp", "lstm"], help="as for compare.py")
    parser.add_argument("--fulgurite", default="build/fulgurite", help="the executable")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    rows = []
    for spec in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(Bench(spec, Path(folder), options.fulgurite, jax_python=""), options))
    print(
        table(["Step", "Library, KB", "Time of a call, library / JIT", "Time to compile, warm / cold"], rows)
    )


if __name__ == "__main__":
    main()
