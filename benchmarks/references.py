"""Right answers in float64 on the host, from NumPy and SciPy alone."""

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

CLASSICAL = "centred normal equations, refined"


def solve(X, y, weights=None):
    """Coefficients with the intercept first, the inverse of the Gram matrix, and weighted residuals."""
    n, p = X.shape
    weights = np.ones(n) if weights is None else weights
    root, total, size = np.sqrt(weights), weights.sum(), max(4 * p, 2**16 // p)
    blocks = [slice(first, first + size) for first in range(0, n, size)]
    means, level = sum(weights[rows] @ X[rows] for rows in blocks) / total, weights @ y / total
    target = (y - level) * root

    gram, cross = np.zeros((p, p)), np.zeros(p)
    for rows in blocks:
        A = X[rows] - means
        A *= root[rows, None]
        gram += A.T @ A
        cross += target[rows] @ A
    inverse = np.linalg.inv(gram)
    slopes = np.linalg.solve(gram, cross)

    residuals, gradient = np.empty(n), np.zeros(p)
    for rows in blocks:
        A = X[rows] - means
        residuals[rows] = target[rows] - A @ slopes * root[rows]
        gradient += (residuals[rows] * root[rows]) @ A
    slopes += inverse @ gradient

    edge = -inverse @ means
    bread = np.block([[1 / total - means @ edge, edge], [edge[:, None], inverse]])
    return np.r_[level - means @ slopes, slopes], bread, residuals


def classical(X, y, weights=None, aliased=None):
    """`aliased` is a column of X that the earlier ones span, which is dropped."""
    if aliased is not None:
        coef, stderr = classical(np.delete(X, aliased, axis=1), y, weights)
        return np.insert(coef, aliased + 1, np.nan), np.insert(stderr, aliased + 1, np.nan)
    coef, bread, e = solve(X, y, weights)
    return coef, np.sqrt(np.diag(bread) * (e @ e) / (len(X) - len(coef)))


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def leverage(design, bread):
    return np.einsum("ij,ij->i", design @ bread, design)


def first_columns(X, y):
    """With more columns than rows, the first ones fit exactly and the others are aliased."""
    coef = np.full(X.shape[1] + 1, np.nan)
    coef[: len(X)] = np.linalg.solve(with_ones(X[:, : len(X) - 1]), y)
    return coef, np.full_like(coef, np.nan)


def shortest(X, y):
    Q, R = np.linalg.qr(X.T)
    return Q @ scipy.linalg.solve_triangular(R, y, trans="T"), None


def stacked(answers):
    """One (coef, stderr) from those of several fits."""
    return tuple(map(np.array, zip(*answers, strict=True)))


def sample(stop, start=0):
    """A dozen places, with both ends."""
    return np.unique(np.linspace(start, stop - 1, 12).astype(int))


def dummies(ids):
    codes = np.unique(ids, return_inverse=True)[1]
    return scipy.sparse.csr_array((np.ones(len(ids)), codes, np.arange(len(ids) + 1)))


def cluster_meat(scores, ids, rank):
    sums, n = dummies(ids).T @ scores, len(ids)
    return sums.T @ sums * len(sums) / (len(sums) - 1) * (n - 1) / (n - rank)


def bartlett_meat(series, lags):
    """For scores of the shape (units, periods, q)."""
    q = series.shape[-1]
    # Zeros after each unit keep the lags from reaching the next one.
    padded = np.pad(series, ((0, 0), (0, min(lags, series.shape[1] - 1)), (0, 0))).reshape(-1, q)
    meat = padded.T @ padded
    for lag in range(1, min(lags + 1, series.shape[1])):
        products = padded[lag:].T @ padded[:-lag]
        meat += (1 - lag / (lags + 1)) * (products + products.T)
    return meat


def jackknife(design, e, bread):
    """For a design of the shape (clusters, rows, q): the moves of the fit as each cluster is left out."""
    (count, rows, q), gram, cov = design.shape, np.linalg.inv(bread), 0
    for first in range(0, count, 4096):
        A, r = design[first : first + 4096], e[first : first + 4096, :, None]
        if rows < q:  # Woodbury's identity gives the smaller system
            moves = (A.mT @ np.linalg.solve(np.eye(rows) - A @ bread @ A.mT, r))[..., 0] @ bread
        else:
            moves = np.linalg.solve(gram - A.mT @ A, A.mT @ r)[..., 0]
        cov += moves.T @ moves
    return cov * (count - 1) / count


def robust(X, y, kind, count=1, second=None, lags=10):
    """Each sandwich by its definition. Rows are sorted into `count` equal clusters, units or periods."""
    coef, bread, e = solve(X, y)
    design = with_ones(X)
    n, q = design.shape
    if kind == "CR3":
        return coef, np.sqrt(np.diag(jackknife(design.reshape(count, -1, q), e.reshape(count, -1), bread)))
    if kind in ("HC2", "HC3"):
        e = e / (1 - leverage(design, bread)) ** (0.5 if kind == "HC2" else 1)
    scores, ids = design * e[:, None], np.arange(n) // (n // count)
    if kind.startswith("HC"):
        meat = scores.T @ scores * (n / (n - q) if kind == "HC1" else 1)
    elif kind == "CR1":
        meat = cluster_meat(scores, ids, q)
    elif kind == "two-way":
        both = ids * (second.max() + 1) + second
        meat = cluster_meat(scores, ids, q) + cluster_meat(scores, second, q) - cluster_meat(scores, both, q)
    else:
        panel = scores.reshape(1 if kind == "Newey-West" else count, -1, q)
        meat = bartlett_meat(panel.sum(axis=1)[None] if kind == "Driscoll-Kraay" else panel, lags)
    return coef, np.sqrt(np.diag(bread @ meat @ bread))


def without_effects(columns, effects, direct):
    """The first effect goes by its means, and the others by a sparse solve of what remains."""
    W, D = dummies(effects[0]), scipy.sparse.hstack([dummies(ids) for ids in effects[1:]], format="csr")
    counts = W.sum(axis=0)

    def within(A):
        return A - W @ (W.T @ A / counts[:, None])

    links = (W.T @ D).tocsr().multiply(counts[:, None] ** -0.5).tocsr()
    gram = D.T @ D + 1e-10 * scipy.sparse.eye_array(D.shape[1])  # the dummies are collinear
    columns = within(columns)
    right = D.T @ columns
    if direct:
        levels = scipy.sparse.linalg.splu((gram - links.T @ links).tocsc()).solve(right)
    else:
        system = scipy.sparse.linalg.LinearOperator(gram.shape, lambda v: gram @ v - links.T @ (links @ v))
        scaling = scipy.sparse.diags_array(1 / np.maximum(gram.diagonal() - links.power(2).sum(axis=0), 0.1))
        solved = [scipy.sparse.linalg.cg(system, column, rtol=1e-9, M=scaling) for column in right.T]
        if any(unfinished for _, unfinished in solved):
            raise RuntimeError("The reference did not converge.")
        levels = np.column_stack([solution for solution, _ in solved])
    return columns - within(D @ levels)


def absorbed(X, y, effects, direct):
    """Slopes and errors clustered by the first effect. A chain needs the direct solve, and suits it."""
    columns = without_effects(np.column_stack([X, y]), effects, direct)
    A, target = columns[:, :-1], columns[:, -1]
    bread = np.linalg.inv(A.T @ A)
    slopes = bread @ (A.T @ target)
    # The first effect is nested in the clusters, so only the others count. They share one constant.
    rank = len(slopes) + 1 + sum(len(np.unique(ids)) - 1 for ids in effects[1:])
    meat = cluster_meat(A * (target - A @ slopes)[:, None], effects[0], rank)
    return slopes, np.sqrt(np.diag(bread @ meat @ bread))
