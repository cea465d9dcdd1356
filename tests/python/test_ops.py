"""Ops and layers as model code spells them: values, flags and gradients."""

from collections.abc import Callable
from typing import Any

import fulgurite
import pytest
import torch
import torch.nn.functional as F
from support import check, doubles
from torch import Tensor, nn

# Each is given x and y, both [3, 4], and i, which is [2, -1, 0].
EXPRESSIONS = """
(1 - x, 2 / x, 2**x, x % 2, 5 % x.detach(), -x, +x)
(abs(x), x @ y.T, x.mT, i // 2, 7 // (i + 2), x == y, x == None)
(~(x > 0) & (y > 0) | (x < y) ^ True, torch.logical_xor(x > 0, y), torch.isclose(x, y), x.signbit())
(x.float(), x.to(i), x.to("cpu", torch.float32), i.type_as(x), x.type(torch.LongTensor), x.cpu(), x.data)
(x[0], x[-1, 1:], x[..., ::2], x[None, :, None], x[:], x[1:1], x[True], x[i[0]], len(x), list(x))
(x[i], x[:, i], x[i, i], x[i[:, None], i])
(x[[0, 2]], x[[0, 1], [3, 2]], x[i.int(), None, 1:], x[1, i], x[range(2)])
(x.view(3, 2, 2)[i, :, i % 2], x.view(3, 2, 2)[:, i % 2, i % 2], x.view(3, 2, 2)[0, :, i % 2], x.take(i))
(x.view_as(y), x.unfold(1, 2, 1), x.tile(2))
(x.swapaxes(0, 1), x.split([1, 3], 1), x.tensor_split(2), x.ravel())
(torch.hstack([x, y]), torch.vstack([x, y]), torch.concat([x, y], axis=1), x.rot90(), torch.diag_embed(x))
(torch.meshgrid(x[0], y[0], indexing="ij"), torch.broadcast_tensors(x, y[0]))
(torch.block_diag(x, y), x.diff())
(x.max(1), x.min(dim=0, keepdim=True).values, x.topk(2).indices)
(x.sort(), x.median(), x.median(1), x.kthvalue(2))
(x.sum(axis=0, keepdims=True), x.var(1, unbiased=False), x.std(False), torch.var_mean(x, 0), x.aminmax(dim=0))
(x.norm(), x.norm(p=1, dim=1), torch.linalg.norm(x, dim=0))
(x.dist(y), torch.cdist(x, y), x.trace(), x.nansum())
(x.cummax(1), x.cummin(0), x.logcumsumexp(1), x.count_nonzero(), torch.bucketize(x.detach(), i.sort()[0]))
(x.where(y > 0, y), x.clamp_min(0), x.clip(max=0), x.fmod(0.7))
(x.fmax(y), x.hypot(y), x.lerp(y, 0.3), x.frac())
(x.asinh(), (x * x + 1).acosh(), x.erfc(), x.exp2(), x.sigmoid().logit(), x.sinc(), torch.special.expit(x))
(torch.einsum("ij,kj", x, y), torch.tensordot(x, y, 2))
(x.mv(y[0]), torch.baddbmm(x[:, :3], x[None], y.T[None]))
(torch.det(x[:, :3]), x[:, :3].inverse(), torch.kron(x, y), x[:, :3].matrix_power(2), x.inner(y))
(x.new_zeros(2), x.new_ones((1, 2)), x.new_full((2,), 3))
(x.new_tensor([1, 2]), torch.as_tensor([1.5]), torch.tensor([i[0], i[1]]))
(x.index_fill(1, i, 2.0), x.masked_scatter(y > 0, y))
(x.take_along_dim(y.argsort(), 1), x.index_put((i,), y, True))
[x.scatter_reduce(0, (y > 0).long(), y, how) for how in ("sum", "mean", "amax", "amin")]
[x.scatter_reduce(0, (y > 0).long(), y, how, include_self=False) for how in ("sum", "mean", "amax")]
(x.repeat_interleave(i + 1, 0, output_size=4), x.clone().unsqueeze_(0).abs_(), x.clone().fill_diagonal_(1))
(F.relu6(x), F.selu(x), F.celu(x, 2.0), F.prelu(x, y[0]))
(F.hardsigmoid(x), F.softsign(x), F.logsigmoid(x), F.threshold(x, 0.1, 2))
(i & 3, i | -7, i ^ i.flip(0), ~i, i << 2, i >> 1, i.byte() & 129, ~i.byte(), (i > 0) & i, 6 & i.int())
(x.copysign(y), x.digamma(), x.tanh().erfinv(), F.gaussian_nll_loss(x, y, y.exp()), F.pdist(x))
(torch.linalg.matrix_norm(x, 2), torch.cartesian_prod(i, i, i), x.diagonal_scatter(y[0, :3]))
(F.softmin(x, 1), F.softshrink(x))
(F.tanhshrink(x), F.pairwise_distance(x, y), F.bilinear(x, y, (x.T @ y)[None]))
(F.triplet_margin_loss(x, y, x * y), F.margin_ranking_loss(x, y, y.sign()))
(F.poisson_nll_loss(x, y), F.mse_loss(x, y))
(F.cosine_embedding_loss(x, y, i.sign() * 2 - 1))
(F.hinge_embedding_loss(x, y.sign()), F.soft_margin_loss(x, y.detach()))
(torch.add(x.detach(), 1, out=torch.empty(3, 4, dtype=x.dtype)))
(torch.native_layer_norm(x, [4], y[0], None, 1e-5), torch.fill(x, 2), x.sigmoid().logit(0.4))
(torch.native_batch_norm(x, y[0], y[1], None, None, True, 0.1, 1e-5), F.hardsigmoid(x * 0 + 3))
(torch.ops.aten._safe_softmax(x.masked_fill(i[:, None] < 0, -torch.inf), 1))
(torch.linalg.cholesky_ex(-x @ x.T).info, torch.linalg.inv_ex(x[:, :3] * 0).info, (x[:, :3] * 0).det())
(F.embedding_bag(i % 3, x, i[1:2] + 1, norm_type=2.0), F.embedding_bag(i[None] % 3, x, mode="max"))
(x.view(3, 2, 2)[i[0], :, i % 2], x.view(3, 2, 2)[i, :, i[2]], x.view(3, 1, 2, 2)[:, i[2], :, i % 2])
(F.adaptive_max_pool1d(x, 3), F.adaptive_max_pool2d(x[None], (2, 3), True), torch.adaptive_max_pool1d(x, 2))
(torch.grid_sampler(x[None, None], y.view(1, 2, 3, 2), 2, 1, True), torch.ops.aten.cdist(x, y, 2, 1))
(x.detach().float().select_scatter(y[0].detach(), 0, 1), x.slice_scatter(y[:, :2], 1, 1, None, 2))
(F.multilabel_margin_loss(x[0, :3], i, reduction="none"))
(x.mode(), x.log().nanmedian(), x.detach().log().nanmedian(1), x.frexp(), x.nextafter(y))
(x.cov(), x.corrcoef(), x.cov(correction=2, aweights=y[0].exp(), fweights=torch.arange(4)))
(x.histc(5), x.histc(3, -1, 1), x.detach().histogram(4), torch.histogramdd(x.detach().T, 2, density=True))
(x.put(i, y[0, :3]), torch.combinations(x[0], 3), i.nonzero_static(size=3))
(x.as_strided((2, 3), (1, 2), 1), x.T.as_strided((3, 2, 2), (0, 5, 1)), x[1].as_strided((2,), (3,)))
(x.detach().as_strided_scatter(y[:2, :2], (2, 2), (1, 4), 2), F.rrelu(x), x[:, :3].matrix_power(-2))
[F.interpolate((x.T @ y)[None, None], (2, 5), mode=how, antialias=True) for how in ("bilinear", "bicubic")]
F.fractional_max_pool2d(x[None], 2, (2, 2), None, True, y[None, :1, :2].sigmoid().detach())
(torch._softmax_backward_data(x, y, 1, torch.float32), torch.ops.aten.copy(x.detach(), y[0].detach()))
(torch._foreach_mul([x, y], 2), torch.embedding(x, i % 3))
"""

