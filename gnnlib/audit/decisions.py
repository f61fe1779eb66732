"""From one model's predicted labels and scores to its decisions, rankings and probabilities."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from gnnlib.audit.raw import RawPredictions
from gnnlib.errors import InputError


@dataclass(frozen=True)
class Decisions:
    predicted: np.ndarray
    margin: np.ndarray | None = None  # in a binary task, it ranks the positive class
    scores: np.ndarray | None = None  # in other tasks, [rows, classes]; each column ranks its class
    probability: np.ndarray | None = None  # of the positive class, or else of the class that scores highest
    notes: tuple[str, ...] = ()  # how the scores were read

    def part(self, rows: slice) -> "Decisions":
        arrays = (self.margin, self.scores, self.probability)
        margin, scores, probability = (None if array is None else array[rows] for array in arrays)
        return Decisions(self.predicted[rows], margin, scores, probability)


def decide(
    given: RawPredictions, rows: np.ndarray, classes: list[str], positive: int | None, threshold: float | None
) -> Decisions:
    """Read one model's `rows`. Predicted labels decide where there are any, unless there is a `threshold`."""
    predicted = None
    if given.predicted:
        predicted = given.predicted.lookup({name: index for index, name in enumerate(classes)})[rows]
    scores = given.scores  # may be most of the memory, so it is not copied when every row counts
    if scores is not None and not np.array_equal(rows, np.arange(len(scores))):
        scores = scores[rows]
    # In one file, one model may give only labels and another only scores.
    if scores is not None and predicted is not None:
        if threshold is not None or (predicted < 0).all():
            predicted = None
        elif given.model and np.isnan(scores).all():
            scores = None
    if predicted is not None and (predicted < 0).any():
        row = rows[np.argmax(predicted < 0)]
        raise InputError(f"{given.where(row)}: the prediction is missing. Give it or remove the row.")
    if scores is None:
        assert predicted is not None
        note = "With predicted labels alone, AUROC, AUPRC and the calibration error are undefined."
        return Decisions(predicted, notes=(note,))
    if not np.isfinite(scores).all():
        assert given.bad_score is not None
        row, column = np.argwhere(~np.isfinite(scores))[0]
        raise given.bad_score(rows[row], column)

    if scores.shape[1] == 1:
        assert positive is not None
        return _from_one_score(scores[:, 0], predicted, classes, positive, threshold)
    if given.score_classes != classes:
        scores = scores[:, [given.score_classes.index(name) for name in classes]]
    decisions = _from_class_scores(scores, positive)
    return decisions if predicted is None else replace(decisions, predicted=predicted)


def _from_one_score(
    score: np.ndarray,
    predicted: np.ndarray | None,
    classes: list[str],
    positive: int,
    threshold: float | None,
) -> Decisions:
    name, notes = classes[positive], []
    is_probability = score.min() >= 0 and score.max() <= 1
    if is_probability:
        probability = score
    elif score.min() < 0:
        probability = expit(score)
        notes.append("The score is read as a logit.")
    else:
        probability = None
        notes.append(
            f"The score runs from {score.min():g} to {score.max():g}. It is not a probability and may not be "
            "a logit, so it has no calibration error."
        )
    if predicted is None:
        if threshold is None:
            threshold = 0.5 if is_probability else 0.0
        predicted = np.where(score > threshold, positive, 1 - positive)
        notes.append(f"A row is predicted as {name!r} when its score is above {threshold:g}.")
    elif is_probability and score.min() >= 0.5 and (predicted != positive).any():
        notes.append(
            "No score is below 0.5. If each is the confidence of its row's prediction, AUROC, AUPRC and the "
            f"calibration error are wrong: give the probability of {name!r} on every row."
        )
    return Decisions(predicted, margin=score, probability=probability, notes=tuple(notes))


def _from_class_scores(scores: np.ndarray, positive: int | None) -> Decisions:
    """Logits of more than two classes are overwritten, to save memory."""
    predicted = scores.argmax(axis=1)
    if scores.min() < 0 or scores.max() > 1:
        notes = ("The scores are read as logits.",)
        if positive is not None:
            margin = scores[:, positive] - scores[:, 1 - positive]
            return Decisions(predicted, margin=margin, probability=expit(margin), notes=notes)
        # A logit alone does not rank its class, but the log-softmax does.
        for block in np.array_split(scores, 1 + scores.size // 2**20):
            block -= block.max(axis=1, keepdims=True)
            block -= np.log(np.exp(block).sum(axis=1, keepdims=True))
        return Decisions(predicted, scores=scores, probability=np.exp(scores.max(axis=1)), notes=notes)

    # Rounded probabilities sum to one only roughly.
    if np.abs(scores.sum(axis=1) - 1).max() > min(0.01 * scores.shape[1], 0.2):
        notes = ("The scores lie between 0 and 1 but do not sum to 1, so they have no calibration error.",)
        if positive is None:
            return Decisions(predicted, scores=scores, notes=notes)
        return Decisions(predicted, margin=scores[:, positive] - scores[:, 1 - positive], notes=notes)
    if positive is None:
        return Decisions(predicted, scores=scores, probability=scores.max(axis=1))
    # Where one probability has rounded to 1, the other still tells rows apart.
    logs = np.log(np.maximum(scores, np.finfo(float).tiny))
    margin = logs[:, positive] - logs[:, 1 - positive]
    return Decisions(predicted, margin=margin, probability=scores[:, positive])
