"""Each covariance written out from its definition, with n × n matrices, in any precision."""

import itertools

import numpy as np
from oracles import with_ones

import anyols


def kernel(name, labels, n, rank, lags=2):
    """The weight of the product of the scores of each pair of rows."""
    firm, year = labels["firm"], labels["year"]

    def clustered(*ways):
        same = np.all([way[:, None] == way for way in ways], axis=0)
        count = len(np.unique(same, axis=0))
        return same * count / (count - 1) * (n - 1) / (n - rank)

    def bartlett(time):
        return np.maximum(0, 1 - abs(time[:, None] - time) / (lags + 1))

    if name.endswith("way"):
        ways = [firm, year, labels["region"]][: int(name[0])]
        subsets = [part for size in range(3) for part in itertools.combinations(ways, size + 1)]
        return sum((-1) ** (len(part) + 1) * clustered(*part) for part in subsets)
    same_firm = firm[:, None] == firm
    return {
        "series": lambda: bartlett(np.arange(n)),
        "units": lambda: same_firm * bartlett(np.tril(same_firm).sum(axis=1)),
        "panel": lambda: same_firm * bartlett(year),
        "DK": lambda: bartlett(np.unique(year, return_inverse=True)[1]),
    }[name]()


def sandwich(name, design, residuals, weights, bread, labels):
    n, rank = design.shape
    scores = design * (weights * residuals)[:, None]
    if name.startswith("HC"):
        room = 1 - weights * (design @ bread * design).sum(axis=1)
        factor = [1 + 0 * room, n / (n - rank) + 0 * room, 1 / room, 1 / room**2][int(name[2])]
        return bread @ (scores.T * factor) @ scores @ bread
    return bread @ scores.T @ kernel(name, labels, n, rank) @ scores @ bread


def expected_cov(name, X, y, weights, labels):
    design = with_ones(X)

    def refit(rows):
        bread = np.linalg.inv(design[rows].T * weights[rows] @ design[rows])
        return bread @ (design[rows].T @ (weights * y)[rows]), bread

    coef, bread = refit(slice(None))
    if name == "CR3":
        moves = np.array([refit(labels["firm"] != firm)[0] - coef for firm in np.unique(labels["firm"])])
        return moves.T @ moves * (len(moves) - 1) / len(moves)
    return sandwich(name, design, y - design @ coef, weights, bread, labels)


def estimator(name, labels, lags=2):
    firm, year, region = labels["firm"], labels["year"], labels["region"]
    return {
        "1-way": anyols.Cluster(firm),
        "2-way": anyols.Cluster(firm, year),
        "3-way": anyols.Cluster(firm, year, region),
        "CR3": anyols.Cluster(firm, kind="CR3"),
        "series": anyols.NeweyWest(lags),
        "units": anyols.NeweyWest(lags, unit=firm),
        "panel": anyols.NeweyWest(lags, time=year, unit=firm),
        "DK": anyols.DriscollKraay(year, lags),
    }.get(name, name)


ESTIMATORS = ["HC0", "HC1", "HC2", "HC3", "1-way", "2-way", "3-way", "CR3", "series", "units", "panel", "DK"]


def panel(rng, n=90, p=2):
    """Shuffled rows of an unbalanced panel with gaps, whose errors share firm and year effects."""
    cells = rng.permutation(14 * 12)[:n]
    labels = {"firm": cells // 12, "year": cells % 12, "region": rng.integers(0, 9, n)}

    def shocks(*shape):
        return sum(rng.normal(size=(14, *shape))[ids] for ids in labels.values()) + rng.normal(
            size=(n, *shape)
        )

    X = shocks(p) + 1
    return X, X.sum(axis=1) / 4 + shocks(), labels


def subset(labels, rows):
    return {name: ids[rows] for name, ids in labels.items()}
