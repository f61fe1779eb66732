"""What `gnnlib.fit` returns, and `gnnlib train` prints."""

import sys
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

from gnnlib import metrics
from gnnlib.atomic import check_outputs
from gnnlib.data.catalog import stand_in_note
from gnnlib.display import counted, html_lines, html_table, percent, text_table
from gnnlib.errors import InputError
from gnnlib.papers.search import changes
from gnnlib.runs.cells import CellRecords
from gnnlib.runs.records import selection
from gnnlib.runs.spec import Run
from gnnlib.runs.workers.jobs import Attempt, Request
from gnnlib.runs.workers.scheduler import Scheduler

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from gnnlib.trained.model import TrainedModel


class Fit:
    """The test scores of a model's runs, as fractions. Each is taken at the run's best validation epoch.

    `history` has the learning curves, and `trained()` gives a model to predict with. Records hold neither,
    so a run that was cached is trained again when one of them is first asked for.
    """

    def __init__(
        self,
        found: CellRecords,
        attempts: Mapping[tuple, Attempt],
        note: str | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> None:
        """`attempts` are those that were just made, and `where` has the keywords of their scheduler."""
        self.model, self.dataset, _ = found.name
        self.note = note  # what a reader of these scores must know about the recipe
        self.selected_by = found.cell.metric
        self._found, self._where = found, dict(where or {})
        self._saved: tuple[Path, TrainedModel] | None = None
        self._attempts = {run.id: attempts[run.id] for run in found.chosen if run.id in attempts}
        self._results = {
            run.seed: result
            for run in found.chosen
            if (record := found.finished(run)) and (result := selection(record, self.selected_by))
        }
        self._done = [run for run in found.chosen if run.seed in self._results]
        self._rows = [self._row(run) for run in found.chosen]
        self.settings = found.best.settings

    def _row(self, run: Run) -> dict[str, Any]:
        found = self._found
        split = found.data.loaded.for_run(run.settings).split(run.seed)
        row: dict[str, Any] = {"split": split.index, "seed": run.seed, "key": run.key}
        if result := self._results.get(run.seed):
            row |= {"cached": run.id not in self._attempts, "state": "done", "epoch": result["epoch"]}
            if not run.model.entry.has_weights:  # its epoch is a candidate, which the notes name
                row["chosen"] = result["notes"]
            row |= {part: metrics.scores(result[part]) for part in ("val", "test")}
        else:
            reason = (found.record(run) or {}).get("reason", "")
            row |= {"cached": False, "state": found.run_state(run), "reason": reason}
            row |= {part: dict.fromkeys(metrics.METRICS) for part in ("val", "test")}
        return row | {"settings": run.settings}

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
        """A row for each run, with `val_accuracy`, `test_accuracy` and so on, and its own `settings`."""
        import pandas as pd

        runs = pd.json_normalize([row | {"settings": None} for row in self._rows], sep="_")
        return runs.assign(settings=pd.Series([run.settings for run in self._found.chosen]))

    @property
    def per_class(self) -> "pd.DataFrame":
        """Test support, precision, recall and F1 of each class, averaged over the runs that define them."""
        import pandas as pd

        return pd.DataFrame(self._per_class())

    @property
    def history(self) -> "pd.DataFrame":
        """A row for each run and epoch: `seed`, `epoch`, the training `loss` and the validation scores."""
        import pandas as pd

        attempts = self.details(Request(metric=self.selected_by), "learning curves")
        rows = [row for attempt in attempts for row in attempt.history or ()]
        history = pd.DataFrame(
            rows, columns=["seed", "epoch", "loss", *(f"val_{m}" for m in metrics.METRICS)]
        )
        return history.astype(dict.fromkeys(history.columns[2:], float))

    def plot_history(self) -> "Figure":
        """Draw each run's loss and validation score by epoch, with a mark at its selected epoch."""
        from gnnlib.report.history_plots import history_figure

        epochs = {seed: result["epoch"] for seed, result in self._results.items()}
        return history_figure(self.history, self.selected_by, epochs)

    def trained(self) -> "TrainedModel":
        """The model of the run with the best validation score, at its selected epoch, ready to predict."""
        from gnnlib.trained.keeping import keep

        if not self._done:
            raise InputError(f"No run of {self.model} finished, so there is no model.")
        best = self._found.best
        best.model.entry.check_savable()
        (attempt,) = self.details(Request(metric=self.selected_by), "weights", [best])
        return keep(best, self.selected_by, attempt.snapshot)

    def save(self, path: str | Path, **threshold: float) -> None:
        """Save `trained()`, and describe it in this result. Keywords go to its `with_threshold` first."""
        check_outputs({"the model": path}, self._found.cell.dataset.loaded.files)
        model = self.trained().with_threshold(**threshold) if threshold else self.trained()
        model.save(path)
        self._saved = Path(path), model

    def details(self, request: Request, wanted: str, runs: list[Run] | None = None) -> list[Attempt]:
        """An attempt with a history and weights for each finished run. Cached runs are trained again."""
        runs = runs or self._done
        at_hand = {name for name, attempt in self._attempts.items() if attempt.history}
        if again := [run for run in runs if run.id not in at_hand]:
            print(
                f"Records hold no {wanted}, so {counted(len(again), 'run')} must train again.",
                file=sys.stderr,
            )
            where = self._where | {"jobs": 1} if len(again) == 1 else self._where
            with Scheduler(**where, here=request.callback is not None) as scheduler:
                for run in again:
                    scheduler.add(run, self._found.size, request)
                for attempts in scheduler.drain():
                    self._attempts |= attempts
        for run in again:
            attempt = self._attempts[run.id]
            if attempt.error:
                raise InputError(f"Seed {run.seed} could not be trained again: {attempt.error}")
            new, old = selection(attempt.record, self.selected_by) or {}, self._results[run.seed]
            if (new["epoch"], new["val"]) != (old["epoch"], old["val"]):
                print(
                    f"Seed {run.seed} did not repeat its record, as can happen on another processor or "
                    f"device. The {wanted} are those of the new run.",
                    file=sys.stderr,
                )
        return [self._attempts[run.id] for run in runs]

    @property
    def _tallies(self) -> list[dict]:
        return [result["test"] for result in self._results.values()]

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
            for index, name in enumerate(self._found.data.loaded.classes)
        ]

    def _sentences(self) -> list[str]:
        done, cached = len(self._tallies), sum(row["cached"] for row in self._rows)
        epochs = self.settings["epochs"]
        lines = [
            f"{self.model} on {self.dataset}: {counted(done, 'run')} of {epochs} epochs"
            + (f" ({cached} cached)" if cached else "")
            + f", selected by validation {self.selected_by.replace('_', ' ')}."
        ]
        if len(configs := self._found.cell.configs) > 1 and self._done:
            chose = changes(configs[0], [run.settings for run in self._done])
            lines.append(f"Best of {len(configs)} candidates, chosen within each split: {chose}.")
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
        parts = [html_lines(*self._sentences()), *map(html_table, self._tables())]
        if self._saved:
            parts += [html_lines(f"Saved to {self._saved[0]}:"), self._saved[1]._repr_html_()]
        return "".join(parts)


def _mean(values: list[float | None] | list[float]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
