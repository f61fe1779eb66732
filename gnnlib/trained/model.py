"""A trained model: it predicts new graphs, and is saved as one file."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from gnnlib import metrics
from gnnlib.data.new_graphs import read_new
from gnnlib.display import counted, html_lines, html_table, listed, percent, text_table
from gnnlib.errors import InputError
from gnnlib.models.registry import MODELS
from gnnlib.runs.identity import ModelSpec, identify
from gnnlib.trained import decisions, file
from gnnlib.trained.network import compute_logits, inner, model_features, rebuild

FEW = 30  # validation examples on the positive side, below which a precision or a recall is a rough guess
CALIBRATED = {
    "sigmoid": "Its probabilities are calibrated on {} by Platt's sigmoid.",
    "temperature": "Its probabilities are calibrated on {} by a temperature.",
    "none": "Its probabilities are not calibrated: its {} have one class, or it does not beat chance.",
}


class TrainedModel:
    """One run's model at its selected epoch, as `fit.trained()` and `gnnlib.load_model` return it.

    `module` is the `nn.Module`, on the CPU and in evaluation mode. `classes` names its outputs, and
    `settings` are those that it was trained with.
    """

    def __init__(self, spec: ModelSpec, contents: file.Contents) -> None:
        self._spec, self._contents, self._about = spec, contents, contents.about
        network = rebuild(spec, contents.about, contents.weights)
        self._why_not_new_graphs = network.why_not_new_graphs
        self.module: nn.Module = inner(network)
        self.classes = list(self._about["inputs"].get("class_values", self._about["classes"]))
        self.settings = dict(self._about["settings"])

    @property
    def threshold(self) -> float | None:
        """Of two classes, the second is predicted where its probability is above this. Otherwise None."""
        return self._about["decision"]["threshold"]

    @property
    def scores(self) -> dict[str, Any]:
        """Its test scores as fractions, with `ece`, and for two classes `precision` and `recall`."""
        return {name: value for name, value in self._about["scores"]["test"].items() if name != "support"}

    def predict(
        self,
        data: Any,
        edges: Any = None,
        *,
        id: str | None = None,
        source: str | None = None,
        target: str | None = None,
    ) -> pd.DataFrame:
        """Predict every node of `data`, or every graph if the model classifies graphs. No label is needed.

        `data` has any form that `gnnlib.load_dataset` takes, or is the table of nodes that goes with `edges`.
        `id`, `source` and `target` name those columns of tables, if they have neither their names from
        training nor usual ones. Notes on how the data were read are printed.

        Returns a DataFrame with `id`, `pred`, and a calibrated probability `score_<class>` for each class.
        Ids and classes have the types in which they were given.
        """
        named = {"id": id, "source": source, "target": target}
        columns = {role: name for role, name in named.items() if name is not None}
        dataset = read_new(data if edges is None else (data, edges), self._about["inputs"], columns)
        notes = list(dataset.notes)
        logits = compute_logits(self._spec, self._current(), dataset, notes)
        for note in notes:
            print(note)
        shares = decisions.probabilities(logits, self._about["calibration"])
        names = self._about["classes"]
        return pd.DataFrame(
            {
                "id": np.arange(len(logits)) if dataset.ids is None else dataset.given_ids,
                "pred": pd.Index(self.classes)[decisions.predicted(logits, self._about["decision"])],
                **{f"score_{name}": shares[:, index] for index, name in enumerate(names)},
            }
        )

    def scale(self, x: Tensor) -> Tensor:
        """A loaded dataset's `x` `[n, features]` as `module` reads it. `predict` does this by itself."""
        return cast(Tensor, model_features(x, self._contents))

    def with_threshold(
        self, threshold: float | None = None, *, precision: float | None = None, recall: float | None = None
    ) -> "TrainedModel":
        """A copy of a model of two classes, with another threshold and the scores that follow from it.

        Give the `threshold` itself, or a `precision` or a `recall` that the positive class must reach on the
        validation set. Of the thresholds that reach it, the one that is best by the other is taken.
        """
        target = decisions.threshold_target(
            len(self.classes), precision=precision, recall=recall, threshold=threshold
        )
        about = copy.deepcopy(self._about)
        rows = {name: values.numpy() for name, values in self._contents.rows.items()}
        calibration = about["calibration"]
        about["decision"] = decisions.decision_for(target, rows["val_margin"], rows["val_label"], calibration)
        for part in ("val", "test"):
            margin, y = rows[f"{part}_margin"], rows[f"{part}_label"].astype(int)
            logits = np.column_stack([np.zeros_like(margin), margin])
            about["scores"][part] = decisions.score(logits, y, calibration, about["decision"])
        return TrainedModel(self._spec, replace(self._current(), about=about))

    def save(self, path: str | Path) -> None:
        """Write one safetensors file, which `gnnlib.load_model` opens."""
        file.write(Path(path).expanduser(), self._current())

    def to_json(self) -> dict[str, Any]:
        """The description that its file holds, as plain data."""
        return dict(copy.deepcopy(self._about))

    def _current(self) -> file.Contents:
        """The contents with the weights that `module` has now."""
        state = self.module.state_dict().items()
        weights = {name: value for name, value in state if isinstance(value, Tensor) and not is_lazy(value)}
        return replace(self._contents, weights=weights)

    def _sentences(self) -> list[str]:
        about, training = self._about, self._about["training"]
        items = counted(sum(about["scores"]["val"]["support"]), f"validation {about['inputs']['level']}")
        lines = [
            f"{about['model']} on {training['dataset']}, from seed {training['seed']} at epoch "
            f"{training['epoch']}, the best by validation {training['selected_by'].replace('_', ' ')}.",
            CALIBRATED[about["calibration"]["method"]].format(items),
        ]
        if self.threshold is not None:
            lines += self._threshold_sentences()
        if self._why_not_new_graphs:
            lines.append(f"It predicts its training graph and no other: {self._why_not_new_graphs}.")
        return lines + about["notes"]

    def _threshold_sentences(self) -> list[str]:
        positive, val = listed(self._about["classes"][1:]), self._about["scores"]["val"]
        ((name, wanted),) = self._about["decision"]["chosen_for"].items() or [("", 0.0)]
        whose = {"": "the run's own", "threshold": "as given"}.get(
            name, f"for a validation {name} of {wanted:g}"
        )
        lines = [f"Threshold: {positive} is predicted above a probability of {self.threshold:.4g} ({whose})."]
        found = round((val["recall"] or 0) * val["support"][1])
        if not found:
            lines.append(f"That finds no {positive} in the validation set. Ask for a recall or a precision.")
        elif name in ("precision", "recall") and found < FEW:
            lines.append(
                f"It rests on only {counted(found, 'example')} of {positive}, so expect another {name}."
            )
        return lines

    def _table(self) -> list[list[str]]:
        val, test = self._about["scores"]["val"], self._about["scores"]["test"]
        chance = metrics.baselines(test["support"])["chance"]
        labels = metrics.LABELS | {"precision": "Precision", "recall": "Recall"}
        labels |= {"ece": "Calibration error", "uncalibrated_ece": "Before calibrating"}
        rows = [["Score (%)", "validation", "test", "chance"]]
        for name, label in labels.items():
            if name in test and (self.threshold is not None or test[name] is not None):
                floor = percent(chance[name], 2) if name in chance else ""
                rows.append([label, percent(val[name], 2), percent(test[name], 2), floor])
        return rows

    def __repr__(self) -> str:
        return "\n".join([*self._sentences(), "", text_table(self._table())])

    def _repr_html_(self) -> str:
        return html_lines(*self._sentences()) + html_table(self._table())


