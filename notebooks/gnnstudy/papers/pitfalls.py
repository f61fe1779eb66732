"""The experiments of "Unpacking Evaluation Pitfalls on Standard GNN Benchmarks", and its printed numbers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from gnnlib.data.catalog import DATASETS
from gnnlib.errors import match_name
from gnnlib.models.architectures import OURS
from gnnlib.models.registry import MODELS
from gnnlib.papers.recipes import recipe_settings
from gnnlib.runs.spec import Cell, Departure
from gnnstudy.papers.grids import (
    Plan,
    customary_metric,
    level_of,
    make_cell,
    pick_datasets,
    pick_models,
    within_splits,
)
from gnnstudy.parameters import PROFILES

MPNNS = ("gcn", "sage", "gat")
EVERY_MODEL = (*MPNNS, "fsgnn", "sgformer", "nodeformer", "graphgps", "subgraphormer", "gapformer")
SHOWN = (*EVERY_MODEL, "label-propagation")

MULTI_CLASS = (
    "squirrel-filtered",
    "collab",
    "amazon-ratings",
    "amazon-ratings-partial",
    "ogbn-arxiv",
    "ogbn-arxiv-structure",
    "actor",
    "photo",
)
BINARY = ("ogbg-molhiv", "cox2", "questions", "minesweeper", "tolokers")
ADDED = ("actor", "photo", "minesweeper", "tolokers")  # ours, not the paper's

# We have no whole copy of two benchmarks. In the laptop profile, these models are shown on their stand-ins.
STAND_INS = {
    "amazon-ratings-partial": (*MPNNS, "fsgnn", "sgformer", "nodeformer"),
    "ogbn-arxiv-structure": ("label-propagation",),
}
BENCHMARKS = tuple(name for name in MULTI_CLASS + BINARY if name not in (*ADDED, *STAND_INS))

RECIPES = ("auto", "pitfalls", "pitfalls-code")
# What "auto" means on each dataset. Any other dataset gets "pitfalls", our reading of the paper's text.
AUTO = dict.fromkeys((*BENCHMARKS, *STAND_INS), "pitfalls-code")
# Here the released code's 1,024-wide GAT is over the laptop's budget, and "auto" trains our narrow one.
NARROW_GAT_ON = ("ogbg-molhiv", "collab")

OUR_READING = Departure("model", "built from our reading of the paper's text, not as in its released code")
ONLY_THE_PAIR = Departure("search", "only Appendix E's two configurations")


def published(what: str) -> pd.DataFrame:
    """The paper's "datasets" (Tables 1 and 2), "arxiv_classes" (Table 3) or "pairs" (Appendix E).

    The statistics stay text, since the last printed digit says how closely they should match.
    """
    path = Path(__file__).with_name(f"pitfalls_{what}.csv")
    return pd.read_csv(path, dtype=dict.fromkeys(("printed", "full", "test"), str), keep_default_na=False)


def trusted_pairs() -> pd.DataFrame:
    """Appendix E less COLLAB, whose printed scores are impossible on its split and so decide no claim."""
    return published("pairs").query("dataset != 'collab'")


def beside_printed(counted: Mapping[str, Mapping[str, float]]) -> pd.DataFrame:
    """Tables 1 and 2 for the datasets in `counted`: `printed`, `ours`, and whether it `agrees`, if known."""
    table = published("datasets")
    rows = []
    for dataset, statistic, printed in table[table["dataset"].isin(counted)].itertuples(index=False):
        value = counted[dataset].get(statistic)
        ours = None if value is None else f"{value:.{_decimals(printed) + ('.' in printed)}f}"
        rows.append((dataset, statistic, printed, ours, None if value is None else agrees(printed, value)))
    return pd.DataFrame(rows, columns=[*table, "ours", "agrees"], dtype=object)


def agrees(printed: str, value: float) -> bool:
    """Whether `value` gives `printed` when it is rounded or cut short. The paper does both."""
    last_digit = 10.0 ** -_decimals(printed)
    return bool(-last_digit / 2 <= value - float(printed) < last_digit)


def _decimals(printed: str) -> int:
    return len(printed.partition(".")[2])


def title(dataset: str) -> str:
    """A dataset's printed name, which says so if the paper does not use it."""
    label = DATASETS[dataset].label if dataset in DATASETS else Path(dataset).name
    return label if dataset in (*BENCHMARKS, *STAND_INS) else f"{label} (our addition)"