# The same, on z, a copy of x.
STATEMENTS = """
z[0] = 1; z[1:, ::2] = y[:2, :2]; z[..., -1] += y[:, 0]; z[2] = y[None, 0]
z[y > 0] = 0; z[i > 0] = y[0]; z[:, y[0] > 0] = y[0, 0]
z[i[::2]] = y[:2]; z[:, i] *= 2; z[i, i] = y[0, :3]; z[[0, 1], 2] = 5
z.index_put_((i.abs() % 2, i), y[0, :3], accumulate=True); z.T[i] = y[:, 0]
z.unfold(1, 2, 2).mul_(y[:, :2, None]); z.unfold(0, 1, 2)[1] = 7; z.unfold(1, 2, 1)[1].zero_()
z.view(3, 1, 2, 2)[:, i[2], :, i[1:] % 2] = y[:, :2, None]; m = y > 0; m ^= x > 0; z[m] = 3
z[i[0]] += y[0]; z[:, i[1]] *= 2; z[i[2], i[0]] -= 1; z[1] = (y * 2)[i[0]].neg_()
z **= 2; z /= y; z %= 3; z.clamp_min_(1); z.tril_(); z.detach_()
"""


@pytest.mark.parametrize("source", EXPRESSIONS.strip().splitlines())
def test_expression(source: str) -> None:
    function = eval(f"lambda x, y, i: {source}", {"torch": torch, "F": F})
    check(function, doubles(3, 4), doubles(3, 4), torch.tensor([2, -1, 0]))


