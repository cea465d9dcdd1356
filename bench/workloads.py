"""The benchmark's models, written once against `ops`, which each engine supplies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
Tensors = dict[str, Any]  # of the engine


@dataclass
class Workload:
    weights: Arrays
    batch: Arrays
    loss: Callable[[Any, dict[str, Any]], Any]
    steps: int
    differentiated: tuple[str, ...] = ()  # batch entries that the loss itself differentiates by


class Initializer:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.weights: Arrays = {}

    def normal(self, *shape: int, scale: float = 1.0) -> np.ndarray:
        return self.random.standard_normal(shape, dtype=np.float32) * np.float32(scale)

    def labels(self, classes: int, *shape: int) -> np.ndarray:
        return self.random.integers(0, classes, shape)

    def matrix(self, name: str, *shape: int, scale: float | None = None) -> None:
        self.weights[f"{name}_w"] = self.normal(*shape, scale=scale or np.prod(shape[1:]) ** -0.5)

    def layer(self, name: str, *shape: int, scale: float | None = None) -> None:
        self.matrix(name, *shape, scale=scale)
        self.weights[f"{name}_b"] = np.zeros(shape[0], np.float32)

    def norm(self, name: str, width: int, bias: bool = True) -> None:
        self.weights[f"{name}_w"] = np.ones(width, np.float32)
        if bias:
            self.weights[f"{name}_b"] = np.zeros(width, np.float32)

    def stack(self, widths: list[int]) -> None:
        for i in range(len(widths) - 1):
            self.layer(f"fc{i}", widths[i + 1], widths[i])


def dense(ops: Any, t: Tensors, name: str, x: Any) -> Any:
    return ops.linear(x, t[f"{name}_w"], t.get(f"{name}_b"))


def normed(ops: Any, t: Tensors, name: str, x: Any, width: int) -> Any:
    return ops.layer_norm(x, [width], t[f"{name}_w"], t[f"{name}_b"])


def perceptron(ops: Any, t: Tensors, x: Any, layers: int, activation: Callable[[Any], Any]) -> Any:
    for i in range(layers - 1):
        x = activation(dense(ops, t, f"fc{i}", x))
    return dense(ops, t, f"fc{layers - 1}", x)


def tiny(widths: tuple[int, ...] = (32, 64, 64, 4), batch: int = 32) -> Workload:
    """A control policy: per-call overhead decides."""
    init = Initializer()
    init.stack(list(widths))

    def loss(ops: Any, t: Tensors) -> Any:
        return ops.mse_loss(perceptron(ops, t, t["x"], len(widths) - 1, ops.tanh), t["y"])

    return Workload(
        init.weights, {"x": init.normal(batch, widths[0]), "y": init.normal(batch, widths[-1])}, loss, 1500
    )


def mlp(widths: tuple[int, ...] = (784, 256, 128, 10), batch: int = 128) -> Workload:
    """The Fashion-MNIST classifier."""
    init = Initializer()
    init.stack(list(widths))

    def loss(ops: Any, t: Tensors) -> Any:
        return ops.cross_entropy(perceptron(ops, t, t["x"], len(widths) - 1, ops.relu), t["y"])

    return Workload(
        init.weights, {"x": init.normal(batch, widths[0]), "y": init.labels(widths[-1], batch)}, loss, 300
    )


def cnn(channels: tuple[int, ...] = (1, 32, 64), side: int = 28, batch: int = 64) -> Workload:
    """Two convolutions with pooling, then two linear layers."""
    init = Initializer()
    for i in range(2):
        init.layer(f"conv{i}", channels[i + 1], channels[i], 3, 3)
    init.stack([channels[2] * (side // 4) ** 2, 128, 10])

    def loss(ops: Any, t: Tensors) -> Any:
        x = t["x"]
        for i in range(2):
            x = ops.max_pool2d(ops.relu(ops.conv2d(x, t[f"conv{i}_w"], t[f"conv{i}_b"], padding=1)), 2)
        return ops.cross_entropy(perceptron(ops, t, ops.reshape(x, [batch, -1]), 2, ops.relu), t["y"])

    return Workload(
        init.weights,
        {"x": init.normal(batch, channels[0], side, side), "y": init.labels(10, batch)},
        loss,
        30,
    )


def lstm(length: int = 32, batch: int = 32, width: int = 128) -> Workload:
    """An unrolled LSTM with layer norm: a custom cell that no library kernel covers."""
    init = Initializer()
    init.matrix("input", 4 * width, width)
    init.matrix("hidden", 4 * width, width)
    init.norm("gates", 4 * width)
    init.layer("head", 10, width)

    def loss(ops: Any, t: Tensors) -> Any:
        h, c = t["h0"], t["c0"]
        for x in ops.unbind_n(dense(ops, t, "input", t["x"]), length):
            i, f, g, o = ops.chunk(normed(ops, t, "gates", x + dense(ops, t, "hidden", h), 4 * width), 4, -1)
            c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
            h = ops.sigmoid(o) * ops.tanh(c)
        return ops.cross_entropy(dense(ops, t, "head", h), t["y"])

    state = {name: init.normal(batch, width, scale=0.1) for name in ("h0", "c0")}
    return Workload(
        init.weights, {"x": init.normal(length, batch, width), "y": init.labels(10, batch), **state}, loss, 40
    )


def pinn(widths: tuple[int, ...] = (2, 64, 64, 64, 64, 1), points: int = 1024) -> Workload:
    """Burgers' equation: the loss holds first and second derivatives of the network."""
    init = Initializer()
    init.stack(list(widths))

    def loss(ops: Any, t: Tensors) -> Any:
        def solution(x: Any) -> Any:
            u = perceptron(ops, t, x, len(widths) - 1, ops.tanh)
            return u, u

        def slope(x: Any) -> Any:
            du, u = ops.derivative(solution, x)
            return ops.chunk(du, 2, -1)[0], (u, du)

        d2u, (u, du) = ops.derivative(slope, t["x"])
        u_x, u_t = ops.chunk(du, 2, -1)
        return ops.mse_loss(u_t + u * u_x - ops.chunk(d2u, 2, -1)[0] * 0.003, t["y"])

    return Workload(
        init.weights, {"x": init.normal(points, 2), "y": init.normal(points, 1)}, loss, 100, ("x",)
    )


