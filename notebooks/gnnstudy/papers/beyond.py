"""The grids of our own questions, which neither paper answers. `options` go to `make_cell`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gnnlib.models.registry import MODELS, Settings
from gnnlib.papers.recipes import recipe_settings
from gnnlib.papers.search import SEARCH_RUNS, search_space
from gnnlib.runs.collect import collect
from gnnlib.runs.identity import model_entry
from gnnlib.runs.spec import Cell
from gnnstudy.papers import gapformer
from gnnstudy.papers.gapformer import LARGER, SMALL, Variants, node_datasets, node_models, pick_variants
from gnnstudy.papers.grids import (
    Names,
    Plan,
    customary_metric,
    level_of,
    make_cell,
    pick_datasets,
    pick_models,
    within_splits,
)

HETEROPHILIC = ("texas", "wisconsin", "cornell", "actor", "squirrel-filtered")
HOMOPHILIC = ("cora", "citeseer")
GRAPHS = HETEROPHILIC + HOMOPHILIC

SEARCHED = ("gapformer", "gapformer-no-pooling", "mlp", "gcn", "sage", "gat")
TRIALS = 20

# Gapformer's best shot also searches these. The model without pooling searches only the last.
POOLING_SPACE: dict[str, tuple] = {
    "pooling": ("mean", "max", "setpool", "sagpool"),
    "scope": ("global", "local"),
    "tokens": (8, 16, 32),
    "clusters": (1, 16),
    "post_norm": (False, True),
}
BEST_SHOT_TRIALS = 40
BEST_SHOT_ON = (*SMALL, "actor")
# Local SetPool takes up to 45 minutes a run on Actor, so the laptop profile judges its trials on one split.
SEARCHED_ON_ONE_SPLIT = ("actor",)
BEST_FEW = 3  # the best trials on Cora and Citeseer go on to the larger graphs

EXPLAINED = (*gapformer.GCNS, *gapformer.FOR_HETEROPHILY, *gapformer.GAPFORMERS)
EXPLAINED_ON = ("cora", "citeseer", *LARGER, "cornell", "texas", "wisconsin", "actor")
# As variant -> (recipe, settings). The whole recipe also changes some models' own settings.
HABITS: Mapping[str, tuple[str, Settings]] = {
    "neither": ("gapformer", {}),
    "scaled features": ("gapformer", {"normalise": True}),
    "directed edges": ("gapformer", {"symmetrise": False}),
    "whole recipe": ("gapformer-normalised", {}),
}

# From the model that the paper calls "w/o GP" to Gapformer. The controls run on the smaller graphs.
STEPS: Variants = {
    "GT": ("gt-sparse", {}),
    "w/o GP": ("gapformer-no-pooling", {}),
    "AGP-G": ("gapformer", {}),
    "AGP-L": ("gapformer-local", {}),
}
CONTROLS: Variants = {
    "two-layer GT": ("gt-sparse", {"layers": 2}),
    "constants": ("gapformer", {"pooling": "constants"}),
    "no attention": ("gapformer-no-pooling", {"beta": 0}),
}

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


def rankings(profile: str = "laptop", **options: Any) -> list[Cell]:
    """The cells of Gapformer's Tables 2 and 3 with one seed a split, and the same on squirrel-filtered."""
    # A rank needs all ten splits, and these two take minutes for each.
    too_slow = set(gapformer.SLOW) - set(pick_models(options.get("models"), ()))
    models = gapformer.BASELINES + gapformer.GAPFORMERS
    cells = gapformer.accuracy_table(models, GRAPHS, profile, one_seed=True, **options)
    return [cell for cell in cells if not (cell.dataset == "squirrel-filtered" and cell.model in too_slow)]


def fair_baselines(
    profile: str = "laptop", *, datasets: Names = None, models: Names = None, **options: Any
) -> list[Cell]:
    """The same number of random trials for each model, then every run for the winner."""

    def cell(model: str, dataset: str) -> Cell:
        trials = search_space(model, dataset, "node", TRIALS, "gapformer")
        plan = Plan(10, trials=trials, search_runs=SEARCH_RUNS)
        return _cell(model, dataset, plan, profile=profile, **options)

    names = node_models(models, SEARCHED)
    return within_splits([cell(model, name) for name in node_datasets(datasets, GRAPHS) for model in names])


