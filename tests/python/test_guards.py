"""Nothing goes stale, nothing is traced again without need, and what cannot be compiled says so."""

import functools
import random
import types
from typing import Any

import fulgurite
import numpy
import pytest
import torch
from support import check, doubles, line_of
from torch import Tensor, nn
from torch.testing import assert_close

SCALE, epoch = 2.0, 0


def scaled(x: Tensor) -> Tensor:
    return x * SCALE


def test_each_kind_of_tensor_is_traced_once(traced: pytest.LogCaptureFixture) -> None:
    compiled = fulgurite.jit(lambda x: x.cos())
    kinds = [
        torch.ones(2, 3),
        torch.ones(4, 3),
        torch.ones(3, 2).t(),
        torch.ones(2, 3).double(),
        doubles(2, 3),
    ]
    for x in [*kinds, doubles(2, 3) * 2] * 2:
        y = compiled(x)
        assert_close(y, x.cos())
        assert y.requires_grad == x.requires_grad
    assert len(traced.messages) == len(kinds)


def test_python_arguments() -> None:
    def function(x: Tensor, k: Any, activation: Any = torch.neg) -> Any:
        return activation(x * k).reciprocal()

    compiled, x = fulgurite.jit(function), torch.arange(1, 3)
    for k in (1, 1.0, True, 0.0, -0.0, torch.tensor(3)):
        assert_close(compiled(x, k), function(x, k))
    for offset in (1, 2):
        assert_close(compiled(x, 2, lambda y: y + offset), 1 / (x * 2 + offset))  # noqa: B023


def test_the_order_of_a_dict() -> None:
    compiled, a, b = (
        fulgurite.jit(lambda parts: torch.cat(list(parts.values()))),
        torch.ones(1),
        torch.zeros(1),
    )
    assert compiled({"a": a, "b": b}).tolist() == [1, 0]
    assert compiled({"b": b, "a": a}).tolist() == [0, 1]


def test_modes() -> None:
    model, x = nn.Linear(3, 2), torch.randn(4, 3)
    compiled = fulgurite.jit(model)
    for mode in (
        torch.enable_grad,
        torch.no_grad,
        torch.inference_mode,
        functools.partial(torch.autocast, "cpu"),
    ):
        with mode():
            got, expected = compiled(x), model(x)
        assert (got.requires_grad, got.dtype) == (expected.requires_grad, expected.dtype)
    model.requires_grad_(False)
    assert not compiled(x).requires_grad


def test_the_default_dtype() -> None:
    def function(x: Tensor) -> Any:
        return x / 3, torch.linspace(0, 1, 7), torch.tensor(0.1), torch.where(x > 0, 1.0, 2.0), x.float()

    compiled, x = fulgurite.jit(function), torch.arange(3)
    compiled(x)
    torch.set_default_dtype(torch.float64)
    try:
        assert_close(compiled(x), function(x), atol=1e-15, rtol=0)
    finally:
        torch.set_default_dtype(torch.float32)


class Model(nn.Module):
    shift = 0.0

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(3, 3), nn.LeakyReLU()])
        self.config = types.SimpleNamespace(doubles=False, unused=0)
        self.table = torch.ones(3)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
        return scaled(x * 2 if self.config.doubles else x) * self.table + self.shift + self.training


