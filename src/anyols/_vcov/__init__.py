"""Estimators of the covariance of the coefficients. Start with `estimator.py`."""

from anyols._vcov.choice import choose_covariance
from anyols._vcov.classical import Classical
from anyols._vcov.cluster import Cluster
from anyols._vcov.driscoll_kraay import DriscollKraay
from anyols._vcov.estimator import Covariance, Vcov
from anyols._vcov.newey_west import NeweyWest
from anyols._vcov.scores import Scores

__all__ = [
    "Classical",
    "Cluster",
    "Covariance",
    "DriscollKraay",
    "NeweyWest",
    "Scores",
    "Vcov",
    "choose_covariance",
]
