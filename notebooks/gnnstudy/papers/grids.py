"""Cells from a profile and a reader's overrides, with each departure from the paper worked out."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import pandas as pd

from gnnlib.data.catalog import DATASETS, Info
from gnnlib.display import counted
from gnnlib.errors import InputError, match_name
from gnnlib.models.registry import MODELS, Settings
from gnnlib.papers.recipes import recipe_settings
from gnnlib.runs.identity import ClassName, identify, model_entry
from gnnlib.runs.spec import Cell, Departure
from gnnstudy.parameters import PROFILES

LABELS = {name: info.label for name, info in DATASETS.items()}
OVERLAP = Departure(
    "overlap", "one choice of settings serves all splits, so it saw some of their test labels in validation"
)
SEEDS = 5  # on a small test set the seed alone moves a score by points, and more splits would not help

Names = Sequence[str] | None  # a reader's models or datasets; None is the grid's own


@dataclass(frozen=True)
class Plan:
    """How much is trained for one cell. A paper's protocol is a plan; a profile may be a smaller one."""

    runs: int
    search: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # each combination is a candidate
    search_runs: int | None = None  # None gives every candidate all the runs
    epochs: int | None = None  # None keeps the recipe's
    over_budget: bool = False
    trials: Sequence[Settings] = ()  # a list of candidates, in place of `search`
    more_seeds: bool = False  # whether the winner gets `SEEDS` for each split


def make_cell(
    model: str,
    dataset: str,
    *,
    recipe: str,
    profile: str,
    paper: Plan,
    laptop: Plan,
    runs: int | None = None,
    epochs: int | None = None,
    fixed: Mapping[str, Any] | None = None,
    variant: str = "",
    metric: str = "accuracy",
    one_seed: bool = False,
) -> Cell:
    """The cell that `profile` trains. `runs` and `epochs` override its plan; `fixed` holds throughout."""
    plan = paper if match_name(profile, PROFILES, "profile") == "paper" else laptop
    plan = replace(plan, runs=runs or plan.runs, epochs=epochs or plan.epochs)
    seeds = SEEDS if plan.more_seeds and not (runs or one_seed) else 1
    level = level_of(dataset)
    entry = model_entry(model)
    defaults = recipe_settings(entry, dataset, level, recipe, fixed)

    def candidates(plan: Plan) -> list[dict[str, Any]]:
        # A user's own model may lack a setting that the paper searches over.
        search = {key: values for key, values in plan.search.items() if key in defaults}
        length = {"epochs": plan.epochs} if plan.epochs else {}
        grid = (dict(zip(search, values, strict=True)) for values in itertools.product(*search.values()))
        choices = plan.trials or grid
        return [
            recipe_settings(entry, dataset, level, recipe, {**(fixed or {}), **c, **length}) for c in choices
        ]

    ours, theirs = candidates(plan), candidates(paper)
    searched = plan.search_runs if len(ours) > 1 and (plan.search_runs or plan.runs) < plan.runs else None
    departures = []
    if plan.runs != paper.runs:
        text = f"{counted(plan.runs, 'run')}, not {paper.runs}"
        departures.append(Departure("runs" if plan.runs < paper.runs else "extra", text))
    for key in defaults:
        used, wanted = (sorted({settings[key] for settings in each}, key=_order) for each in (ours, theirs))
        if used != wanted and key == "epochs":
            departures.append(Departure("epochs", f"{used[0]} epochs, not {wanted[0]}"))
        elif used != wanted and key not in paper.search:
            departures.append(Departure("extra", f"{key} {_among(used)}, which the paper leaves open"))
        elif used != wanted:
            departures.append(Departure("search", f"{key} {_among(used)}, not {_among(wanted)}"))
    if searched and searched != paper.search_runs:
        first = f"the first {searched} runs" if searched > 1 else "the first run"
        instead = f", not the first {paper.search_runs}" if paper.search_runs else ""
        departures.append(Departure("search", f"settings chosen on {first}{instead}"))
    if recipe.startswith("gapformer") and dataset in ("ogbn-arxiv", "ogbn-arxiv-structure"):
        departures.append(Departure("data", "OGB's split by year, not a random one"))
    if seeds > 1:
        departures.append(Departure("extra", f"{seeds} seeds for each split, not 1"))
        searched = searched or plan.runs
    return Cell(
        model=model,
        dataset=dataset,
        configs=tuple(ours),
        runs=plan.runs * seeds,
        search_runs=searched,
        metric=metric,
        variant=variant,
        departures=tuple(departures),
        over_budget=plan.over_budget,
    )


