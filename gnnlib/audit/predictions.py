"""From columns of labels and scores to runs that can be scored: the classes, the rows and the decisions."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from gnnlib.errors import InputError
from gnnlib.files import labels
from gnnlib.files.tabular import MISSING, Text, listed, tidy

MAX_MODELS = 100
MAX_RUNS = 5_000  # of all models together


@dataclass(frozen=True)
class Run:
    """One model's predictions for one set of rows. Classes are positions in `Predictions.classes`."""

    name: str
    y: np.ndarray
    predicted: np.ndarray
    ids: np.ndarray | None
    margin: np.ndarray | None  # binary tasks: ranks the positive class
    scores: np.ndarray | None  # other tasks: [rows, classes], each column ranking its class


@dataclass(frozen=True)
class Predictions:
    models: dict[str, list[Run]]
    classes: list[str]
    positive: int | None
    skipped: dict[str, int]
    notes: list[str]  # how the input was understood


@dataclass
class Columns:
    """Predictions as they were given, whether by a file or by arrays."""

    source: str
    where: Callable[[int], str]
    label: Text
    predicted: Text | None = None
    scores: np.ndarray | None = None  # [rows, score_classes]
    score_classes: list[str] = field(default_factory=list)  # [""] for one score of an unnamed class
    bad_score: Callable[[int, int], InputError] | None = None
    model: Text | None = None
    run: Text | None = None
    split: Text | None = None
    ids: Text | None = None


def assemble(given: Columns, positive: str | None = None, threshold: float | None = None) -> Predictions:
    """Settle the classes and the rows that count, and part the rows into runs."""
    label = given.label.renamed(labels.class_name)
    labels.check_classes(label.counts(), len(label.codes), f"The label column of {given.source}")
    predicted = given.predicted and given.predicted.renamed(labels.class_name)
    if predicted:
        predicted = predicted.renamed(labels.matching(predicted.names, set(label.names)).__getitem__)
    score_classes = [
        *map(labels.matching(given.score_classes, set(label.names)).__getitem__, given.score_classes)
    ]
    if len(set(score_classes)) < len(score_classes):
        raise InputError(f"{given.source} has two scores for one class among {listed(given.score_classes)}.")

    unknown = labels.unknown_labels(label.names, {*score_classes, *(predicted.names if predicted else ())})
    if score_classes and "-1" not in score_classes and {"-1", "0"} < set(label.names):
        unknown.add("-1")
    counts = {name: count for name, count in label.counts().items() if name not in unknown}
    rows, skipped, notes = _rows_that_count(given, label, unknown)
    groups = _groups(given, rows)
    labels.check_classes(
        label.counts(rows), max(map(len, groups.values())), f"The label column of {given.source}"
    )

    said = (
        {n: c for n, c in predicted.counts(rows).items() if n in counts or n.casefold() not in MISSING}
        if predicted
        else {}
    )
    labels.check_classes(said, len(rows), f"The prediction column of {given.source}")
    if len(counts) > 1 and said and not said.keys() & {*counts, *score_classes}:
        raise InputError(
            f"In {given.source}, no prediction ({listed(said, 3)}) is one of the labels "
            f"({listed(counts, 3)}). Name the classes in the same way in both."
        )
    if said and score_classes == [""] and len(counts) > 2:
        given, score_classes = replace(given, scores=None), []
        notes.append("The score column is not used: one score cannot rank more than two classes.")
    classes, chosen = _classes(given.source, counts, said, score_classes, positive)
    index = {name: position for position, name in enumerate(classes)}
    y, guess = label.lookup(index), predicted.lookup(index) if predicted else None
    for column, codes, what in [(label, y, "label"), (predicted, guess, "prediction")]:
        stray = rows[codes[rows] < 0] if codes is not None else rows[:0]
        if column and len(score_classes) > 1 and len(stray) and column[stray[0]].casefold() not in MISSING:
            raise InputError(
                f"{given.where(stray[0])}: the {what} {column[stray[0]]!r} has no score. "
                f"There are scores for {listed(score_classes)}."
            )
    if (y[rows] < 0).any():
        row = rows[np.argmax(y[rows] < 0)]
        raise InputError(
            f"{given.where(row)}: the label {label[row]!r} has no score. Leave it empty if unknown."
        )
    if threshold is not None and (len(score_classes) != 1 or not np.isfinite(threshold)):
        raise InputError("A threshold is a finite number, and applies only to one score for a binary task.")

    models: dict[str, list[Run]] = {}
    rules: dict[str, list[str]] = {}
    for model in dict.fromkeys(model for model, _ in groups):
        own = {run: part for (name, run), part in groups.items() if name == model}
        part = np.concatenate(list(own.values()))
        decided, margin, scores, rule = _decide(given, part, guess, score_classes, classes, chosen, threshold)
        rules.setdefault(rule, []).append(model)
        stops = np.cumsum([len(run_rows) for run_rows in own.values()])
        models[model] = [
            Run(
                run,
                y[run_rows],
                decided[span := slice(stop - len(run_rows), stop)],
                _ids(given, run_rows),
                None if margin is None else margin[span],
                None if scores is None else scores[span],
            )
            for (run, run_rows), stop in zip(own.items(), stops, strict=True)
        ]
    notes += [
        rule if len(rules) == 1 else f"{listed(names)}: {rule}" for rule, names in rules.items() if rule
    ]
    return Predictions(models, classes, chosen, skipped, notes + labels.label_doubts(classes))