def attend(
    ops: Any, qkv: Any, batch: int, length: int, heads: int, rotate: Callable[[Any], Any] = lambda x: x
) -> Any:
    q, k, v = (ops.transpose(ops.reshape(x, [batch, length, heads, -1]), 1, 2) for x in ops.chunk(qkv, 3, -1))
    mixed = ops.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
    return ops.reshape(ops.transpose(mixed, 1, 2), [batch, length, -1])


def gpt(
    layers: int = 4,
    width: int = 256,
    heads: int = 4,
    vocabulary: int = 256,
    batch: int = 8,
    length: int = 128,
    steps: int = 15,
) -> Workload:
    """A byte-level GPT."""
    init = Initializer()
    init.matrix("token", vocabulary, width, scale=0.02)
    init.matrix("position", length, width, scale=0.02)
    init.norm("final", width)
    for i in range(layers):
        init.norm(f"ln1_{i}", width)
        init.norm(f"ln2_{i}", width)
        for name, rows, columns in (("qkv", 3, 1), ("out", 1, 1), ("up", 4, 1), ("down", 1, 4)):
            init.layer(f"{name}{i}", rows * width, columns * width, scale=0.02)

    def loss(ops: Any, t: Tensors) -> Any:
        x = ops.embedding(t["x"], t["token_w"]) + t["position_w"]
        for i in range(layers):
            qkv = dense(ops, t, f"qkv{i}", normed(ops, t, f"ln1_{i}", x, width))
            x = x + dense(ops, t, f"out{i}", attend(ops, qkv, batch, length, heads))
            up = dense(ops, t, f"up{i}", normed(ops, t, f"ln2_{i}", x, width))
            x = x + dense(ops, t, f"down{i}", ops.gelu(up, approximate="tanh"))
        logits = dense(ops, t, "token", normed(ops, t, "final", x, width))
        return ops.cross_entropy(ops.reshape(logits, [-1, vocabulary]), t["y"])

    tokens = {"x": init.labels(vocabulary, batch, length), "y": init.labels(vocabulary, batch * length)}
    return Workload(init.weights, tokens, loss, steps)


