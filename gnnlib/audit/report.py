"""Audit anyone's predictions: every metric beside its baselines, and what the headline metric hides."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from gnnlib import metrics
from gnnlib.audit import text as audit_text
from gnnlib.audit.bootstrap import interval, resample, rows_signature
from gnnlib.audit.findings import describe_flip, findings
from gnnlib.audit.predictions import Predictions, Run
from gnnlib.audit.reading import predictions_from_arrays, read_predictions
from gnnlib.metrics import METRICS

MAX_CONFUSION = 1000  # classes; the matrix grows with their square


def evaluate(
    y_true: Any,
    scores_or_predictions: Any,
    *,
    classes: Sequence[Any] | None = None,
    positive: Any = None,
    threshold: float | None = None,
) -> "Report":
    """Audit predictions held in lists, numpy arrays, pandas objects or torch tensors.

    `scores_or_predictions` has, for each row, a predicted label, one score for the `positive` class, or a
    score for each of `classes`. Scores are probabilities or logits; one score predicts the positive class
    above `threshold`. To compare models, give a dict of these by name. Rows labelled None or NaN are skipped.

    >>> result = evaluate([0, 0, 0, 1], [0.1, 0.2, 0.3, 0.4]).to_json()
    >>> result["accuracy"], result["balanced_accuracy"], result["auroc"]
    (0.75, 0.5, 1.0)
    """
    return Report(predictions_from_arrays(y_true, scores_or_predictions, classes, positive, threshold))


def audit_file(
    path: str | Path, *, label: str | None = None, positive: str | None = None, threshold: float | None = None
) -> "Report":
    """Audit a file of predictions. `label` names its column of true labels, if that has an unusual name."""
    return Report(read_predictions(path, label, positive, threshold))


class Report:
    """Shows as text when printed, and with its plots in a notebook. The same input gives the same report."""

    def __init__(self, predictions: Predictions) -> None:
        self._predictions = predictions
        classes, positive, models = predictions.classes, predictions.positive, predictions.models
        tallies = {
            name: [_tally(run, len(classes), positive) for run in runs] for name, runs in models.items()
        }
        samples = resample(
            predictions, {name: [*map(metrics.scores, runs)] for name, runs in tallies.items()}
        )
        self._models = {name: _summary(predictions, name, tallies[name], samples[name]) for name in models}
        self._about = {
            "classes": classes,
            "positive": None if positive is None else classes[positive],
            "skipped": predictions.skipped,
            "notes": predictions.notes,
        }
        self._flips = _flips(predictions, self._models, samples)

    def to_json(self) -> dict[str, Any]:
        """Plain data. Scores are fractions, and means over runs; several models stand under `models`."""
        if len(self._models) > 1:
            return copy.deepcopy({"models": self._models, "flips": self._flips, **self._about})
        ((name, model),) = self._models.items()
        return copy.deepcopy({**model, "model": name or None, **self._about})

    def to_html(self) -> str:
        """One page that loads nothing else."""
        return self._html(page=True)

    def _repr_html_(self) -> str:
        return self._html(page=False)

    def _html(self, *, page: bool) -> str:
        from gnnlib.audit.page import render  # the terminal and JSON need no templates

        return render(self._predictions, self._models, self._about, self._flips, page=page)

    def __repr__(self) -> str:
        return audit_text.render(self._models, self._about, self._flips)


def _tally(run: Run, n_classes: int, positive: int | None) -> metrics.Tally:
    counts = metrics.tally(run.y, run.predicted, n_classes)
    if run.margin is not None and min(counts["support"]) > 0:
        ranked = metrics.ranking_counts(run.y == positive, run.margin)
        counts["auroc"], counts["auprc"] = metrics.ranking_scores(*ranked)
    return counts


def _mean(rows: Iterable[Mapping[str, Any]], keys: Sequence[str]) -> dict[str, Any]:
    """Each key's mean over the rows that define it."""
    rows = list(rows)
    defined = {key: [row[key] for row in rows if row[key] is not None] for key in keys}
    return {key: sum(values) / len(values) if values else None for key, values in defined.items()}


def _summary(
    predictions: Predictions, name: str, tallies: list[metrics.Tally], samples: np.ndarray
) -> dict[str, Any]:
    runs, classes, n = predictions.models[name], predictions.classes, len(predictions.classes)
    per_class = []
    for label, rows in zip(classes, zip(*map(metrics.per_class, tallies), strict=True), strict=True):
        row = _mean(rows, ["support", "precision", "recall", "f1"])
        support = int(row["support"]) if row["support"].is_integer() else row["support"]
        per_class.append({"class": label, **row, "support": support})
    # Baselines take the second class as the positive one.
    guesses = [metrics.baselines(t["support"][:: -1 if predictions.positive == 0 else 1]) for t in tallies]
    confusion = None
    if n <= MAX_CONFUSION:
        cells = np.concatenate([run.y * n + run.predicted for run in runs])
        confusion = np.bincount(cells, minlength=n * n).reshape(n, n).tolist()
    summary = {
        **_mean(map(metrics.scores, tallies), METRICS),
        "per_class": per_class,
        "rows": sum(len(run.y) for run in runs),
        "runs": len(runs),
        "intervals": {metric: interval(samples[:, i]) for i, metric in enumerate(METRICS)},
        "baselines": {kind: _mean((guess[kind] for guess in guesses), METRICS) for kind in guesses[0]},
        "confusion": confusion,
    }
    positive = None if predictions.positive is None else classes[predictions.positive]
    return {**summary, "findings": findings(summary, positive)}


def _flips(
    predictions: Predictions, models: dict[str, dict[str, Any]], samples: dict[str, np.ndarray]
) -> list[dict[str, Any]]:
    """The pairs of models of which each leads on some metric. Those that are not noise come first."""
    if len(models) < 2:
        return []
    rows = {name: rows_signature(runs) for name, runs in predictions.models.items()}
    flips = []
    for first, second in combinations(models, 2):
        gaps = {
            metric: models[first][metric] - models[second][metric]
            for metric in METRICS
            if None not in (models[first][metric], models[second][metric])
        }
        gaps = {metric: gap for metric, gap in gaps.items() if abs(gap) > 1e-9}
        if len({gap > 0 for gap in gaps.values()}) < 2:
            continue
        leads: list[dict[str, Any]] = []
        for metric, gap in gaps.items():
            ahead, behind = (first, second) if gap > 0 else (second, first)
            bounds = interval((samples[ahead] - samples[behind])[:, METRICS.index(metric)])
            leads.append({"metric": metric, "leader": ahead, "difference": abs(gap), "interval": bounds})
        clear = {lead["leader"] for lead in leads if lead["interval"] and lead["interval"][0] > 1e-6}
        flip = {
            "models": [first, second],
            "leads": leads,
            "paired": rows[first] == rows[second],
            "noise": len(clear) < 2,
        }
        flips.append({**flip, "finding": describe_flip(flip)})
    return sorted(flips, key=lambda flip: flip["noise"])