def _rows_that_count(
    given: Columns, label: Text, unknown: set[str]
) -> tuple[np.ndarray, dict[str, int], list[str]]:
    labelled = label.lookup(dict.fromkeys(unknown, 0)) < 0
    if not labelled.any():
        raise InputError(f"No row of {given.source} has a true label, so there is nothing to score.")
    counted, notes = labelled, []
    if not labelled.all():
        marks = [name for name in label.counts(~labelled) if name]
        written = f" (written as {listed(marks)})" * bool(marks)
        notes.append(f"Rows skipped for having no label{written}: {(~labelled).sum():,}.")
    if given.split:
        split = given.split.renamed(labels.split_name)
        counted = labelled & (split.lookup({"test": 0}) == 0)
        others = sorted(split.counts(labelled & ~counted))
        if not counted.any():
            raise InputError(
                f"{given.source} has a split column, so only test rows count, but its labelled rows are in "
                f"{listed(others)}. Mark some as 'test', or remove the column to score them all."
            )
        if others:
            notes.append(
                f"Only test rows count. Rows skipped in {listed(others)}: {(labelled & ~counted).sum():,}."
            )
    skipped = {"no_label": int((~labelled).sum()), "not_test": int((labelled & ~counted).sum())}
    return np.flatnonzero(counted), skipped, notes


