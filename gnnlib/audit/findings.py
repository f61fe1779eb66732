"""What a model's scores mean, in plain words."""

from typing import Any

from gnnlib.files.tabular import listed
from gnnlib.metrics import LABELS

# Each metric's name within a sentence.
NAMES = {
    metric: label if label.isupper() else label[0].lower() + label[1:] for metric, label in LABELS.items()
}
LOST_RECALL = 0.1
FEW_ROWS = 10
REMEDY = (
    "To win a lost class back, try gnnlib train with --set loss=weighted, --set loss=balanced-softmax, "
    "--set adjust=1 or, on a binary task, --set threshold=validation. "
    "notebooks/beyond/rare_classes.ipynb measures what each gains and costs."
)


def is_lost(row: dict[str, Any]) -> bool:
    return row["recall"] is not None and row["recall"] <= LOST_RECALL


def findings(model: dict[str, Any], positive: str | None) -> list[str]:
    rows = model["per_class"]
    present = [row for row in rows if row["support"]]
    said = _headline(model, present) + _ranking(model, positive)
    if lost := [row for row in present if is_lost(row)]:
        share = sum(row["support"] for row in lost) / sum(row["support"] for row in rows)
        best = max(row["recall"] for row in lost)
        found = "never finds" if best == 0 else f"finds {'at most ' * (len(lost) > 1)}{best:.1%} of"
        them = "it" if len(lost) == 1 else "each" if best else "them"
        said.insert(1, f"{_classes(lost)} lost: the model {found} {them} ({share:.1%} of the rows).")
    if absent := [row for row in rows if not row["support"]]:
        said.append(
            f"{_classes(absent)} absent from the scored rows, and so left out of the means over classes."
        )
    if few := [row for row in present if row["support"] < FEW_ROWS]:
        said.append(
            f"{_classes(few)} scored on fewer than {FEW_ROWS} rows. One row then moves balanced accuracy and "
            "macro F1 a long way, and the intervals are too narrow."
        )
    return said + [REMEDY] * bool(lost)


def _classes(rows: list[dict[str, Any]]) -> str:
    names = listed(row["class"] for row in rows)
    return f"Class {names} is" if len(rows) == 1 else f"Classes {names} are"


def _headline(model: dict[str, Any], present: list[dict[str, Any]]) -> list[str]:
    accuracy, balanced = model["accuracy"], model["balanced_accuracy"]
    largest = listed([max(present, key=lambda row: row["support"])["class"]])
    if len(present) == 1:
        return [
            f"Every scored row is in class {largest}, so accuracy says nothing about telling classes apart."
        ]
    majority = model["baselines"]["majority"]["accuracy"]
    if accuracy <= majority + 1e-9:
        verdict = "is no better than"
    elif model["intervals"]["accuracy"][0] <= majority:
        verdict = "is not clearly better than"
    else:
        verdict = f"is {100 * (accuracy - majority):.1f} points above"
    said = [f"Accuracy of {accuracy:.1%} {verdict} always answering {largest}, which scores {majority:.1%}."]
    weakest = min(present, key=lambda row: row["recall"])
    recall = f"the lowest recall is {weakest['recall']:.1%}, in class {listed([weakest['class']])}"
    if accuracy - balanced >= 0.05:
        said.append(
            f"Accuracy hides weak rare classes. With every class counted equally, balanced accuracy is "
            f"{balanced:.1%}, {100 * (accuracy - balanced):.1f} points lower; {recall}."
        )
    elif accuracy - weakest["recall"] >= 0.2:
        said.append(f"The means hide a weak class: {recall}.")
    else:
        said.append(f"Accuracy hides little here: balanced accuracy is {balanced:.1%}, and {recall}.")
    return said


def _ranking(model: dict[str, Any], positive: str | None) -> list[str]:
    auroc, auprc = model["auroc"], model["auprc"]
    if auroc is None or positive is None:
        return []
    name, said = listed([positive]), []
    if model["intervals"]["auroc"] and model["intervals"]["auroc"][1] < 0.5:
        said.append(
            f"AUROC of {auroc:.1%} is below chance. If the score is not for {name}, name its class as the "
            "positive one (--positive)."
        )
    if auroc - auprc >= 0.15 and auroc > 0.5:
        said.append(
            f"AUROC of {auroc:.1%} hides the false alarms. AUPRC, the mean precision at which rows of "
            f"{name} are found, is {auprc:.1%}; chance gives {model['baselines']['chance']['auprc']:.1%}."
        )
    if auroc - model["balanced_accuracy"] >= 0.2 and auroc >= 0.7:
        said.append(
            "The scores rank the rows better than the decisions show. Another threshold, chosen on "
            "validation data, would probably raise balanced accuracy."
        )
    return said


def describe_flip(flip: dict[str, Any]) -> str:
    sides = []
    for model in dict.fromkeys(lead["leader"] for lead in flip["leads"]):
        leads = [_lead(lead) for lead in flip["leads"] if lead["leader"] == model]
        sides.append(f"{listed([model])} leads on {', '.join(leads)}")
    verdict = "The flip is not noise: each has a lead whose 95% interval excludes zero."
    if flip["noise"]:
        verdict = "The flip may be noise: at least one of them has no lead whose 95% interval excludes zero."
    unpaired = " They were not scored on the same rows, so this comparison is not paired."
    return f"The ranking flips: {', but '.join(sides)}. {verdict}{unpaired * (not flip['paired'])}"


def _lead(lead: dict[str, Any]) -> str:
    bounds = " [{:+.1f}, {:+.1f}]".format(*(100 * b for b in lead["interval"])) if lead["interval"] else ""
    return f"{NAMES[lead['metric']]} by {100 * lead['difference']:.1f} points{bounds}"
