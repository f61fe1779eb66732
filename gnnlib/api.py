"""`gnnlib.fit`: train one model on one dataset, several times."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gnnlib.data.dataset import Dataset
from gnnlib.errors import InputError, TooLargeError, match_name
from gnnlib.metrics import METRICS
from gnnlib.papers.recipes import recipe_note
from gnnlib.papers.search import SEARCH_RUNS, search_space
from gnnlib.runs.fitted import Fit
from gnnlib.runs.identity import Source, identify, locate
from gnnlib.runs.spec import Cell
from gnnlib.runs.store import SCRATCH_STORE
from gnnlib.runs.survey import Survey
from gnnlib.runs.workers.jobs import Reply
from gnnlib.runs.workers.scheduler import Grid

WORKERS_PAY_OFF = 10  # seconds of training; each worker first spends a few on importing torch


class TrainingError(RuntimeError):
    """No run finished. `fit` holds the attempts."""

    def __init__(self, message: str, fit: Fit) -> None:
        super().__init__(message)
        self.fit = fit


def fit(
    model: Any,
    data: Any,
    *,
    runs: int = 3,
    seed: int = 0,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    tune: int | None = None,
    search: Mapping[str, Iterable[Any]] | None = None,
    select: str | None = None,
    predictions: str | Path | None = None,
    store: str | Path | None = None,
    jobs: int | None = None,
    threads: int = 1,
    device: str = "cpu",
    **more_settings: Any,
) -> Fit:
    """Train `model` on `data` with the seeds `seed`, `seed + 1`, ..., skipping runs that `store` holds.

    `model` is a name, "package.module:Class" or an `nn.Module` class. `data` is a name, a path, a PyG `Data`
    or a loaded dataset. Other keywords, such as `epochs=50`, are settings that override the recipe's.
    `tune` tries that many candidates first, and `search`, such as `{"tau": [0.1, 1.0]}`, adds values for them
    to draw from. `select` is the validation metric that picks the epoch and the candidate.
    `predictions` names a CSV file for every node's prediction. `store` defaults to ./gnnlib-runs.
    """
    spec, source = identify(model), _loaded(data)
    dataset: Dataset = source.loaded
    trials, overrides = 1 if tune is None else tune, {**(settings or {}), **more_settings}
    configs = search_space(spec, dataset.name, dataset.level, trials, recipe, overrides, search)
    cell = Cell(spec, source, configs, runs, SEARCH_RUNS, _metric(select, dataset), first_seed=seed)
    if predictions is not None:
        _check_writable(Path(predictions))

    jobs = 1 if jobs is None and _is_quick(cell, dataset) else jobs
    with Grid(store or SCRATCH_STORE, jobs=jobs, threads=threads, device=device) as grid:
        if predictions is None:
            grid.train([cell])
        elif len(configs) > 1:
            grid.train([replace(cell, runs=len(cell.search_seeds))])
        winner = replace(cell, configs=(configs[Survey(cell, grid.store).chosen],))
        if predictions is not None:
            grid.train([winner], keep_logits=True)

    result = Fit(Survey(cell, grid.store), trained=set(grid.replies), note=recipe_note(recipe))
    survey = Survey(winner, grid.store)
    replies = {seed: grid.replies.get(survey.run(0, seed).key) for seed in cell.seeds}
    if not survey.done:
        raise _failure(result, next(reply for reply in replies.values() if reply))
    if predictions is not None:
        from gnnlib.data.user_files import write_predictions

        dataset = dataset.for_run(result.settings)
        made = [(s, dataset.split(s), r.logits) for s, r in replies.items() if r and r.logits is not None]
        write_predictions(Path(predictions), dataset, spec.name, made)
    return result


def _loaded(data: Any) -> Source:
    """Loading even for cached runs means that altered data never get the genuine data's scores."""
    source = locate(data)
    if source.loaded is None:
        from gnnlib.data.load import load_dataset

        return locate(load_dataset(source.name))
    if not isinstance(data, Dataset):
        from gnnlib.data.user_files import profile

        print(profile(source.loaded), end="\n\n", flush=True)
    return source


def _metric(select: str | None, dataset: Dataset) -> str:
    metric = match_name(select or dataset.metric, METRICS, "metric")
    if metric in ("auroc", "auprc") and dataset.num_classes != 2:
        raise InputError(
            f"Selection by {metric} needs two classes, and {dataset.name} has {dataset.num_classes}."
        )
    return metric


def _check_writable(path: Path) -> None:
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(
            f"Cannot write the predictions to {path}. Name a file in a folder that you can write to."
        )


def _is_quick(cell: Cell, dataset: Dataset) -> bool:
    count = cell.runs + (len(cell.configs) - 1) * len(cell.search_seeds)
    epoch = 3e-3 + 5e-6 * dataset.num_nodes  # seconds, roughly, for a small model
    return count == 1 or count * cell.configs[0]["epochs"] * epoch < WORKERS_PAY_OFF


def _failure(result: Fit, reply: Reply) -> Exception:
    kind = reply.record["reason"].partition(":")[0]
    if reply.record["state"] == "out-of-memory":
        return TooLargeError(
            f"{result.model} is out of memory on {result.dataset}: {reply.message}. "
            "Choose a smaller model, or lower hidden or layers."
        )
    if kind == InputError.__name__:
        return InputError(reply.message)
    cause = f"{kind}: {reply.message}" if reply.traceback else reply.message
    error = TrainingError(f"Every run of {result.model} on {result.dataset} failed. {cause}", result)
    error.add_note(reply.traceback)  # of the user's own model, perhaps from another process
    return error
