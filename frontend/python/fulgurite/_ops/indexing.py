"""`x[...]` and its assignment. Ints and slices are views. Index tensors go to `index` and `index_put`."""

import operator
from typing import Any

import torch
from torch import Tensor

from fulgurite._ops.registry import define, lowers, op
from fulgurite._tracer import current
from fulgurite._values.deferred import is_size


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


def _bound(given: Any) -> Any:
    return given if given is None or is_size(given) else operator.index(given)


def _is_one(size: Any) -> bool:
    """A named size is taken not to be. If it is, and that matters, an op fails and the size is fixed."""
    return not is_size(size) and size == 1


def _slice(x: Tensor, dim: int, part: slice) -> Any:
    """`x[:count]` may have a size that depends on data."""
    is_prefix = part.start is None and part.step is None and isinstance(part.stop, Tensor)
    if is_prefix and current().scope.constants.value(part.stop) is None and current().sizes.may_measure():
        size = x.shape[dim]
        return op("narrow", x, dim, 0, torch.where(part.stop < 0, part.stop + size, part.stop).clamp(0, size))
    return op(
        "slice", x, dim, _bound(part.start), _bound(part.stop), 1 if part.step is None else _bound(part.step)
    )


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
                x = _slice(x, dim, part)
            dim += 1
        elif not isinstance(part, Tensor):
            if not -x.shape[dim] <= _bound(part) < x.shape[dim]:
                raise IndexError(
                    f"index {part} is out of bounds for dimension {dim} with size {x.shape[dim]}"
                )
            x = x.select(dim, _bound(part))
        elif part.is_floating_point() or part.is_complex():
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
    """Replaces masks by where they are true."""
    found = {}
    for dim, index in indices.items():
        if not _is_mask(index):
            found[dim] = index if index.dtype == torch.int32 else index.long()
        else:
            found |= dict(enumerate(index.nonzero(as_tuple=True), dim))
    return found


def _listed(x: Tensor, indices: dict[int, Tensor]) -> tuple[Tensor, list[Tensor | None]]:
    """The operands of `index`, which puts the dims of the indices first unless all the indexed dims are
    neighbours. In `x[...]` an index with no dims counts as an int, so it is moved next to the others."""
    indices = _positions(indices)
    scalars = [dim for dim, index in indices.items() if not index.dim()]
    order = list(range(x.dim()))
    if 0 < len(scalars) < len(indices) <= max(indices) - min(indices):
        others = [dim for dim in order if dim not in scalars]
        first = next(place for place, dim in enumerate(others) if dim in indices)
        order = others[:first] + scalars + others[first:]
        x = x.permute(order)
    return x, [indices.get(dim) for dim in order]


def _without_leading_ones(value: Tensor, rank: int) -> Tensor:
    while value.dim() > rank and _is_one(value.shape[0]):
        value = value[0]
    return value


def _put(x: Tensor, indices: dict[int, Tensor], value: Tensor, accumulate: bool = False) -> None:
    (dim, mask), *others = indices.items()
    if not others and _is_mask(mask):
        listed: list[Tensor | None] = [*[None] * dim, mask.bool()]  # its true elements need no counting
    else:
        x, listed = _listed(x, indices)
    op("index_put_", x, listed, _without_leading_ones(value, 0), accumulate)


@lowers("__getitem__")
def getitem(input: Tensor, key: Any) -> Tensor:
    view, indices = _view(input, key)
    if not indices:
        return view.view(view.shape) if view is input else view
    is_view_eagerly = not any(index.dim() for index in indices.values())
    return op("select_at" if is_view_eagerly else "index", *_listed(view, indices))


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


define(
    {
        "index _unsafe_index": lambda input, indices: input[_key(indices)],
        "index_put _unsafe_index_put": lambda input, *args, **kwargs: index_put_(
            input.clone(), *args, **kwargs
        ),
        "Tensor.where": lambda input, condition, other: torch.where(condition, input, other),
    }
)
