"""Tensors that are not plain: their memory, their flags, their classes, and the modes around them."""

import fulgurite
import pytest
import torch
import torch.nn.functional as F
from support import as_in_eager
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close


@as_in_eager
def test_unaligned_weights_train_where_they_are(jit):
    found = []
    for dtype in (torch.float32, torch.float64):
        memory = bytearray(1) + bytearray(torch.randn(40 * 40, dtype=dtype).numpy().tobytes())
        w = nn.Parameter(torch.frombuffer(memory, dtype=dtype, offset=1).view(40, 40))
        optimizer = torch.optim.SGD([w], 0.01)

        @jit
        def step(x, w=w, optimizer=optimizer):
            (F.linear(x, w).tanh().sum() + w.t().sort().values[0].sum() + w[:3, :3].det()).backward()
            optimizer.step()

        step(torch.randn(5, 40, dtype=dtype))
        found.append(torch.frombuffer(memory[1:], dtype=dtype))
    return found


def negated(x):
    return torch.complex(x, -x).conj().imag


@as_in_eager
def test_a_sign_that_is_only_a_flag(jit):
    function, w = jit(lambda x: x * 3), torch.randn(2, requires_grad=True)
    plain = torch.complex(w, w).imag
    results = [function(x) for x in (plain, negated(w), plain)]
    results[1].backward(negated(torch.ones(2)))
    return results, w.grad


def test_tensors_that_cannot_cross():
    with pytest.raises(fulgurite.TraceError, match="only a flag"):
        fulgurite.jit(lambda x: x.add_(1))(negated(torch.ones(2)))
    with pytest.raises(fulgurite.TraceError, match="float8"):
        fulgurite.jit(lambda x: x.clone())(torch.ones(2, dtype=torch.float8_e4m3fn))
    for sparse in (nn.Embedding(4, 2, sparse=True), nn.EmbeddingBag(4, 2, sparse=True)):
        with pytest.raises(fulgurite.TraceError, match="sparse"):
            fulgurite.jit(sparse)(torch.tensor([[1]]))
        with torch.no_grad():
            assert_close(fulgurite.jit(sparse)(torch.tensor([[1]])), sparse(torch.tensor([[1]])))


@as_in_eager
def test_a_cotangent_with_no_memory(jit):
    x = torch.randn(2, requires_grad=True)
    torch.sgn(jit(torch.exp)(x)).sum().backward()
    return x.grad


def test_a_result_can_be_resized():
    y = fulgurite.jit(torch.neg)(torch.ones(2))
    assert y.resize_(5)[:2].tolist() == [-1, -1]


@as_in_eager
def test_a_grad_lies_as_its_tensor_does(jit):
    weights = [torch.randn(2, 3, 4, 5).permute(order) for order in ((0, 1, 2, 3), (0, 3, 1, 2), (3, 2, 1, 0))]
    weights = [each.requires_grad_() for each in (*weights, torch.randn(4, 6)[:, ::2], torch.randn(3, 1).t())]
    jit(lambda: sum(w.transpose(0, 1).sin().sum() + w.sum() for w in weights).backward())()
    return [(w.grad, w.grad.squeeze().stride()) for w in weights]


class Logged(torch.Tensor):
    """It stands for the exponential of its elements, but only under `add`."""

    @classmethod
    def __torch_function__(cls, function, kinds, args=(), kwargs=None):
        return super().__torch_function__(
            torch.logaddexp if function is torch.add else function, kinds, args, kwargs
        )

    def plain(self):
        return self.as_subclass(torch.Tensor).exp()


@as_in_eager
def test_a_subclass_keeps_its_ops_and_its_type(jit):
    w = torch.randn(3, requires_grad=True)

    @jit
    def function(x):
        y = torch.add(F.softmax(x * w, 0), x)
        return y, y.plain() if isinstance(y, Logged) else None, w.as_subclass(Logged)

    results = [function(x) for x in (torch.ones(3), torch.ones(3).as_subclass(Logged))]
    results[1][1].sum().backward()
    return [
        [(type(y), y if y is None else y.as_subclass(torch.Tensor)) for y in each] for each in results
    ], w.grad


@as_in_eager
def test_function_modes_inside_and_around(jit):
    class Scale(torch.overrides.TorchFunctionMode):
        def __init__(self, factor):
            self.factor = factor

        def __torch_function__(self, function, kinds, args=(), kwargs=None):
            made = function(*args, **kwargs or {})
            return made * self.factor if function is torch.cos else made

    @jit
    def function(x):
        with Scale(7):
            inner = torch.cos(x)
        return inner + torch.cos(x)

    x, found = torch.randn(2), []
    for factor in (2, 3, 2):
        with Scale(factor):
            found.append(function(x))
        found.append(function(x))
    return found


needs_torchscript = pytest.mark.skipif(
    not hasattr(getattr(torch, "jit", None), "trace"), reason="this PyTorch has no TorchScript"
)


def test_make_fx_is_refused():
    compiled, x = fulgurite.jit(torch.sin), torch.ones(2)
    compiled(x)
    with pytest.raises(fulgurite.TraceError, match="make_fx"):
        make_fx(lambda x: compiled(x))(x)


@needs_torchscript
@pytest.mark.filterwarnings("ignore")
def test_torchscripts_tracer_is_refused():
    compiled, x = fulgurite.jit(torch.sin), torch.ones(2)
    compiled(x)
    with pytest.raises(fulgurite.TraceError, match=r"torch\.jit\.trace"):
        torch.jit.trace(lambda x: compiled(x), x)


@needs_torchscript
@pytest.mark.filterwarnings("ignore")
@as_in_eager
def test_a_scripted_module_changes(jit):
    model = torch.jit.script(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)))
    function, x = jit(lambda x: model(x)), torch.randn(4, 2)
    found = [function(x)]
    model.eval()
    found.append(function(x))
    getattr(model, "0").weight = nn.Parameter(torch.ones(2, 2))
    return [*found, function(x)]


@as_in_eager
def test_a_compiled_module_follows_its_class(jit):
    layer = nn.Linear(2, 2)
    compiled, x = jit(layer), torch.randn(2)
    nn.utils.parametrize.register_parametrization(compiled, "weight", nn.Tanh())
    return compiled(x), layer(x), compiled.weight, jit(nn.Sequential(nn.Tanh(), nn.ReLU()))[:1](x)
