#!/usr/bin/env python3
"""Times the gpt step on two ranks of one thread, beside PyTorch's DistributedDataParallel.

Run it with the Python that bench/install-peers sets up for PyTorch. All traffic stays on this machine.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import emit
import numpy as np
import workloads
from engines import PEER_ALLOCATOR, mpirun, settled, timed
from report import table
from safetensors.numpy import load_file

RANKS = 2
APART = "fulgurite, two processes that share nothing"
WAYS = {"shared memory": "self,vader", "TCP": "self,tcp"}


def part_of(rank: int) -> workloads.Workload:
    """All ranks have the same weights, and each has a whole batch of its own."""
    workload = workloads.gpt()
    workload.batch = {name: (tokens + 17 * rank) % 256 for name, tokens in workload.batch.items()}
    return workload


def peer_rank(folder: Path) -> None:
    import peer_torch
    import torch

    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    workload = part_of(rank)
    batch = {name: torch.from_numpy(array) for name, array in workload.batch.items()}

    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            for name, array in workload.weights.items():
                self.register_parameter(name, torch.nn.Parameter(torch.from_numpy(array)))

        def forward(self, inputs: workloads.Tensors) -> Any:
            return workload.loss(peer_torch.OPS, dict(self.named_parameters()) | inputs)

    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=RANKS)
    model = torch.nn.parallel.DistributedDataParallel(Model(), gradient_as_bucket_view=True)
    optimizer = peer_torch.make_optimizer(list(model.parameters()))

    def step() -> float:
        optimizer.zero_grad()
        loss = model(batch)
        loss.backward()
        optimizer.step()
        return loss.item()

    seconds, losses = timed(step, workload.steps)
    (folder / f"timings{rank}").write_text(json.dumps({"call_seconds": seconds, "loss": losses[-1]}))
    torch.distributed.destroy_process_group()


def launch(folder: Path, way: str, *command: object, environment: dict[str, str] | None = None) -> Any:
    """Gives what rank 0 timed."""
    subprocess.run(
        [*mpirun(RANKS, way), *map(str, command)],
        cwd=folder,
        env=os.environ | (environment or {}),
        check=True,
    )
    return json.loads((folder / "timings0").read_text())


def measure(folder: Path, fulgurite: Path, steps: int) -> dict[str, tuple[float, float]]:
    """The seconds of a step, and rank 0's last loss."""
    found = {}

    def ours(name: str, way: str, *options: object) -> None:
        files = ["--inputs", "in{rank}", "--outputs", "out{rank}", "--timings", "timings{rank}"]
        command = [fulgurite, "run", *options, "--threads", 1, "--repeat", steps, *files]
        if "--data-parallel" not in options:
            command = ["sh", "-c", shlex.join(map(str, command)).replace("{rank}", "'$OMPI_COMM_WORLD_RANK'")]
        seconds = launch(folder, way, *command)["call_seconds"]
        found[name] = settled(seconds), float(load_file(folder / "out0")["out0"].flat[0])

    ours(APART, "self", "step.fg")
    for name, way in WAYS.items():
        ours(f"fulgurite, {name}", way, "step.fg", "--data-parallel")
    environment = PEER_ALLOCATOR | {"GLOO_SOCKET_IFNAME": "lo"}
    peer = launch(folder, "self", sys.executable, Path(__file__).resolve(), "--peer", environment=environment)
    found["PyTorch DDP, gloo over TCP"] = settled(peer["call_seconds"]), peer["loss"]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder")
    parser.add_argument("--rounds", type=int, default=3, help="the best of them counts")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        peer_rank(Path.cwd())
        return

    with tempfile.TemporaryDirectory() as name:
        folder, workload = Path(name), workloads.gpt()
        for rank in range(RANKS):
            emit.write_step(part_of(rank), folder / "step.fg", folder / f"in{rank}")
        fulgurite = options.build.resolve() / "fulgurite"
        rounds = [measure(folder, fulgurite, workload.steps) for _ in range(options.rounds)]
    best = {engine: min(found[engine] for found in rounds) for engine in rounds[0]}
    if not np.isclose(best["fulgurite, TCP"][1], best["PyTorch DDP, gloo over TCP"][1], rtol=1e-3):
        raise SystemExit("the two do not train alike")

    rows = (
        [engine, f"{seconds / best[APART][0]:.2f}", f"{loss:.4f}"] for engine, (seconds, loss) in best.items()
    )
    print(table(["Engine", "Time of a step, relative", f"Rank 0's loss after {workload.steps} steps"], rows))

    gradient_bytes = sum(array.nbytes for array in workload.weights.values())
    sent = 2 * 7 / 8 * gradient_bytes  # a sum over n ranks sends all but an nth of the data, twice
    wire = ", ".join(f"{sent * 8 / gigabits / 1e6:.0f} ms at {gigabits} Gbit/s" for gigabits in (1, 10, 25))
    print(
        f"\nThe step has {gradient_bytes / 1e6:.1f} MB of gradients. By calculation, each of 8 ranks "
        f"would send {sent / 1e6:.1f} MB in a step, which takes\n{wire}."
    )


if __name__ == "__main__":
    main()
