"""Remedies for rare classes that any run can use. Class shares always come from the training labels."""

from collections.abc import Callable

import numpy as np
from scipy.special import logit
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot


def class_loss(kind: str, counts: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """Cross-entropy: plain, weighted by inverse class share, or balanced softmax (Ren et al., 2020).

    A class with no training example counts as having one. `binary` asks of each logit whether its class is
    the true one, as the Pitfalls paper's code does on Questions.
    """
    if kind == "cross-entropy":
        return cross_entropy
    if kind == "binary":
        return lambda logits, labels: binary_cross_entropy_with_logits(
            logits, one_hot(labels, len(counts)).to(logits)
        )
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


def best_f1_threshold(y: np.ndarray, margin: np.ndarray) -> float:
    """The cut on a binary margin with the best macro F1, of 100 probabilities from 0.01 to 0.99."""
    cuts = logit(np.linspace(0.01, 0.99, 100))
    said, positive = margin > cuts[:, None], y == 1
    wrong = (said != positive).sum(1)
    rights = (said & positive).sum(1), (~said & ~positive).sum(1)
    f1 = np.mean([2 * right / np.maximum(2 * right + wrong, 1) for right in rights], axis=0)
    return float(cuts[f1.argmax()])
