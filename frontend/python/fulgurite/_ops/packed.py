"""Packed sequences. Their shape depends on their lengths, so the trace holds while those stay the same.

To learn where each row goes, PyTorch packs or pads the rows' numbers. It thereby also checks the lengths.
"""

import functools
import itertools
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import rnn

from fulgurite._ops.registry import lowers, op
from fulgurite._ops.values import elements_now
from fulgurite._private import untraced
from fulgurite._tracer import current


@lowers("_pack_padded_sequence")
def pack(input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    known, (outer, inner) = elements_now(lengths), input.shape[:2]
    with untraced():
        packed = rnn.pack_padded_sequence(torch.arange(outer * inner).view(outer, inner), known, batch_first)
    literal = current().literal
    return input.flatten(0, 1).index_select(0, literal(packed.data)), literal(packed.batch_sizes)


@lowers("_pad_packed_sequence")
def pad(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: float, total_length: int
) -> tuple[Tensor, Tensor]:
    known, count = elements_now(batch_sizes), len(data)
    with untraced():
        numbers = rnn.PackedSequence(torch.arange(count), known)
        places, lengths = rnn.pad_packed_sequence(numbers, False, count, total_length)
    literal = current().literal
    rows = torch.cat([data, data.new_full((1, *data.shape[1:]), padding_value)])
    padded = rows[literal(places)]
    return padded.transpose(0, 1) if batch_first else padded, literal(lengths)


def _one_direction(
    name: str,
    data: Tensor,
    spans: list[tuple[int, int]],
    states: list[Tensor],
    params: list[Tensor],
    has_biases: bool,
    is_reversed: bool,
) -> tuple[Tensor, list[Tensor]]:
    """Each span is so many steps of so many rows, and so is an ordinary batch for the table's op. The rows
    are sorted by length: those below a span have ended, or in reverse not begun, and keep their state."""
    pieces = list(zip(spans, data.split([steps * rows for steps, rows in spans]), strict=True))
    outputs = []
    for (steps, rows), piece in pieces[::-1] if is_reversed else pieces:
        batch, active = piece.unflatten(0, (steps, rows)), [state[:, :rows] for state in states]
        batch, hx = batch.flip(0) if is_reversed else batch, active if name == "lstm" else active[0]
        output, *ends = op(name, batch, hx, params, has_biases, 1, 0.0, False, False, False)
        outputs.append((output.flip(0) if is_reversed else output).flatten(0, 1))
        states = [torch.cat([end, state[:, rows:]], 1) for end, state in zip(ends, states, strict=True)]
    return torch.cat(outputs[::-1] if is_reversed else outputs), states


def _recurrent(
    name: str,
    data: Tensor,
    batch_sizes: Any,
    hx: Any,
    params: Any,
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> Any:
    if isinstance(params, bool):  # the form for a padded batch, which is the table's
        return NotImplemented
    known = elements_now(batch_sizes)
    with untraced():
        spans = [(len(list(steps)), rows) for rows, steps in itertools.groupby(known.tolist())]
    directions = 2 if bidirectional else 1
    count = len(params) // (num_layers * directions)  # for one direction of one layer
    finals = []
    for layer in range(num_layers):
        if layer:
            data = torch.dropout(data, dropout, train)
        outputs = []
        for direction in range(directions):
            at = layer * directions + direction
            states = [state[at : at + 1] for state in (hx if name == "lstm" else [hx])]
            own = params[at * count : (at + 1) * count]
            output, final = _one_direction(name, data, spans, states, own, has_biases, direction == 1)
            outputs.append(output)
            finals.append(final)
        data = torch.cat(outputs, 1)
    return data, *map(torch.cat, zip(*finals, strict=True))


for _name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    lowers(_name)(functools.partial(_recurrent, _name))
