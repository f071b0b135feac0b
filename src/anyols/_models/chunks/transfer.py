"""Send chunks of host data to a device in pieces, copying the next while the last is worked on."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from anyols._array import Array, Backend
from anyols._array.blocks import spans
from anyols._inputs.sending import narrowed, needs_sending, send
from anyols._models.chunks.reading import Piece, in_chunk

_PIECE_BYTES = 2**29


def delivered(parts: Iterable[Piece], target: Backend | None, precision: str) -> Iterator[Piece]:
    """`parts` on the `target`. A source may reuse its buffers, so it waits until they are copied."""
    ready = None
    for part in parts:
        with in_chunk(part.position):
            stays = not needs_sending(part.rows, target)
        if stays or target is None:
            yield from filter(None, (ready, part))
            ready = None
            continue
        row_bytes = 8 * (part.layout.p + part.layout.k + 1)
        for span in spans(part.length, max(1, _PIECE_BYTES // row_bytes)):
            arrival = _send(part, *span, target, precision)
            try:
                if ready:
                    yield ready
            finally:
                ready = arrival()
    if ready:
        yield ready


def _send(part: Piece, first: int, size: int, target: Backend, precision: str) -> Callable[[], Piece]:
    span = slice(first, first + size)
    sent = send(part.rows, span, target, precision)
    ids = [target.upload(way.ids[span], way.ids.dtype, labels=True) for way in part.clusters]

    def arrive() -> Piece:
        rows = sent()
        clusters = [replace(way, ids=own()) for way, own in zip(part.clusters, ids, strict=True)]
        return Piece(rows, clusters, narrowed(part.layout, rows), part.position, size, first)

    return arrive


def in_few_shapes(parts: Iterable[Piece]) -> Iterator[Piece]:
    """`parts`, padded with absent rows where the library would compile again for each length."""
    usual = None
    for part in parts:
        usual = usual or part.length
        yield part if part.length == usual else padded(part)


def padded(part: Piece) -> Piece:
    rows, n = part.rows, part.length
    ops, xp = rows.ops, rows.ops.xp
    if n == 0 or (spare := ops.blocks.favoured_length(n) - n) == 0:
        return part

    def extended(array: Array) -> Array:
        return xp.concat([array, ops.full((spare, *array.shape[1:]), 0, array)])

    weights = ops.full((n,), 1, rows.X, rows.dtype) if rows.weights is None else rows.weights
    rows = replace(rows, X=extended(rows.X), y=extended(rows.y), weights=extended(weights))
    clusters = [replace(way, ids=extended(xp.asarray(way.ids))) for way in part.clusters]
    return replace(part, rows=rows, clusters=clusters)
