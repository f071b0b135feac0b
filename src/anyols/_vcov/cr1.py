"""CR1 (Liang and Zeger 1986): the meat is the sum over clusters of their score's outer product."""

from anyols._array import Array, compiled, positive
from anyols._inputs import Codes
from anyols._kernels import ScoreGram, ScoreSums
from anyols._rows import Rows
from anyols._vcov.cluster_kind import Term, clusters_in
from anyols._vcov.labels import labels_in_use
from anyols._vcov.scores import Scores


@compiled
def table(rows: Rows, scores: Scores, codes: Codes) -> Array:
    return rows.sum_by(ScoreSums(scores.linear_map(), codes.count), codes.ids)


@compiled
def term_of_table(scores: Scores, table: Array) -> Term:
    sums = table[..., :-1, :]
    return Term(scores.ops.columns.cross(sums, sums), clusters_in(scores.ops, table))


def term(rows: Rows, scores: Scores, codes: Codes) -> Term:
    if codes.count == rows.length and codes.ids.ndim == 1:
        clusters = labels_in_use(rows, codes)
        if not rows.ops.may_hold(clusters != codes.count):  # the table would hold every row's score
            return Term(_rows_as_clusters(rows, scores), clusters)
    return term_of_table(scores, table(rows, scores, codes))


@compiled
def _rows_as_clusters(rows: Rows, scores: Scores) -> Array:
    return rows.reduce(ScoreGram(scores.linear_map(), repeats=False))


def factor(scores: Scores, clusters: Array) -> Array:
    """G/(G - 1) · (n - 1)/(n - rank). As in fixest, effects within the clusters do not count in the rank."""
    ops = scores.ops
    for_clusters = clusters / positive(ops, clusters - 1)
    return for_clusters * (scores.nobs - 1) / positive(ops, scores.df_resid + scores.nested)