CHANGES = {
    "eval": lambda model: model.eval(),
    "parameter": lambda model: setattr(model.layers[0], "weight", nn.Parameter(torch.randn(3, 3))),
    "data": lambda model: setattr(model.layers[0].weight, "data", torch.randn(3, 3)),
    "no bias": lambda model: setattr(model.layers[0], "bias", None),
    "submodule": lambda model: model.layers.__setitem__(1, nn.Tanh()),
    "longer": lambda model: model.layers.append(nn.Tanh()),
    "setting": lambda model: setattr(model.layers[1], "negative_slope", 0.5),
    "config": lambda model: setattr(model.config, "doubles", True),
    "tensor attribute": lambda model: setattr(model, "table", torch.randn(3)),
    "hidden class attribute": lambda model: setattr(model, "shift", 1.0),
    "hook": lambda model: model.layers[0].register_forward_hook(lambda module, x, y: y + 1),
    "loaded": lambda model: model.load_state_dict(Model().state_dict(), assign=True),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_a_model_is_noticed(change: str) -> None:
    model, x = Model(), torch.randn(8, 3)
    functions = fulgurite.jit(model), fulgurite.jit(lambda x: model(x))
    before = [function(x) for function in functions]
    CHANGES[change](model)
    assert not torch.allclose(model(x), before[0])
    for function in functions:
        assert_close(function(x), model(x))


def test_globals_classes_and_closures(monkeypatch: pytest.MonkeyPatch) -> None:
    model, x, offset = Model(), torch.randn(2, 3), 1

    @torch.no_grad()
    def function(x: Tensor) -> Any:
        return model(x) + offset

    compiled = fulgurite.jit(function)
    compiled(x)
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert_close(compiled(x), function(x))
    monkeypatch.setattr(Model, "shift", 3.0)
    assert_close(compiled(x), function(x))
    offset, model = 2, Model()
    assert_close(compiled(x), function(x))


def test_attributes_that_the_code_does_not_spell_out() -> None:
    options, table, x = (
        types.SimpleNamespace(negative_slope=0.5),
        types.SimpleNamespace(row1=1),
        -torch.ones(1),
    )
    spread = fulgurite.jit(lambda x: nn.functional.leaky_relu(x, **vars(options)))
    numbered = fulgurite.jit(lambda x, number: x * getattr(table, f"row{number}"))
    for factor in (2.0, 3.0):
        options.negative_slope = table.row1 = factor
        assert spread(x) == numbered(x, 1) == -factor


def test_what_is_not_read_is_not_guarded(
    traced: pytest.LogCaptureFixture, monkeypatch: pytest.MonkeyPatch
) -> None:
    model, calls, count = Model(), [], 0

    def function(x: Tensor) -> Any:
        nonlocal count
        count += 1
        calls.append("traced")
        return model(x)

    compiled = fulgurite.jit(function)
    for step in range(3):
        model.config.unused = step
        monkeypatch.setitem(globals(), "epoch", step)
        model.layers[0].weight = nn.Parameter(torch.randn(3, 3))
        compiled(torch.randn(2, 3))
    assert (traced.messages, calls, count) == ([], ["traced"], 1)


def test_stores_are_repeated() -> None:
    class Memory(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.state: Tensor | None = None
            self.seen: list[Tensor] = []
            self.steps = 0

        def forward(self, x: Tensor) -> Tensor:
            self.eval()
            self.steps += 1
            self.state = x if self.state is None else self.state * 0.5 + x
            self.seen.append(x.sum())
            return self.state * self.steps

    model, twin = Memory(), Memory()
    compiled = fulgurite.jit(model)
    for x in torch.randn(4, 3):
        assert_close(compiled(x), twin(x))
    assert_close((model.state, model.seen, model.steps, model.training), (twin.state, twin.seen, 4, False))


def test_a_hook_can_keep_activations() -> None:
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    kept: dict[str, Tensor] = {}
    model[0].register_forward_hook(lambda module, x, y: kept.update(hidden=y))
    compiled = fulgurite.jit(model)
    for x in torch.randn(3, 2):
        assert_close(compiled(x), kept["hidden"].tanh())


def test_many_traces_bring_one_warning() -> None:
    compiled = fulgurite.jit(lambda x, copies: torch.cat([x] * copies))
    with pytest.warns(UserWarning, match="`copies` changed") as caught:
        for copies in range(1, 12):
            assert len(compiled(torch.ones(1), copies)) == copies
    assert len(caught) == 1


def test_constants_can_be_read_and_cached() -> None:
    table = functools.cache(lambda size: torch.arange(size) / size)

    def function(x: Tensor) -> Any:
        mask = torch.zeros(4, dtype=torch.bool)
        mask[::2] = True
        return x[mask] * int(mask.sum()), x * torch.hann_window(4) + table(4), mask.tolist()

    x = torch.randn(4)
    for run in (fulgurite.jit(function), fulgurite.jit(function), function):
        assert_close(run(x), (x[::2] * 2, x * torch.hann_window(4) + torch.arange(4) / 4, [True, False] * 2))


def test_a_constant_that_is_written_to_is_one_no_more() -> None:
    def function(x: Tensor) -> Any:
        total = torch.zeros(2)
        total[0].add_(x.sum())
        return total.sum().item()

    compiled = fulgurite.jit(function)
    assert [compiled(torch.full((2,), each)) for each in (1.0, 2.0)] == [2, 4]


def test_numpy_arrays_are_guarded_by_their_elements() -> None:
    table, x = numpy.ones(2), torch.ones(2)
    compiled = fulgurite.jit(lambda x: x * torch.from_numpy(table) * table[0])
    compiled(x)
    table *= 3
    assert compiled(x).tolist() == [9, 9]


def test_legacy_factories_start_afresh() -> None:
    def function(x: Tensor) -> Any:
        return torch.Tensor([1, 2]).add_(x), torch.FloatTensor(2).zero_().add_(x)

    compiled = fulgurite.jit(function)
    for x in torch.randn(2, 2):
        assert_close(compiled(x), function(x))


REFUSED = [
    (lambda x: x if x.sum() > 0 else -x, "torch.where"),
    (lambda x: x.sum().item(), "return the tensor"),
    (lambda x: x.tolist(), "return the tensor"),
    (lambda x: x.long().bincount(), "Give the size"),
    (lambda x: x[range(len(x[x > 0]))], "depends on data"),
    (lambda x: torch.linalg.ldl_factor(x.diag()), "ldl_factor.*torch.compile"),
    (lambda x: x + torch.poisson(torch.ones(3)), "poisson"),
    (lambda x: torch.randn(3, generator=torch.Generator()), "generator"),
    (lambda x: x.to(torch.uint16), "uint16"),
    (lambda x: torch.func.functionalize(torch.sin)(x), "torch.func"),
]


@pytest.mark.parametrize(("function", "advice"), REFUSED)
def test_a_refusal_cites_the_line_and_says_what_to_do(function: Any, advice: str) -> None:
    with pytest.raises(fulgurite.TraceError, match=f"{line_of(function, 0)}.*{advice}"):
        fulgurite.jit(function, strict=True)(torch.randn(3))


def test_other_refusals() -> None:
    with pytest.raises(fulgurite.TraceError, match="Python's random"):
        fulgurite.jit(lambda x: x * random.random())(torch.ones(1))
    generator, batches = numpy.random.default_rng(0), iter(torch.ones(3))
    with pytest.raises(fulgurite.TraceError, match="draws from `generator`"):
        fulgurite.jit(lambda x: x * generator.random())(torch.ones(1))
    with pytest.raises(fulgurite.TraceError, match="draws from `batches`"):
        fulgurite.jit(lambda: next(batches) * 2)()
    with pytest.raises(fulgurite.TraceError, match="uint16"):
        fulgurite.jit(lambda x: x * 2)(torch.ones(1, dtype=torch.uint16))
    with pytest.raises(fulgurite.TraceError, match="lazy"):
        fulgurite.jit(nn.LazyLinear(2))(torch.ones(1))
    with pytest.raises(TypeError, match="function or a module"):
        fulgurite.jit(3)  # type: ignore[call-overload]


def test_a_failed_trace_leaves_nothing_behind() -> None:
    model = Model()

    def function(x: Tensor) -> Any:
        model.table = x * 2
        return x @ x

    table = model.table
    with pytest.raises(RuntimeError, match=line_of(function, 2) + " matmul"):
        fulgurite.jit(function)(torch.ones(2, 3))
    assert model.table is table
    check(model.double(), doubles(2, 3))
