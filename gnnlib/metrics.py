"""Predictions in, scores out.

Every score comes from a tally: three counts per class and, for a binary task, two ranking scores. A tally is
cheap enough to take at every epoch and small enough to keep in a record. An undefined score is None.

>>> y, margin = np.array([0, 0, 0, 1]), np.array([-4.0, -3.0, -2.0, -1.0])
>>> result = scores(tally(y, (margin > 0).astype(int), 2, margin))
>>> result["accuracy"], result["balanced_accuracy"], result["auroc"]
(0.75, 0.5, 1.0)
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

METRICS = ("accuracy", "balanced_accuracy", "macro_f1", "auroc", "auprc")

Tally = dict[str, Any]


def tally(y: np.ndarray, predicted: np.ndarray, n_classes: int, margin: np.ndarray | None = None) -> Tally:
    """Per class, the rows that are in it, that were predicted as it, and both.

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
    """The positives and the negatives at or above each distinct margin, from the highest down."""
    order = np.argsort(margin)[::-1]
    ranked = margin[order]
    ends = np.append(np.flatnonzero(ranked[1:] != ranked[:-1]), len(ranked) - 1)
    positives = np.cumsum(y[order] == 1)[ends]
    return positives, ends + 1 - positives


def ranking_scores(positives: np.ndarray, negatives: np.ndarray) -> tuple[float, float]:
    """AUROC and AUPRC from `ranking_counts`; both classes must occur.

    AUPRC is average precision. The trapezoid rule would give a constant score .515 at 3% positives, not .03.
    """
    gained, lost = np.diff(positives, prepend=0), np.diff(negatives, prepend=0)
    auroc = lost @ (positives - gained / 2) / (positives[-1] * negatives[-1])
    auprc = gained @ (positives / np.maximum(positives + negatives, 1)) / positives[-1]
    return float(auroc), float(auprc)


def scores(tally: Tally) -> dict[str, float | None]:
    """The five METRICS.

    Means over classes take those that occur in the truth. scikit-learn's macro F1 adds any that was only
    predicted, which makes its denominator depend on the model.
    """
    present = [
        row for row in zip(tally["support"], tally["predicted"], tally["correct"], strict=True) if row[0]
    ]
    if not present:
        return dict.fromkeys(METRICS)
    return {
        "accuracy": sum(tally["correct"]) / sum(tally["support"]),
        "balanced_accuracy": sum(correct / support for support, _, correct in present) / len(present),
        "macro_f1": sum(2 * correct / (support + said) for support, said, correct in present) / len(present),
        "auroc": tally.get("auroc"),
        "auprc": tally.get("auprc"),
    }


def per_class(tally: Tally) -> list[dict[str, Any]]:
    """Support, precision, recall and F1. An absent class has no scores; one never predicted, no precision."""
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
    """What needs no model: always naming the largest class, and guessing evenly among those that occur.

    These are the scores of the expected counts. Neither ranks anything, so AUPRC is the share of class 1.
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
