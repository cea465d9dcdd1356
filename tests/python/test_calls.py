"""What crosses a call: containers, memory, flags, views and history."""

import collections
import copy
import dataclasses
import gc
import pickle
import sys
import threading
import weakref
from typing import Any

import fulgurite
import pytest
import torch
from support import assert_same_state, check, doubles, line_of
from torch import Tensor, nn
from torch.testing import assert_close

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True, slots=True)
class Batch:
    x: Tensor
    scale: float


def test_nested_containers_and_keywords() -> None:
    def function(parts: dict[str, Any], *, pair: Pair, power: int = 1) -> Any:
        return {"sum": parts["a"] + parts["b"][1], "rest": [Pair(pair.first**power, None), (3, pair.second)]}

    check(function, {"a": doubles(3), "b": [None, doubles(3)]}, pair=Pair(doubles(2), doubles(1)), power=2)


def test_objects_cross_in_both_directions() -> None:
    compiled = fulgurite.jit(lambda batch: Batch(batch.x * batch.scale, 1.0))
    for scale in (2.0, 2.0, 3.0):
        x = torch.randn(3)
        made = compiled(Batch(x, scale))
        assert (type(made), made.scale) == (Batch, 1.0)
        assert_close(made.x, x * scale)


def test_each_call_gets_containers_of_its_own() -> None:
    compiled: Any = fulgurite.jit(lambda x: (x + 1, [0]))
    compiled(torch.ones(1))[1].append(1)
    assert compiled(torch.ones(1))[1] == [0]


@pytest.mark.parametrize(
    "dtype",
    [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.half, torch.bfloat16, torch.double],
)
def test_dtypes_are_kept(dtype: torch.dtype) -> None:
    check(lambda x: x + x, torch.arange(6).to(dtype))


def test_strides_are_kept_and_nothing_is_copied() -> None:
    base = torch.randn(6, 8)
    x, before = base[1:, ::2].t(), base.clone()

    def function(x: Tensor) -> Any:
        return x.mul_(2), x[1:], x.stride(), x.sin()

    same, view, strides, fresh = fulgurite.jit(function)(x)
    assert same is x
    assert strides == x.stride()
    assert (view.data_ptr(), view.stride()) == (x[1:].data_ptr(), x.stride())
    assert fresh.stride() == x.sin().stride()
    before[1:, ::2] *= 2
    assert_close(base, before)


def test_flags_inside_and_after() -> None:
    def function(x: Tensor, y: Tensor) -> Any:
        with torch.no_grad():
            plain = x * 2
        made = torch.ones(2, dtype=torch.float64, requires_grad=True)
        seen = [
            (each.requires_grad, each.is_leaf, each.grad_fn is None) for each in (x, y, plain, x * y, made)
        ]
        return x * y * made, plain, x.detach(), made, x > 0, seen

    check(function, doubles(2), torch.randn(2))


def test_results_chain_with_eager_code() -> None:
    compiled, x = fulgurite.jit(lambda h: (h.tanh(), h * h)), doubles(4)
    first, second = compiled(x * 3)
    assert first.grad_fn is not None
    found = torch.autograd.grad(compiled(first)[1].sum(), x)
    assert_close(found, torch.autograd.grad((x * 3).tanh().square().sum(), x))
    assert second.requires_grad


def test_second_derivatives_through_a_call() -> None:
    compiled = fulgurite.jit(lambda x, w: (x @ w).tanh().square())
    assert torch.autograd.gradgradcheck(compiled, (doubles(2, 3), doubles(3, 2)))


def test_views_among_results_share_memory_and_history() -> None:
    def function(x: Tensor) -> Any:
        y = x * 2
        return y, y[0], y.t(), y, *x.exp().chunk(2)

    y, row, _, again, *_ = check(function, doubles(2, 3))
    assert again is y
    assert row._base is y


def test_a_write_gives_an_input_new_history() -> None:
    def run(function: Any) -> Any:
        torch.manual_seed(1)
        x, w = doubles(3), doubles(3)
        h = x * 2
        function(h, w)
        return h, torch.autograd.grad(h.square().sum(), (x, w))

    def scale(h: Tensor, w: Tensor) -> None:
        h[1:] += w[1:].exp()

    assert_close(run(fulgurite.jit(scale)), run(scale))


def test_a_write_to_a_leaf_is_refused_at_its_line() -> None:
    def function(w: Tensor) -> None:
        w += 1

    w = doubles(2)
    before = w.clone()
    with pytest.raises(RuntimeError, match=line_of(function, 1) + ".*leaf"):
        fulgurite.jit(function)(w)
    assert_close(w, before)


def test_backward_notices_writes_from_either_side() -> None:
    x, w = doubles(3), torch.randn(3, dtype=torch.float64)
    eager, compiled = (x * w).sum(), fulgurite.jit(lambda x, w: (x * w).sum())(x, w)
    fulgurite.jit(lambda w: w.add_(1))(w)
    for loss in (eager, compiled):
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


