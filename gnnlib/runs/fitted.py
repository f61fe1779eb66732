"""What `gnnlib.fit` returns, and `gnnlib train` prints."""

from html import escape
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

from gnnlib import metrics
from gnnlib.data.catalog import stand_in_note
from gnnlib.display import counted, html_table, text_table
from gnnlib.runs.records import selection
from gnnlib.runs.survey import Survey

if TYPE_CHECKING:
    import pandas as pd


class Fit:
    """The test scores of a model's runs, as fractions. Each is taken at the run's best validation epoch."""

    def __init__(self, survey: Survey, trained: set[str], note: str | None = None) -> None:
        cell = survey.cell
        self.model: str = survey.model.name
        self.dataset: str = survey.data.name
        self.note = note  # what a reader of these scores must know about the recipe
        self.selected_by = cell.metric
        self.settings = cell.configs[survey.chosen]
        self._cell, self._classes = cell, survey.data.loaded.classes
        self._rows: list[dict[str, Any]] = []
        self._tallies: list[dict] = []
        dataset = survey.data.loaded.for_run(self.settings)
        for seed in cell.seeds:
            run = survey.run(survey.chosen, seed)
            row = {"split": dataset.split(seed).index, "seed": seed, "key": run.key}
            record = survey.finished(run)
            if result := record and selection(record, cell.metric):
                self._tallies.append(result["test"])
                row |= {"cached": run.key not in trained, "state": "done", "epoch": result["epoch"]}
                if not survey.model.entry.has_weights:  # its epoch is a candidate, which the notes name
                    row["chosen"] = result["notes"]
                row |= {part: metrics.scores(result[part]) for part in ("val", "test")}
            else:
                reason = (survey.record(run) or {}).get("reason", "")
                row |= {"cached": False, "state": survey.run_state(run), "reason": reason}
                row |= {part: dict.fromkeys(metrics.METRICS) for part in ("val", "test")}
            self._rows.append(row)

    @property
    def mean(self) -> dict[str, float | None]:
        """Each score's mean over the finished runs; None where it is undefined."""
        return {name: _mean(self._scores(name)) for name in metrics.METRICS}

    @property
    def sd(self) -> dict[str, float | None]:
        """Each score's sample standard deviation; None for a single run."""
        return {name: stdev(s) if len(s := self._scores(name)) > 1 else None for name in metrics.METRICS}

    @property
    def runs(self) -> "pd.DataFrame":
        """A row for each run, with `val_accuracy`, `test_accuracy` and so on."""
        import pandas as pd

        return pd.json_normalize(self._rows, sep="_")

    @property
    def per_class(self) -> "pd.DataFrame":
        """Test support, precision, recall and F1 of each class, averaged over the runs that define them."""
        import pandas as pd

        return pd.DataFrame(self._per_class())

    @property
    def failures(self) -> list[str]:
        lost = [row for row in self._rows if row["state"] != "done"]
        return [
            f"Seed {row['seed']}: {row['state'].replace('-', ' ')}. {row['reason']}".strip() for row in lost
        ]

    def to_json(self) -> dict[str, Any]:
        names = ("model", "dataset", "selected_by", "settings", "mean", "sd", "note")
        return {name: getattr(self, name) for name in names} | {
            "stand_in": stand_in_note(self.dataset) or None,
            "runs": self._rows,
            "per_class": self._per_class(),
        }

    def _scores(self, name: str) -> list[float]:
        return [row["test"][name] for row in self._rows if row["test"][name] is not None]

    def _per_class(self) -> list[dict[str, Any]]:
        tables = [metrics.per_class(tally) for tally in self._tallies]
        columns = ("support", "precision", "recall", "f1")
        return [
            {"class": name}
            | {column: _mean([table[index][column] for table in tables]) for column in columns}
            for index, name in enumerate(self._classes)
        ]

    def _sentences(self) -> list[str]:
        done, cached = len(self._tallies), sum(row["cached"] for row in self._rows)
        epochs = self.settings["epochs"]
        lines = [
            f"{self.model} on {self.dataset}: {counted(done, 'run')} of {epochs} epochs"
            + (f" ({cached} cached)" if cached else "")
            + f", selected by validation {self.selected_by.replace('_', ' ')}."
        ]
        if len(self._cell.configs) > 1:
            changed = [f"{k}={v}" for k, v in self.settings.items() if v != self._cell.configs[0][k]]
            lines.append(
                f"Best of {len(self._cell.configs)} candidates: {' '.join(changed) or 'the defaults'}."
            )
        for row in self._rows:
            if "chosen" in row:
                chosen = " ".join(f"{name}={value}" for name, value in row["chosen"].items())
                lines.append(f"Seed {row['seed']} chose {chosen}.")
        if self.note:
            lines.append(self.note)
        if note := stand_in_note(self.dataset):
            lines.append(note)
        return lines + self.failures

    def _tables(self) -> list[list[list[str]]]:
        baselines = [metrics.baselines(tally["support"]) for tally in self._tallies]
        scores = [["Test score (%)", "mean", "s.d.", "majority class", "chance"]]
        for name, mean in self.mean.items():
            if mean is not None:
                floors = [_mean([each[kind][name] for each in baselines]) for kind in ("majority", "chance")]
                scores.append([metrics.LABELS[name], *map(_percent, [mean, self.sd[name], *floors])])
        classes = [["Class", "support", "precision", "recall", "F1"]]
        for row in self._per_class() if self._tallies else ():
            shares = [_percent(row[column]) for column in ("precision", "recall", "f1")]
            classes.append([row["class"], f"{row['support']:,.1f}".removesuffix(".0"), *shares])
        return [scores, classes] if self._tallies else []

    def __repr__(self) -> str:
        return "\n\n".join(["\n".join(self._sentences()), *map(text_table, self._tables())])

    def _repr_html_(self) -> str:
        text = "<br>".join(map(escape, self._sentences()))
        return f"<p>{text}</p>" + "".join(map(html_table, self._tables()))


def _mean(values: list[float | None] | list[float]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _percent(value: float | None) -> str:
    return "n/a" if value is None else f"{100 * value:.2f}"
