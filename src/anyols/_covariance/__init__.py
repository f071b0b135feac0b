"""Estimators of the covariance of the coefficients."""

from anyols._covariance.choice import choose_covariance
from anyols._covariance.classical import Classical
from anyols._covariance.cluster import Cluster
from anyols._covariance.estimator import Covariance, Errors
from anyols._covariance.serial import DriscollKraay, NeweyWest

__all__ = ["Classical", "Cluster", "Covariance", "DriscollKraay", "Errors", "NeweyWest", "choose_covariance"]
