"""An audit's tables as rows of text, and the report that they make in a terminal."""

import textwrap
from typing import Any

from gnnlib.audit.bootstrap import RESAMPLES
from gnnlib.display import counted, text_table
from gnnlib.files.tabular import printable
from gnnlib.metrics import LABELS

Rows = list[list[str]]  # the first is the header
MOST_FLIPS = 10
WIDTH = 100


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{100 * value:.1f}"


def aligned(rows: Rows) -> str:
    return text_table(rows, indent="  ")


def size(model: dict[str, Any]) -> str:
    if model["runs"] == 1:
        return counted(model["rows"], "row")
    return f"mean of {model['runs']:,} runs, {model['rows']:,} rows in all"


def preamble(about: dict[str, Any]) -> list[str]:
    said = [f"Scores are in per cent, with 95% intervals from {RESAMPLES:,} bootstrap samples."]
    if about["positive"] is not None:
        said.append(f"The positive class is {about['positive']!r}.")
    elif len(about["classes"]) > 2:
        said.append("AUROC and AUPRC are given for binary tasks only.")
    return said + about["notes"]


def flip_findings(flips: list[dict[str, Any]]) -> list[str]:
    said = [flip["finding"] for flip in flips[:MOST_FLIPS]]
    if len(flips) > MOST_FLIPS:
        said.append(f"The JSON report has {len(flips) - MOST_FLIPS:,} more pairs that flip.")
    return said or ["No two models change places when the metric changes."]


def comparison_rows(models: dict[str, dict[str, Any]]) -> Rows:
    """Each score with its rank among the models."""
    rows = [["Model", *LABELS.values()]]
    for name, model in models.items():
        rows.append([printable(name)])
        for metric in LABELS:
            cell = percent(model[metric])
            if model[metric] is not None:
                cell += f" ({1 + sum((m[metric] or 0) > model[metric] + 1e-9 for m in models.values())})"
            rows[-1].append(cell)
    return rows


def score_rows(model: dict[str, Any]) -> Rows:
    rows = [["Metric", "Score", "95% interval", "Majority", "Chance"]]
    for metric in LABELS:
        bounds = " to ".join(map(percent, model["intervals"][metric] or [None]))
        guesses = [percent(model["baselines"][kind][metric]) for kind in ("majority", "chance")]
        rows.append([LABELS[metric], percent(model[metric]), bounds, *guesses])
    return rows


def shown_classes(model: dict[str, Any], most: int) -> list[int]:
    """Every class or, of too many, those with the lowest recall."""
    recall = [2 if row["recall"] is None else row["recall"] for row in model["per_class"]]
    return sorted(sorted(range(len(recall)), key=recall.__getitem__)[:most])


def class_caption(model: dict[str, Any], most: int) -> str:
    n = len(model["per_class"])
    return "Per class" if n <= most else f"The {most} classes of {n:,} with the lowest recall (JSON has all)"


def class_rows(model: dict[str, Any], most: int) -> Rows:
    total = sum(row["support"] for row in model["per_class"])
    rows = [["Class", "Support", "Share", "Precision", "Recall", "F1"]]
    for row in (model["per_class"][index] for index in shown_classes(model, most)):
        values = [row["support"] / total, row["precision"], row["recall"], row["f1"]]
        rows.append([printable(row["class"]), f"{round(row['support'], 1):,}", *map(percent, values)])
    return rows


def confusion_caption(model: dict[str, Any]) -> str:
    return "Confusion matrix: true classes down, predictions across" + ", summed over runs" * (
        model["runs"] > 1
    )


def bullets(sentences: list[str]) -> str:
    wrapper = textwrap.TextWrapper(WIDTH, "- ", "  ", break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, sentences))


def render(models: dict[str, dict[str, Any]], about: dict[str, Any], flips: list[dict[str, Any]]) -> str:
    parts = []
    if len(models) > 1:
        parts += [
            "Models, with their rank on each metric",
            aligned(comparison_rows(models)),
            bullets(flip_findings(flips)),
        ]
    for name, model in models.items():
        parts += [f"{printable(name) or 'Predictions'}: {size(model)}", aligned(score_rows(model))]
        parts += [bullets(model["findings"]), f"{class_caption(model, 50)}\n{aligned(class_rows(model, 50))}"]
        if len(about["classes"]) <= 12:
            names = [printable(label, 14) for label in about["classes"]]
            rows = [
                [label, *(f"{n:,}" for n in row)]
                for label, row in zip(names, model["confusion"], strict=True)
            ]
            parts.append(f"{confusion_caption(model)}\n{aligned([['', *names], *rows])}")
    return "\n\n".join([*parts, f"Notes\n{bullets(preamble(about))}"])
