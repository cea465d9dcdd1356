"""torch.func and forward mode, inside a compiled function and around one."""

import fulgurite
import pytest
import torch
import torch.nn.functional as F
from support import check, doubles
from torch import func, nn
from torch.autograd import forward_ad
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("error:.*in PyTorch")


def field(x, y):
    return (x * y.sum()).sin() @ x.mT.exp()


def energy(x, y):
    with torch.no_grad():
        scale = x.norm()
    return field(x, y).sum() * scale * x.detach()[0, 0]


class Steep(torch.autograd.Function):
    """Its derivative is not that of its forward."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x.round()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, d):
        return d * ctx.saved_tensors[0]


def with_duals(x, y):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x.cos())
        written = torch.zeros_like(x)
        written[0] = dual[1] ** 2
        pairs = [forward_ad.unpack_dual(each) for each in (field(dual, y), written)]
        assert forward_ad.unpack_dual(y * 2).tangent is None
        assert forward_ad.unpack_dual(pairs[0].primal).tangent is None
    return [tuple(pair) for pair in pairs]


@pytest.mark.parametrize(
    "function",
    [
        func.grad(energy),
        func.grad_and_value(lambda x, y: (energy(x, y), {"aux": x + 1}), argnums=(0, 1), has_aux=True),
        lambda x, y: func.vjp(field, x, y)[1](x @ x.mT),
        lambda x, y: func.jvp(field, (x, y), (x * 2, y.cos())),
        func.jacrev(field, argnums=(0, 1)),
        func.jacrev(lambda x, y: (field(x, y), y * 2), has_aux=True, chunk_size=3),
        func.jacfwd(field, argnums=1),
        func.hessian(energy),
        func.vmap(
            lambda row, y: {"a": row * y.sum(), "b": y}, in_dims=(1, None), out_dims={"a": 1, "b": None}
        ),
        func.vmap(func.vmap(func.grad(torch.mul), (0, None)), (0, 0)),
        func.vmap(lambda x, y: Steep.apply(x * y)),
        func.vmap(func.grad(lambda x, y: Steep.apply(x * y).sum())),
        torch.no_grad()(func.grad_and_value(energy)),
        with_duals,
    ],
)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_inside(function, requires_grad):
    check(function, *[x.detach().requires_grad_(requires_grad) for x in (doubles(2, 3), doubles(2))])


def test_gradients_for_each_sample(traced):
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3))

    def loss_of(parameters, x, y):
        return F.cross_entropy(func.functional_call(model, parameters, x[None]), y[None])

    plain = func.vmap(func.grad(loss_of), (None, 0, 0))
    compiled = fulgurite.jit(plain)
    for _ in range(2):
        parameters = {name: torch.randn_like(each) for name, each in model.named_parameters()}
        batch = torch.randn(4, 1, 6, 6), torch.randint(3, (4,))
        assert_close(compiled(parameters, *batch), plain(parameters, *batch))
    assert not traced.messages and all(type(each) is nn.Parameter for each in model.parameters())


def test_randomness_under_vmap():
    def mapped(randomness):
        return fulgurite.jit(func.vmap(lambda x: x + torch.rand(()), randomness=randomness))(torch.zeros(4))

    assert len(mapped("different").unique()) == 4
    with pytest.raises(RuntimeError, match="randomness error mode"):
        mapped("error")
    with pytest.raises(fulgurite.TraceError, match="same"):
        mapped("same")


def test_what_a_transform_cannot_follow():
    x = torch.randn(2, 3)
    with pytest.raises(fulgurite.TraceError, match="forward mode through `Steep`"):
        fulgurite.jit(lambda x: func.jvp(Steep.apply, (x,), (x,)))(x)
    with pytest.raises(ValueError, match="out_dim"):
        fulgurite.jit(func.vmap(torch.sin, out_dims=None))(x)


def test_gradcheck_around_a_call():
    weight = doubles(3)
    compiled = fulgurite.jit(lambda x, y: (field(x * weight, y), y + 1, x.argmax()))
    assert torch.autograd.gradcheck(compiled, (doubles(2, 3), doubles(2)), check_forward_ad=True)


def test_a_dual_that_is_no_argument():
    model, x = nn.Linear(3, 2), torch.randn(3)
    compiled, tangent = fulgurite.jit(model), torch.randn(2, 3)
    compiled(x)
    with forward_ad.dual_level():
        weight = forward_ad.make_dual(model.weight.detach(), tangent)
        del model.weight
        model.weight = weight
        assert_close(forward_ad.unpack_dual(compiled(x)).tangent, tangent @ x)
        with pytest.raises(fulgurite.TraceError, match="tangent"):
            fulgurite.jit(lambda total: total.add_(weight))(torch.zeros(2, 3))


def test_a_transform_around_a_call_runs_the_function_in_pytorch():
    x, y = doubles(2, 3), doubles(2)
    with pytest.warns(UserWarning, match="torch.func is around it"):
        assert_close(func.grad(fulgurite.jit(energy))(x, y), func.grad(energy)(x, y))


@pytest.mark.usefixtures("may_run_in_pytorch")
def test_tangents_through_a_later_backward():
    x, weight, ones = doubles(2), doubles(2), torch.ones(2).double()
    cubes = fulgurite.jit(lambda x: (x * weight) ** 3)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, ones)
        (slope,) = torch.autograd.grad(cubes(dual).sum(), dual)
        assert_close(forward_ad.unpack_dual(slope).tangent, 6 * x * weight**3)
        (slope,) = torch.autograd.grad(cubes(x), x, forward_ad.make_dual(ones, ones * 2))
        assert_close(forward_ad.unpack_dual(slope).tangent, 6 * x**2 * weight**3)
        with pytest.raises(fulgurite.TraceError, match="tangents"):
            cubes(forward_ad.make_dual(x.detach(), ones)).sum().backward()


def test_batched_gradients():
    def jacobian(function, x):
        return torch.autograd.functional.jacobian(function, x, vectorize=True)

    x = torch.randn(3)
    check(
        lambda x: torch.autograd.grad(x.sin().cumsum(0), x, torch.eye(3), is_grads_batched=True),
        x.requires_grad_(),
    )
    with pytest.raises(fulgurite.TraceError, match="batched gradients"):
        jacobian(fulgurite.jit(torch.sin), x)