def within_splits(cells: Sequence[Cell]) -> list[Cell]:
    """Let each split choose its own candidate, in every cell whose candidates all run on all its splits.

    One split's validation nodes are another's test nodes, so a choice that several splits share has seen
    test labels. A cell that has to share one is marked as a departure.
    """
    return [_within_splits(cell) for cell in cells]


def _within_splits(cell: Cell) -> Cell:
    splits = _distinct_splits(cell)
    if len(cell.configs) == 1 or splits == 1:
        return cell
    if len(cell.search_seeds) >= splits:
        return replace(cell, splits=splits)
    return replace(cell, departures=tuple(dict.fromkeys([*cell.departures, OVERLAP])))


def _distinct_splits(cell: Cell) -> int:
    if cell.configs[0].get("graph_split") == "pitfalls-code":
        return 1
    return min(_described(cell.dataset).fixed_splits or cell.runs, cell.runs)


def outline(cells: Sequence[Cell]) -> pd.DataFrame:
    """A grid in a few rows: which models get how many candidates and runs on which datasets."""
    plan = ["Candidates", "Runs of each", "Runs of the winner"]
    rows = [
        (c.model, c.dataset, c.variant, len(c.configs), len(c.search_seeds), c.runs)
        for c in cells
        if not c.over_budget
    ]
    table = pd.DataFrame(rows, columns=["Models", "Datasets", "Variant", *plan])
    variants = table[table["Variant"] != ""]
    if (variants.groupby("Variant")["Models"].nunique() > 1).any():
        plan = ["Variant", *plan]
    else:  # a variant names its model
        table.loc[variants.index, "Models"] = variants["Variant"]
    columns = ["Models", "Datasets", *plan]
    by_model = table[columns].groupby(["Models", *plan], sort=False, as_index=False).agg(_listed)
    return by_model.groupby(["Datasets", *plan], sort=False, as_index=False).agg(_listed)[columns]


def _listed(names: pd.Series) -> str:
    return ", ".join(names.unique())


def pick_models(given: Sequence[Any] | None, default: Sequence[str]) -> list[str]:
    """The names of models that are given as registry names, as "package.module:Class" or as classes.

    The word "default" stands for the grid's own models.
    """
    names: dict[str, str] = {}
    for name in map(_model_name, _expand(given, default)):
        first = names.setdefault(name, name)
        if isinstance(name, ClassName) and identify(first).revision != identify(name).revision:
            raise InputError(f"Two different classes are both called {name}. Rename one of them.")
    return list(names)


def _model_name(model: Any) -> str:
    if isinstance(model, str):
        return model if ":" in model else match_name(model, MODELS, "model")
    spec = identify(model)
    return ClassName.of(spec.module) if spec.module else spec.name


def pick_datasets(given: Names, default: Sequence[str]) -> list[str]:
    """Catalog names or paths. The word "default" stands for the grid's own datasets."""

    def resolve(name: str) -> str:
        return name if "/" in name or name.endswith(".npz") else match_name(name, DATASETS, "dataset")

    return list(dict.fromkeys(map(resolve, _expand(given, default))))


def _expand(given: Sequence[Any] | None, default: Sequence[str]) -> list[Any]:
    return [name for each in given or ["default"] for name in (default if each == "default" else [each])]


def level_of(dataset: str) -> str:
    """Whether a dataset labels each "node" or each "graph"."""
    return _described(dataset).level


def customary_metric(dataset: str) -> str:
    """What chooses the epoch and the configuration: AUROC for a binary task, otherwise accuracy."""
    return _described(dataset).metric


@cache
def _described(dataset: str) -> Info:
    """The catalog's entry, or one like it for a path, which has to be loaded to tell."""
    if dataset in DATASETS:
        return DATASETS[dataset]
    from gnnlib.data.load import load_dataset

    data = load_dataset(dataset)
    return Info(data.name, data.level, data.num_classes, data.fixed_splits, data.checksum, data.metric)


def _order(value: Any) -> Any:
    return (value is None, value)


def _among(values: Sequence[Any]) -> str:
    return str(values[0]) if len(values) == 1 else f"chosen from {'/'.join(map(str, values))}"