@pytest.mark.parametrize("source", STATEMENTS.strip().splitlines())
def test_statement(source: str) -> None:
    namespace: dict[str, Any] = {}
    exec(f"def function(x, y, i): z = x.clone(); {source}; return z", namespace)
    check(namespace["function"], doubles(3, 4), doubles(3, 4), torch.tensor([2, -1, 0]))


@pytest.mark.parametrize("index", [(0, 4), (1, -5), (3, 0), (-4, 3)])
def test_an_index_out_of_range_does_not_spill_into_another_dim(index: tuple[int, int]) -> None:
    with pytest.raises(IndexError):
        fulgurite.jit(lambda x, i: x[i[:1], i[1:]])(torch.ones(3, 4), torch.tensor(index))


def test_a_write_through_overlapping_windows_is_refused() -> None:
    with pytest.raises(RuntimeError, match="windows that overlap"):
        fulgurite.jit(lambda x: x.unfold(0, 2, 1).add_(1))(torch.ones(3))


@pytest.mark.parametrize("source", ["x[i].add_(1)", "x[i][1] = 5", "x[1 - i] = x[i].neg_()"])
def test_a_write_through_a_row_that_a_tensor_chose_is_not_lost(source: str) -> None:
    namespace: dict[str, Any] = {}
    exec(f"def function(x, i): {source}", namespace)
    with pytest.raises(RuntimeError, match="assign to x"):
        fulgurite.jit(namespace["function"])(torch.ones(2, 3), torch.tensor(1))


def test_as_strided_guards_where_its_input_starts() -> None:
    function, x = fulgurite.jit(lambda x: x.as_strided((2,), (1,), 1) + 0), torch.arange(8.0)
    assert function(x[:4]).tolist() == [1, 2]
    with pytest.raises(fulgurite.TraceError, match="itself a slice"):
        function(x[4:])
    with pytest.raises(fulgurite.TraceError, match="outside the input"):
        fulgurite.jit(lambda x: x[:2].as_strided((3,), (1,)))(x)


def test_a_storage_offset_is_true_or_refused() -> None:
    function, x = fulgurite.jit(lambda x: (x.storage_offset(), x.sin().storage_offset())), torch.arange(8.0)
    assert [function(x[start : start + 4]) for start in (0, 3)] == [(0, 0), (3, 0)]
    with pytest.raises(fulgurite.TraceError, match="storage_offset"):
        fulgurite.jit(lambda x: x[2:].storage_offset())(x)


@pytest.mark.parametrize("sizes", [None, {"x": {0: "n"}}])
def test_storage_offsets_never_add_up(sizes: Any) -> None:
    def function(x: Tensor) -> Tensor:
        return x.as_strided((len(x), 3), (3, 1), 2).as_strided((len(x),), (2,), 1) + 0

    with pytest.raises(fulgurite.TraceError, match="at its start"):
        fulgurite.jit(function, sizes=sizes)(torch.ones(7, 6))


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_ctc_loss_with_repeats_and_an_impossible_target(zero_infinity: bool) -> None:
    def function(x: Tensor, targets: Tensor, durations: Tensor, lengths: Tensor) -> Any:
        padded = F.ctc_loss(x, targets, durations, lengths, 0, "none", zero_infinity)
        return padded, F.ctc_loss(x.log_softmax(2), targets.flatten()[:7], [6, 5, 4, 6], [3, 0, 2, 2], 0)

    targets = torch.tensor([[1, 1, 2], [2, 3, 3], [1, 2, 1], [3, 3, 3]])
    check(function, doubles(6, 4, 4), targets, torch.tensor([6, 3, 5, 4]), torch.tensor([3, 2, 0, 3]))


@pytest.mark.parametrize("ends", [[3, 3, 15, 16], [0, 0, 0, 16], [1, 6, 11, 16]])
def test_grouped_products(ends: list[int]) -> None:
    def function(x: Tensor, weights: Tensor, offs: Tensor) -> Any:
        return F.grouped_mm(x, weights, offs=offs), F.grouped_mm(x.T, x.cos(), offs=offs)

    x, weights = torch.randn(16, 4, requires_grad=True), torch.randn(4, 4, 8, requires_grad=True)
    check(function, x, weights, torch.tensor(ends, dtype=torch.int32))


