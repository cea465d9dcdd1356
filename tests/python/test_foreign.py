"""Ops that the table lacks, which the compiled code has PyTorch run."""

import fulgurite
import pytest
import torch
from support import check, doubles, line_of
from torch import Tensor
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.*so it runs in PyTorch", "error:.*has run in PyTorch")


@torch.library.custom_op("tests::power", mutates_args=())
def power(x: Tensor, exponent: int) -> tuple[Tensor, Tensor]:
    if x.isnan().any():
        raise ValueError("no nans, please")
    return torch.from_numpy(x.detach().numpy() ** exponent), x.argsort()


def _keep(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])
    ctx.exponent = inputs[1]


power.register_autograd(
    lambda ctx, d, _: (d * ctx.exponent * ctx.saved_tensors[0] ** (ctx.exponent - 1), None),
    setup_context=_keep,
)


@torch.library.custom_op("tests::count_up", mutates_args=["counter"])
def count_up(counter: Tensor, by: Tensor) -> None:
    counter += by


@torch.library.custom_op("tests::positives", mutates_args=())
def positives(x: Tensor) -> Tensor:
    return x[x > 0]


@torch.library.custom_op("tests::noise", mutates_args=())
def noise(x: Tensor) -> Tensor:
    return x + torch.rand_like(x)


@torch.library.custom_op("tests::twice", mutates_args=())
def twice(x: Tensor) -> Tensor:
    return x * 2


def cubes(x):
    values, order = power(x.sin(), 3)
    return values.cos(), order


def test_results_and_derivatives():
    check(cubes, doubles(5))
    check(cubes, doubles(0))
    check(torch.vmap(lambda x: power(x, 2)[0]), doubles(3, 2))
    assert torch.autograd.gradgradcheck(fulgurite.jit(lambda x: cubes(x)[0]), doubles(3))
    x = doubles(3)
    slope = fulgurite.jit(torch.func.grad(lambda x: cubes(x)[0].sum()))(x.detach())
    assert_close(slope, torch.autograd.grad(cubes(x)[0].sum(), x)[0])


def test_one_warning_names_the_line():
    compiled = fulgurite.jit(cubes)
    with pytest.warns(UserWarning, match=f"{line_of(cubes, 1)}.*tests.power") as warned:
        for size in (2, 3, 3):
            compiled(torch.randn(size))
    assert len(warned) == 1
    with pytest.raises(fulgurite.TraceError, match=f"{line_of(cubes, 1)}.*tests.power"):
        fulgurite.jit(cubes, strict=True)(torch.randn(2))


def test_complex_operands():
    check(lambda x: twice(torch.fft.fft(x)), torch.randn(4))


def test_an_op_that_writes():
    check(lambda total, x: (count_up(total[1:], x * 2), total.sum())[1], torch.zeros(3), torch.ones(2))


def test_a_shape_that_changes_is_a_new_trace():
    compiled = fulgurite.jit(lambda x: positives(x) * 2)
    for x in torch.tensor([[1.0, -1], [2, 3], [-1, 4], [-1, -1]]):
        assert_close(compiled(x), x[x > 0] * 2)


def test_the_ops_own_error_is_raised():
    compiled = fulgurite.jit(cubes)
    compiled(torch.ones(2))
    with pytest.raises(ValueError, match="no nans"):
        compiled(torch.full((2,), torch.nan))
    with pytest.raises(RuntimeError, match="autograd"):
        fulgurite.jit(lambda x: positives(x).sum())(doubles(3)).backward()


def test_an_op_that_draws_unannounced_is_left_to_pytorch():
    compiled, x = fulgurite.jit(lambda x: noise(x) - noise(x)), torch.zeros(4)
    with pytest.warns(UserWarning, match="has run in PyTorch"):
        assert compiled(x).ne(0).all()


def test_a_random_op_of_pytorchs():
    sample = fulgurite.jit(lambda shape: torch.distributions.Gamma(shape, 1.0).rsample((2000,)))
    shape = torch.tensor([2.0, 5.0], requires_grad=True)
    first, second = sample(shape), sample(shape)
    assert not torch.equal(first, second)
    assert_close(first.mean(0), shape, rtol=0.1, atol=0)
    assert_close(torch.autograd.grad(first.mean(0).sum(), shape)[0], torch.ones(2), rtol=0.1, atol=0)


@pytest.mark.usefixtures("may_run_in_pytorch")
def test_an_error_that_the_function_catches_does_not_outlast_its_call():
    @fulgurite.jit
    def squares(x):
        try:
            return power(x, 2)[0].item()
        except ValueError:
            return "caught"

    assert [*map(squares, torch.tensor([[2.0], [torch.nan], [3.0]]))] == [4, "caught", 9]
