"""The experiments of Gapformer (Liu et al., IJCAI 2023): its grids, and its printed numbers."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from gnnlib.errors import match_name
from gnnlib.models.registry import MODELS, Settings
from gnnlib.papers.recipes import HYPOTHESIS, recipe_settings
from gnnlib.runs.identity import model_entry
from gnnlib.runs.spec import Cell, Departure
from gnnstudy.papers.grids import Names, Plan, level_of, make_cell, pick_datasets, pick_models, within_splits

GCNS = ("gcn", "gatedgcn", "appnp", "gcnii", "gat", "gatv2", "supergat")
FOR_HETEROPHILY = ("mlp", "mixhop", "h2gcn", "fagcn", "gprgnn")
TRANSFORMERS = ("san", "graphormer", "litegt", "unimp", "det", "nagphormer", "ans-gt")
GAPFORMERS = ("gapformer-no-pooling", "gapformer", "gapformer-local")
BASELINES = GCNS + FOR_HETEROPHILY + TRANSFORMERS
APPROXIMATE = ("det",)  # ours only approximates its authors' model, so it decides no claim
NOT_RIVALS = (*GAPFORMERS, *APPROXIMATE, "gt-sparse")  # the sparse GT is no baseline of the paper's
FULL_ATTENTION = ("gt-full", "san-full")  # the paper only times these

HOMOPHILIC = ("cora", "citeseer", "pubmed", "dblp", "photo", "physics", "cs", "corafull", "ogbn-arxiv")
WEBKB = ("cornell-2020", "cornell", "texas", "wisconsin")
HETEROPHILIC = (*WEBKB, "actor")

# The eleven graphs of Tables 2 and 3 that our records cover.
SMALL = ("cornell", "texas", "wisconsin", "cora", "citeseer")
LARGER = ("pubmed", "dblp", "photo", "cs", "physics")
COVERED = (*SMALL, "actor", *LARGER)

RECIPES = ("gapformer", "gapformer-normalised")
NOT_IN_TABLE_3 = ("graphormer", "litegt", "ans-gt", *FULL_ATTENTION)
SLOW = ("graphormer", "ans-gt")  # a run takes over a minute on Cora
MAIN = (*GAPFORMERS, "mlp", "gcn")  # the main claims rest on these

WIDTHS, ONE_WIDTH = {"hidden": (64, 128, 256)}, {"hidden": (64,)}
PAPER = Plan(10, WIDTHS)
SHORT_SEARCH = Plan(10, WIDTHS, search_runs=2)
# The paper gives no learning rate, and no one rate suits Gapformer at all three widths.
WIDTHS_AND_RATES = ((64, 0.001), (64, 0.01), (128, 0.005), (256, 0.0025))
FOUR_CANDIDATES = Plan(10, trials=[{"hidden": width, "lr": lr} for width, lr in WIDTHS_AND_RATES])


class Row(NamedTuple):
    """The plan of each of `models` on each of `datasets`. In a list, a cell takes the first row that fits."""

    models: Sequence[str]
    datasets: Sequence[str]
    plan: Plan


ANY = ()
OVER_BUDGET = Row(SLOW, (*LARGER, "actor", "corafull", "ogbn-arxiv"), Plan(3, ONE_WIDTH, over_budget=True))

# The laptop profile of Tables 2 and 3, under each of the two recipes.
LAPTOP = [
    OVER_BUDGET,
    # Gapformer's plans here are for its one default rate. The tables prefer the stage "four candidates".
    Row(GAPFORMERS, ["cora", "citeseer"], replace(SHORT_SEARCH, more_seeds=True)),
    Row(GAPFORMERS, ["actor"], SHORT_SEARCH),
    Row(MAIN, SMALL, replace(PAPER, more_seeds=True)),
    Row([*MAIN, "gat", "gcnii", "unimp"], LARGER, Plan(10, ONE_WIDTH)),
    Row(["nagphormer"], ["cs"], Plan(3, {"hidden": (64, 128)})),  # at 64 it trails an MLP on validation data
    Row(ANY, [*LARGER, "corafull", "ogbn-arxiv"], Plan(3, ONE_WIDTH)),
    Row(SLOW, ["cora", "citeseer"], Plan(3, ONE_WIDTH)),
    Row(["ans-gt"], WEBKB, Plan(10, ONE_WIDTH)),
    Row(ANY, ["squirrel-filtered"], Plan(10, ONE_WIDTH)),  # for our rankings
    Row(NOT_IN_TABLE_3, WEBKB, SHORT_SEARCH),
    Row(ANY, [*SMALL, "actor"], PAPER),
    Row(ANY, ANY, SHORT_SEARCH),
]
NORMALISED = [
    OVER_BUDGET,
    Row(["ans-gt"], WEBKB, Plan(10, ONE_WIDTH)),
    Row(ANY, WEBKB, SHORT_SEARCH),
    # With scaled features a narrow model trains too slowly, so the cheap ones search every width.
    Row(["mlp", "gcn", "appnp", "gprgnn", "fagcn"], ANY, Plan(3, WIDTHS, search_runs=1)),
    Row(ANY, ANY, Plan(3, ONE_WIDTH)),
]

# Larger plans for Tables 2 and 3, whose numbers of runs were fixed before any of them ran.
FAST_BASELINES = [model for model in BASELINES if model not in SLOW]
CHEAPEST = ("unimp", "mlp", "gcn", "gat", "appnp", "gprgnn")
STAGES = {
    "four candidates": [
        Row(["gt-sparse", *GAPFORMERS], SMALL, replace(FOUR_CANDIDATES, more_seeds=True)),
        Row(["gt-sparse", *GAPFORMERS], ["actor", *LARGER], FOUR_CANDIDATES),
    ],
    "larger graphs": [Row(CHEAPEST, LARGER, PAPER)],
    "gcnii": [Row(["gcnii"], LARGER, PAPER)],
    "other baselines": [Row([m for m in FAST_BASELINES if m not in (*CHEAPEST, "gcnii")], LARGER, PAPER)],
    "slow baselines": [
        Row(["graphormer"], ["cora", "citeseer", "photo"], PAPER),
        Row(["ans-gt"], ["cora", "citeseer", *LARGER], PAPER),
    ],
}
# The graphs on which the tables show each stage. One is added only with all its runs, so no cell is partial.
FINISHED: dict[str, Sequence[str]] = {"four candidates": COVERED, "larger graphs": LARGER}

# Figures 5 to 7, as variant -> (model, settings). The default model is in each, and is trained once.
Variants = Mapping[str, tuple[str, Mapping[str, Any]]]
COMPONENTS: Variants = {
    "complete": ("gapformer", {}),
    "no LayerNorm": ("gapformer", {"layer_norm": False}),
    "no residual": ("gapformer", {"residual": False}),
    "no FFN": ("gapformer", {"feed_forward": False}),
}
POOLINGS: Variants = {"no pooling": ("gapformer-no-pooling", {})} | {
    f"{scope} {label}": (model, {"pooling": label.lower()})
    for scope, model in (("global", "gapformer"), ("local", "gapformer-local"))
    for label in ("mean", "max", "SetPool", "SAGPool")
}
DEPTHS_AND_BETAS: Variants = {
    f"{key}={value}": ("gapformer", {key: value})
    for key, values in (("layers", (1, 2, 3, 4, 5)), ("beta", (0, 0.1, 0.5, 1, 2)))
    for value in values
}

# Table 4 and Figure 4 time the first epochs of a run: five, or fewer where an epoch takes many seconds.
TIMED_EPOCHS = 5
SLOW_TO_TIME = ("gt-full", "san-full", "ans-gt")  # two epochs, and one on Photo
SCALING = {
    "gt-full": (500, 1000, 2000, 3000),
    "san-full": (500, 1000, 2000),
    "gapformer": (2000, 4000, 8000, 16000, 32000),
    "gapformer-local": (2000, 4000, 8000, 16000),
}


def plan_of(rows: Sequence[Row], model: str, dataset: str) -> Plan:
    """The plan of the first of `rows` that has this model and dataset."""
    with_model = [row for row in rows if row.models is ANY or model in row.models]
    return next(row.plan for row in with_model if row.datasets is ANY or dataset in row.datasets)


def table_cell(model: str, dataset: str, plan: Plan, recipe: str = "gapformer", **options: Any) -> Cell:
    """A cell that is held to the paper's protocol. `plan` is the laptop's; `options` go to `make_cell`."""
    paper, normalised = PAPER, recipe == "gapformer-normalised"
    if normalised and model == "gat":  # CGP's GAT has eight heads of eight, whatever the width
        paper, plan = replace(paper, search=ONE_WIDTH), replace(plan, search=ONE_WIDTH)
    cell = make_cell(model, dataset, recipe=recipe, paper=paper, laptop=plan, **options)
    if normalised:
        return replace(cell, departures=(Departure("recipe", HYPOTHESIS), *cell.departures))
    return cell


def accuracy_table(
    own_models: Sequence[str],
    own_datasets: Sequence[str],
    profile: str = "laptop",
    *,
    datasets: Names = None,
    models: Names = None,
    recipe: str = "gapformer",
    one_rate: bool = False,
    **options: Any,
) -> list[Cell]:
    """A cell for each model and dataset, with the plan that Tables 2 and 3 give it.

    With `one_rate`, Gapformer keeps its default learning rate, as the baselines do.
    """
    stages = {
        name: graphs for name, graphs in FINISHED.items() if not (one_rate and name == "four candidates")
    }
    recipe = match_name(recipe, RECIPES, "recipe for this paper")
    # Unless they are asked for, these models are only on some graphs.
    only_on = dict.fromkeys(FULL_ATTENTION, WEBKB) | {"gt-sparse": tuple(stages.get("four candidates", ()))}
    asked_for, cells = pick_models(models, ()), []
    for model, dataset in product(node_models(models, own_models), node_datasets(datasets, own_datasets)):
        finished = [row for name, graphs in stages.items() if dataset in graphs for row in STAGES[name]]
        plan = plan_of(finished + LAPTOP if recipe == "gapformer" else NORMALISED, model, dataset)
        if model in asked_for or dataset in only_on.get(model, [dataset]):
            cells.append(table_cell(model, dataset, plan, recipe, profile=profile, **options))
    return within_splits(cells)


def stage(name: str) -> list[Cell]:
    """The cells of one of `STAGES`, to be trained before the tables show them."""
    rows = STAGES[name]
    names = dict.fromkeys(pair for row in rows for pair in product(row.models, row.datasets))
    return within_splits([table_cell(*pair, plan_of(rows, *pair), profile="laptop") for pair in names])


def pick_variants(variants: Variants, models: Names) -> list[tuple[str, str, Mapping[str, Any]]]:
    """The name, model and settings of each variant of `models`. A model with none is a plain reference."""
    own = [model for model, _ in variants.values()]
    wanted = node_models(models, own)
    rows = [(name, model, fixed) for name, (model, fixed) in variants.items() if model in wanted]
    return rows + [("", model, {}) for model in wanted if model not in own]


def _ablation(
    variants: Variants,
    profile: str = "laptop",
    *,
    datasets: Names = None,
    models: Names = None,
    **options: Any,
) -> list[Cell]:
    graphs = ["texas", "citeseer", "cora", "pubmed"]
    if profile != "laptop":
        graphs.remove("cora")  # our addition
    plans = {name: Plan(10 if name in WEBKB else 5, ONE_WIDTH) for name in node_datasets(datasets, graphs)}
    cells = [
        table_cell(model, dataset, plan, fixed=fixed, variant=name, profile=profile, **options)
        for name, model, fixed in pick_variants(variants, models)
        for dataset, plan in plans.items()
    ]
    return within_splits(cells)


def timed_settings(model: str, dataset: str) -> Settings:
    """The settings whose cost Table 4 and Figure 4 give: the recipe's, with any `hidden` at 64."""
    settings = partial(recipe_settings, model_entry(model), dataset, "node", "gapformer")
    return settings({"hidden": 64}) if "hidden" in settings() else settings()


