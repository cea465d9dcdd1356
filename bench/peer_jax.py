"""A training step in JAX: one jit over forward, backward and AdamW, with donated state."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import workloads as w


def linear(x: Any, weight: Any, bias: Any) -> Any:
    return x @ weight.T if bias is None else x @ weight.T + bias


def layer_norm(x: Any, shape: list[int], weight: Any, bias: Any) -> Any:
    return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def conv2d(x: Any, weight: Any, bias: Any, padding: int) -> Any:
    return jax.lax.conv(x, weight, (1, 1), [(padding, padding)] * 2) + bias[:, None, None]


def max_pool2d(x: Any, size: int) -> Any:
    window = (1, 1, size, size)
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")


def attention(q: Any, k: Any, v: Any, is_causal: bool) -> Any:
    return jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in (q, k, v)), is_causal=is_causal).swapaxes(
        1, 2
    )


def derivative(function: Callable[[Any], Any], x: Any) -> Any:
    def total(x: Any) -> Any:
        y, extra = function(x)
        return y.sum(), extra

    return jax.grad(total, has_aux=True)(x)


def scan(body: Callable[..., Any], carries: list[Any], xs: list[Any], length: int) -> Any:
    def step(carried: Any, sliced: Any) -> Any:
        results = body(*carried, *sliced)
        return tuple(results[: len(carries)]), tuple(results[len(carries) :])

    last, stacked = jax.lax.scan(step, tuple(carries), tuple(xs), length)
    return *last, *stacked


OPS = SimpleNamespace(
    **{name: getattr(jnp, name) for name in ["sin", "exp", "log", "sum", "mean", "matmul", "diagonal"]},
    scan=scan,
    linalg_solve=jnp.linalg.solve,
    linalg_cholesky=jnp.linalg.cholesky,
    logsumexp=lambda x, dim, keepdim: jax.nn.logsumexp(x, dim, keepdims=keepdim),
    linear=linear,
    layer_norm=layer_norm,
    conv2d=conv2d,
    max_pool2d=max_pool2d,
    derivative=derivative,
    scaled_dot_product_attention=attention,
    relu=jax.nn.relu,
    silu=jax.nn.silu,
    sigmoid=jax.nn.sigmoid,
    tanh=jnp.tanh,
    reshape=jnp.reshape,
    transpose=jnp.swapaxes,
    chunk=jnp.split,
    cat=jnp.concatenate,
    unbind_n=lambda x, count: jnp.unstack(x),
    gelu=lambda x, approximate: jax.nn.gelu(x, approximate=True),
    rms_norm=lambda x, shape, weight, eps: x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + eps) * weight,
    embedding=lambda ids, table: table[ids],
    mse_loss=lambda x, y: ((x - y) ** 2).mean(),
    cross_entropy=lambda x, y: -jnp.take_along_axis(jax.nn.log_softmax(x), y[:, None], 1).mean(),
)


def make_step(workload: w.Workload) -> Callable[[], Any]:
    batch = {name: jnp.asarray(array) for name, array in workload.batch.items()}
    weights = {name: jnp.array(workload.weights.pop(name)) for name in list(workload.weights)}
    state = (
        weights,
        jax.tree.map(jnp.zeros_like, weights),
        jax.tree.map(jnp.zeros_like, weights),
        jnp.float32(0),
    )

    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, batch: Any) -> Any:
        weights, mean, variance, count = state
        loss, grads = jax.value_and_grad(lambda p: workload.loss(OPS, p | batch))(weights)
        count += 1
        rate, correction = w.LEARNING_RATE / (1 - w.BETA1**count), jnp.sqrt(1 - w.BETA2**count)
        mean = jax.tree.map(lambda m, g: m + (1 - w.BETA1) * (g - m), mean, grads)
        variance = jax.tree.map(lambda v, g: w.BETA2 * v + (1 - w.BETA2) * g * g, variance, grads)
        weights = jax.tree.map(
            lambda p, m, v: (
                p * (1 - w.LEARNING_RATE * w.WEIGHT_DECAY) - rate * m / (jnp.sqrt(v) / correction + w.EPSILON)
            ),
            weights,
            mean,
            variance,
        )
        return (weights, mean, variance, count), loss

    def step() -> float:
        nonlocal state
        state, loss = update(state, batch)
        return float(loss)

    return step
