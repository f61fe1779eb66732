"""A run's settings: a model's options and how it is trained, checked and completed with defaults."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from gnnlib.errors import InputError, match_name
from gnnlib.models.registry import MODELS, Entry, Settings

# Raise this with any change to `training.py` or `ops` that moves a number: every record becomes stale.
TRAINING_REVISION = 1

# At these values a setting has no effect, and it is left out of a run's key.
# A setting added to a released version goes here, so that existing records keep their keys.
NEUTRAL: Settings = {"loss": "cross-entropy", "adjust": 0.0, "threshold": "none"}

TRAINING: Settings = {
    "epochs": 200,
    "optimizer": "adam",
    "lr": 0.01,
    "weight_decay": 5e-4,
    "schedule": "constant",
    "warmup": 0.0,  # a share of the epochs
    "normalise": False,  # scale each node's features to sum to one
    "symmetrise": True,
} | NEUTRAL
GRAPH_LEVEL: Settings = {"batch_size": 128, "readout": "mean"}

CHOICES = {
    "optimizer": ("adam", "adamw"),
    "schedule": ("constant", "cosine", "linear"),
    "loss": ("cross-entropy", "weighted", "balanced-softmax"),
    "threshold": ("none", "validation"),
    "readout": ("mean", "add"),
    "norm": ("none", "batch", "layer"),
    "scope": ("global", "local", "hybrid"),
    "pooling": ("mean", "max", "setpool", "sagpool", "none"),
    "encoding": ("laplacian", "random-walk", "none"),
    "features": ("all", "homophily", "heterophily"),
}
BELOW_ONE = {"dropout", "input_dropout", "attention_dropout", "warmup", "label_rate"}
AT_MOST_ONE = {"teleport", "alpha", "graph_weight", "edge_sample", "period"}
ABOVE_ZERO = {"lr", "period"}
NEED_WEIGHTS = ("optimizer", "lr", "weight_decay", "schedule", "warmup", "normalise", "loss")


def resolve(entry: Entry, level: str, *layers: Mapping[str, Any]) -> Settings:
    """The model's defaults for a node or graph task, overridden by each of `layers` in turn."""
    if level not in entry.levels:
        others = ", ".join(name for name, other in MODELS.items() if level in other.levels)
        raise InputError(f"{entry.label} does not classify {level}s. These do: {others}.")
    settings = TRAINING | (GRAPH_LEVEL if level == "graph" else {}) | entry.options | entry.training
    for layer in layers:
        for given, value in layer.items():
            name = match_name(given, settings, f"{entry.label} setting")
            settings[name] = checked(name, value, settings[name])
    if not entry.has_weights and (idle := [key for key in NEED_WEIGHTS if settings[key] != TRAINING[key]]):
        raise InputError(f"{entry.label} has no weights to train, so {idle[0]} would change nothing.")
    if "heads" in entry.options and entry.path.count(".") == 0 and settings["hidden"] % settings["heads"]:
        raise InputError(f"hidden={settings['hidden']} must be a multiple of heads={settings['heads']}.")
    return dict(sorted(settings.items()))


def checked(name: str, value: Any, default: Any) -> Any:
    """`value` in the type of `default`. Text is parsed, since that is what a command line gives."""
    if isinstance(default, bool):
        if str(value).lower() not in ("true", "false", "1", "0"):
            raise InputError(f"{name} must be true or false, not {value!r}.")
        return str(value).lower() in ("true", "1")
    if isinstance(default, str):
        return match_name(str(value), CHOICES[name], name) if default in CHOICES.get(name, ()) else str(value)
    if not isinstance(default, Real):
        return value
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if isinstance(default, Integral):
        least = min(int(default), 1)
        if not (number >= least and number.is_integer()):
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
        return int(number)
    if not (math.isfinite(number) and (number >= 0 or float(default) < 0)):
        raise InputError(f"{name} must be a finite number that is not negative, not {value!r}.")
    for names, holds, rule in (
        (BELOW_ONE, number < 1, "below 1"),
        (AT_MOST_ONE, number <= 1, "at most 1"),
        (ABOVE_ZERO, number > 0, "above 0"),
    ):
        if name in names and not holds:
            raise InputError(f"{name} must be {rule}, not {value!r}.")
    return number
