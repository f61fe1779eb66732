"""Remedies for rare classes that any run can use. Class shares always come from the training labels."""

import numpy as np
from scipy.special import logit
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot

from gnnlib import metrics
from gnnlib.batches import Loss

STRENGTHS = (0.0, 0.25, 0.5, 0.75, 1.0)  # from the likeliest class, to all classes taken as equally common


def class_loss(kind: str, counts: Tensor) -> Loss:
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
    predicted, positive = margin > cuts[:, None], y == 1
    wrong = (predicted != positive).sum(1)
    rights = (predicted & positive).sum(1), (~predicted & ~positive).sum(1)
    f1 = np.mean([2 * right / np.maximum(2 * right + wrong, 1) for right in rights], axis=0)
    return float(cuts[f1.argmax()])


def rare_f1_offset(y: np.ndarray, logits: np.ndarray, log_shares: np.ndarray) -> np.ndarray:
    """What to add to `logits` so that rare classes are named, judged by F1 on these validation rows.

    Two classes get the cut with the best F1 of the rarer. More get the logit adjustment (Menon et al., 2021)
    with the best macro F1: a cut for each class would fit the noise in its few rows.
    """
    n_classes = len(log_shares)
    if n_classes == 2:
        rare = int(log_shares[1] <= log_shares[0])
        return -_f1_cut(y == rare, logits[:, rare] - logits[:, 1 - rare]) * np.eye(2)[rare]

    def macro_f1(offset: np.ndarray) -> float:
        return metrics.scores(metrics.tally(y, (logits + offset).argmax(1), n_classes))["macro_f1"] or 0.0

    return max((-strength * log_shares for strength in STRENGTHS), key=macro_f1)


def _f1_cut(wanted: np.ndarray, margin: np.ndarray) -> float:
    """The cut above which `wanted` rows are found with the best F1, midway between two margins."""
    levels = np.unique(margin)[::-1]
    if len(levels) < 2 or wanted.all() or not wanted.any():
        return 0.0
    right, wrong = metrics.ranking_counts(wanted, margin)
    best = (right / (right + wrong + right[-1]))[:-1].argmax()  # to name every row is no rule
    return float(levels[best] + levels[best + 1]) / 2
