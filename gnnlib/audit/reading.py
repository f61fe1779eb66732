"""Anyone's predictions, from a file or from arrays."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gnnlib.audit.predictions import Columns, Predictions, assemble
from gnnlib.errors import InputError
from gnnlib.files import labels
from gnnlib.files.tabular import Table, Text, listed, plain, read_table, tidy

PREDICTION_COLUMNS = ("pred", "prediction", "y_pred")


def read_predictions(
    path: str | Path, label: str | None = None, positive: str | None = None, threshold: float | None = None
) -> Predictions:
    """Read true labels, and predicted labels or scores, with optional model, run, split and id columns."""
    truth = labels.LABEL_COLUMNS if label is None else (label,)

    def recognise(names: list[str]) -> bool:
        keys = set(map(plain, names))
        predicts = keys & set(map(plain, PREDICTION_COLUMNS)) or any(
            _score_class(n) is not None for n in names
        )
        return bool(keys & set(map(plain, truth)) and predicts)

    table = read_table(
        path,
        recognise=recognise,
        needs=f"true labels ({listed(truth)}, or another column named with --label) and predictions "
        f"({listed(PREDICTION_COLUMNS)}, 'score', or 'score_<class>' for each class)",
        text=[*truth, *PREDICTION_COLUMNS, "model", "run", "split", "id"],
        wanted=lambda name: _score_class(name) is not None,
    )
    columns = _columns(table, truth)
    del table  # its score columns have been copied
    return assemble(columns, positive, threshold)


def _score_class(column: str) -> str | None:
    found = re.fullmatch(r"(?i:score)(?:(?:\s*[_.:-]|\s)(.+)|([A-Z\d].*))?", column, re.S)
    return found and labels.class_name(tidy(found[1] or found[2] or ""))


def _columns(table: Table, truth: tuple[str, ...]) -> Columns:
    if len(candidates := [name for name in table.columns if plain(name) in map(plain, truth)]) > 1:
        raise InputError(
            f"{table.path} has the columns {listed(candidates)}. Name the true one with --label."
        )
    label, predicted = table.text(*truth), table.text(*PREDICTION_COLUMNS)
    assert label is not None
    scored = {n: c for n in table.columns if (c := _score_class(n)) is not None and n != table.find(*truth)}
    if len(scored) > 1:  # beside a score for each class, a bare one is the confidence of the prediction
        bare: dict[str, str] = {n: c for n, c in scored.items() if not c}
        scored = {n: c for n, c in scored.items() if c} if len(scored) - len(bare) > 1 else bare
    if predicted is not None and not scored:
        name = str(table.find(*PREDICTION_COLUMNS))
        known = set(map(labels.class_name, label.names))
        foreign = (text for text in predicted.names if labels.class_name(text) not in known)
        if any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*([eE][+-]?\d+)?", text) for text in foreign):
            predicted, scored = None, {name: ""}  # probabilities under the name of predictions
    names = list(scored)
    scores = np.empty((len(table), len(names)), order="F")
    for index, name in enumerate(names):
        scores[:, index] = table.numbers(name)
        if isinstance(table.columns[name], np.ndarray):
            table.columns[name] = scores[:, index]  # one copy of what may be most of the memory
    return Columns(
        str(table.path),
        table.where,
        label,
        predicted,
        scores if names else None,
        list(scored.values()),
        lambda row, index: table.not_a_number(names[index], row, "Give the score or remove the row."),
        *(None if plain(n) in map(plain, truth) else table.text(n) for n in ["model", "run", "split", "id"]),
    )


def predictions_from_arrays(
    y_true: Any,
    given: Any,
    classes: Sequence[Any] | None = None,
    positive: Any = None,
    threshold: float | None = None,
) -> Predictions:
    """From labels, one score or a matrix of scores; or from a mapping of models' names to any of these."""
    truth = _array(y_true, "y_true")
    if truth.ndim != 1 or not len(truth):
        raise InputError(f"y_true must hold one label for each row, but its shape is {truth.shape}.")
    label = _text(truth)
    names = None if classes is None else [labels.class_name(tidy(str(c))) for c in _array(classes, "classes")]
    models = given if isinstance(given, Mapping) else {"": given}
    if not models:
        raise InputError("There are no models to evaluate.")
    columns = {str(name): _array_columns(label, values, names, str(name)) for name, values in models.items()}
    positive = None if positive is None else str(_array(positive, "positive").item())
    parts = {name: assemble(given, positive, threshold) for name, given in columns.items()}
    return _joined(parts)


