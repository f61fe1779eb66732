"""A seeded random search that gives every model the same budget."""

import random
from collections.abc import Mapping
from typing import Any

from gnnlib.errors import InputError, match_name
from gnnlib.models.registry import Settings
from gnnlib.papers.recipes import recipe_settings
from gnnlib.runs.identity import model_entry

SEARCH_RUNS = 3  # the seeds on whose validation data a candidate is judged

# A model searches those of these that it has.
SPACE: dict[str, tuple] = {
    "lr": (1e-3, 5e-3, 1e-2),
    "weight_decay": (0.0, 5e-5, 5e-4, 5e-3),
    "dropout": (0.2, 0.5, 0.7),
    "hidden": (64, 128),
    "layers": (1, 2, 3),
    "norm": ("none", "batch", "layer"),
    "residual": (False, True),
    "stem": (False, True),
    "beta": (0.1, 0.5, 1.0, 2.0),
    "feed_forward": (False, True),
    "encoding": ("laplacian", "none"),
}
SHARED = ("lr", "weight_decay", "dropout", "hidden", "layers")
DRAWS_PER_TRIAL = 50  # bounds the search for new candidates when few settings are free


def search_space(
    model: Any,
    dataset: str,
    level: str,
    trials: int,
    recipe: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> tuple[Settings, ...]:
    """`trials` distinct candidates, or all that there are. The first is the recipe itself.

    A longer search starts with the candidates of a shorter one. Every model sees the same sequence of draws,
    and `overrides` stay fixed.
    """
    if type(trials) is not int or trials < 1:
        raise InputError(f"A search needs a whole number of trials, at least 1, not {trials!r}.")
    entry = model_entry(model)
    defaults = recipe_settings(entry, dataset, level, recipe, overrides)
    fixed = {match_name(name, defaults, "setting"): value for name, value in (overrides or {}).items()}
    # In a user's model, an option called `norm` or `beta` could mean anything.
    free = [name for name in (SPACE if isinstance(entry, str) else SHARED) if name in defaults]
    if defaults.get("pooling", "none") == "none" and "beta" in free:
        free.remove("beta")  # it weighs neighbour attention against pooling

    candidates, generator = [defaults], random.Random(0)
    for _ in range(DRAWS_PER_TRIAL * trials):
        if len(candidates) == trials:
            break
        # Only `random()` is promised to give the same numbers in every version of Python.
        draw = {name: values[int(generator.random() * len(values))] for name, values in SPACE.items()}
        draw = {name: draw[name] for name in free}
        if "stem" in draw:
            draw |= {name: defaults[name] for name in fixed}
            if "stem" not in fixed and draw["layers"] == 1:
                draw["stem"] = True  # with no hidden layer, most of the draw would be wasted
            draw |= {
                name: draw["dropout"] for name in ("input_dropout", "attention_dropout") if defaults.get(name)
            }
            if draw["stem"]:
                draw["input_dropout"] = 0.0
        try:
            candidate = recipe_settings(entry, dataset, level, recipe, draw | fixed)
        except InputError:  # such as a width that a fixed number of heads does not divide
            continue
        if candidate not in candidates:
            candidates.append(candidate)
    return tuple(candidates)
