"""A simulation of many cores, for a machine that has few.

Each workload is planned for the simulated cores, and its tasks are timed on one thread. They are then dealt
out as runtime/pool.c does. That shows how evenly a plan divides, and what its smaller tiles and its barriers
cost. It cannot show contention for memory, or data that is in another core's cache.
"""

import argparse
import heapq
import itertools
import json
import math
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from engines import Bench
from report import table

CORES = (16, 64)

# In microseconds. These are assumed: a wave on two threads, and what each doubling of them adds to that.
WAVE, WAVE_GROWTH, STOLEN_TASK = 1.5, 0.25, 0.2


class Wave(NamedTuple):
    most_threads: int
    tasks: list[float]


def measure(bench: Bench, cores: int, rounds: int) -> list[Wave]:
    """Each task keeps its best round's time."""
    os.environ["FULGURITE_CORES"], file, runs = str(cores), bench.folder / "timeline.json", []
    for _ in range(rounds):
        bench.command("--threads", 1, "--repeat", 2, "--timeline", file)
        runs.append(json.loads(file.read_text()))
    best = [min(events, key=lambda event: event["dur"]) for events in zip(*runs, strict=True)]
    waves = itertools.groupby(best, lambda event: event["args"])
    return [Wave(facts["most_threads"], [event["dur"] for event in events]) for facts, events in waves]


def replay(wave: Wave, cores: int) -> float:
    count = len(wave.tasks)
    threads = min(cores, wave.most_threads, count)
    if threads == 1:
        return sum(wave.tasks)
    ranges = [
        range(count * first // threads, count * min(first + 2, threads) // threads)
        for first in range(0, threads, 2)
    ]
    clocks = [(0.0, worker) for worker in range(threads)]
    for _ in range(count):
        clock, worker = heapq.heappop(clocks)
        own = pair = worker // 2
        while not ranges[pair]:
            pair = (pair + 1) % len(ranges)
        left = ranges[pair]
        task, ranges[pair] = (left[-1], left[:-1]) if worker % 2 else (left[0], left[1:])
        heapq.heappush(clocks, (clock + wave.tasks[task] + STOLEN_TASK * (pair != own), worker))
    return max(clocks)[0] + WAVE * (1 + WAVE_GROWTH * math.log2(threads / 2))


def speed_ups(bench: Bench, rounds: int) -> list[str]:
    """Over one thread on the plan for two cores, whose tiles are the largest."""
    bench.emit()
    alone = sum(sum(wave.tasks) for wave in measure(bench, 2, rounds))
    return [
        f"{alone / sum(replay(wave, cores) for wave in measure(bench, cores, rounds)):.1f}" for cores in CORES
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=["mlp", "cnn", "gpt", "llama", "gpt2"])
    parser.add_argument("--fulgurite", default="build/fulgurite", help="the executable")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    rows = []
    for spec in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            rows.append([spec, *speed_ups(Bench(spec, Path(folder), options.fulgurite, ""), options.rounds)])
    print(table(["Simulated speed-up", *[f"{cores} workers" for cores in CORES]], rows))
