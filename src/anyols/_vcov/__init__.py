"""Estimators of the covariance of the coefficients. Start with `estimator.py`."""

from anyols._vcov.choice import choose_covariance
from anyols._vcov.classical import Classical
from anyols._vcov.cluster import Cluster, require_ids
from anyols._vcov.cluster_tables import ChunkLabels
from anyols._vcov.driscoll_kraay import DriscollKraay
from anyols._vcov.estimator import Covariance, Labels, Vcov
from anyols._vcov.labels import outside_range
from anyols._vcov.newey_west import NeweyWest
from anyols._vcov.scores import Scores
