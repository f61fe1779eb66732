"""Fitting the map from logits to probabilities, on validation data, with scikit-learn."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV

from gnnlib.trained.decisions import Calibration, margins


class _Logits(ClassifierMixin, BaseEstimator):
    """scikit-learn calibrates a classifier. This one's decisions are its inputs."""

    def fit(self, logits: np.ndarray, y: np.ndarray, sample_weight: Any = None) -> "_Logits":
        self.classes_ = np.arange(logits.shape[1])
        return self

    def decision_function(self, logits: np.ndarray) -> np.ndarray:
        # Rows that sum to one would be taken for probabilities, so each row's largest is made zero.
        return margins(logits) if logits.shape[1] == 2 else logits - logits.max(axis=1, keepdims=True)


def calibrate(logits: np.ndarray, y: np.ndarray, log_prior: np.ndarray) -> Calibration:
    """Platt's sigmoid for two classes, and a temperature for more, from validation `logits` and labels.

    `log_prior` is added first, to undo a loss that treated all classes as equally common. The method is
    "none" where these data cannot tell how to calibrate.
    """
    n, n_classes = logits.shape
    none = Calibration(method="none", scale=1.0, bias=log_prior.tolist())
    if len(np.unique(y)) < 2:
        return none
    if n_classes == 2:
        sigmoid = _calibrator("sigmoid", logits, y, None)
        if sigmoid.a_ >= 0:  # such a curve would turn the model's ranking upside down
            return none
        return Calibration(method="sigmoid", scale=-float(sigmoid.a_), bias=[0.0, -float(sigmoid.b_)])

    logits = logits + log_prior
    # A validation set with no mistake would make the model certain. As Platt's method does, this adds one
    # mistake, spread over all rows. Rows of no weight stand for the classes that the set may lack.
    runner_up = np.where(np.eye(n_classes, dtype=bool)[y], -np.inf, logits).argmax(axis=1)
    rows = np.concatenate([logits, logits, np.zeros((n_classes, n_classes))])
    labels = np.concatenate([y, runner_up, np.arange(n_classes)])
    weights = np.repeat([1, 1 / n, 0], [n, n, n_classes])
    scale = float(_calibrator("temperature", rows, labels, weights).beta_)
    return Calibration(method="temperature", scale=scale, bias=(scale * log_prior).tolist())


def _calibrator(method: str, logits: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> Any:
    every = np.arange(len(y))
    fitted = CalibratedClassifierCV(_Logits(), method=method, cv=[(every, every)]).fit(logits, y, weights)
    return fitted.calibrated_classifiers_[0].calibrators[0]
