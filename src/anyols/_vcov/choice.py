"""The `cov` argument."""

import re
from typing import Any

from anyols._vcov.classical import Classical
from anyols._vcov.estimator import Covariance
from anyols._vcov.hc import HC

_BY_NAME: dict[str, Covariance] = {"classical": Classical()} | {f"HC{i}": HC(i) for i in range(4)}

_SYNONYMS = {
    "classical": ("classic", "nonrobust", "iid", "ols", "const", "unadjusted", "homoskedastic"),
    "HC1": ("robust", "hetero"),  # as in Stata and fixest
}
"""Names from other packages that have one meaning, in lower case and without punctuation."""

_ADVICE = {
    r"hc|white|huber.*|sandwich|heteros[ck]edastic.*": (
        'Packages differ on what it means: pass "HC0" for White\'s errors, or "HC1" for Stata\'s.'
    ),
    r"crv?3.*|jackknife": 'Pass cov=anyols.Cluster(ids, kind="CR3"), with the cluster of each row.',
    r"(two|multi)way.*": "Pass cov=anyols.Cluster(first, second), with the clusters of each row.",
    r"(vce)?cluster.*|cl|crv?1.*": "Pass cov=anyols.Cluster(ids), with the cluster of each row.",
    r"dk|driscoll.*|scc|(hac|nw)groupsum": "Pass cov=anyols.DriscollKraay(time, lags).",
    r"(hac|nw)panel": "Pass cov=anyols.NeweyWest(lags, time, unit).",
    r"hac|nw|newey.*|kernel|bartlett": "Pass cov=anyols.NeweyWest(lags), with time= if the series has gaps.",
    r"fixedscale": "Pass cov=anyols.Classical(sigma=...).",
}
"""What to write for names that need an argument, or that have more than one meaning."""


def choose_covariance(cov: Any) -> Covariance:
    if isinstance(cov, Covariance):
        return cov
    # pyfixest names its estimator in the key of a dict.
    word = re.sub(r"[\W_]", "", str(cov).lower()) if isinstance(cov, str | dict) else ""
    for name, covariance in _BY_NAME.items():
        if isinstance(cov, str) and word in (name.lower(), *_SYNONYMS.get(name, ())):
            return covariance
    for pattern, advice in _ADVICE.items():
        if re.fullmatch(pattern, word):
            raise ValueError(f"cov={cov!r} does not say enough. {advice}")
    raise ValueError(
        f"cov={cov!r} is not known. Choose from {', '.join(map(repr, _BY_NAME))}, "
        "or pass an object such as anyols.Cluster(ids)."
    )