def llama(
    layers: int = 2,
    width: int = 384,
    heads: int = 6,
    hidden: int = 1024,
    vocabulary: int = 4096,
    batch: int = 2,
    length: int = 512,
) -> Workload:
    """RMS norm, rotary positions and SwiGLU, on a longer sequence."""
    init = Initializer()
    init.matrix("token", vocabulary, width, scale=0.02)
    init.matrix("head", vocabulary, width, scale=0.02)
    init.norm("final", width, bias=False)
    shapes = {
        "qkv": (3 * width, width),
        "out": (width, width),
        "gate": (hidden, width),
        "up": (hidden, width),
        "down": (width, hidden),
    }
    for i in range(layers):
        init.norm(f"ln1_{i}", width, bias=False)
        init.norm(f"ln2_{i}", width, bias=False)
        for name, shape in shapes.items():
            init.matrix(f"{name}{i}", *shape, scale=0.02)

    def loss(ops: Any, t: Tensors) -> Any:
        def rms(name: str, x: Any) -> Any:
            return ops.rms_norm(x, [width], t[f"{name}_w"], 1e-5)

        def rotate(x: Any) -> Any:
            low, high = ops.chunk(x, 2, -1)
            return ops.cat([low * t["cosine"] - high * t["sine"], high * t["cosine"] + low * t["sine"]], -1)

        x = ops.embedding(t["x"], t["token_w"])
        for i in range(layers):
            qkv = dense(ops, t, f"qkv{i}", rms(f"ln1_{i}", x))
            x = x + dense(ops, t, f"out{i}", attend(ops, qkv, batch, length, heads, rotate))
            h = rms(f"ln2_{i}", x)
            x = x + dense(
                ops, t, f"down{i}", ops.silu(dense(ops, t, f"gate{i}", h)) * dense(ops, t, f"up{i}", h)
            )
        logits = dense(ops, t, "head", rms("final", x))
        return ops.cross_entropy(ops.reshape(logits, [-1, vocabulary]), t["y"])

    half = width // heads // 2
    angles = np.outer(np.arange(length), 10000.0 ** (-np.arange(half) / half)).astype(np.float32)
    data = {
        "x": init.labels(vocabulary, batch, length),
        "y": init.labels(vocabulary, batch * length),
        "cosine": np.cos(angles),
        "sine": np.sin(angles),
    }
    return Workload(init.weights, data, loss, 10)


def gpt2() -> Workload:
    """GPT-2 124M at llm.c's CPU batch size."""
    return gpt(layers=12, width=768, heads=12, vocabulary=50257, batch=4, length=64, steps=6)


# These are long loops, which bench/loops.py times.


def pendulum(length: int = 1000, batch: int = 1, width: int = 32) -> Workload:
    """Back-propagation through a simulation: a policy steers damped pendulums."""
    init = Initializer()
    init.stack([2, width, 1])

    def loss(ops: Any, t: Tensors) -> Any:
        def advance(angle: Any, spin: Any, cost: Any) -> Any:
            torque = perceptron(ops, t, ops.cat([angle, spin], -1), 2, ops.tanh) * 0.1
            spin = spin + (torque - ops.sin(angle) * 4.0 - spin * 0.5) * 0.01
            angle = angle + spin * 0.01
            miss = angle - 0.3
            return angle, spin, cost + miss * miss + torque * torque * 0.01

        return ops.mean(ops.scan(advance, [t["angle"], t["spin"], t["cost"]], [], length)[2]) * (1 / length)

    start = {"angle": init.normal(batch, 1, scale=0.5), "spin": init.normal(batch, 1, scale=0.5)}
    return Workload(init.weights, start | {"cost": np.zeros((batch, 1), np.float32)}, loss, 20)


def swarm() -> Workload:
    """The same on many pendulums at once."""
    return pendulum(length=300, batch=256)


def gru(length: int = 2048, batch: int = 8, width: int = 32) -> Workload:
    """A small recurrent network over raw audio, as amplifier models are."""
    init = Initializer()
    init.layer("input", 3 * width, 1)
    init.layer("hidden", 3 * width, width)
    init.layer("head", 1, width)

    def loss(ops: Any, t: Tensors) -> Any:
        def cell(h: Any, x: Any) -> Any:
            given, kept = (ops.chunk(dense(ops, t, *pair), 3, -1) for pair in (("input", x), ("hidden", h)))
            candidate = ops.tanh(given[2] + ops.sigmoid(given[0] + kept[0]) * kept[2])
            h = candidate + ops.sigmoid(given[1] + kept[1]) * (h - candidate)
            return h, h

        return ops.mse_loss(dense(ops, t, "head", ops.scan(cell, [t["h0"]], [t["x"]], length)[1]), t["y"])

    x = init.normal(length, batch, 1)
    return Workload(
        init.weights, {"x": x, "y": np.tanh(2 * x), "h0": init.normal(batch, width, scale=0.1)}, loss, 10
    )


