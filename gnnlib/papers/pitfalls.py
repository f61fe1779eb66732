"""The experiments of "Unpacking Evaluation Pitfalls on Standard GNN Benchmarks", and its printed numbers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from gnnlib.data.catalog import DATASETS
from gnnlib.errors import match_name
from gnnlib.models.registry import MODELS
from gnnlib.papers.grids import Plan, level_of, make_cell, pick_datasets, pick_models
from gnnlib.parameters import PROFILES
from gnnlib.runs.spec import Cell

MPNNS = ("gcn", "sage", "gat")
EVERY_MODEL = (*MPNNS, "fsgnn", "sgformer", "nodeformer", "graphgps", "subgraphormer", "gapformer")

MULTI_CLASS = ("squirrel-filtered", "collab", "amazon-ratings", "ogbn-arxiv", "actor", "photo")
BINARY = ("ogbg-molhiv", "cox2", "questions", "minesweeper", "tolokers")
ADDED = ("actor", "photo", "minesweeper", "tolokers")  # ours, not the paper's
BENCHMARKS = tuple(name for name in MULTI_CLASS + BINARY if name not in ADDED)


def published(what: str) -> pd.DataFrame:
    """The paper's "datasets" (Tables 1 and 2), "arxiv_classes" (Table 3) or "pairs" (Appendix E).

    The statistics stay text, since the last printed digit says how closely they should match.
    """
    path = Path(__file__).with_name(f"pitfalls_{what}.csv")
    return pd.read_csv(path, dtype=dict.fromkeys(("printed", "full", "test"), str), keep_default_na=False)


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


@cache
def customary_metric(dataset: str) -> str:
    """What chooses the epoch and the configuration: AUROC for a binary task, otherwise accuracy."""
    if dataset in DATASETS:
        n_classes = DATASETS[dataset].n_classes
    else:
        from gnnlib.data.load import load_dataset

        n_classes = len(load_dataset(dataset).classes)
    return "auroc" if n_classes == 2 else "accuracy"


def title(dataset: str) -> str:
    """A dataset's printed name, which says so if the paper does not use it."""
    label = DATASETS[dataset].label if dataset in DATASETS else Path(dataset).name
    return label if dataset in BENCHMARKS else f"{label} (our addition)"


def paper_plan(model: str, dataset: str) -> Plan:
    """Appendix C. The widths and epochs are in the recipe. The paper does not give its number of runs."""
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
    return Plan(10 if dataset in DATASETS and DATASETS[dataset].fixed_splits == 10 else 5, search)


def laptop_plan(model: str, dataset: str) -> Plan:
    """What two cores can afford. Where Appendix E names a pair, `_cell` keeps just that of this search."""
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


@cache
def _pair(model: str, dataset: str) -> set[tuple[int, str]]:
    rows = published("pairs").query("model == @model and dataset == @dataset")
    return set(zip(rows["layers"], rows["readout"], strict=True))


def _cell(model: str, dataset: str, profile: str, runs: int | None, epochs: int | None) -> Cell:
    cell = make_cell(
        model,
        dataset,
        recipe="pitfalls",
        profile=profile,
        paper=paper_plan(model, dataset),
        laptop=laptop_plan(model, dataset),
        runs=runs,
        epochs=epochs,
        metric=customary_metric(dataset),
    )
    pair = _pair(model, dataset)
    if profile == "paper" or not pair:
        return cell
    configs = tuple(each for each in cell.configs if (each["layers"], each.get("readout", "")) in pair)
    return replace(
        cell, configs=configs, departures=(*cell.departures, "only Appendix E's two configurations")
    )


def _grid(
    own_datasets: Sequence[str],
    own_models: Sequence[str],
    profile: str = "laptop",
    *,
    datasets: Sequence[str] | None = None,
    models: Sequence[str] | None = None,
    runs: int | None = None,
    epochs: int | None = None,
) -> list[Cell]:
    """Our additions are in the laptop profile only, unless they are asked for by name."""
    profile = match_name(profile, PROFILES, "profile")
    asked_for = pick_models(models, ())
    metrics = {customary_metric(name) for name in own_datasets}
    names = pick_datasets(
        datasets, [name for name in own_datasets if profile == "laptop" or name not in ADDED]
    )

    def wanted(model: str, dataset: str) -> bool:
        if level_of(dataset) not in (MODELS[model].levels if model in MODELS else ("node", "graph")):
            return False
        if model in asked_for or model in MPNNS:
            return True
        return (dataset, profile) == ("cox2", "laptop") if model == "gapformer" else dataset not in ADDED

    return [
        _cell(model, dataset, profile, runs, epochs)
        for dataset in names
        for model in pick_models(models, own_models)
        if customary_metric(dataset) in metrics and wanted(model, dataset)
    ]


figure1 = partial(_grid, MULTI_CLASS, EVERY_MODEL)
figure2 = partial(_grid, BINARY, EVERY_MODEL)
figure3 = partial(_grid, MULTI_CLASS + BINARY, MPNNS)
figure4 = partial(_grid, MULTI_CLASS + BINARY, EVERY_MODEL)
appendix_e = partial(_grid, ("questions", "ogbg-molhiv", "ogbn-arxiv", "collab"), MPNNS)

NOTEBOOKS: dict[str, Callable[..., list[Cell]]] = {
    "pitfalls/fig1_accuracy_and_rare_classes": figure1,
    "pitfalls/fig2_auroc_and_auprc": figure2,
    "pitfalls/fig3_divergent_metrics": figure3,
    "pitfalls/fig4_validation_metric": figure4,
    "pitfalls/appendix_e_pairs": appendix_e,
}
