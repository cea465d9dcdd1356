"""`x[...]` and its assignment. Ints and slices are views. Index tensors become one index into merged dims."""

import math
import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fulgurite._constants import untraced
from fulgurite._ops.registry import define, lowers, op
from fulgurite._ops.tensors import NEEDS_SIZES
from fulgurite._tracer import Unsupported, current


def _is_mask(index: object) -> bool:
    return isinstance(index, Tensor) and index.dtype in (torch.bool, torch.uint8)


def _is_array(index: object) -> bool:
    return isinstance(index, list | tuple | range) or (
        not isinstance(index, Tensor) and getattr(index, "ndim", 0) > 0
    )


def _parts(key: Any) -> list[Any]:
    is_sequence = isinstance(key, list) and any(
        isinstance(x, Tensor | slice | list | tuple | None) for x in key
    )
    parts = list(key) if isinstance(key, tuple) or is_sequence else [key]
    return [torch.tensor(x, dtype=None if len(x) else torch.int64) if _is_array(x) else x for x in parts]


def _dims_taken(part: Any) -> int:
    return part.dim() if _is_mask(part) else 0 if part is None or part is ... or isinstance(part, bool) else 1


def _bound(given: Any) -> int | None:
    return None if given is None else operator.index(given)


def _view(x: Tensor, key: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """Applies all but the index tensors, and gives those by the first dim that each indexes."""
    parts = _parts(key)
    spare, dim, indices = x.dim() - sum(map(_dims_taken, parts)), 0, {}
    if spare < 0:
        raise IndexError(f"too many indices for tensor of dimension {x.dim()}")
    for part in parts:
        if part is ...:
            dim, spare = dim + spare, 0
        elif part is None or isinstance(part, bool):
            x = x.unsqueeze(dim)
            if part is not None:
                indices[dim] = torch.zeros(int(part), dtype=torch.int64)
            dim += 1
        elif isinstance(part, slice):
            if any(each is not None for each in (part.start, part.stop, part.step)):
                x = op(
                    "slice",
                    x,
                    dim,
                    _bound(part.start),
                    _bound(part.stop),
                    1 if part.step is None else _bound(part.step),
                )
            dim += 1
        elif not isinstance(part, Tensor):
            if not -x.shape[dim] <= operator.index(part) < x.shape[dim]:
                raise IndexError(
                    f"index {part} is out of bounds for dimension {dim} with size {x.shape[dim]}"
                )
            x = x.select(dim, operator.index(part))
        elif part.is_floating_point():
            raise IndexError("tensors used as indices must be long, int, byte or bool tensors")
        else:
            if _is_mask(part) and part.shape != x.shape[dim : dim + part.dim()]:
                raise IndexError(
                    f"a mask of shape {list(part.shape)} does not match {list(x.shape)} at dim {dim}"
                )
            x = x.unsqueeze(dim) if _is_mask(part) and not part.dim() else x
            indices[dim] = part.reshape(1) if _is_mask(part) and not part.dim() else part
            dim += _dims_taken(indices[dim])
    return x, indices


def _positions(indices: dict[int, Tensor]) -> dict[int, Tensor]:
    """Replaces masks by where they are true, which only a constant's can say."""
    found = {}
    for dim, index in indices.items():
        if not _is_mask(index):
            found[dim] = index.long()
        elif (mask := current().scope.constants.value(index)) is not None:
            with untraced():
                places = mask.nonzero(as_tuple=True)
            found |= {dim + offset: current().literal(each) for offset, each in enumerate(places)}
        else:
            raise Unsupported(f"with a mask as an index, {NEEDS_SIZES}")
    return found


class _Rows(NamedTuple):
    """An indexing as the choice of slices along one dim."""

    moved: Tensor  # a view with the indexed dims side by side, from `dim` on
    dim: int
    merged: int  # how many those are
    places: Tensor  # into them, as if they were flattened
    shape: list[int]  # of the result

    def table(self) -> Tensor:
        return self.moved.flatten(self.dim, self.dim + self.merged - 1)


def _rows(x: Tensor, indices: dict[int, Tensor]) -> _Rows:
    indices = _positions(indices)
    dims, flat = list(indices), None
    for dim, index in indices.items():
        size = x.shape[dim]
        index = torch.where(index < 0, index + size, index)
        if len(dims) > 1:  # one that is out of range must stay so, and not spill into the next dim
            index = torch.where(
                (index < 0) | (index >= size), -math.prod(x.shape[d] for d in dims if d <= dim), index
            )
        flat = index if flat is None else torch.where(flat < 0, flat, flat * size + index)
    assert flat is not None

    # As in NumPy, indexed dims that are not neighbours go first. One that has no dims counts as an int.
    spread = [dim for dim in dims if indices[dim].dim()] or dims[:1]
    others = [dim for dim in range(x.dim()) if dim not in indices]
    first = (
        0 if any(spread[0] < dim < spread[-1] for dim in others) else sum(dim < spread[0] for dim in others)
    )
    order = others[:first] + dims + others[first:]
    sizes = [x.shape[dim] for dim in others]
    moved = x if order == sorted(order) else x.permute(order)
    return _Rows(moved, first, len(dims), flat.reshape(-1), [*sizes[:first], *flat.shape, *sizes[first:]])


def _take(x: Tensor, indices: dict[int, Tensor]) -> Tensor:
    rows = _rows(x, indices)
    return rows.table().index_select(rows.dim, rows.places).reshape(rows.shape)


def _without_leading_ones(value: Tensor, rank: int) -> Tensor:
    while value.dim() > rank and value.shape[0] == 1:
        value = value[0]
    return value


def _put(x: Tensor, indices: dict[int, Tensor], value: Tensor, accumulate: bool = False) -> None:
    (dim, mask), *others = indices.items()
    after = x.dim() - dim - mask.dim()
    if not others and _is_mask(mask) and math.prod(value.shape[: max(value.dim() - after, 0)]) == 1:
        value = _without_leading_ones(value, after)
        x.copy_(
            torch.where(mask.bool().reshape(*mask.shape, *[1] * after), x + value if accumulate else value, x)
        )
        return
    rows = _rows(x, indices)
    table = rows.table()
    sizes = [*table.shape[: rows.dim], len(rows.places), *table.shape[rows.dim + 1 :]]
    slices = _without_leading_ones(value, len(rows.shape)).expand(rows.shape).reshape(sizes)
    if rows.merged == 1:  # then the table is a view, and only those slices are written
        op("index_add_" if accumulate else "index_copy_", rows.moved, rows.dim, rows.places, slices)
    else:
        rows.moved.copy_(
            op("index_add" if accumulate else "index_copy", table, rows.dim, rows.places, slices).view_as(
                rows.moved
            )
        )


@lowers("__getitem__")
def getitem(input: Tensor, key: Any) -> Tensor:
    view, indices = _view(input, key)
    return _take(view, indices) if indices else view.view(view.shape) if view is input else view


@lowers("__setitem__")
def setitem(input: Tensor, key: Any, value: Any) -> None:
    view, indices = _view(input, key)
    if not isinstance(value, Tensor):
        value = torch.tensor(value, dtype=input.dtype)
    if indices:
        _put(view, indices, value.to(input.dtype))
    else:
        view.copy_(_without_leading_ones(value, view.dim()))


def _key(indices: Any) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


@lowers("index_put_ _index_put_impl_")
def index_put_(
    input: Tensor, indices: Any, values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> Tensor:
    _put(*_view(input, _key(indices)), values, accumulate)
    return input


@lowers("index_fill")
def index_fill(input: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    x = torch.atleast_1d(input).movedim(dim, -1)
    chosen = torch.zeros(x.shape[-1], dtype=torch.bool)
    chosen[index] = True
    return x.masked_fill(chosen, value).movedim(-1, dim).reshape(input.shape)


@lowers("one_hot")
def one_hot(input: Tensor, num_classes: int = -1) -> Any:
    if num_classes < 0:
        raise Unsupported("give num_classes, since every shape must be known while tracing")
    return NotImplemented


@lowers("masked_scatter")
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    input, mask = torch.broadcast_tensors(input, mask)
    if not source.numel():
        return input.clone()
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.flatten().index_select(0, places).view(mask.shape), input)


def _extreme_at(start: Tensor, dim: int, index: Tensor, src: Tensor, largest: bool) -> Tensor:
    """Scatters in order of value, so that the extreme is what stays."""
    order = src.argsort(dim, descending=not largest)
    found = start.scatter(dim, index.gather(dim, order), src.gather(dim, order))
    return torch.maximum(found, start) if largest else torch.minimum(found, start)


@lowers("scatter_reduce")
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Any:
    if reduce == "prod":
        return NotImplemented
    src = src[tuple(slice(size) for size in index.shape)]

    def total(own: Tensor, others: Tensor) -> Tensor:
        return (own if include_self else own.scatter(dim, index, 0)).scatter_add(dim, index, others)

    if reduce == "sum":
        return total(input, src)
    if reduce == "mean":
        count = total(torch.ones_like(input), torch.ones_like(src))
        return total(input, src).div(count, rounding_mode=None if input.is_floating_point() else "floor")
    start = input.detach() if include_self else input.detach().scatter(dim, index, src.detach())
    best = _extreme_at(start, dim, index, src.detach(), reduce == "amax")
    if not input.is_floating_point():
        return best

    # The elements that tie share the gradient. Each adds a zero that has it.
    ties = input == best, src == best.gather(dim, index)
    zeros = [
        torch.where(tie & x.isfinite(), x - x.detach(), 0) for tie, x in zip(ties, (input, src), strict=True)
    ]
    count = ties[0].to(input.dtype).scatter_add(dim, index, ties[1].to(input.dtype))
    return best + total(*zeros) / count.clamp(min=1)


@lowers("searchsorted")
def searchsorted(
    sorted_sequence: Tensor,
    input: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
) -> Tensor:
    values = torch.as_tensor(input).unsqueeze(-1)
    bounds = sorted_sequence.unsqueeze(-2) if sorted_sequence.dim() > 1 else sorted_sequence
    above = bounds > values if right or side == "right" else bounds >= values
    return (~above).sum(-1, dtype=torch.int32 if out_int32 else torch.int64)


@lowers("where")
def where(condition: Any, input: Any = None, other: Any = None) -> Any:
    if input is None and other is None:
        raise Unsupported(NEEDS_SIZES)
    return NotImplemented


define(
    {
        "index _unsafe_index": lambda input, indices: input[_key(indices)],
        "index_put _unsafe_index_put": lambda input, *args, **kwargs: index_put_(
            input.clone(), *args, **kwargs
        ),
        "Tensor.where": lambda input, condition, other: torch.where(condition, input, other),
        "take": lambda input, index: input.flatten()[index],
        "bucketize": lambda input, boundaries, **options: searchsorted(boundaries, input, **options),
    }
)
