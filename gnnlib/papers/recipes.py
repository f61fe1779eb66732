"""How each paper trains a model. `docs/models.md` gives the reasons where a paper is silent."""

from collections.abc import Mapping
from typing import Any

from gnnlib.errors import match_name
from gnnlib.models.registry import MODELS, Entry, Settings
from gnnlib.models.settings import resolve

RECIPES = ("gapformer", "pitfalls")

_RESIDUAL_STACK: Settings = {
    "layers": 3,
    "dropout": 0.2,
    "input_dropout": 0.0,
    "stem": True,
    "norm": "batch",
    "residual": True,
    "lr": 1e-3,
    "weight_decay": 0.0,
}
_PITFALLS: dict[str, Settings] = {
    "mlp": _RESIDUAL_STACK,
    "gcn": _RESIDUAL_STACK,
    "sage": _RESIDUAL_STACK,
    "gat": _RESIDUAL_STACK | {"heads": 1, "attention_dropout": 0.0},
    "sgformer": {"heads": 2},
    "nodeformer": {"heads": 2},
    "graphgps": {"hidden": 64, "epochs": 100},
    "subgraphormer": {"epochs": 100},
}


# These models' authors choose the settings below graph by graph, and one default would handicap them
# on some. Where they give no value, we take that of a similar graph.
_BY_DATASET: dict[str, dict[str, Settings]] = {
    "gcnii": {
        "citeseer": {"alpha": 0.5},
        "pubmed": {"alpha": 0.1},
        "texas": {"alpha": 0.5, "theta": 1.5},
        **{name: {"alpha": 0.5, "theta": 1.0} for name in ("cornell", "cornell-2020", "wisconsin", "actor")},
    },
    "gprgnn": {
        "pubmed": {"teleport": 0.2, "lr": 0.05},
        "actor": {"teleport": 0.9},
        **{name: {"teleport": 1.0, "lr": 0.05} for name in ("texas", "wisconsin")},
        **{name: {"teleport": 0.9, "lr": 0.05} for name in ("cornell", "cornell-2020")},
    },
    "nagphormer": {"cora": {"lr": 0.01}, "citeseer": {"hops": 7}, "pubmed": {"hops": 7}},
}


def recipe_settings(
    model: str | Entry,
    dataset: str,
    level: str,
    recipe: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Settings:
    """The full settings of a model in a paper's recipe. A user's own model comes as its `Entry`."""
    name = match_name(model, MODELS, "model") if isinstance(model, str) else ""
    entry = MODELS[name] if isinstance(model, str) else model
    recipe = match_name(recipe or ("gapformer" if level == "node" else "pitfalls"), RECIPES, "recipe")
    if recipe == "gapformer":
        paper: Settings = {"epochs": 200, "dropout": 0.5, "weight_decay": 5e-4}
        paper |= _BY_DATASET.get(name, {}).get(dataset, {})
    else:
        epochs = 2000 if level == "node" else 100 if dataset == "ogbg-molhiv" else 300
        paper = {"hidden": 128, "epochs": epochs} | _PITFALLS.get(name, {})
        if not name:  # a user's model is compared with GCN, so it is trained like GCN
            paper |= {key: _RESIDUAL_STACK[key] for key in ("dropout", "lr", "weight_decay")}
    if not entry.has_weights:
        paper = {}
    defaults = resolve(entry, level)
    return resolve(entry, level, {key: paper[key] for key in paper if key in defaults}, overrides or {})