def ode(length: int = 50, batch: int = 64, state: int = 8, width: int = 64) -> Workload:
    """A neural differential equation, by Runge-Kutta steps."""
    init = Initializer()
    init.stack([state, width, state])

    def loss(ops: Any, t: Tensors) -> Any:
        def slope(x: Any) -> Any:
            return perceptron(ops, t, x, 2, ops.tanh) * (1 / length)

        def advance(x: Any) -> Any:
            a = slope(x)
            b = slope(x + a * 0.5)
            c = slope(x + b * 0.5)
            return (x + (a + (b + c) * 2.0 + slope(x + c)) * (1 / 6),)

        return ops.mse_loss(ops.scan(advance, [t["x"]], [], length)[0], t["y"])

    return Workload(init.weights, {"x": init.normal(batch, state), "y": init.normal(batch, state)}, loss, 30)


def kalman(length: int = 500, state: int = 6, seen: int = 3) -> Workload:
    """Fitting a linear state-space model by its likelihood: small products and solves at each step."""
    init = Initializer()
    init.matrix("motion", state, state, scale=0.2)
    init.matrix("sensor", seen, state)

    def loss(ops: Any, t: Tensors) -> Any:
        def sandwich(matrix: Any, covariance: Any) -> Any:
            return ops.matmul(ops.matmul(matrix, covariance), ops.transpose(matrix, 0, 1))

        def update(mean: Any, covariance: Any, y: Any) -> Any:
            mean = ops.matmul(t["motion_w"], mean)
            covariance = sandwich(t["motion_w"], covariance) + t["drift"]
            spread = sandwich(t["sensor_w"], covariance) + t["noise"]
            surprise = y - ops.matmul(t["sensor_w"], mean)
            cross = ops.matmul(t["sensor_w"], covariance)
            gain = ops.transpose(ops.linalg_solve(spread, cross), 0, 1)
            misfit = ops.sum(surprise * ops.linalg_solve(spread, surprise)) * 0.5
            size = ops.sum(ops.log(ops.diagonal(ops.linalg_cholesky(spread))))
            return mean + ops.matmul(gain, surprise), covariance - ops.matmul(gain, cross), misfit + size

        return ops.mean(ops.scan(update, [t["start"], t["drift"]], [t["y"]], length)[2])

    data = {
        "y": init.normal(length, seen, 1),
        "start": init.normal(state, 1),
        "drift": np.eye(state, dtype=np.float32),
        "noise": np.eye(seen, dtype=np.float32),
    }
    return Workload(init.weights, data, loss, 15)


def sinkhorn(length: int = 100, points: int = 192, width: int = 16) -> Workload:
    """An optimal-transport loss, differentiated through its iterations."""
    init = Initializer()
    init.layer("map", width, width)

    def loss(ops: Any, t: Tensors) -> Any:
        affinity = ops.matmul(dense(ops, t, "map", t["x"]), t["y"]) * 0.3

        def balance(rows: Any, columns: Any) -> Any:
            rows = ops.logsumexp(affinity - columns, 1, keepdim=True)
            return rows, ops.logsumexp(affinity - rows, 0, keepdim=True)

        rows, columns = ops.scan(balance, [t["rows"], t["columns"]], [], length)
        return ops.sum(ops.exp(affinity - rows - columns) * affinity) * (-1 / points)

    data = {
        "x": init.normal(points, width),
        "y": init.normal(width, points),
        "rows": np.zeros((points, 1), np.float32),
        "columns": np.zeros((1, points), np.float32),
    }
    return Workload(init.weights, data, loss, 15)


WORKLOADS: dict[str, Callable[..., Workload]] = {
    w.__name__: w
    for w in (tiny, mlp, cnn, lstm, pinn, gpt, llama, gpt2, pendulum, swarm, gru, ode, kalman, sinkhorn)
}

# Every engine takes the same AdamW step.
LEARNING_RATE, BETA1, BETA2, EPSILON, WEIGHT_DECAY = 1e-4, 0.9, 0.999, 1e-8, 0.01
