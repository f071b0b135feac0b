"""Rows seen from a fit: their design in a basis, their residuals, and sums of products of the two."""

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from anyols._backends.portable import Backend

Array: TypeAlias = Any


class Gram(NamedTuple):
    """Cross-products of a design and its outcomes, without the block between outcomes."""

    xx: Array  # (..., q, q)
    yx: Array  # (..., k, q)
    yy: Array  # (..., k)


class Frame(NamedTuple):
    """The design is A = [1, X - x_shift], less the ones if q = p. It is seen as A·basis."""

    x_shift: Array  # (..., p)
    y_shift: Array  # (..., k)
    basis: Array  # (..., q, q), upper triangular
    beta: Array  # (..., k, q)
    unit: Array
    """(..., k). The residuals y - y_shift - A·beta are in multiples of it."""


def split_gram(xp: Any, matrix: Array, q: int) -> Gram:
    """The parts of the cross-products of q columns of a design followed by the outcomes."""
    return Gram(matrix[..., :q, :q], matrix[..., q:, :q], xp.linalg.diagonal(matrix)[..., q:])


def combine(matrix: Array, x: Array) -> Array:
    """`matrix @ A.mT` for the design A whose centred columns are the rows of `x`, after any intercept."""
    if matrix.shape[-1] == x.shape[-2]:
        return matrix @ x
    product = matrix[..., 1:] @ x
    product += matrix[..., :1]
    return product


def residuals(ops: "Backend", X: Array, y: Array, weights: Array | None, frame: Frame) -> tuple[Array, Array]:
    """The centred columns and the residuals, with rows last. Both are finite in rows of weight zero."""
    x = ops.centre(X, frame.x_shift, weights)
    left = ops.centre(y, frame.y_shift, weights)
    left -= combine(frame.beta, x)
    left /= frame.unit[..., None]
    return x, left


def project(ops: "Backend", X: Array, y: Array, weights: Array | None, frame: Frame) -> tuple[Array, Array]:
    """The design in the basis and the residuals, not weighted."""
    x, left = residuals(ops, X, y, weights, frame)
    return combine(frame.basis.mT, x), left


def scores(design: Array, left: Array, weights: Array | None) -> Array:
    """`(..., k, q, rows)`: the design times each outcome's weighted residuals."""
    return design[..., None, :, :] * (left if weights is None else left * weights[..., None, :])[..., None, :]


def counted_scores(ops: "Backend", X: Array, y: Array, weights: Array | None, frame: Frame) -> Array:
    """The scores of each outcome, and after them a one for each row in use."""
    values = scores(*project(ops, X, y, weights, frame), weights)
    shape = (*values.shape[:-2], 1, values.shape[-1])
    if weights is None:
        return ops.xp.concat([values, ops.full(shape, 1, values)], axis=-2)
    used = ops.cast(weights != 0, values.dtype)[..., None, None, :]
    return ops.xp.concat([values, ops.xp.broadcast_to(used, shape)], axis=-2)


def outer_scores(ops: "Backend", design: Array, left: Array, weights: Array | None, counts: bool) -> Array:
    # Repeats of a row are independent, so a count enters once, where a precision enters squared.
    weighted = scores(design, left, weights)
    return ops.cross(weighted, scores(design, left, None) if counts else weighted)


def projected_gram(ops: "Backend", X: Array, y: Array, weights: Array | None, frame: Frame) -> Gram:
    design, left = project(ops, X, y, weights, frame)
    if weights is not None:
        root = ops.xp.sqrt(weights)[..., None, :]
        design *= root
        left *= root
    return Gram(ops.cross(design, design), ops.cross(left, design), ops.squares(left))


def residual_products(
    ops: "Backend", X: Array, y: Array, weights: Array | None, frame: Frame
) -> tuple[Array, Array]:
    x, left = residuals(ops, X, y, weights, frame)
    weighted = left
    if weights is not None:
        root = ops.xp.sqrt(weights)[..., None, :]
        left = left * root
        weighted = left * root
    products = ops.cross(weighted, x)
    if frame.beta.shape[-1] > x.shape[-2]:
        products = ops.xp.concat([ops.total(weighted)[..., None], products], axis=-1)
    return products @ frame.basis, ops.squares(left)
