"""The grids of our own questions, which neither paper answers. Only the rankings depend on the profile."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gnnlib.models.registry import MODELS
from gnnlib.papers import gapformer
from gnnlib.papers.gapformer import Variants, node_datasets, node_models
from gnnlib.papers.grids import Plan, level_of, make_cell, pick_datasets, pick_models
from gnnlib.papers.pitfalls import customary_metric
from gnnlib.papers.search import SEARCH_RUNS, search_space
from gnnlib.runs.spec import Cell

HETEROPHILIC = ("texas", "wisconsin", "cornell", "actor", "squirrel-filtered")
HOMOPHILIC = ("cora", "citeseer")
GRAPHS = HETEROPHILIC + HOMOPHILIC

SEARCHED = ("gapformer", "gapformer-no-pooling", "mlp", "gcn", "sage", "gat")
TRIALS = 20

HYBRIDS: Variants = {
    "hybrid, mean": ("gapformer-hybrid", {"pooling": "mean"}),
    "hybrid, max": ("gapformer-hybrid", {"pooling": "max"}),
    "global half": ("gapformer", {"pooling": "mean", "clusters": 16}),
    "local half": ("gapformer-local", {"rings": True}),
    "AGP-G": ("gapformer", {}),
    "AGP-L": ("gapformer-local", {}),
    "no pooling": ("gapformer-no-pooling", {}),
}
TIMED_ON = ("cora", "actor")

TOKENS: Variants = {
    "pooled tokens": ("gapformer", {}),
    "learned constants": ("gapformer", {"pooling": "constants"}),
    "no pooling": ("gapformer-no-pooling", {}),
}

REMEDIES: Mapping[str, Mapping[str, Any]] = {
    "plain": {},
    "loss=weighted": {"loss": "weighted"},
    "loss=balanced-softmax": {"loss": "balanced-softmax"},
    "adjust=1": {"adjust": 1},
    "threshold=validation": {"threshold": "validation"},
}
BINARY_PLANS = {"minesweeper": Plan(5, epochs=200), "cox2": Plan(5, epochs=100)}


def _cell(model: str, dataset: str, plan: Plan, recipe: str = "gapformer", **options: Any) -> Cell:
    return make_cell(model, dataset, recipe=recipe, paper=plan, laptop=plan, **options)


def rankings(profile: str = "laptop", *, datasets: Sequence[str] | None = None, **options: Any) -> list[Cell]:
    """The cells of Gapformer's Tables 2 and 3, and the same models on squirrel-filtered."""
    graphs = node_datasets(datasets, GRAPHS)
    cells = gapformer.table2(profile, datasets=graphs, **options) if graphs else []
    # A rank needs all ten splits, and these two take minutes for each.
    too_slow = set(gapformer.OVER_BUDGET) - set(pick_models(options.get("models"), ()))
    return [cell for cell in cells if not (cell.dataset == "squirrel-filtered" and cell.model in too_slow)]


def fair_baselines(
    profile: str = "laptop",
    *,
    datasets: Sequence[str] | None = None,
    models: Sequence[str] | None = None,
    runs: int | None = None,
    epochs: int | None = None,
) -> list[Cell]:
    """The same number of random trials for each model, then every run for the winner."""
    cells = [
        _cell(model, dataset, Plan(10), profile=profile, runs=runs, epochs=epochs)
        for dataset in node_datasets(datasets, GRAPHS)
        for model in node_models(models, SEARCHED)
    ]
    length = {"epochs": epochs} if epochs else {}
    return [
        replace(
            cell,
            configs=search_space(cell.model, cell.dataset, "node", TRIALS, "gapformer", length),
            search_runs=min(SEARCH_RUNS, cell.runs),
        )
        for cell in cells
    ]


def _compare_variants(
    variants: Variants,
    own_datasets: Sequence[str],
    profile: str = "laptop",
    *,
    datasets: Sequence[str] | None = None,
    models: Sequence[str] | None = None,
    runs: int | None = None,
    epochs: int | None = None,
) -> list[Cell]:
    """`models` keeps the variants of those it names. Any other model is a plain reference."""
    own = [model for model, _ in variants.values()]
    wanted = node_models(models, own)
    rows = [(name, model, fixed) for name, (model, fixed) in variants.items() if model in wanted]
    rows += [(model, model, {}) for model in wanted if model not in own]
    cell = partial(_cell, plan=Plan(10), profile=profile, runs=runs, epochs=epochs)
    return [
        cell(model, dataset, fixed=fixed, variant=name)
        for dataset in node_datasets(datasets, own_datasets)
        for name, model, fixed in rows
    ]


hybrid = partial(_compare_variants, HYBRIDS, GRAPHS)
constants = partial(_compare_variants, TOKENS, ("cora", "texas", "actor"))


def rare_classes(
    profile: str = "laptop",
    *,
    datasets: Sequence[str] | None = None,
    models: Sequence[str] | None = None,
    runs: int | None = None,
    epochs: int | None = None,
) -> list[Cell]:
    """Each remedy. Binary and graph tasks come from the Pitfalls paper's side, and take its recipe."""
    cells = []
    for dataset in pick_datasets(datasets, (*GRAPHS, *BINARY_PLANS)):
        level, binary = level_of(dataset), customary_metric(dataset) == "auroc"
        pitfalls = binary or level == "graph"
        cell = partial(
            _cell,
            dataset=dataset,
            plan=BINARY_PLANS.get(dataset, Plan(5, epochs=100) if pitfalls else Plan(10)),
            recipe="pitfalls" if pitfalls else "gapformer",
            profile=profile,
            runs=runs,
            epochs=epochs,
        )
        cells += [
            cell(model, fixed=fixed, variant=name)
            for model in pick_models(models, ("sage", "gcn") if pitfalls else ("gapformer", "sage"))
            for name, fixed in REMEDIES.items()
            if (model not in MODELS or level in MODELS[model].levels) and (binary or "threshold" not in fixed)
        ]
    return cells


NOTEBOOKS: dict[str, Callable[..., list[Cell]]] = {
    "beyond/rankings": rankings,
    "beyond/fair_baselines": fair_baselines,
    "beyond/hybrid_pooling": hybrid,
    "beyond/when_pooling_helps": constants,
    "beyond/rare_classes": rare_classes,
}