def paper_plan(model: str, dataset: str) -> Plan:
    """Appendix C. The widths and epochs are in the recipe. The paper does not give its number of runs."""
    splits = DATASETS[dataset].fixed_splits if dataset in DATASETS else 0
    if model == "label-propagation":  # it draws nothing at random, so one run a split says all
        return Plan(splits or 5)
    search: dict[str, Sequence[Any]] = {}
    if level_of(dataset) == "graph":
        if model in MPNNS:
            search = {"layers": (1, 3, 4, 5, 7)}
        elif model == "graphgps":
            search = {"layers": (1, 5, 10) if dataset == "ogbg-molhiv" else (1, 5)}
        search |= {"readout": ("mean", "add")}
    elif model in MPNNS:
        search = {"layers": (1, 3, 5, 7) if dataset == "ogbn-arxiv" else (1, 3, 4, 5, 7, 10)}
    elif model == "fsgnn":
        search = {"layers": (1, 3, 5), "features": ("all", "homophily", "heterophily")}
    elif model in ("sgformer", "nodeformer"):
        search = {"layers": (1, 5)}
    return Plan(10 if splits == 10 else 5, search)


def laptop_plan(model: str, dataset: str) -> Plan:
    """What two cores can afford. Where Appendix E names a pair, `_cell` keeps just that of this search."""
    if model == "label-propagation":
        return paper_plan(model, dataset)
    search = paper_plan(model, dataset).search
    if dataset == "squirrel-filtered":
        return Plan(3, search, epochs=500)
    if dataset == "cox2":
        return Plan(3, search, epochs=20 if model == "subgraphormer" else None)
    if model not in MPNNS:
        search = {key: values[:1] for key, values in search.items()}
    elif not _pair(model, dataset):
        search = {**search, "layers": (1, 3)}
    epochs = {"ogbg-molhiv": 20, "collab": 30}.get(dataset, 300)
    too_slow = model == "subgraphormer" and dataset in ("ogbg-molhiv", "collab")
    return Plan(3, search, epochs=epochs, over_budget=too_slow)


def code_plans(model: str, dataset: str) -> tuple[Plan, Plan]:
    """The released code's protocol, and what two cores can afford of it."""
    paper, laptop = paper_plan(model, dataset), laptop_plan(model, dataset)
    if model == "label-propagation":
        return paper, laptop
    paper = replace(paper, runs=3 if level_of(dataset) == "graph" else 10)
    if dataset == "squirrel-filtered":
        return paper, paper if model in MPNNS else replace(laptop, runs=paper.runs)
    if dataset in ("amazon-ratings", "amazon-ratings-partial"):
        return paper, replace(laptop, epochs=1000 if model in MPNNS else 500)
    if model in MPNNS and dataset in ("ogbg-molhiv", "collab"):
        return paper, replace(laptop, epochs=100, over_budget=model == "gat" and dataset in NARROW_GAT_ON)
    if (model, dataset) == ("gat", "cox2"):
        return paper, replace(laptop, search={"layers": (1, 3), "readout": ("mean",)})
    return paper, laptop


@cache
def _pair(model: str, dataset: str) -> set[tuple[int, str]]:
    rows = published("pairs").query("model == @model and dataset == @dataset")
    return set(zip(rows["layers"], rows["readout"], strict=True))


def _cell(model: str, dataset: str, recipe: str, profile: str, runs: int | None, epochs: int | None) -> Cell:
    auto = recipe == "auto"
    if auto:
        recipe = AUTO.get(dataset, "pitfalls")
    if recipe == "pitfalls-code":
        paper, laptop = code_plans(model, dataset)
    else:
        paper, laptop = paper_plan(model, dataset), laptop_plan(model, dataset)
    fixed = {}
    if auto and profile == "laptop" and model == "gat" and dataset in NARROW_GAT_ON:
        # It keeps the released code's split, so that all models share their test set.
        code = recipe_settings(MODELS[model], dataset, "graph", recipe)
        recipe, laptop, fixed = "pitfalls", laptop_plan(model, dataset), {"graph_split": code["graph_split"]}
    cell = make_cell(
        model,
        dataset,
        recipe=recipe,
        profile=profile,
        paper=paper,
        laptop=laptop,
        runs=runs,
        epochs=epochs,
        fixed=fixed,
        metric=customary_metric(dataset),
    )
    if profile == "laptop" and (pair := _pair(model, dataset)):
        configs = tuple(each for each in cell.configs if (each["layers"], each.get("readout", "")) in pair)
        cell = replace(cell, configs=configs, departures=(*cell.departures, ONLY_THE_PAIR))
    if auto and recipe == "pitfalls" and model in MPNNS:
        cell = replace(cell, departures=(*cell.departures, OUR_READING))
    return cell


