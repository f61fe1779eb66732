"""From cells to tables of runs: what every notebook calls."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from gnnlib.data.catalog import DATASETS
from gnnlib.display import duration, text_table
from gnnlib.errors import InputError, match_name
from gnnlib.metrics import METRICS, scores
from gnnlib.runs.estimates import Timings
from gnnlib.runs.identity import identify, locate
from gnnlib.runs.records import Record, command
from gnnlib.runs.spec import Cell, parse_shard
from gnnlib.runs.store import Store
from gnnlib.runs.survey import Survey, best_candidate, identified, stored_statistics
from gnnlib.runs.workers.jobs import TIMED_EPOCHS
from gnnlib.runs.workers.scheduler import Grid

CELL = ["model", "dataset", "variant"]
SCORES = [f"{part}_{metric}" for part in ("val", "test") for metric in METRICS]
RUN_COLUMNS = [
    *CELL,
    *("config", "search", "choice", "seed", "split", "split_checksum", "key", "selected_by", "epoch"),
    *SCORES,
    *("test_tally", "val_tally", "notes", "seconds", "device"),
]


def collect(
    cells: Iterable[Cell],
    *,
    train: bool = False,
    store: str | Path | None = None,
    jobs: int | None = None,
    threads: int = 1,
    device: str = "cpu",
    scheduler: str | None = None,
    shard: str | tuple[int, int] | None = None,
    dry_run: bool = False,
) -> "Results":
    """The records of `cells`. With `train`, those that are lacking are trained first.

    `store` defaults to the committed records. `dry_run` prints what training would take, and trains nothing.
    """
    cells, records = identified(cells), Store(store)
    if train and not dry_run:
        with Grid(
            records, jobs=jobs, threads=threads, device=device, scheduler=scheduler, shard=shard
        ) as grid:
            grid.train(cells)
    results = Results(cells, records, parse_shard(shard), device)
    if dry_run:
        print(results.plan())
    return results


class Results:
    """The stored runs of a list of cells, as tables."""

    def __init__(self, cells: list[Cell], store: Store, shard: tuple[int, int], device: str) -> None:
        self._surveys = [Survey(cell, store) for cell in cells]
        self._store, self._shard, self._device = store, shard, device

    @cached_property
    def cells(self) -> pd.DataFrame:
        """A row for each cell, in order. `runs` counts the finished runs of the chosen candidate."""
        rows = [
            (*_name(s), s.state, s.done, s.cell.runs, s.epochs, s.departures, s.reason) for s in self._surveys
        ]
        return pd.DataFrame(
            rows, columns=[*CELL, "state", "runs", "wanted", "epochs", "departures", "reason"]
        )

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each current, finished run and each selection metric, with a column for each setting."""
        return _table(self._surveys)

    def summary(self) -> str:
        states = Counter({key: state for s in self._surveys for key, state in _states(s)}.values())
        parts = [f"{states['done']:,} runs current", f"{states['stale']:,} stale"]
        parts.append(f"{states['not-run']:,} missing")
        words = {"failed": "failed", "out-of-memory": "out of memory", "over-budget": "over budget"}
        words["no-data"] = "without data"
        parts += [f"{states[state]:,} {text}" for state, text in words.items() if states[state]]
        done = sum(survey.state == "done" for survey in self._surveys)
        return f"{', '.join(parts)}; {done:,} of {len(self._surveys):,} cells complete."

    def trace(self, model: Any, dataset: Any, variant: str = "") -> pd.DataFrame:
        """The runs behind one cell, under its selection metric, each with the command that repeats it."""
        names = {_name(survey): survey for survey in self._surveys}
        name = model, dataset, variant
        if not all(isinstance(part, str) for part in name) or name not in names:
            name = identify(model).name, locate(dataset).name, variant
        if name not in names:
            variants = [other[2] for other in names if other[:2] == name[:2]]
            hint = f" Its variants are {variants}." if variants else ""
            raise InputError(f"These results have no cell {name}.{hint}")
        survey = names[name]
        runs = _table([survey])
        runs = runs[runs["selected_by"] == survey.cell.metric].reset_index(drop=True)
        commands = {record["key"]: command(record, survey.cell.metric) for _, record in _finished(survey)}
        runs = runs.drop(columns=["test_tally", "val_tally", "notes"])
        chosen = runs["config"] == runs["seed"].map(survey.chosen_for)
        return runs.assign(chosen=chosen, command=runs["key"].map(commands))

    @cached_property
    def missing(self) -> pd.DataFrame:
        """The runs that each cell lacks, and their estimated seconds. A shared run counts once."""
        timings = Timings([self._store, Store()], self._device)
        rows, counted = [], set()
        for survey in self._surveys:
            runs = [run for run in survey.lacking(self._shard) if (run.key, run.data.name) not in counted]
            counted |= {(run.key, run.data.name) for run in runs}
            if runs:
                epochs = min(TIMED_EPOCHS, survey.epochs) if survey.cell.over_budget else survey.epochs
                seconds = sum(timings.seconds(run) or math.nan for run in runs) * epochs / survey.epochs
                rows.append((*_name(survey), survey.state, len(runs), epochs, seconds))
        return pd.DataFrame(rows, columns=[*CELL, "state", "runs", "epochs", "seconds"])

    def plan(self) -> str:
        """`missing` as text, with its total."""
        missing = self.missing
        if missing.empty:
            return "Nothing to train."
        times = ["unknown" if math.isnan(seconds) else duration(seconds) for seconds in missing["seconds"]]
        shown = missing.drop(columns="seconds").assign(time=times).astype(str)
        table = text_table([list(shown.columns), *shown.to_numpy().tolist()])
        untimed = missing.loc[missing["seconds"].isna(), "runs"].sum()
        total = f"{missing['runs'].sum():,} runs are missing in {len(missing):,} cells."
        if untimed < missing["runs"].sum():
            total += f" Estimated from the records: {duration(missing['seconds'].sum())} for one worker."
        if untimed:
            total += f" {untimed:,} runs have no estimate, because no similar run is stored."
        return f"{table}\n{total}"


