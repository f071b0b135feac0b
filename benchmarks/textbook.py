"""The fastest things to write by hand: no intercept, no checks, and wrong on hard input."""

KIND = "lean"
"""Recorded with each result. Figures of the kind "residual pass" are beside an earlier, slower textbook."""


def single(xp, X, y):
    gram, cross = X.T @ X, X.T @ y
    b = xp.linalg.solve(gram, cross)
    return b, xp.sqrt(xp.diag(xp.linalg.inv(gram)) * (y @ y - b @ cross) / (len(X) - X.shape[1]))


def weighted(xp, X, y, weights):
    root = xp.sqrt(weights)
    return single(xp, X * root[:, None], y * root)


def dropping(xp, X, y):
    keep = ~(xp.isnan(y) | xp.isnan(X).any(axis=1))
    return single(xp, X[keep], y[keep])


def many(xp, X, Y, solve):
    """For a batch, for many outcomes, or both."""
    gram, cross = X.mT @ X, X.mT @ Y
    bread = xp.linalg.inv(gram)
    b = xp.linalg.solve(gram, cross) if solve else bread @ cross
    squares = xp.einsum("...ij,...ij->...j", Y, Y) - xp.einsum("...ij,...ij->...j", b, cross)
    variances = squares / (X.shape[-2] - X.shape[-1])
    return b.mT, xp.sqrt(variances[..., None] * bread.diagonal(0, -2, -1)[..., None, :])


def sandwich(xp, X, y, ids, count):
    """HC1, or CR1 for clusters that are already numbered. The scores need the residuals."""
    n, p = X.shape
    bread = xp.linalg.inv(X.T @ X)
    b = bread @ (X.T @ y)
    scores, factor = X * (y - X @ b)[:, None], n / (n - p)
    if ids is not None:
        sums = xp.zeros((count, p))
        if hasattr(sums, "at"):
            sums = sums.at[ids].add(scores)
        else:
            xp.add.at(sums, ids, scores)
        scores, factor = sums, count / (count - 1) * (n - 1) / (n - p)
    return b, xp.sqrt(xp.diag(bread @ (scores.T @ scores) @ bread) * factor)