def encoder() -> nn.TransformerEncoderLayer:
    return nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)


LAYERS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "lstm": (lambda: nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True), (2, 3, 3)),
    "projected lstm": (lambda: nn.LSTM(3, 4, proj_size=2, bias=False), (3, 3)),
    "gru": (lambda: nn.GRU(3, 4, 2), (3, 2, 3)),
    "rnn": (lambda: nn.RNN(3, 4, nonlinearity="relu"), (3, 2, 3)),
    "lstm cell": (lambda: nn.LSTMCell(3, 4), (2, 3)),
    "gru cell": (lambda: nn.GRUCell(3, 4), (3,)),
    "encoder": (encoder, (2, 3, 8)),
    "encoder in eval mode": (lambda: encoder().eval().requires_grad_(False), (2, 3, 8)),
    "cnn": (
        lambda: nn.Sequential(
            nn.Conv2d(2, 3, 3, padding=1, padding_mode="reflect"),
            nn.BatchNorm2d(3),
            nn.ReLU(True),
            nn.MaxPool2d(2),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        ),
        (2, 2, 4, 4),
    ),
    "1-d": (
        lambda: nn.Sequential(
            nn.ConvTranspose1d(2, 3, 3, 2),
            nn.AvgPool1d(2),
            nn.InstanceNorm1d(3, affine=True, track_running_stats=True),
            nn.AdaptiveMaxPool1d(3),
            nn.AdaptiveAvgPool1d(2),
        ),
        (2, 2, 5),
    ),
    "3-d": (
        lambda: nn.Sequential(
            nn.Conv3d(2, 4, 2, padding=1, groups=2),
            nn.MaxPool3d(2, 1),
            nn.AvgPool3d(2, 1),
            nn.AdaptiveAvgPool3d(1),
        ),
        (1, 2, 3, 3, 3),
    ),
    "resampling": (
        lambda: nn.Sequential(
            nn.PixelShuffle(2),
            nn.Upsample(scale_factor=2, mode="bicubic"),
            nn.Unfold(2, stride=2),
            nn.Fold(8, 2, stride=2),
        ),
        (1, 4, 2, 2),
    ),
    "cumulative batch norm": (lambda: nn.Sequential(*[nn.BatchNorm1d(3, momentum=None)] * 2), (4, 3)),
    "weight norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(3, 4)), (2, 3)),
    "spectral norm": (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(3, 4)), (2, 3)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name: str) -> None:
    make, sizes = LAYERS[name]
    check(make().double(), doubles(*sizes))


def test_attention_with_masks() -> None:
    mask, padding = torch.ones(3, 3, dtype=torch.bool).triu(1), torch.tensor([[0, 0, 1], [0, 0, 0]]).bool()
    check(nn.MultiheadAttention(8, 2).double(), doubles(3, 2, 8), doubles(3, 2, 8), doubles(3, 2, 8), padding)
    model = nn.Transformer(8, 2, 1, 1, 8, dropout=0.0, batch_first=True).double()
    check(model, doubles(2, 3, 8), doubles(2, 3, 8), tgt_mask=mask, src_key_padding_mask=padding)


def test_a_view_that_relies_on_the_strides_of_attention() -> None:
    def function(x: Tensor) -> Tensor:
        heads = x.transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).view(2, 3, 8)

    check(function, doubles(2, 3, 2, 4))


def test_channels_last() -> None:
    def function(x: Tensor) -> Any:
        y = x.contiguous(memory_format=torch.channels_last)
        return y, y.stride(), y.is_contiguous(), y.is_contiguous(memory_format=torch.channels_last)

    check(function, doubles(2, 3, 2, 2))


def test_a_single_channel_keeps_its_stride() -> None:
    x = torch.ones(2, 4, 3, 3).contiguous(memory_format=torch.channels_last)
    assert fulgurite.jit(F.pixel_shuffle)(x, 2).stride() == F.pixel_shuffle(x, 2).stride()


def test_random_layers_keep_their_means() -> None:
    def function(x: Tensor) -> Any:
        drawn = F.dropout2d(x), x.new_empty(x.shape).bernoulli_(0.5) * 2, torch.empty_like(x).exponential_()
        return [each.mean() for each in (*drawn, torch.randint_like(x, 3), F.gumbel_softmax(x, dim=3) * 2)]

    assert fulgurite.jit(function)(torch.ones(64, 64, 1, 2)) == pytest.approx([1] * 5, abs=0.06)