def _name(survey: Survey) -> tuple[str, str, str]:
    return survey.model.name, survey.data.name, survey.cell.variant


def _states(survey: Survey) -> Iterator[tuple[tuple[str, str], str]]:
    """Each run's state. A cell that is over budget has one record, whose state counts for all its runs."""
    excused = survey.cell.over_budget and survey.state in ("over-budget", "out-of-memory")
    for key, state in survey.states.items():
        yield (key, survey.data.name), survey.state if excused else state


def _finished(survey: Survey) -> Iterator[tuple[int, Record]]:
    for config in range(len(survey.cell.configs)) if survey.records else ():
        for seed in survey.cell.seeds:
            if record := survey.finished(survey.run(config, seed)):
                yield config, record


def result_scores(result: dict) -> dict[str, float | None]:
    """The validation and test scores at one selected epoch."""
    return {
        f"{part}_{name}": score for part in ("val", "test") for name, score in scores(result[part]).items()
    }


def _table(surveys: list[Survey]) -> pd.DataFrame:
    rows = []
    for survey in surveys:
        for config, record in _finished(survey):
            run = survey.cell.configs[config] | dict(zip(CELL, _name(survey), strict=True))
            run |= {name: record[name] for name in ("seed", "split", "split_checksum", "key", "seconds")}
            run |= {"config": config, "search": record["seed"] in survey.cell.search_seeds}
            run["choice"] = record["seed"] % survey.cell.splits
            run["device"] = record["provenance"].get("device")
            for result in record["selected"]:
                row = (
                    run | result_scores(result) | {"epoch": result["epoch"], "notes": result.get("notes", {})}
                )
                row |= {"test_tally": result["test"], "val_tally": result["val"]}
                rows += [row | {"selected_by": metric} for metric in result["by"]]
    settings = sorted(
        {name for s in surveys for config in s.cell.configs for name in config} - {*RUN_COLUMNS}
    )
    types = dict.fromkeys([*SCORES, "seconds"], float) | {
        "search": bool,
        "config": int,
        "choice": int,
        "seed": int,
    }
    return pd.DataFrame(rows, columns=RUN_COLUMNS + settings).astype(types)


def choose(runs: pd.DataFrame, metric: str | Mapping[str, str]) -> pd.DataFrame:
    """Each cell's runs of its best candidate, with both the epoch and the candidate selected by `metric`.

    Only validation scores on the search seeds count. `metric` may differ by dataset.
    Where a cell chooses within each split, its runs may be of several candidates.
    """
    kept: list[int] = []
    runs = runs.reset_index(drop=True)
    for _, cell in runs.groupby([*CELL, *runs.filter(["choice"])], sort=False):
        name = match_name(
            metric if isinstance(metric, str) else metric[cell["dataset"].iloc[0]], METRICS, "metric"
        )
        cell = cell.loc[cell["selected_by"] == name, ["config", "search", f"val_{name}"]]
        searched: dict[int, list[float | None]] = {config: [] for config in cell["config"]}
        for config, search, score in cell.itertuples(index=False):
            if search:
                searched[config].append(score)
        if searched:
            kept += list(cell.index[cell["config"] == best_candidate(searched)])
    return runs.loc[kept].reset_index(drop=True)


def dataset_statistics(
    names: Iterable[str], *, train: bool = False, store: str | Path | None = None
) -> dict[str, dict | None]:
    """Each catalog dataset's statistics, from the store. `train` first computes those that are lacking."""
    records, names = Store(store), [match_name(name, DATASETS, "dataset") for name in names]
    if train:
        with Grid(records, jobs=1) as grid:
            grid.describe(names)
    return {name: (stored_statistics(records, name) or {}).get("values") or None for name in names}
