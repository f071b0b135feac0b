"""Send chunks of host data to a device in pieces, copying the next while the last is worked on."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from anyols._array import Array, Backend, spans
from anyols._inputs import narrowed, needs_sending, send
from anyols._models.chunks.reading import Piece, in_chunk

_PIECE_BYTES = 2**29  # two are on the device at once, and each must outweigh its launches


def delivered(pieces: Iterable[Piece], target: Backend | None, precision: str) -> Iterator[Piece]:
    """`pieces` on the `target`. A source may reuse its buffers, so it waits until they are copied."""
    ready = None
    for piece in pieces:
        with in_chunk(piece.position):
            stays = not needs_sending(piece.rows, target)
        if stays or target is None:
            yield from filter(None, (ready, piece))
            ready = None
            continue
        row_bytes = 8 * (piece.layout.p + piece.layout.k + 1)  # X, y and a weight, in float64
        for first, size in spans(piece.length, max(1, _PIECE_BYTES // row_bytes)):
            arrival = _send(piece, first, size, target, precision)
            try:
                if ready:
                    yield ready
            finally:
                ready = arrival()
    if ready:
        yield ready


def _send(piece: Piece, first: int, size: int, target: Backend, precision: str) -> Callable[[], Piece]:
    span = slice(first, first + size)
    sent = send(piece.rows, span, target, precision)
    ids = [target.upload(way.ids[span], way.ids.dtype, labels=True) for way in piece.clusters]

    def arrive() -> Piece:
        rows = sent()
        clusters = [replace(way, ids=own()) for way, own in zip(piece.clusters, ids, strict=True)]
        return Piece(rows, clusters, narrowed(piece.layout, rows), piece.position, size, first)

    return arrive


def in_few_shapes(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """`pieces`, padded with absent rows where the library would compile again for each length."""
    usual = None
    for piece in pieces:
        usual = usual or piece.length
        yield piece if piece.length == usual else padded(piece)


def padded(piece: Piece) -> Piece:
    rows, n = piece.rows, piece.length
    ops, xp = rows.ops, rows.ops.xp
    if n == 0 or (spare := ops.blocks.favoured_length(n) - n) == 0:
        return piece

    def extended(array: Array) -> Array:
        return xp.concat([array, ops.full((spare, *array.shape[1:]), 0, array)])

    weights = ops.full((n,), 1, rows.X, rows.dtype) if rows.weights is None else rows.weights
    rows = replace(rows, X=extended(rows.X), y=extended(rows.y), weights=extended(weights))
    clusters = [replace(way, ids=extended(xp.asarray(way.ids))) for way in piece.clusters]
    return replace(piece, rows=rows, clusters=clusters)
