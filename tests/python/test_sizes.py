"""Sizes that change from call to call."""

import copy
import functools
import gc
import math
import operator
import subprocess
import threading
import weakref

import fulgurite
import numpy
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from support import COMMAND, _assert_alike, assert_same_state, doubles, pull_back, tensors
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("error:.*has run in PyTorch")

LENGTHS = (3, 5, 7, 2, 9, 40, 1, 6)


def rows(length):
    return (doubles(length, 4),)


def follow(function, make=rows, lengths=LENGTHS, **options):
    """Compares each call with PyTorch's. Returns how many traces were kept."""
    compiled = fulgurite.jit(function, **options)
    for length in lengths:
        outcomes = []
        for run in (compiled, function):
            torch.manual_seed(length)
            args = make(length)
            result = run(*args)
            pull_back(result)
            outcomes.append([result, tensors(args), [x.grad for x in tensors(args) if x.is_leaf]])
        _assert_alike(*outcomes)
    return len(compiled._entries)


class Mean(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.shape = x.shape
        return x.mean(0)

    @staticmethod
    def backward(ctx, gradient):
        return (gradient / ctx.shape[0]).expand(ctx.shape)


def writes(x):
    made = torch.zeros(len(x) + 1, 4, dtype=x.dtype)
    made[1:] += x
    made[-1] *= 2
    return made[:-1], made


def pads(x):
    made = x.new_zeros(3, 100 - len(x)) + x.sum()
    made.view(-1)[1] = 7
    return made, made.is_contiguous()


ANY_SIZE = {
    "shapes": lambda x: (x.view(x.shape[0] * 2, 2), x.shape, len(x), x.numel(), x.shape.numel(), x.stride()),
    "floats": lambda x: x.sum() / len(x) + x / math.sqrt(x.size(0)) + x * x.shape[0] ** -0.5 + 1 / len(x),
    "factories": lambda x: torch.arange(len(x))[:, None] + torch.ones(len(x), 1) + torch.tensor([len(x), 2]),
    "slices": lambda x: (x[1:], x[:-1], x[-1], x[: len(x) // 2], x[::2], x[int(len(x) * 0.25) :]),
    "roundings": lambda x: (math.ceil(len(x) / 3), int(-len(x) / 2), math.floor(len(x) * -0.5), -len(x) % 4),
    "fractions": lambda x: (x[: int(len(x) * 0.8)], math.ceil(0.15 * len(x)), int(len(x) * 0.7)),
    "a size that shrinks": pads,
    "other ints": lambda x: (divmod(len(x), 3), len(x) ** 3, len(x) >> 1, operator.index(len(x)), len(x) | 8),
    "text": lambda x: (f"{len(x):03} {x.shape}", str(len(x)), len(x) == "auto", slice(len(x))),
    "composites": lambda x: (x[:, 0].outer(x[:, 1]).tril(), x.tile(2, 1), x.roll(1, 0), x.flip(0).sort(0)[0]),
    "transforms": lambda x: torch.vmap(torch.sum)(x) + torch.func.grad(lambda z: (z**3).sum())(x).sum(1),
    "second derivative": lambda x: torch.autograd.grad((x**3).sum(), x, create_graph=True),
    "scan": lambda x: fulgurite.scan(lambda carry, row: (carry * row, carry + row), x.sum(0), x),
    "custom backward": lambda x: Mean.apply(x),
    "writes": writes,
    "as_strided": lambda x: (x * 2).as_strided((2, 2 * len(x) - 1, 2), (1, 1, len(x))).sin(),
    "a size in a tensor": lambda x: (
        x.view(torch.div(len(x) * 4, 2, rounding_mode="trunc"), 2)
        + x.new_ones((torch.mul(len(x), 2) - 1 + 1, 1))
    ),
    "mask": lambda x: (x[x > 0].exp(), x[x[:, 0] > 0].sum(0), (x > 0).nonzero(), len(x[x > 0])),
}


@pytest.mark.parametrize("name", ANY_SIZE)
def test_one_more_trace_serves_all_sizes(name):
    assert follow(ANY_SIZE[name]) <= 2 + (name == "composites")  # a sort is traced again for 40 rows


def in_blocks(x):
    """As Longformer pads a sentence to whole windows."""
    length, padding = len(x), (4 - len(x) % 4) % 4
    x = F.pad(x, (0, 0, 0, padding)) if padding > 0 else x
    halves = x.new_ones(len(x) // 2, 2, 4) * x.view(2 * (len(x) // 4), 2, 4)
    return halves.view(len(x), 4)[: len(x) - padding] + x[:length]


def test_what_a_branch_has_shown_of_a_size_is_used():
    assert follow(in_blocks, lengths=(5, 7, 8, 12, 10, 16, 20, 6)) == 3


def test_a_short_last_batch_needs_no_trace_of_its_own():
    def batch(length):
        count = 3 if length == 8 else 12
        return doubles(count, length), doubles(count)

    def loss(x, y):
        return (x.mean(1) - y).square().mean()

    assert follow(loss, batch, [5, 9, 7, 8]) == 2


def test_a_comparison_is_guarded():
    assert follow(lambda x: x * 2 if len(x) > 4 else x + min(len(x), 2)) <= 4


def test_steady_sizes_run_without_python():
    compiled, x = fulgurite.jit(lambda x: x.softmax(0)), torch.randn(6, 2)
    compiled(x[:3])
    for _ in range(20):  # which gives them static code
        assert_close(compiled(x), x.softmax(0))
    assert len(compiled._entries) == 2


@functools.cache
def factor(length):
    return 1 / length


def caught(x):
    try:
        return sum(x[i] for i in range(len(x)))
    except Exception:
        return x


def unseen(x):
    with torch._C.DisableTorchFunction():
        length = x.shape[0]
    return x * length


def strided_then_written(x):
    base = x * 2
    windows = base.as_strided((len(x), 2), (3, 1))
    base += 1
    return windows + 0


def written_by_strides(x):
    base = x * 2
    base.as_strided((len(x), 2), (4, 1)).zero_()
    return base


NEEDING_NUMBERS = {
    "strided, then written": strided_then_written,
    "written by strides": written_by_strides,
    "a strided result": lambda x: x.as_strided((len(x), 2), (3, 1)),
    "range": lambda x: sum(x[i] for i in range(len(x))),
    "caught": caught,
    "key": lambda x: x * {3: 1, 5: 2}.get(len(x), 7),
    "cache": lambda x: x * factor(len(x)),
    "list": lambda x: torch.cat([x] * len(x)),
    "numpy": lambda x: x.detach().numpy().sum() + x.new_ones(int(numpy.prod(x.shape))),
    "c++": lambda x: torch.kron(x, x),
    "a size of a float": lambda x: x[: int(math.sqrt(len(x)))],
    "unseen": unseen,
    "more than 64 bits": lambda x: x + len(x) * 2654435761 * 1103515245 % 97,
    "factorization": lambda x: torch.linalg.svdvals(x),
}


@pytest.mark.parametrize("name", NEEDING_NUMBERS)
def test_code_that_needs_the_number_gets_it(name):
    follow(NEEDING_NUMBERS[name], lengths=(3, 5, 9, 5))


def test_a_product_of_sizes_does_not_wrap():
    def function(x):
        return x.sum() + 1e20 / (len(x) * len(x) * (len(x) * len(x) - 1))

    follow(function, lengths=(2, 3, 60000))


def test_a_quotient_keeps_the_order_of_dims():
    compiled = fulgurite.jit(lambda x, count: x.view(count, -1).sin())
    assert all(compiled(torch.ones(24), count).is_contiguous() for count in (2, 3, 4, 6, 8))


def test_a_value_that_follows_the_sizes_is_still_compiled():
    follow(lambda x: x[: int(torch.arange(len(x))[-1])], lengths=range(2, 14))


def test_sizes_that_must_agree_are_learned():
    def pair(length):
        return doubles(length, 4), doubles(length + 3, 4)

    assert follow(lambda x, y: x + y[3:], pair) == 2
    compiled = fulgurite.jit(torch.add)
    for length in (2, 3):
        compiled(torch.ones(length), torch.ones(length))
    with pytest.raises(RuntimeError, match="do not broadcast"):
        compiled(torch.ones(4), torch.ones(5))
    assert_close(compiled(torch.ones(4), torch.ones(1)), torch.full((4,), 2.0))


def test_an_error_is_that_of_the_actual_size():
    compiled = fulgurite.jit(lambda x, index: x[index] + x[3])
    for length in (9, 8):
        compiled(torch.ones(length), torch.tensor([7]))
    with pytest.raises(IndexError):
        compiled(torch.ones(7), torch.tensor([7]))
    with pytest.raises(IndexError):
        compiled(torch.ones(3), torch.tensor([0]))
    assert compiled(torch.ones(4), torch.tensor([-4])) == 2


def test_backwards_of_calls_with_other_sizes():
    compiled, inputs = fulgurite.jit(lambda x: (x @ x.T).sin()[1:]), [doubles(n, 2) for n in (2, 3, 50, 4)]
    results = [compiled(x) for x in inputs]
    for x, y in zip(inputs, results, strict=True):
        got, expected = (
            torch.autograd.grad(z.sum(), x, create_graph=True)[0] for z in (y, (x @ x.T).sin()[1:])
        )
        assert_close(got, expected)
        assert_close(*(torch.autograd.grad(z.square().sum(), x) for z in (got, expected)))


def test_a_training_step():
    model = nn.Sequential(
        nn.Embedding(9, 8), nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True)
    ).double()
    twin = copy.deepcopy(model)

    def step_of(model):
        optimizer = torch.optim.AdamW(model.parameters(), eps=1e-4)

        def step(tokens):
            optimizer.zero_grad()
            F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten() % 8).backward()
            optimizer.step()

        return step

    compiled, eager = fulgurite.jit(step_of(model)), step_of(twin)
    for sizes in ((2, 5), (3, 9), (4, 2), (2, 40), (5, 7)):
        tokens = torch.randint(9, sizes)
        compiled(tokens), eager(tokens)
    assert_same_state(model, twin)
    assert len(compiled._entries) <= 3


def test_a_cache_that_grows():
    class Decoder:
        def __init__(self):
            self.keys, self.seen = torch.zeros(2, 4), 2

        def __call__(self, key):
            self.keys = torch.cat([self.keys, key])
            self.seen += len(key)
            return (self.keys @ key.T).softmax(0) * torch.arange(self.seen)[:, None]

    decoder, twin = Decoder(), Decoder()
    compiled = fulgurite.jit(decoder)
    for key in torch.randn(40, 1, 4):
        assert_close(compiled(key), twin(key))
    assert (decoder.seen, type(decoder.seen)) == (42, int) and len(compiled._entries) <= 5


def test_an_int_that_changes_may_be_a_size():
    def make(length):
        return doubles(50, 2), length

    assert follow(lambda x, n: x[:n].sum(0) + x[n : n + 2] + torch.ones(n, 2).sum(0), make, range(2, 20)) == 4
    follow(lambda x, n: x[:n].sum(0), make, (2, 3, 4, 5, -3, 0, 70, 6))
    follow(lambda x, n: torch.full((n,), fill_value=0.5), make, range(2, 8))


# Sizes that depend on data.


def replace_rows(x):
    made, chosen = torch.zeros_like(x), x[:, 0] > 0
    made[chosen] = x[chosen] * x[chosen, 1:2]
    return made


def counted(length):
    return doubles(6, 2), torch.randint(length + 1, (6,)), torch.tensor(length % 6)


MEASURED = {
    "mask": lambda x, counts, n: (x[counts > 2].mean(0).nan_to_num(), x.masked_select((counts > 1)[:, None])),
    "one mask twice": lambda x, counts, n: x[1:][counts[1:] > 2] + x[:-1][counts[1:] > 2],
    "assignment": lambda x, counts, n: replace_rows(x),
    "unique": lambda x, counts, n: (
        counts.unique(return_inverse=True, return_counts=True),
        counts.unique_consecutive(),
    ),
    "repeats": lambda x, counts, n: x.repeat_interleave(counts % 5, 0),
    "bins": lambda x, counts, n: (counts.clamp(max=9).bincount(), F.one_hot(counts % 7)),
    "narrow": lambda x, counts, n: (x[:n].sum(0), x[: n - 3], x.narrow(0, n, 1), x.narrow(0, -1 - n, 1)),
    "branch": lambda x, counts, n: x[counts > 3].max() if len(x[counts > 3]) else x.sum(),
}


@pytest.mark.parametrize("name", MEASURED)
def test_a_count_that_changes_is_measured(name):
    assert follow(MEASURED[name], counted, range(20)) <= 4


def test_a_strict_function_measures_at_once():
    assert follow(replace_rows, strict=True, sizes={"x": {0: "n"}}) == 1


def test_counts_that_only_happen_to_be_equal_are_guarded():
    follow(lambda x: x[x > 0] + x.flip(0)[x.flip(0) > 0], lengths=(3, 4, 5))


# Arrays.


def test_numpy_arrays_are_inputs():
    def make(length):
        return doubles(50, 2), torch.randint(50, (length,)).numpy(), torch.rand(length, 1).double().numpy()

    def function(x, index, weights):
        made = (
            torch.tensor(weights)
            + torch.FloatTensor(weights)
            + torch.as_tensor(index, dtype=x.dtype)[:, None]
        )
        return x[index] * made

    assert follow(function, make) == 2


def test_a_converted_array_is_read_anew():
    def make(length):
        return (numpy.array([length, 1]),)

    follow(lambda a: torch.as_tensor(a, dtype=torch.float32)[0].item() * 2, make)


@pytest.mark.parametrize("copy_of", [torch.tensor, lambda a: torch.as_tensor(a, dtype=torch.float32)])
def test_a_copy_of_an_array_outlasts_a_change_to_it(copy_of):
    def function(x, array):
        made = x * copy_of(array)
        array[:] *= 2
        return made

    compiled, array = fulgurite.jit(function), numpy.ones(2)
    for value in (1, 3, 3):
        x, array[:] = torch.ones(2, requires_grad=True), value
        made = compiled(x, array)
        assert array[0] == 2 * value
        array[:] = 9
        made.sum().backward()
        assert x.grad.tolist() == [value, value]


def changes_after_sharing(array):
    shared = torch.as_tensor(array)
    array *= 2
    return shared + 1


def reads_after_writing(array):
    torch.from_numpy(array).add_(1)
    return float(array[0])


def reads_after_writing_a_part(array):
    torch.from_numpy(array[:1]).add_(1)
    return array.sum()


@pytest.mark.parametrize("function", [changes_after_sharing, reads_after_writing, reads_after_writing_a_part])
def test_an_array_cannot_be_written_one_way_and_read_the_other(function):
    with pytest.raises(fulgurite.TraceError, match="used both by NumPy and through a tensor"):
        fulgurite.jit(function, strict=True)(numpy.ones(2))


# Naming ahead.


def test_names_and_bounds():
    assert follow(lambda x: x.cumsum(0), sizes={"x": {-2: "batch"}}) == 1
    compiled = fulgurite.jit(lambda x, y: x + y, sizes={"x": {0: "n"}, "y": {0: "n"}}, at_most={"n": 4})
    compiled(torch.ones(2), torch.ones(2))
    assert 'x: "f32[n]"' in fulgurite.last_traces(compiled)[0]
    with pytest.raises(RuntimeError, match="5 for the size `n`, which may be at most 4"):
        compiled(torch.ones(5), torch.ones(5))
    with pytest.raises(RuntimeError, match="`y` has 1 for the size `n`"):
        compiled(torch.ones(3), torch.ones(1))
    with pytest.raises(ValueError, match=r"`z`.*are `x`"):
        fulgurite.jit(lambda x: x + 1, sizes={"z": {0: "n"}})(torch.ones(2))
    with pytest.raises(ValueError, match="`m`, which `sizes` does not name"):
        fulgurite.jit(torch.sin, sizes={"x": {0: "n"}}, at_most={"m": 3})
    with pytest.raises(TypeError, match="must be like"):
        fulgurite.jit(torch.sin, sizes={"x": ["n"]})


def test_mark_dynamic():
    compiled, x = fulgurite.jit(lambda x: x.mean(0)), torch.randn(3, 4)
    torch._dynamo.mark_dynamic(x, 0)
    for each in (x, torch.randn(9, 4), torch.randn(100, 4)):
        assert_close(compiled(each), each.mean(0))
    assert len(compiled._entries) == 1


@pytest.mark.parametrize("dynamic", [None, True])
def test_the_backend(dynamic, traced):
    def function(x, count):
        return x.view(x.shape[0] * 2, -1)[: len(x) // 2] / math.sqrt(len(x)) + count, max(len(x), 3)

    torch.compiler.reset()
    compiled = torch.compile(function, backend="fulgurite", dynamic=dynamic)
    for length in (4, 5, 9, 6, 40):
        x = torch.randn(length, 4)
        assert_close(compiled(x, length + 1), function(x, length + 1))
    assert traced.messages == []


def test_a_library(tmp_path):
    layer = nn.Linear(4, 2)
    compiled = fulgurite.jit(
        lambda x: layer(x[x[:, 0] > 0]) / len(x), sizes={"x": {0: "n"}}, at_most={"n": 9}
    )
    compiled(torch.randn(3, 4))
    state = load_file(fulgurite.export(compiled, tmp_path / "libkept.so"))
    assert "int64_t n" in (tmp_path / "kept.h").read_text()
    for length in (1, 9):
        x = torch.randn(length, 4)
        save_file(state | {"x": x}, tmp_path / "in")
        command = [COMMAND, "run", "./libkept.so", "--inputs", "in", "--outputs", "out"]
        subprocess.run(command, cwd=tmp_path, check=True)
        assert_close(load_file(tmp_path / "out")["out0"], layer(x[x[:, 0] > 0]) / length)

    looping = fulgurite.jit(lambda x: sum(x), sizes={"x": {0: "n"}}, at_most={"n": 9})
    looping(torch.ones(3))
    with pytest.raises(fulgurite.TraceError, match=r"test_sizes.py:\d+: .*`n` is named"):
        fulgurite.export(looping, tmp_path / "liblooping.so")


# What is left behind.


def test_threads_call_with_their_own_sizes():
    compiled, wrong = fulgurite.jit(lambda x: x.cumsum(0)[1:]), []

    def work(first):
        for length in range(first, 90, 3):
            if not torch.equal(compiled(torch.arange(length)), torch.arange(length).cumsum(0)[1:]):
                wrong.append(length)

    threads = [threading.Thread(target=work, args=(first,)) for first in (2, 3, 4)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert wrong == []


def test_a_trace_keeps_no_tensor_and_no_patch():
    initialize, x = torch.SymInt.__init__, torch.ones(3)
    compiled, watched = fulgurite.jit(lambda x: x * len(x), sizes={"x": {0: "n"}}), weakref.ref(x)
    compiled(x)
    compiled(x := torch.ones(4))
    gc.collect()
    assert watched() is None and torch.SymInt.__init__ is initialize
