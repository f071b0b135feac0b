"""The `cov` argument."""

from typing import Any

from anyols._covariance.classical import Classical
from anyols._covariance.estimator import Covariance
from anyols._covariance.heteroskedastic import HC

_BY_NAME: dict[str, Covariance] = {"classical": Classical()} | {f"HC{i}": HC(i) for i in range(4)}


def choose_covariance(cov: Any) -> Covariance:
    if isinstance(cov, Covariance):
        return cov
    if isinstance(cov, str) and cov in _BY_NAME:
        return _BY_NAME[cov]
    raise ValueError(
        f"cov={cov!r} is not known. Choose from {', '.join(map(repr, _BY_NAME))}, "
        "or pass an object such as anyols.Cluster(ids)."
    )
