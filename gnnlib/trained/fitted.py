"""What `gnnlib.fit` returns, and `gnnlib train` prints."""

import sys
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from html import escape
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

from gnnlib import metrics
from gnnlib.data.catalog import stand_in_note
from gnnlib.display import counted, html_table, percent, text_table
from gnnlib.errors import InputError
from gnnlib.runs.records import selection
from gnnlib.runs.survey import Survey
from gnnlib.runs.workers.jobs import Reply
from gnnlib.runs.workers.scheduler import Grid

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from gnnlib.trained.model import TrainedModel

WHY_AUROC = (
    "With two classes the default is AUROC, since accuracy can favour a model that never names the rarer "
    "one. To choose another metric, use select."
)


class Fit:
    """The test scores of a model's runs, as fractions. Each is taken at the run's best validation epoch.

    `history` has the learning curves, and `trained()` gives a model to predict with. Records hold neither,
    so a run that was cached is trained again when one of them is first asked for.
    """

    def __init__(
        self,
        survey: Survey,
        replies: Mapping[str, Reply],
        note: str | None = None,
        where: Mapping[str, Any] | None = None,
        *,
        by_default: bool = False,
    ) -> None:
        """`replies` are those of the runs that were just trained, and `where` the keywords of their grid."""
        cell = survey.cell
        self.model: str = survey.model.name
        self.dataset: str = survey.data.name
        self.note = note  # what a reader of these scores must know about the recipe
        self.selected_by = cell.metric
        self.settings = cell.configs[survey.chosen]
        self._cell, self._classes = cell, survey.data.loaded.classes
        self._spec, self._where = survey.model, dict(where or {})
        self._explain_metric = by_default and cell.metric == "auroc" and survey.data.origin is not None
        self._histories: dict[int, list[dict[str, Any]]] = {}
        self._saved: tuple[Path, TrainedModel] | None = None
        self._rows: list[dict[str, Any]] = []
        self._tallies: list[dict] = []
        self._dataset = dataset = survey.data.loaded.for_run(self.settings)
        for seed in cell.seeds:
            run = survey.run(survey.chosen, seed)
            row = {"split": dataset.split(seed).index, "seed": seed, "key": run.key}
            record = survey.finished(run)
            if result := record and selection(record, cell.metric):
                self._tallies.append(result["test"])
                row |= {"cached": run.key not in replies, "state": "done", "epoch": result["epoch"]}
                if not survey.model.entry.has_weights:  # its epoch is a candidate, which the notes name
                    row["chosen"] = result["notes"]
                row |= {part: metrics.scores(result[part]) for part in ("val", "test")}
            else:
                reason = (survey.record(run) or {}).get("reason", "")
                row |= {"cached": False, "state": survey.run_state(run), "reason": reason}
                row |= {part: dict.fromkeys(metrics.METRICS) for part in ("val", "test")}
            self._rows.append(row)
        self._snapshot: Any = None  # of the best run
        self._keep({row["seed"]: replies[row["key"]] for row in self._done if row["key"] in replies})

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
    def history(self) -> "pd.DataFrame":
        """A row for each run and epoch: `seed`, `epoch`, the training `loss` and the validation scores."""
        import pandas as pd

        seeds = [row["seed"] for row in self._done]
        self._train_again([seed for seed in seeds if seed not in self._histories], "learning curves")
        rows = [row for seed in seeds for row in self._histories[seed]]
        history = pd.DataFrame(
            rows, columns=["seed", "epoch", "loss", *(f"val_{m}" for m in metrics.METRICS)]
        )
        return history.astype(dict.fromkeys(history.columns[2:], float))

    def plot_history(self) -> "Figure":
        """Draw each run's loss and validation score by epoch, with a mark at its selected epoch."""
        from gnnlib.report.history_plots import history_figure

        return history_figure(self.history, self.selected_by, {r["seed"]: r["epoch"] for r in self._done})

    def trained(self) -> "TrainedModel":
        """The model of the run with the best validation score, at its selected epoch, ready to predict."""
        from gnnlib.trained.keeping import keep

        if not self._done:
            raise InputError(f"No run of {self.model} finished, so there is no model.")
        if self._snapshot is None:
            self._train_again([self._best["seed"]], "weights")
        run = self._best | {"selected_by": self.selected_by}
        return keep(self._spec, self._dataset, self.settings, run, self._snapshot)

    def save(self, path: str | Path, **threshold: float) -> None:
        """Save `trained()`, and describe it in this result. Keywords go to its `with_threshold` first."""
        model = self.trained().with_threshold(**threshold) if threshold else self.trained()
        model.save(path)
        self._saved = Path(path), model

    @property
    def _done(self) -> list[dict[str, Any]]:
        return [row for row in self._rows if row["state"] == "done"]

    @property
    def _best(self) -> dict[str, Any]:
        """Of runs that tie on validation data, the first."""
        return max(self._done, key=lambda row: row["val"][self.selected_by] or 0.0)

    def _keep(self, replies: Mapping[int, Reply]) -> None:
        for seed, reply in replies.items():
            if reply.history:
                self._histories[seed] = reply.history
                if seed == self._best["seed"]:
                    self._snapshot = reply.snapshot

    def _train_again(self, seeds: list[int], wanted: str) -> None:
        """These runs have their records already, so the new ones go to a store that is thrown away."""
        if not seeds:
            return
        print(f"Records hold no {wanted}, so {counted(len(seeds), 'run')} must train again.", file=sys.stderr)
        cells = [replace(self._cell, configs=(self.settings,), runs=1, first_seed=seed) for seed in seeds]
        where = self._where | {"jobs": 1} if len(seeds) == 1 else self._where
        with tempfile.TemporaryDirectory() as store, Grid(store, **where) as grid:
            grid.train(cells, keep_details=True)
        replies = {reply.record["seed"]: reply for reply in grid.replies.values()}
        self._keep(replies)
        for row in self._done:
            if not (reply := replies.get(row["seed"])):
                continue
            if not reply.history:
                raise InputError(f"Seed {row['seed']} could not be trained again: {reply.message}")
            result = selection(reply.record, self.selected_by) or {}
            if (result["epoch"], metrics.scores(result["val"])) != (row["epoch"], row["val"]):
                print(
                    f"Seed {row['seed']} did not repeat its record, as can happen on another processor or "
                    f"device. The {wanted} are those of the new run.",
                    file=sys.stderr,
                )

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
            "saved": self._saved and {"path": str(self._saved[0]), **self._saved[1].to_json()},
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
        if self._explain_metric:
            lines.append(WHY_AUROC)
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
                scores.append(
                    [metrics.LABELS[name], *(percent(v, 2) for v in [mean, self.sd[name], *floors])]
                )
        classes = [["Class", "support", "precision", "recall", "F1"]]
        for row in self._per_class() if self._tallies else ():
            shares = [percent(row[column], 2) for column in ("precision", "recall", "f1")]
            classes.append([row["class"], f"{row['support']:,.1f}".removesuffix(".0"), *shares])
        return [scores, classes] if self._tallies else []

    def __repr__(self) -> str:
        saved = [f"Saved to {self._saved[0]}: {self._saved[1]!r}"] if self._saved else []
        return "\n\n".join(["\n".join(self._sentences()), *map(text_table, self._tables()), *saved])

    def _repr_html_(self) -> str:
        text = "<br>".join(map(escape, self._sentences()))
        parts = [f"<p>{text}</p>", *map(html_table, self._tables())]
        if self._saved:
            parts += [f"<p>Saved to {escape(str(self._saved[0]))}:</p>", self._saved[1]._repr_html_()]
        return "".join(parts)


def _mean(values: list[float | None] | list[float]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
