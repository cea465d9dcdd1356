"""Packed sequences."""

import fulgurite
import pytest
import torch
from support import check, doubles
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_packed_sequence
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("error")  # so a function that is left to PyTorch fails its test


class Tagger(nn.Module):
    def __init__(self, layer, **options):
        super().__init__()
        self.layer = layer(3, 4, dtype=torch.float64, **options)

    def forward(self, x, lengths, hx=None):
        packed = pack_padded_sequence(x, lengths, self.layer.batch_first, enforce_sorted=False)
        output, last = self.layer(packed, hx)
        return *pad_packed_sequence(output, self.layer.batch_first, -1.0), last


@pytest.mark.parametrize(
    "layer, options",
    [
        (nn.LSTM, {}),
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "proj_size": 2, "batch_first": True}),
        (nn.GRU, {"bidirectional": True, "bias": False}),
        (nn.RNN, {"num_layers": 2, "nonlinearity": "relu"}),
    ],
)
def test_recurrent_layers(layer, options):
    check(Tagger(layer, **options), doubles(5, 5, 3), torch.tensor([2, 4, 1, 4, 2]))


def test_a_long_sequence_from_a_given_state():
    check(Tagger(nn.GRU, bidirectional=True), doubles(70, 3, 3), [3, 70, 66], doubles(2, 3, 4))


def test_packing_a_list_and_padding_to_a_length():
    def repad(*sequences):
        return pad_packed_sequence(pack_sequence(sequences), batch_first=True, total_length=6)

    check(repad, doubles(4, 2), doubles(2, 2))


def test_other_lengths_of_the_same_sum_get_their_own_trace():
    model, x = Tagger(nn.LSTM), doubles(4, 3, 3)
    compiled = fulgurite.jit(model)
    for lengths in ([4, 1, 3], [4, 2, 2], [1, 3, 4], [4, 1, 3]):
        assert_close(compiled(x, torch.tensor(lengths)), model(x, torch.tensor(lengths)))


def test_an_empty_sequence_is_pytorchs_error():
    with pytest.raises(RuntimeError, match="greater than 0"):
        fulgurite.jit(Tagger(nn.GRU))(doubles(4, 2, 3), torch.tensor([4, 0]))