def test_overlapping_inputs() -> None:
    def function(a: Tensor, b: Tensor) -> Tensor:
        a += 1
        return b * 2

    compiled = fulgurite.jit(function)
    for choose in (lambda x: (x[:2], x[2:]), lambda x: (x[:2], x[1:3]), lambda x: (x[:2],) * 2):
        assert_close(compiled(*choose(torch.arange(4.0))), function(*choose(torch.arange(4.0))))


def test_a_failed_call_raises_and_changes_nothing() -> None:
    def function(table: Tensor, index: Tensor) -> Tensor:
        table += 1
        return table[index]

    table = torch.zeros(3)
    with pytest.raises(IndexError, match=line_of(function, 2)):
        fulgurite.jit(function)(table, torch.tensor([3]))
    assert not table.any()


def test_a_compiled_module_is_the_module() -> None:
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    compiled, twin, x = fulgurite.jit(model), copy.deepcopy(model), torch.randn(5, 3)
    assert isinstance(compiled, nn.Sequential)
    assert compiled[0] is model[0]
    assert fulgurite.jit(compiled) is compiled
    for _ in range(2):
        assert_close(compiled(x), twin(x))
    assert compiled.eval() is compiled
    assert not model.training
    assert_close(compiled(x), twin.eval()(x))
    assert_same_state(compiled, twin)
    for other in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        nn.init.zeros_(other[1].weight)
        assert not other(x).any()
        assert fulgurite.last_traces(other)
    assert_close(compiled(x), twin(x))


def test_methods_and_nesting() -> None:
    class Model(nn.Linear):
        @fulgurite.jit
        def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
            return super().forward(x).relu()

    x = torch.randn(2, 3)
    for model in (Model(3, 2), Model(3, 2)):
        expected = (x @ model.weight.T + model.bias).relu()
        assert_close(model(x), expected)
        assert_close(fulgurite.jit(model)(x), expected)


def test_random_ops_follow_the_seed() -> None:
    compiled, x = fulgurite.jit(nn.Dropout()), torch.ones(64, requires_grad=True)
    torch.manual_seed(5)
    first, second = compiled(x), compiled(x)
    torch.manual_seed(5)
    assert torch.equal(first, compiled(x))
    assert not torch.equal(first, second)
    assert_close(torch.autograd.grad(second.sum(), x)[0], second)


def test_stages() -> None:
    compiled = fulgurite.jit(lambda x, w: (x @ w).tanh())
    with pytest.raises(ValueError, match="call it once"):
        fulgurite.last_traces(compiled)
    for rows, shown in ((2, "2"), (5, "s0"), (7, "s0")):
        compiled(doubles(rows, 3), doubles(3, 4))
        stages = fulgurite.last_traces(compiled)
        assert f'x: "f64[{shown}, 3] requires_grad"' in stages[0]
    assert (stages[0].name, stages[-1].name) == ("captured", "fused")
    assert fulgurite.last_traces(compiled, backward=True)[0].name == "differentiated"


def test_tensors_are_freed() -> None:
    compiled, x = fulgurite.jit(lambda x: x.exp()), doubles(3)
    watched = [weakref.ref(x), weakref.ref(compiled(x))]
    x = doubles(3)
    compiled(x)
    gc.collect()
    assert [each() for each in watched] == [None, None]


def test_threads_share_a_function() -> None:
    compiled = fulgurite.jit(lambda x: (x @ x.T).sum())
    wrong: list[int] = []

    def work(size: int) -> None:
        x = torch.full((size, 4), 1.0)
        wrong.extend(size for _ in range(50) if compiled(x) != size * size * 4)

    threads = [threading.Thread(target=work, args=(size,)) for size in (3, 3, 40, 41)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


def test_the_gil_is_released() -> None:
    """With no forced switches, another thread runs only if this one lets go."""
    compiled, x = fulgurite.jit(lambda x: x @ x), torch.ones(256, 256)
    compiled(x)
    gate, ran, interval = threading.Lock(), threading.Event(), sys.getswitchinterval()
    gate.acquire()

    def wait_at_the_gate() -> None:
        with gate:
            ran.set()

    thread = threading.Thread(target=wait_at_the_gate)
    sys.setswitchinterval(1000)
    try:
        thread.start()
        gate.release()
        kept: list[Tensor] = []  # PyTorch lets go of the GIL to free a tensor
        while not ran.is_set() and len(kept) < 1000:
            kept.append(compiled(x))
        assert ran.is_set()
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_keywords_alone_give_a_decorator() -> None:
    @fulgurite.jit(strict=True)
    def branch(x, reads):
        return -x if reads and x.sum() > 0 else x + 1

    assert branch(torch.ones(2), False).tolist() == [2, 2]
    with pytest.raises(fulgurite.TraceError):
        branch(torch.ones(2), True)
