"""Runs one workload in one engine, each time in a process of its own, and measures it."""

from __future__ import annotations

import ast
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PEERS = {"eager": "PyTorch", "inductor": "torch.compile", "jax": "JAX"}
# Peers keep freed memory, as under a tuned allocator: page faults would cost them up to 30%.
PEER_ALLOCATOR = {"GLIBC_TUNABLES": f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={2**34}"}


@dataclass
class Run:
    first_seconds: float  # to trace, compile and take the first step, with empty caches
    step_seconds: float
    peak_megabytes: float
    first_loss: float | None
    last_loss: float


def timed(step: Callable[[], float], count: int) -> tuple[list[float], list[float]]:
    """The seconds and the loss of each of `count` steps."""
    seconds, losses = [], []
    for _ in range(count):
        start = time.perf_counter()
        losses.append(step())
        seconds.append(time.perf_counter() - start)
    return seconds, losses


def settled(seconds: list[float]) -> float:
    return statistics.median(seconds[max(2, len(seconds) // 5) :])


def spawn(command: list[object], environment: dict[str, str]) -> tuple[str, float]:
    """Returns all that the command printed, and its peak memory in megabytes."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, env=os.environ | environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        printed = output.read().strip()
    if status:
        raise RuntimeError((printed or f"wait status {status}").splitlines()[-1][:150])
    return printed, usage.ru_maxrss / 1024


def measure_machine(name: str, threads: int, folder: Path) -> float:
    """The rate that peak.c or bandwidth.c finds for these cores."""
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
    subprocess.run(["cc", *flags, Path(__file__).with_name(f"{name}.c"), "-o", folder / name], check=True)
    return float(subprocess.check_output([folder / name, str(threads)]))


def mpirun(ranks: int, transports: str) -> list[str]:
    """The words that start a job whose traffic all stays on this machine."""
    settings = {"pml": "ob1", "btl": transports, "btl_tcp_if_include": "lo", "oob_tcp_if_include": "lo"}
    mca = [word for setting in settings.items() for word in ("--mca", *setting)]
    return ["mpirun", "--allow-run-as-root", "-n", str(ranks), *mca]


@dataclass
class Bench:
    """One workload, such as `gpt` or `gpt:width=192,heads=3`, and a folder for its files."""

    spec: str
    folder: Path
    fulgurite: str
    jax_python: str

    def child(self, role: str, threads: int, environment: dict[str, str]) -> tuple[Any, float]:
        """All array work happens in children, because a child's peak memory starts from its parent's."""
        python = self.jax_python if role == "jax" else sys.executable
        spawned = spawn([python, __file__, role, self.spec, threads, self.folder], environment)
        return json.loads((self.folder / "child.json").read_text()), spawned[1]

    def emit(self, unrolled: bool = False) -> int:
        """Writes step.fg and in.safetensors, and returns how many steps to take."""
        return int(self.child("unroll" if unrolled else "emit", 1, {})[0])

    def run_peer(self, peer: str, threads: int) -> Run:
        """Only the first run has empty caches, since torch.compile takes most of the benchmark's time."""
        cache = {"TORCHINDUCTOR_CACHE_DIR": str(self.folder / "inductor")}
        (seconds, losses), peak = self.child(peer, threads, cache | PEER_ALLOCATOR)
        return Run(seconds[0], settled(seconds), peak, losses[0], losses[-1])

    def command(self, *options: object) -> tuple[str, float]:
        files = ["--inputs", self.folder / "in.safetensors", "--outputs", self.folder / "out.safetensors"]
        cache = {"FULGURITE_CACHE_DIR": tempfile.mkdtemp(dir=self.folder)}
        return spawn([self.fulgurite, "run", self.folder / "step.fg", *files, *options], cache)

    def run_fulgurite(self, steps: int, threads: int) -> Run:
        from safetensors import safe_open

        _, peak = self.command(
            "--repeat", steps, "--threads", threads, "--timings", self.folder / "timings.json"
        )
        timings = json.loads((self.folder / "timings.json").read_text())
        calls = timings["call_seconds"]
        with safe_open(self.folder / "out.safetensors", "np") as file:
            loss = float(file.get_tensor("out0"))
        return Run(timings["compile_seconds"] + calls[0], settled(calls), peak, None, loss)

    def product_operations(self) -> float:
        """The arithmetic of the matrix products that fulgurite runs in a step, from its profile."""
        rows = [line.split() for line in self.command("--profile", "--threads", 1)[0].splitlines()]
        return sum(1e3 * float(r[0]) * float(r[2]) for r in rows if r[5:6] == ["product"])


def perform(role: str, spec: str, threads: int, folder: Path) -> object:
    import workloads

    name, _, arguments = spec.partition(":")
    call = ast.parse(f"f({arguments})", mode="eval").body
    assert isinstance(call, ast.Call)
    workload = workloads.WORKLOADS[name](**{str(k.arg): ast.literal_eval(k.value) for k in call.keywords})
    if role in ("emit", "unroll"):
        import emit

        emit.write_step(workload, folder / "step.fg", folder / "in.safetensors", role == "unroll")
        return workload.steps
    if role == "jax":
        import peer_jax

        step = peer_jax.make_step(workload)
    else:
        import peer_torch

        step = peer_torch.make_step(workload, role == "inductor", threads)
    return timed(step, workload.steps)


if __name__ == "__main__":
    role, spec, threads, folder = sys.argv[1:]
    Path(folder, "child.json").write_text(json.dumps(perform(role, spec, int(threads), Path(folder))))
