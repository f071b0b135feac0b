"""Estimators of the covariance of the coefficients."""

from anyols._covariance.choice import choose_covariance
from anyols._covariance.classical import Classical
from anyols._covariance.estimator import Covariance, Errors

__all__ = ["Classical", "Covariance", "Errors", "choose_covariance"]