def timed_epochs(model: str, dataset: str, profile: str) -> int | None:
    """How many epochs are timed. None is all of them."""
    if profile == "paper":
        return None
    return TIMED_EPOCHS if model not in SLOW_TO_TIME else 1 if dataset == "photo" else 2


def node_models(given: Names, default: Sequence[str]) -> list[str]:
    """`pick_models`, less those that classify only whole graphs: one list may serve both papers."""
    return [
        name for name in pick_models(given, default) if name not in MODELS or "node" in MODELS[name].levels
    ]


def node_datasets(given: Names, default: Sequence[str]) -> list[str]:
    """`pick_datasets`, less the collections of graphs."""
    return [name for name in pick_datasets(given, default) if level_of(name) == "node"]


table2 = partial(accuracy_table, (*BASELINES, "gt-sparse", *GAPFORMERS), HOMOPHILIC)
table3 = partial(accuracy_table, (*BASELINES, *FULL_ATTENTION, "gt-sparse", *GAPFORMERS), HETEROPHILIC)
figure5 = partial(_ablation, COMPONENTS)
figure6 = partial(_ablation, POOLINGS)
figure7 = partial(_ablation, DEPTHS_AND_BETAS)

NOTEBOOKS: dict[str, Callable[..., list[Cell]]] = {
    "gapformer/table2_homophilic": table2,
    "gapformer/table3_heterophilic": table3,
    "gapformer/fig5_components": figure5,
    "gapformer/fig6_pooling_types": figure6,
    "gapformer/fig7_depth_and_beta": figure7,
}