def _groups(given: Columns, rows: np.ndarray) -> dict[tuple[str, str], np.ndarray]:
    """The rows of each model's each run, in the file's order."""
    nameless = Text(np.zeros(len(given.label.codes), np.int32), [""])
    model, run = given.model or nameless, (given.run or nameless).renamed(labels.class_name)
    for column, what in [(model, "model"), (run, "run")]:
        if "" in (present := column.counts(rows)) and len(present) > 1:
            row = rows[np.argmax(column.lookup({"": 0})[rows] == 0)]
            raise InputError(f"{given.where(row)}: the {what} is empty. Name it on every row.")
    codes, keys = pd.factorize(model.codes[rows].astype(np.int64) * len(run.names) + run.codes[rows])
    if len(keys) > MAX_RUNS or len(model.counts(rows)) > MAX_MODELS:
        raise InputError(
            f"{given.source} has {len(model.counts(rows)):,} models and {len(keys):,} runs, past the "
            f"limit of {MAX_MODELS} and {MAX_RUNS:,}. Check its model and run columns."
        )
    parts = np.split(rows[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
    return {(model[part[0]], run[part[0]]): part for part in parts}


def _classes(
    source: str, counts: dict[str, int], said: dict[str, int], score_classes: list[str], positive: str | None
) -> tuple[list[str], int | None]:
    names = set(score_classes) if len(score_classes) > 1 else {*counts, *said}
    if positive is not None:
        positive = labels.class_name(tidy(positive))
        positive = labels.matching([positive], names)[positive]
    if len(score_classes) == 1:
        if score_classes[0] and positive not in (None, score_classes[0]):
            raise InputError(f"The only score in {source} is for {score_classes[0]!r}, not for {positive!r}.")
        positive = score_classes[0] or positive
        if len(names) == 1:
            (only,) = names
            other = positive if positive not in (None, only) else labels.opposite(only)
            if other is None and positive is None:
                raise InputError(
                    f"Every label in {source} is {only!r}. Name the score's class with --positive."
                )
            names.add(other or f"not {only}")
        if len(names) > 2:
            raise InputError(
                f"{source} has one score but {len(names):,} classes ({listed(labels.in_order(names))}). "
                "One score suits two classes; give a score for each class, or predicted labels alone."
            )
    classes = labels.in_order(names)
    if positive is not None and (len(classes) != 2 or positive not in classes):
        raise InputError(
            f"The positive class {positive!r} must be one of two classes, but {source} has {listed(classes)}."
        )
    return classes, classes.index(positive or labels.positive_class(classes, counts)) if len(
        classes
    ) == 2 else None


def _decide(
    given: Columns,
    rows: np.ndarray,
    guess: np.ndarray | None,
    score_classes: list[str],
    classes: list[str],
    positive: int | None,
    threshold: float | None,
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None, str]:
    """One model's predicted classes, its margins or scores for ranking, and how they were got."""
    decided = None if guess is None else guess[rows]
    scores = given.scores  # may be most of the memory, so it is not copied when every row counts
    if scores is not None and not np.array_equal(rows, np.arange(len(scores))):
        scores = scores[rows]
    # In one file, one model may give only labels and another only scores.
    if scores is not None and decided is not None:
        if threshold is not None or (decided < 0).all():
            decided = None
        elif given.model and np.isnan(scores).all():
            scores = None
    if decided is not None and (decided < 0).any():
        row = rows[np.argmax(decided < 0)]
        raise InputError(f"{given.where(row)}: the prediction is missing. Give it or remove the row.")
    if scores is None:
        assert decided is not None
        return (
            decided,
            None,
            None,
            "With predicted labels alone, AUROC and AUPRC are undefined." * (len(classes) == 2),
        )
    if not np.isfinite(scores).all():
        assert given.bad_score is not None
        row, column = np.argwhere(~np.isfinite(scores))[0]
        raise given.bad_score(rows[row], column)

    in_unit_range = scores.min() >= 0 and scores.max() <= 1
    if len(score_classes) == 1:
        assert positive is not None
        if decided is not None:
            confidences = in_unit_range and scores.min() >= 0.5 and (decided != positive).any()
            doubt = (
                "No score is below 0.5. If each is the confidence of its row's prediction, AUROC and AUPRC "
                f"are wrong: give the probability of {classes[positive]!r} on every row."
            )
            return decided, scores[:, 0], None, doubt if confidences else ""
        cut = threshold if threshold is not None else 0.5 if in_unit_range else 0.0
        kind = (
            ""
            if threshold is not None
            else "The score is read as a " + ("probability. " if cut else "logit. ")
        )
        rule = f"{kind}A row is predicted as {classes[positive]!r} when its score is above {cut:g}."
        return np.where(scores[:, 0] > cut, positive, 1 - positive), scores[:, 0], None, rule

    position = np.array([classes.index(name) for name in score_classes])
    decided = position[scores.argmax(axis=1)] if decided is None else decided
    if (position != np.arange(len(classes))).any():
        scores = scores[:, np.argsort(position)]
    # Rounded probabilities sum to one only roughly.
    probabilities = in_unit_range and np.abs(scores.sum(axis=1) - 1).max() <= min(0.01 * len(classes), 0.2)
    if positive is not None:
        if probabilities:  # where one probability has rounded to 1, the other still tells rows apart
            scores = np.log(np.maximum(scores, np.finfo(float).tiny))
        return decided, scores[:, positive] - scores[:, 1 - positive], None, ""
    if not probabilities:  # a logit alone does not rank its class: the log-softmax does
        for block in np.array_split(scores, 1 + scores.size // 2**20):
            block -= block.max(axis=1, keepdims=True)
            block -= np.log(np.exp(block).sum(axis=1, keepdims=True))
    return decided, None, scores, ""


def _ids(given: Columns, rows: np.ndarray) -> np.ndarray | None:
    if given.ids is None or given.ids.names == [""]:
        return None
    ids = given.ids.codes[rows]
    if (repeated := pd.Index(ids).duplicated()).any():
        row = rows[repeated.argmax()]
        first = given.where(rows[np.argmax(ids == given.ids.codes[row])]).rpartition(", ")[2]
        raise InputError(
            f"{given.where(row)}: the id {given.ids[row]!r} is repeated from {first}. "
            "Remove one, or tell them apart with a model or run column."
        )
    return ids
