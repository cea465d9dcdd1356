"""The comparison's results as Markdown tables, and as a chart."""

from __future__ import annotations

import html
import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from engines import PEERS, Run


@dataclass
class Result:
    name: str
    ours: Run
    alone: Run  # fulgurite on one thread
    peers: dict[str, Run]
    operations: float  # of a step's matrix products

    @property
    def best_seconds(self) -> float:
        return min(run.step_seconds for run in self.peers.values())

    @property
    def speedup(self) -> float:
        return self.best_seconds / self.ours.step_seconds

    @property
    def compiler_seconds(self) -> float:
        """PyTorch itself stands in if no compiling peer ran."""
        compilers = [run.first_seconds for peer, run in self.peers.items() if peer != "eager"]
        return min(compilers or [self.peers["eager"].first_seconds])

    @property
    def leanest_megabytes(self) -> float:
        return min(run.peak_megabytes for run in self.peers.values())


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    names = list(header)
    lines = [names, ["---"] + ["---:"] * (len(names) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def milliseconds(run: Run | None) -> str:
    if not run:
        return "-"
    time = run.step_seconds * 1e3
    return f"{time:.3g}" if time < 100 else f"{time:.0f}"


def tables(results: list[Result], peak: float, threads: int) -> str:
    steps = table(
        ["Step, ms", *PEERS.values(), "fulgurite", "Speed-up", "Share of peak", "fulgurite, 1 thread"],
        (
            [
                r.name,
                *(milliseconds(r.peers.get(peer)) for peer in PEERS),
                milliseconds(r.ours),
                f"{r.speedup:.2f}",
                f"{r.operations / r.ours.step_seconds / peak:.0%}",
                milliseconds(r.alone),
            ]
            for r in results
        ),
    )
    costs = table(
        ["", "First step, s", "Quicker compiling peer", "Peak memory, MB", "Leanest peer"],
        (
            [
                r.name,
                f"{r.ours.first_seconds:.2f}",
                f"{r.compiler_seconds:.2f}",
                f"{r.ours.peak_megabytes:.0f}",
                f"{r.leanest_megabytes:.0f}",
            ]
            for r in results
        ),
    )
    rate = f"The peak of {threads} threads is {peak / 1e9:.0f} GFLOP/s."
    return f"{steps}\n\n{costs}\n\n{rate} As geometric means:\n\n{headline(results)}"


def headline(results: list[Result]) -> str:
    mean = statistics.geometric_mean
    least, most = (pick(results, key=lambda r: r.speedup) for pick in (min, max))
    sooner = mean(r.compiler_seconds / r.ours.first_seconds for r in results)
    memory = mean(r.ours.peak_megabytes / r.leanest_megabytes for r in results)
    return (
        f"- A step is **{mean(r.speedup for r in results):.2f} times as fast** as in the fastest peer: "
        f"from {least.speedup:.2f} on `{least.name}` to {most.speedup:.2f} on `{most.name}`.\n"
        f"- The first step comes **{sooner:.1f} times sooner** than in the quicker compiling peer.\n"
        f"- The peak memory is **{memory:.0%}** of the leanest peer's."
    )


def chart(results: list[Result]) -> str:
    """For each workload, a bar for each engine: its steps in a second, with the fastest peer's as 1."""
    colours = {"fulgurite": "#d9480f", "eager": "#495057", "inductor": "#868e96", "jax": "#1c7ed6"}
    left, width, bar, top = 70, 560, 11, 52
    group = bar * (len(colours) + 1)
    unit, height = width / max(1, *(r.speedup for r in results)), top + group * len(results)
    shapes = [
        f'<text x="{left}" y="16" font-weight="bold">Training steps in a second; the fastest peer is 1</text>'
    ]
    for i, (engine, colour) in enumerate(colours.items()):
        shapes.append(f'<rect x="{left + 120 * i}" y="27" width="10" height="10" fill="{colour}"/>')
        shapes.append(f'<text x="{left + 120 * i + 15}" y="36">{PEERS.get(engine, engine)}</text>')
    for row, r in enumerate(results):
        y = top + row * group
        shapes.append(
            f'<text x="{left - 8}" y="{y + 2 * bar + 4}" text-anchor="end">{html.escape(r.name)}</text>'
        )
        shapes.append(f'<text x="{left + unit * r.speedup + 5:.0f}" y="{y + bar - 1}">{r.speedup:.2f}</text>')
        for i, (engine, colour) in enumerate(colours.items()):
            if run := (r.peers | {"fulgurite": r.ours}).get(engine):
                length = unit * r.best_seconds / run.step_seconds
                shapes.append(
                    f'<rect x="{left}" y="{y + i * bar}" width="{length:.0f}" height="{bar - 1}" '
                    f'fill="{colour}"/>'
                )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + width + 50}" height="{height}" '
            'font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
