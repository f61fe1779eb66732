"""Predictions in, scores out: the metrics of "Unpacking Evaluation Pitfalls on Standard GNN Benchmarks".

That paper finds that benchmarks such as ogbn-arxiv and ogbg-molhiv have imbalanced classes. So the customary
accuracy and AUROC can hide failure on the rare ones, and models that tie on them can differ widely. It asks
for balanced accuracy, AUPRC and each class's F1 beside them, and shows that choosing the epoch and the model
by such a metric raises its test score. Macro F1, MCC and calibration are our additions.

The five METRICS come from a tally: three counts per class and, for a binary task, two ranking scores. That is
cheap enough to take at every epoch and small enough to keep in a record. An undefined score is None.

>>> y, margin = np.array([0, 0, 0, 1]), np.array([-4.0, -3.0, -2.0, -1.0])
>>> result = scores(tally(y, (margin > 0).astype(int), 2, margin))
>>> result["accuracy"], result["balanced_accuracy"], result["auroc"]
(0.75, 0.5, 1.0)
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

# Each metric's name as a heading.
LABELS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro F1",
    "auroc": "AUROC",
    "auprc": "AUPRC",
}
METRICS = tuple(LABELS)
CALIBRATION_BINS = 10

Tally = dict[str, Any]


def tally(y: np.ndarray, predicted: np.ndarray, n_classes: int, margin: np.ndarray | None = None) -> Tally:
    """Count, for each class, the rows that are in it, that were predicted as it, and both.

    `y` and `predicted` hold classes 0 to `n_classes` - 1. In a binary task `margin` ranks class 1. Give the
    difference of the logits, not a probability: a float32 sigmoid ties every logit above 17.
    """
    counts: Tally = {
        "support": np.bincount(y, minlength=n_classes).tolist(),
        "predicted": np.bincount(predicted, minlength=n_classes).tolist(),
        "correct": np.bincount(y[y == predicted], minlength=n_classes).tolist(),
    }
    if n_classes == 2:
        counts["auroc"] = counts["auprc"] = None
        if margin is not None and min(counts["support"]) > 0:
            counts["auroc"], counts["auprc"] = ranking_scores(*ranking_counts(y, margin))
    return counts


def ranking_counts(y: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count the positives and the negatives at or above each distinct margin, from the highest down."""
    order = np.argsort(margin)[::-1]
    ranked = margin[order]
    ends = np.append(np.flatnonzero(ranked[1:] != ranked[:-1]), len(ranked) - 1)
    positives = np.cumsum(y[order] == 1)[ends]
    return positives, ends + 1 - positives


def ranking_scores(positives: np.ndarray, negatives: np.ndarray) -> tuple[float, float]:
    """Return AUROC and AUPRC from the result of `ranking_counts`. Both classes must occur.

    AUPRC is average precision. The trapezoid rule would give a constant score .515 at 3% positives, not .03.
    """
    gained, lost = np.diff(positives, prepend=0), np.diff(negatives, prepend=0)
    auroc = lost @ (positives - gained / 2) / (positives[-1] * negatives[-1])
    auprc = gained @ (positives / np.maximum(positives + negatives, 1)) / positives[-1]
    return float(auroc), float(auprc)


def scores(tally: Tally) -> dict[str, float | None]:
    """Return the five METRICS of a tally, by name.

    Means over classes take those that occur in the truth. scikit-learn's macro F1 adds any that was only
    predicted, which makes its denominator depend on the model.
    """
    present = [
        row for row in zip(tally["support"], tally["predicted"], tally["correct"], strict=True) if row[0]
    ]
    if not present:
        return dict.fromkeys(METRICS)
    f1 = [2 * correct / (support + predicted) for support, predicted, correct in present]
    return {
        "accuracy": sum(tally["correct"]) / sum(tally["support"]),
        "balanced_accuracy": sum(correct / support for support, _, correct in present) / len(present),
        "macro_f1": sum(f1) / len(present),
        "auroc": tally.get("auroc"),
        "auprc": tally.get("auprc"),
    }


def mcc(tally: Tally) -> float | None:
    """Return the Matthews correlation coefficient of a tally, from -1 to 1.

    It is None if the truth has only one class. A constant prediction gets 0, as in scikit-learn.
    """
    support, predicted = np.array([tally["support"], tally["predicted"]], dtype=float)
    rows = support.sum()
    true_spread, predicted_spread = rows**2 - support @ support, rows**2 - predicted @ predicted
    if not true_spread:
        return None
    if not predicted_spread:
        return 0.0
    covariance = float(sum(tally["correct"]) * rows - support @ predicted)
    return covariance / math.sqrt(true_spread * predicted_spread)


def macro_auroc(y: np.ndarray, class_scores: np.ndarray) -> float | None:
    """Return the mean AUROC of each class against the rest, over the classes that occur in `y`.

    Column k of `class_scores` ranks class k. The result is None if `y` has only one class.
    """
    present = np.unique(y)
    if len(present) < 2:
        return None
    areas = []
    for index in present:
        column = class_scores[:, index]
        own, others = np.sort(column[y == index]), np.sort(column[y != index])
        # A tie counts half.
        beaten = (np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")) / 2
        areas.append(beaten.mean() / len(others))
    return float(np.mean(areas))


def calibration_bins(probability: np.ndarray, happened: np.ndarray) -> np.ndarray:
    """Group rows into equal bins of `probability`, which is the chance that each was given of `happened`.

    The result is `[3, CALIBRATION_BINS]`: each bin's rows, their summed probability, and how many happened.
    """
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], probability)
    return np.array([np.bincount(bins, each, CALIBRATION_BINS) for each in (None, probability, happened)])


def calibration_error(bins: np.ndarray) -> float:
    """Return the expected calibration error from the result of `calibration_bins`.

    It is the gap between a bin's mean probability and the share that happened, weighted by the bin's rows.
    """
    rows, expected, happened = bins
    return float(np.abs(expected - happened).sum() / rows.sum())


def per_class(tally: Tally) -> list[dict[str, Any]]:
    """Return each class's support, precision, recall and F1 from a tally.

    A class that is absent has no scores, and one that is never predicted has no precision.
    """
    rows = zip(tally["support"], tally["predicted"], tally["correct"], strict=True)
    return [
        {
            "class": index,
            "support": support,
            "precision": correct / predicted if support and predicted else None,
            "recall": correct / support if support else None,
            "f1": 2 * correct / (support + predicted) if support else None,
        }
        for index, (support, predicted, correct) in enumerate(rows)
    ]


def baselines(support: Sequence[float]) -> dict[str, dict[str, float | None]]:
    """Return the five METRICS of two ways of guessing, from the size of each class.

    "majority" always names the largest class, and "chance" guesses evenly among the classes that occur. Both
    are scored on their expected counts. Neither ranks anything, so AUPRC is the share of class 1.
    """
    sizes = [float(size) for size in support]
    total, present = sum(sizes), sum(size > 0 for size in sizes)
    ranking = {"auroc": 0.5, "auprc": sizes[1] / total} if len(sizes) == present == 2 else {}

    def guessing(shares: list[float]) -> dict[str, float | None]:
        correct = [share * size for share, size in zip(shares, sizes, strict=True)]
        return scores(
            {"support": sizes, "predicted": [s * total for s in shares], "correct": correct, **ranking}
        )

    largest = sizes.index(max(sizes))
    return {
        "majority": guessing([float(index == largest) for index in range(len(sizes))]),
        "chance": guessing([1 / present if size else 0.0 for size in sizes]),
    }