def best_shot_trials(model: str, dataset: str) -> tuple[Settings, ...]:
    """The candidates of the wider search. Trial i has the same other settings with pooling and without."""
    # Without the residual, Gapformer's validation accuracy falls by up to 16 points on WebKB.
    fixed = {"residual": True} if model in gapformer.GAPFORMERS else {}
    default = recipe_settings(model_entry(model), dataset, "node", "gapformer")
    pools = model in MODELS and default.get("pooling", "none") != "none"
    names = POOLING_SPACE if pools else ["post_norm"] if model in gapformer.GAPFORMERS else []
    added = {name: POOLING_SPACE[name] for name in names}
    first, *drawn = search_space(model, dataset, "node", BEST_SHOT_TRIALS, "gapformer", fixed, added)
    return (first, *map(_sized_pooling, drawn)) if pools else (first, *drawn)


def _sized_pooling(settings: Settings) -> Settings:
    """Keep the one size that this pooling reads. A node's ball is small, so it gets fewer tokens."""
    local = settings["scope"] == "local"
    if settings["pooling"] in ("mean", "max"):
        unread = MODELS["gapformer"].options["tokens"]
        return settings | {"tokens": unread, "clusters": 1 if local else settings["clusters"]}
    return settings | {"tokens": settings["tokens"] // 4 if local else settings["tokens"], "clusters": 1}


def best_shot(
    profile: str = "laptop",
    *,
    datasets: Names = None,
    models: Names = None,
    store: str | Path | None = None,
    **options: Any,
) -> list[Cell]:
    """A longer search that also covers the pooling, and the same budget without pooling.

    The variant "default" is the same model at its default rate, with the widths of Table 2 or 3.
    A larger graph tries only the best few trials, so it has a cell once `store` holds the searches on Cora
    and Citeseer.
    """
    common = {"recipe": "gapformer", "profile": profile, "variant": "best shot", **options}

    def cell(model: str, dataset: str, plan: Plan, trials: Sequence[int]) -> Cell:
        drawn = best_shot_trials(model, dataset)
        kept = [drawn[trial] for trial in trials if trial < len(drawn)]
        paper = replace(plan, trials=kept, search_runs=SEARCH_RUNS)
        laptop = replace(paper, search_runs=1) if dataset in SEARCHED_ON_ONE_SPLIT else paper
        return make_cell(model, dataset, paper=paper, laptop=laptop, **common)

    graphs, cells = node_datasets(datasets, (*BEST_SHOT_ON, *LARGER)), []
    for model in node_models(models, ("gapformer", "gapformer-no-pooling")):
        search = partial(cell, model, plan=Plan(10), trials=range(BEST_SHOT_TRIALS))
        cells += [search(dataset) for dataset in graphs if dataset not in LARGER]
        larger = [dataset for dataset in graphs if dataset in LARGER]
        if larger and (few := _best_few([search(dataset) for dataset in HOMOPHILIC], store)):
            cells += [cell(model, dataset, Plan(3), few) for dataset in larger]
    table = partial(gapformer.table2, profile, one_rate=True, **options)
    defaults = [table(datasets=[cell.dataset], models=[cell.model], runs=cell.runs)[0] for cell in cells]
    return within_splits([*(replace(cell, variant="default") for cell in defaults), *cells])


def _best_few(searches: Sequence[Cell], store: str | Path | None) -> list[int]:
    """The trials with the best mean validation accuracy, or none while a search is unfinished."""
    results = collect(searches, store=store)
    if (results.cells["state"] != "done").any():
        return []
    trials = results.runs.query("search and selected_by == 'accuracy'").groupby("config")["val_accuracy"]
    whole = trials.mean()[trials.size() == trials.size().max()]  # a trial that diverged once has lost
    return list(whole.round(10).nlargest(BEST_FEW).index)


def both_recipes(profile: str = "laptop", **options: Any) -> list[Cell]:
    """The cells of Tables 2 and 3 under each of Gapformer's two recipes, which is the cell's variant.

    No rate is searched, since only one recipe's would be.
    """
    table = partial(gapformer.accuracy_table, EXPLAINED, EXPLAINED_ON, profile, one_rate=True, **options)
    return [cell for recipe in gapformer.RECIPES for cell in table(recipe=recipe, variant=recipe)]


def habits_apart(
    profile: str = "laptop", *, datasets: Names = None, models: Names = None, **options: Any
) -> list[Cell]:
    """Each of `HABITS` on the WebKB graphs, by the paper's protocol."""
    cells = [
        gapformer.table_cell(
            model, dataset, gapformer.PAPER, recipe, fixed=fixed, variant=name, profile=profile, **options
        )
        for model in node_models(models, (*EXPLAINED, "san", "unimp", "nagphormer"))
        for dataset in node_datasets(datasets, EXPLAINED_ON)
        for name, (recipe, fixed) in HABITS.items()
        if dataset in gapformer.WEBKB
    ]
    return within_splits(cells)


def weak_baselines(profile: str = "laptop", **options: Any) -> list[Cell]:
    return both_recipes(profile, **options) + habits_apart(profile, **options)


def pooling_gain(
    profile: str = "laptop", *, datasets: Names = None, models: Names = None, **options: Any
) -> list[Cell]:
    """`STEPS` and `CONTROLS`, each with the four candidates. Both profiles are the same."""

    def plan(model: str, dataset: str) -> Plan:
        # A user's own model may have no width.
        own = recipe_settings(model_entry(model), dataset, "node", "gapformer")
        trials = [
            {key: trial[key] for key in trial if key in own} for trial in gapformer.FOUR_CANDIDATES.trials
        ]
        return replace(gapformer.FOUR_CANDIDATES, trials=trials, more_seeds=dataset in SMALL)

    cells = []
    for dataset in node_datasets(datasets, gapformer.COVERED):
        variants = STEPS if dataset in LARGER else {**STEPS, **CONTROLS}
        cells += [
            _cell(
                model,
                dataset,
                plan(model, dataset),
                fixed=fixed,
                variant=name or model,
                profile=profile,
                **options,
            )
            for name, model, fixed in pick_variants(variants, models)
        ]
    return within_splits(cells)


def _compare_variants(
    variants: Variants,
    own_datasets: Sequence[str],
    profile: str = "laptop",
    *,
    datasets: Names = None,
    models: Names = None,
    **options: Any,
) -> list[Cell]:
    return [
        _cell(model, dataset, Plan(10), fixed=fixed, variant=name or model, profile=profile, **options)
        for dataset in node_datasets(datasets, own_datasets)
        for name, model, fixed in pick_variants(variants, models)
    ]


hybrid = partial(_compare_variants, HYBRIDS, GRAPHS)
constants = partial(_compare_variants, TOKENS, ("cora", "texas", "actor"))


def rare_classes(
    profile: str = "laptop", *, datasets: Names = None, models: Names = None, **options: Any
) -> list[Cell]:
    """Each remedy. Binary and graph tasks come from the Pitfalls paper's side, and take its recipe."""
    cells = []
    for dataset in pick_datasets(datasets, (*GRAPHS, *BINARY_PLANS)):
        level, binary = level_of(dataset), customary_metric(dataset) == "auroc"
        pitfalls = binary or level == "graph"
        plan = BINARY_PLANS.get(dataset, Plan(5, epochs=100) if pitfalls else Plan(10))
        recipe = "pitfalls" if pitfalls else "gapformer"
        cells += [
            _cell(model, dataset, plan, recipe, fixed=fixed, variant=name, profile=profile, **options)
            for model in pick_models(models, ("sage", "gcn") if pitfalls else ("gapformer", "sage"))
            for name, fixed in REMEDIES.items()
            if (model not in MODELS or level in MODELS[model].levels) and (binary or "threshold" not in fixed)
        ]
    return cells


NOTEBOOKS: dict[str, Callable[..., list[Cell]]] = {
    "beyond/rankings": rankings,
    "beyond/fair_baselines": fair_baselines,
    "beyond/best_shot": best_shot,
    "beyond/why_the_baselines_were_weak": weak_baselines,
    "beyond/where_the_gain_comes_from": pooling_gain,
    "beyond/hybrid_pooling": hybrid,
    "beyond/when_pooling_helps": constants,
    "beyond/rare_classes": rare_classes,
}