def _joined(parts: dict[str, Predictions]) -> Predictions:
    """Several models' predictions on one list of classes, since each may have named only some."""
    first = next(iter(parts.values()))
    classes = labels.in_order({name for part in parts.values() for name in part.classes})
    models, notes = {}, []
    for name, part in parts.items():
        (run,) = part.models[""]
        if part.skipped != first.skipped:
            raise InputError(
                f"{name!r} and the first model disagree on which labels are unknown. Use NaN for those."
            )
        if part.classes != classes:
            position = np.array([classes.index(own) for own in part.classes])
            run = replace(run, y=position[run.y], predicted=position[run.predicted], margin=None, scores=None)
        models[name] = [run]
        notes += [n if all(n in p.notes for p in parts.values()) else f"{name!r}: {n}" for n in part.notes]
    positive = first.positive if len(classes) == 2 else None
    return Predictions(models, classes, positive, first.skipped, list(dict.fromkeys(notes)))


def _array(values: Any, what: str) -> np.ndarray:
    if hasattr(values, "detach"):  # a torch tensor, on any device; numpy has no bfloat16
        values = values.detach().cpu()
        values = (values.double() if values.is_floating_point() else values).numpy()
    try:
        array = np.asarray(values)
    except (ValueError, RuntimeError, TypeError) as error:
        raise InputError(f"{what} must be an array whose rows all have one length: {error}") from error
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def _text(values: np.ndarray) -> Text:
    try:
        codes, names = pd.factorize(values)
    except TypeError as error:
        raise InputError(
            "Each row needs one label, as a number or text, not a collection of them."
        ) from error
    texts = [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names]
    # A missing value has the code -1, which picks the last name.
    return Text(codes, [*texts, ""]).renamed(lambda text: labels.class_name(tidy(text)))


def _array_columns(label: Text, given: Any, classes: list[str] | None, model: str) -> Columns:
    what = f"the predictions of {model!r}" if model else "the predictions"
    values = _array(given, what.replace("the", "The", 1))
    if values.ndim not in (1, 2) or len(values) != len(label.codes) or not values.size:
        raise InputError(
            f"y_true has {len(label.codes):,} rows, but {what} have the shape {values.shape}. "
            "Give each row a label, a score, or a score for each class."
        )
    columns = Columns("the input", lambda row: f"Row {row} of {what}", label)
    known = set(label.names) - labels.unknown_labels(label.names)
    if values.ndim == 1 and values.dtype == object:
        values = pd.Series(values).infer_objects().to_numpy()
    if values.ndim == 1 and not _are_scores(values, known):
        if classes is not None:
            raise InputError("`classes` names the columns of a matrix of scores; predicted labels need none.")
        return replace(columns, predicted=_text(values))
    try:
        scores = values.astype(np.float64).reshape(len(values), -1)
    except (ValueError, TypeError) as error:
        raise InputError(f"A matrix of scores must hold only numbers: {error}") from error
    if classes is not None and len(classes) != scores.shape[1]:
        raise InputError(f"`classes` has {len(classes)} names, for {scores.shape[1]} columns of scores.")
    if classes is None:
        classes = [""] if values.ndim == 1 else _matrix_classes(given, scores.shape[1], known)

    def bad_score(row: int, column: int) -> InputError:
        return InputError(f"Row {row} of {what} has the score {scores[row, column]}, not a finite number.")

    return replace(columns, scores=scores, score_classes=classes, bad_score=bad_score)


def _are_scores(values: np.ndarray, known: set[str]) -> bool:
    """Whole numbers are predicted labels, unless the task is binary and they plainly are not its classes."""
    if values.dtype.kind not in "iuf":
        return False
    distinct = np.unique(values[np.isfinite(values)])
    classes = [float(name) for name in known if labels.is_number(name)]
    foreign = distinct[~np.isin(distinct, classes)]
    if (foreign % 1).any():
        return True
    if len(known - {"-1"}) > 2 or (
        {name.casefold() for name in known} <= {"true", "false"} and {*distinct} <= {0, 1}
    ):
        return False
    if not classes and {*distinct} <= {0, 1}:
        return False  # positions of text classes: only the user knows which is which
    return len(foreign) == len(distinct) > 1 or (values.dtype.kind == "f" and len(foreign) > 1)


def _matrix_classes(given: Any, width: int, known: set[str]) -> list[str]:
    """Each column's class: by a DataFrame's header, by position, or sorted as in scikit-learn."""
    header = [_score_class(str(n)) or labels.class_name(tidy(str(n))) for n in getattr(given, "columns", [])]
    positions = [str(position) for position in range(width)]
    if header and known <= set(labels.matching(header, known).values()):
        return header
    if known <= set(positions):
        return positions
    if len(known) == width:
        return labels.in_order(known)
    if known - {"-1"} <= set(positions):
        return positions
    raise InputError(
        f"There are {width} columns of scores, but the labels are {listed(labels.in_order(known))}. "
        "Say which class each column is for, with classes=[...]."
    )