def load_model(path: str | Path, model: Any = None) -> TrainedModel:
    """Open a model that `fit(save=...)` or `gnnlib train --save` wrote.

    Nothing is unpickled, and no code that the file names is imported. So for a model of your own, give its
    class, or the function that built it, as `model`, or "package.module:Class".
    """
    path = Path(path).expanduser()
    contents = file.read(path)
    about = contents.about
    spec = _named_model(path, str(about["model"]), model)
    try:
        loaded = TrainedModel(spec, contents)
        # What its description and every prediction read must be there, so that nothing fails later.
        repr(loaded), about["settings"]["symmetrise"], about["settings"]["normalise"]
    except (InputError, RuntimeError, TypeError, KeyError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        advice = (
            "Give the class as it was trained." if spec.module else "It is damaged, or from a newer gnnlib."
        )
        raise InputError(f"{path} does not fit {spec.entry.label}: {cause}. {advice}") from error
    if spec.revision[-1] != about["revision"]:
        changed = "or runs on another version of Python or gnnlib" if spec.module else "in gnnlib"
        print(
            f"The code of {spec.entry.label} has changed since {path} was saved, {changed}. "
            "Its predictions may differ from those that were scored."
        )
    return loaded


def _named_model(path: Path, name: str, given: Any) -> ModelSpec:
    if ":" in name:
        if given is None or not (spec := identify(given)).module:
            raise InputError(
                f"{path} holds the weights of your own class {listed([name])}, and gnnlib runs no code that "
                "a file names. Give it as load_model(path, model=Class), or --model package.module:Class."
            )
        if name.endswith(">") and isinstance(spec.module, type):
            raise InputError(
                f"{path} was built by a function or with arguments that a file cannot hold, which "
                f"{spec.entry.label} alone may lack. Give the same function, or a functools.partial."
            )
        return spec
    if name not in MODELS:
        raise InputError(f"{path} holds a model {listed([name])} that this gnnlib lacks. Upgrade gnnlib.")
    if given is not None and (other := identify(given).name) != name:
        raise InputError(f"{path} holds the built-in model {name}, not {other}. Do not name a model.")
    return identify(name)