def _belongs(model: str, dataset: str, profile: str) -> bool:
    """Whether a grid has this cell when nobody names its model."""
    if dataset in STAND_INS:
        return model in STAND_INS[dataset]
    if model == "gapformer":
        return (dataset, profile) == ("cox2", "laptop")
    return model in MPNNS or (model != "label-propagation" and dataset not in ADDED)


def _classifies(model: str, dataset: str) -> bool:
    return model not in MODELS or level_of(dataset) in MODELS[model].levels


def _grid(
    own_datasets: Sequence[str],
    own_models: Sequence[str],
    profile: str,
    *,
    datasets: Sequence[str] | None = None,
    models: Sequence[str] | None = None,
    runs: int | None = None,
    epochs: int | None = None,
    recipe: str = "auto",
) -> list[Cell]:
    """The cells of one figure. Our additions and the stand-ins are in the laptop profile, or where named."""
    profile = match_name(profile, PROFILES, "profile")
    recipe = match_name(recipe, RECIPES, "recipe for this paper")
    asked_for = pick_models(models, ())
    metrics = {customary_metric(name) for name in own_datasets}
    defaults = [name for name in own_datasets if profile == "laptop" or name in BENCHMARKS]
    return [
        _cell(model, dataset, recipe, profile, runs, epochs)
        for dataset in pick_datasets(datasets, defaults)
        if customary_metric(dataset) in metrics
        for model in pick_models(models, own_models)
        if _classifies(model, dataset) and (model in asked_for or _belongs(model, dataset, profile))
    ]


def recipes_shown(cells: Sequence[Cell]) -> str:
    """A line for each recipe, naming the datasets on which it built these cells' GCN, GraphSAGE and GAT."""
    built = [cell for cell in cells if cell.model in MPNNS]
    theirs = [cell.dataset for cell in built if cell.configs[0]["architecture"] != OURS]
    ours = [
        f"{cell.model} on {cell.dataset}" if cell.dataset in theirs else cell.dataset
        for cell in built
        if cell.configs[0]["architecture"] == OURS
    ]
    by_recipe = {"pitfalls-code": dict.fromkeys(theirs), "pitfalls": dict.fromkeys(ours)}
    return "\n".join(f"Recipe {recipe}: {', '.join(names)}." for recipe, names in by_recipe.items() if names)


def figure1(profile: str = "laptop", **options: Any) -> list[Cell]:
    """Every model on the multi-class datasets. Here and below, `options` are those of `_grid`."""
    return within_splits(_grid(MULTI_CLASS, SHOWN, profile, **options))


def figure2(profile: str = "laptop", **options: Any) -> list[Cell]:
    """Every model on the binary datasets."""
    return within_splits(_grid(BINARY, SHOWN, profile, **options))


def figure3(profile: str = "laptop", **options: Any) -> list[Cell]:
    """Every configuration of GCN, GraphSAGE and GAT. None is chosen."""
    return _grid(MULTI_CLASS + BINARY, MPNNS, profile, **options)


def figure4(profile: str = "laptop", **options: Any) -> list[Cell]:
    """The cells of Figures 1 and 2."""
    return within_splits(_grid(MULTI_CLASS + BINARY, SHOWN, profile, **options))


def appendix_e(profile: str = "laptop", **options: Any) -> list[Cell]:
    """The cells of Figure 3 for which the paper prints a pair of configurations."""
    cells = _grid(("questions", "ogbg-molhiv", "ogbn-arxiv", "collab"), MPNNS, profile, **options)
    return [cell for cell in cells if _pair(cell.model, cell.dataset)]


NOTEBOOKS: dict[str, Callable[..., list[Cell]]] = {
    "pitfalls/fig1_accuracy_and_rare_classes": figure1,
    "pitfalls/fig2_auroc_and_auprc": figure2,
    "pitfalls/fig3_divergent_metrics": figure3,
    "pitfalls/fig4_validation_metric": figure4,
    "pitfalls/appendix_e_pairs": appendix_e,
}