def published(what: str) -> pd.DataFrame:
    """The paper's "datasets" (Table 1), "accuracy" (Tables 2 and 3, in per cent) or "cost" (Table 4).

    It prints one Cornell, whose numbers are given here for both of ours.
    """
    table = pd.read_csv(Path(__file__).with_name(f"gapformer_{what}.csv"))
    twin = table[table["dataset"] == "cornell"].assign(dataset="cornell-2020")
    return pd.concat([twin, table]).sort_index(kind="stable").reset_index(drop=True)


def published_scores(metric: str) -> pd.DataFrame:
    """Tables 2 and 3 in `metric`. The paper gives only accuracy, so in any other the scores are blank."""
    table = published("accuracy")
    return table if metric == "accuracy" else table.assign(mean=math.nan, sd=math.nan)


def with_printed(
    table: pd.DataFrame, first: Sequence[str], second: Sequence[str], metric: str = "accuracy"
) -> pd.DataFrame:
    """Add to a table of intervals the paper's lead of `first` over `second`, like for like.

    `paper_low` and `paper_high` are its least and greatest on a row's own graphs, over a row's own rival.
    """
    means = published_scores(metric).pivot(index="dataset", columns="model", values="mean")
    ranges = []
    for row in table.to_dict("records"):
        graphs = means.reindex(row.get("dataset", row.get("datasets", "")).split(", "))
        rivals = [row["model_rival"]] if "model_rival" in row else list(second)
        ahead, behind = (graphs.reindex(columns=side).mean(axis=1) for side in (list(first), rivals))
        # A graph without a printed score would be in our mean and not in the paper's range.
        ranges.append(((ahead - behind).min(skipna=False), (ahead - behind).max(skipna=False)))
    return table.join(pd.DataFrame(ranges, table.index, ["paper_low", "paper_high"], float).round(10))


def pooling_gap(compared: pd.DataFrame) -> str:
    """Which side of "pooling helps" moved from its published score. `compared` is from `tables.beside`."""
    gaps = compared.pivot(index="dataset", columns="model", values="difference")
    gaps = gaps.reindex(columns=["gapformer-no-pooling", "gapformer"]).dropna()
    if gaps.empty:
        return ""
    without, pooled = gaps.mean()
    return (
        f" Our scores minus the published ones average {without:+.1f} points without pooling"
        f" and {pooled:+.1f} with it."
    )
