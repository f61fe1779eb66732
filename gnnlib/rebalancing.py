"""Remedies for rare classes that any run can use. Class shares always come from the training labels."""

from collections.abc import Callable

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy


def class_loss(kind: str, counts: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """Cross-entropy: plain, weighted by inverse class share, or balanced softmax (Ren et al., 2020).

    A class with no training example counts as having one.
    """
    if kind == "cross-entropy":
        return cross_entropy
    share = counts.clamp(min=1) / counts.sum()
    if kind == "balanced-softmax":
        return lambda logits, labels: cross_entropy(logits + share.log(), labels)
    # Scaled to a mean weight of one over the training set. torch's own mean would rescale each batch.
    weight = 1 / (share * counts.count_nonzero())
    return lambda logits, labels: cross_entropy(logits, labels, weight, reduction="sum") / len(labels)


def best_threshold(y: np.ndarray, margin: np.ndarray) -> float:
    """The cut on a binary margin with the best balanced accuracy, midway between two margins."""
    values, group = np.unique(margin, return_inverse=True)
    positives, negatives = (np.bincount(group[y == label], minlength=len(values)) for label in (1, 0))
    if len(values) < 2 or not positives.any() or not negatives.any():
        return 0.0
    gain = np.cumsum(negatives * positives.sum() - positives * negatives.sum())[:-1]
    best = gain.argmax()
    return float(values[best] + values[best + 1]) / 2
