"""Writes a workload as one .fg training step (forward, backward, AdamW) and its input file."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import workloads as w
from safetensors.numpy import save_file


class Value:
    def __init__(self, writer: Writer, name: str) -> None:
        self.writer, self.name = writer, name

    def __repr__(self) -> str:
        return self.name

    def __add__(self, other: object) -> Value:
        return self.writer.add(self, other)

    def __sub__(self, other: object) -> Value:
        return self.writer.sub(self, other)

    def __mul__(self, other: object) -> Value:
        return self.writer.mul(self, other)


class Writer:
    """Stands in for `ops`: every call becomes one line of the program."""

    def __init__(self, unrolled: bool) -> None:
        self.lines: list[str] = []
        self.unrolled = unrolled

    def call(self, op: str, count: int, *arguments: object, **keywords: object) -> list[Value]:
        results = [Value(self, f"t{len(self.lines)}_{i}") for i in range(count)]
        listed = ", ".join([*map(repr, arguments), *(f"{k}={v!r}" for k, v in keywords.items())])
        targets = ", ".join(map(repr, results)) + ("," if op in ("grad", "scan") and count == 1 else "")
        self.lines.append(f"{targets} = {op}({listed})")
        return results

    def __getattr__(self, op: str) -> Callable[..., Value]:
        return lambda *arguments, **keywords: self.call(op, 1, *arguments, **keywords)[0]

    def chunk(self, x: Value, count: int, dim: int) -> list[Value]:
        return self.call("chunk", count, x, count, dim)

    def unbind_n(self, x: Value, count: int) -> list[Value]:
        return self.call("unbind", count, x)

    def scan(
        self, body: Callable[..., Any], carries: list[Value], xs: list[Value], length: int
    ) -> list[Value]:
        if self.unrolled:
            slices, outputs = [self.unbind_n(x, length) for x in xs], []
            for step in range(length):
                results = body(*carries, *(each[step] for each in slices))
                carries = results[: len(carries)]
                outputs.append(results[len(carries) :])
            return [*carries, *(self.stack(list(column)) for column in zip(*outputs, strict=True))]
        start = len(self.lines)
        name = Value(self, f"body{start}")
        parameters = [Value(self, f"{name}_{i}") for i in range(len(carries) + len(xs))]
        self.lines.append(f"def {name}({', '.join(map(repr, parameters))}):")
        results = body(*parameters)
        self.lines.append(f"return {', '.join(map(repr, results))}")
        self.lines[start + 1 :] = [f"    {line}" for line in self.lines[start + 1 :]]
        return self.call("scan", len(results), name, carries, xs, length=length)

    def derivative(self, function: Callable[[Value], Any], x: Value) -> tuple[Value, Any]:
        y, extra = function(x)
        return self.grad(self.sum(y), [x], create_graph=True), extra


def adamw(weights: list[str], grads: list[Value]) -> list[str]:
    lines = [
        "add_(count, 1.0)",
        f"rate = {w.LEARNING_RATE} / (1.0 - {w.BETA1} ** count)",
        f"correction = sqrt(1.0 - {w.BETA2} ** count)",
    ]
    for p, g in zip(weights, grads, strict=True):
        lines += [
            f"lerp_({p}_mean, {g}, {1 - w.BETA1:.6g})",
            f"addcmul_(mul_({p}_variance, {w.BETA2}), {g}, {g}, value={1 - w.BETA2:.6g})",
            f"mul_({p}, {1 - w.LEARNING_RATE * w.WEIGHT_DECAY})",
            f"sub_({p}, rate * {p}_mean / (sqrt({p}_variance) / correction + {w.EPSILON}))",
        ]
    return lines


def write_step(workload: w.Workload, program: Path, inputs: Path, unrolled: bool = False) -> None:
    arrays = workload.batch | workload.weights | {"count": np.zeros((), np.float32)}
    arrays |= {
        f"{name}_{moment}": np.zeros_like(array)
        for name, array in workload.weights.items()
        for moment in ("mean", "variance")
    }
    writer = Writer(unrolled)
    values = {name: Value(writer, name) for name in workload.batch | workload.weights}
    loss = workload.loss(writer, values)
    grads = writer.call("grad", len(workload.weights), loss, [values[name] for name in workload.weights])

    def parameter(name: str, array: np.ndarray) -> str:
        flag = " requires_grad" if name in workload.weights or name in workload.differentiated else ""
        return f'    {name}: "{"f32" if array.dtype == np.float32 else "i64"}{list(array.shape)}{flag}",'

    program.write_text(
        "\n".join(
            [
                "def step(",
                *(parameter(name, array) for name, array in arrays.items()),
                "):",
                *(f"    {line}" for line in writer.lines),
                "    with no_grad():",
                *(f"        {line}" for line in adamw(list(workload.weights), grads)),
                f"    return detach({loss})",
                "",
            ]
        )
    )
    save_file(arrays, inputs)
