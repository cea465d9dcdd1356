"""Times the same training steps in fulgurite, PyTorch, torch.compile and JAX."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from pathlib import Path

import report
from engines import PEERS, Bench, Run, measure_machine

ALL = ["tiny", "mlp", "cnn", "lstm", "pinn", "gpt", "llama", "gpt2"]
CONTENDING = 1.3  # a peer that is this much slower than another takes no more turns


def check_loss(run: Run, eager: Run) -> None:
    """A step only counts if it trains: the loss must fall as PyTorch's does."""
    assert eager.first_loss is not None
    if not abs(run.last_loss - eager.last_loss) <= 0.02 * abs(eager.first_loss - eager.last_loss):
        raise RuntimeError(f"ends at loss {run.last_loss:.5f}, PyTorch at {eager.last_loss:.5f}")


def measure(bench: Bench, options: argparse.Namespace) -> report.Result:
    """Engines take turns, so drift in the machine's speed hits all alike; each keeps its best round.

    The first step and the memory are always those of the first round, in which every cache is empty.
    """
    best: dict[str, Run] = {}
    engines = ["eager", *(peer for peer in options.peers if peer != "eager"), "fulgurite", "alone"]
    steps = bench.emit()
    for _ in range(options.rounds):
        for engine in list(engines):
            try:
                if engine in PEERS:
                    run = bench.run_peer(engine, options.threads)
                else:
                    run = bench.run_fulgurite(steps, 1 if engine == "alone" else options.threads)
                check_loss(run, best.get("eager", run))
            except RuntimeError as error:
                if engine not in ("inductor", "jax"):
                    raise SystemExit(f"{bench.spec}: {engine} failed: {error}") from None
                print(f"{bench.spec}: {engine} failed: {error}", file=sys.stderr)
                engines.remove(engine)
                best.pop(engine, None)
                continue
            print(f"{bench.spec}: {engine} {run.step_seconds * 1e3:.3f} ms", file=sys.stderr)
            first = best.setdefault(engine, run)
            first.step_seconds = min(first.step_seconds, run.step_seconds)
        fastest = min(run.step_seconds for engine, run in best.items() if engine in PEERS)
        engines = [e for e in engines if e not in PEERS or best[e].step_seconds <= CONTENDING * fastest]
    return report.Result(
        bench.spec, best.pop("fulgurite"), best.pop("alone"), best, bench.product_operations()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", default=ALL, help="NAME, or NAME:key=value,... for other sizes"
    )
    parser.add_argument("--fulgurite", default="build/fulgurite", help="the executable")
    parser.add_argument(
        "--peers", type=lambda text: text.split(","), default=list(PEERS), help=",".join(PEERS)
    )
    parser.add_argument("--jax-python", default=sys.executable, help="if JAX lives in another environment")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the speed-ups in")
    parser.add_argument("--headline", type=Path, help="a file to write the README's summary in")
    parser.add_argument("--emit", type=Path, help="only write the first workload's program and inputs there")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    if options.emit:
        options.emit.mkdir(parents=True, exist_ok=True)
        Bench(options.workloads[0], options.emit, options.fulgurite, options.jax_python).emit()
        return

    results, peak = [], 0.0
    for spec in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            results.append(measure(Bench(spec, Path(folder), options.fulgurite, options.jax_python), options))
            peak = max(peak, measure_machine("peak", options.threads, Path(folder)))
    print(report.tables(results, peak, options.threads))
    if options.chart:
        options.chart.write_text(report.chart(results))
    if options.headline:
        options.headline.write_text(report.headline(results))


if __name__ == "__main__":
    main()
