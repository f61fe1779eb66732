"""What `gnnlib.compare` returns: several models' scores on the same splits, and how far they differ."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd

from gnnlib.data.catalog import DATASETS
from gnnlib.display import html_lines
from gnnlib.errors import InputError, match_name
from gnnlib.metrics import LABELS, METRICS
from gnnlib.papers.search import changes
from gnnlib.report import ties
from gnnlib.report.layout import BEST, TIED, Marked
from gnnlib.report.statistics import (
    FAILS,
    HOLDS,
    UNTESTED,
    describe,
    intervals,
    pair,
    score_steps,
    verdicts,
    with_one_split,
)
from gnnlib.report.tables import Table, mean_sd, why_empty
from gnnlib.runs.cells import CellRecords
from gnnlib.runs.collect import Results

POINTS = ["difference", "low", "high"]
VERDICTS = {HOLDS: "ahead", FAILS: "behind", UNTESTED: "too few runs"}


class Comparison:
    """A comparison of models. It shows as two tables in a notebook or a terminal.

    `scores` has a row for each model and dataset. `differences` has a row for the first model against each
    other one on each dataset. `runs` has a row for each finished run of each chosen candidate.
    Scores and differences are fractions there, and per cent and points where they are shown.
    """

    def __init__(
        self, cells: pd.DataFrame, runs: pd.DataFrame, models: Mapping[str, str], notes: Sequence[str] = ()
    ) -> None:
        """`cells` and `runs` are `Results.cells` and `Results.chosen`. `models` has each one's label.

        Each cell also has the `metric` to show, its number of `candidates`, its best run's `settings`, and
        the `changes` that tuning made.
        """
        self.runs = runs
        self._cells, self._models, self._notes = cells, models, notes
        rows = runs.merge(cells[["model", "dataset", "metric"]], on=["model", "dataset"], suffixes=("_", ""))
        scores = [run[f"test_{run['metric']}"] for run in rows.to_dict("records")]
        steps = score_steps(rows)
        self._scored = rows[["model", "dataset", "seed", "split_checksum"]].assign(score=scores, step=steps)
        self.scores = self._summary()
        self._ranks, self._legend = self._ranked()
        self.scores.insert(6, "best", self._ranks == BEST)
        self.scores.insert(7, "tied", self._ranks == TIED)
        self.differences = self._first_against_others()

    @classmethod
    def of(
        cls, found: list[CellRecords], models: Mapping[str, str], datasets: list[str], notes: list[str]
    ) -> "Comparison":
        """From the records of each of `models` on each of `datasets` in turn."""
        cells, runs = [], []
        for each, (dataset, model) in zip(found, product(datasets, models), strict=True):
            results, names, configs = Results([each]), {"model": model, "dataset": dataset}, each.cell.configs
            chose = changes(configs[0], [run.settings for run in each.chosen if each.finished(run)])
            cell = results.cells.assign(**names, metric=each.cell.metric, candidates=len(configs))
            cells.append(cell.assign(changes=chose, settings=pd.Series([each.best.settings])))
            runs += [results.chosen.assign(**names)] if each.done else []
        return cls(pd.concat(cells, ignore_index=True), pd.concat(runs, ignore_index=True), models, notes)

    def to_latex(self, digits: int = 2, *, metric: str | None = None) -> str:
        """The table of scores as a booktabs `tabular`, with the best in bold and its ties underlined.

        `metric` shows another of the five scores, at the epochs and the candidates that were already chosen.
        """
        if isinstance(digits, str):
            raise InputError(f"digits is a number. Give a score by its keyword, as metric={digits!r}.")
        if metric is None:
            return self._score_table(digits).to_latex()
        metric = match_name(metric, METRICS, "metric")
        if self.scores[metric].isna().all():
            raise InputError(f"No run has a test {LABELS[metric]}, which needs exactly two classes.")
        rescored = Comparison(self._cells.assign(metric=metric), self.runs, self._models, self._notes)
        return rescored.to_latex(digits)

    def __repr__(self) -> str:
        tables = [f"{title}\n{table!r}" for title, table in self._tables()]
        return "\n\n".join(tables)

    def _repr_html_(self) -> str:
        return "".join(html_lines(title) + table._repr_html_() for title, table in self._tables())

    def _summary(self) -> pd.DataFrame:
        keys = ["model", "dataset"]
        scores = self._scored.groupby(keys)["score"].agg(mean="mean", sd="std")
        means = self.runs.groupby(keys)[[f"test_{name}" for name in METRICS]].mean()
        means.columns = pd.Index(METRICS)
        columns = [*keys, "metric", "mean", "sd", "runs", *METRICS]
        columns += ["candidates", "settings", "state", "reason"]
        return self._cells.join(scores, on=keys).join(means, on=keys)[columns].reset_index(drop=True)

    def _ranked(self) -> tuple[pd.Series, list[str]]:
        """The rank of each row of `scores`, and the notes that explain the marks."""
        cells = self.scores.assign(n=self.scores["runs"], wanted=self._cells["wanted"].to_numpy())
        runs = self._scored.merge(cells[["model", "dataset"]].reset_index(names="cell"))
        # The intervals hold together over all datasets, like those of the differences that are shown below.
        ranks = ties.ranks(cells, runs[["cell", *ties.RUN, "step"]].dropna())
        return ranks, ties.legend(ranks, cells.assign(mean=100 * cells["mean"]))

    def _first_against_others(self) -> pd.DataFrame:
        first = self.scores["model"].iloc[0]
        is_first = self.scores["model"] == first
        rows = self.scores.loc[~is_first, ["model", "dataset", "metric"]].rename(columns={"model": "rival"})
        rows.insert(0, "model", first)
        is_own = self._scored["model"] == first
        pairs = pair(self._scored[is_own], self._scored[~is_own], "score")
        leads = intervals(pairs, ["model", "model_rival", "dataset"], p_values=True)
        leads = leads.rename(columns={"model_rival": "rival"})
        names = dict.fromkeys(["model", "rival", "dataset"], object)  # an empty table has no types of its own
        table = rows.astype(names).merge(leads.astype(names), how="left")
        table["runs"] = table["runs"].fillna(0).astype(int)
        table["verdict"] = [VERDICTS.get(word, word) for word in verdicts(table)]
        table[POINTS] = (table[POINTS] / 100).clip(-1, 1)  # no two scores lie further apart
        return table

    def _tables(self) -> list[tuple[str, Table]]:
        tables = [("Test scores", self._score_table(2))]
        if len(self.differences):
            first = self._models[self.scores["model"].iloc[0]]
            tables.append((f"{first} minus each other model", self._difference_table()))
        return tables

    def _score_table(self, digits: int) -> Table:
        models, datasets = list(self._models), list(self.scores["dataset"].unique())
        wanted = int(self._cells["wanted"].max())
        grid = [[self._models[model], *("" for _ in datasets)] for model in models]
        problems = []
        for row, rank in zip(self.scores.to_dict("records"), self._ranks, strict=True):
            line, column = models.index(row["model"]), 1 + datasets.index(row["dataset"])
            text = mean_sd(100 * row["mean"], 100 * row["sd"], digits)
            if np.isnan(row["mean"]):
                text = "n/a" if row["runs"] else why_empty(row["state"])
            elif row["runs"] < wanted:
                text += f" ({row['runs']} of {wanted} runs)"
            grid[line][column] = Marked.of(text, rank)
            if row["reason"]:
                problems.append(f"{self._models[row['model']]} on {_label(row['dataset'])}: {row['reason']}")
        notes = [self._protocol(wanted), *self._legend, *self._budget(), *self._notes, *problems]
        return Table(pd.DataFrame(grid, columns=["Model", *map(_label, datasets)], dtype=object), notes)

    def _protocol(self, runs: int) -> str:
        by_metric = self.scores.groupby("metric", sort=False)["dataset"].unique()
        metrics = [LABELS[str(metric)] for metric in by_metric.index]
        if len(metrics) > 1:
            places = [", ".join(map(_label, datasets)) for datasets in by_metric]
            metrics = [f"{metric} ({names})" for metric, names in zip(metrics, places, strict=True)]
        over = "one run" if runs == 1 else f"mean ± standard deviation over {runs} runs"
        selected = [LABELS[metric] for metric in self.runs["selected_by"].unique()]
        by = "" if set(self.runs["selected_by"]) <= set(by_metric.index) else f" by {' or '.join(selected)}"
        return f"{' and '.join(metrics)} in per cent, {over}, selected on validation data{by}."

    def _budget(self) -> list[str]:
        """How many candidates were tried, which models had fewer to try, and what was chosen."""
        counts = self.scores.groupby("model", sort=False)["candidates"].min()
        most = self.scores["candidates"].max()
        fewer = [
            f"{self._models[str(model)]} has only {count}" for model, count in counts[counts < most].items()
        ]
        if most == 1:
            return []
        tuned = self._cells.query("candidates > 1 and runs > 0")[["model", "dataset", "changes"]]
        return [
            "; ".join([f"Each split chose the best of {most} candidates", *fewer]) + ".",
            *(
                f"{self._models[model]} on {_label(name)} chose {text}."
                for model, name, text in tuned.to_numpy()
            ),
        ]

    def _difference_table(self) -> Table:
        rows = self.differences
        frame = pd.DataFrame(
            {
                "Against": rows["rival"].map(self._models),
                "Dataset": rows["dataset"].map(_label),
                "Difference": describe(100 * rows[POINTS]),
                "Adjusted p": rows["p_adjusted"].map(_p_value),
                "Verdict": rows["verdict"],
            }
        )
        notes = [
            "In points, paired by split. The 95% intervals and the p-values allow for the overlap of "
            "the splits (Nadeau and Bengio) and for the number of rows (Bonferroni)."
        ]
        if single := with_one_split(self.runs):
            notes.append(
                f"All runs on {', '.join(map(_label, single))} share a split, so only the seed varies."
            )
        return Table(frame, notes)


def _label(dataset: str) -> str:
    return DATASETS[dataset].label if dataset in DATASETS else dataset


def _p_value(p: float) -> str:
    if np.isnan(p):
        return "n/a"
    return "<0.001" if p < 0.001 else f"{p:.3f}"
