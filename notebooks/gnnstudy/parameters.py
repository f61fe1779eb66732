"""The parameters that notebooks take, and how their values are read."""

import ast
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gnnlib.errors import InputError, match_name
from gnnlib.metrics import METRICS
from gnnlib.models.settings import checked
from gnnlib.parsing import parse_list, parse_value
from gnnlib.runs.spec import parse_shard

PROFILES = ("laptop", "paper")

# Many notebooks take these. Each notebook's parameters cell holds its defaults.
EXECUTION = ("train", "jobs", "device", "scheduler", "shard", "dry_run")  # how runs are trained
OVERRIDES = ("datasets", "models", "runs", "epochs")  # these replace the profile's
STANDARD = (*EXECUTION, *OVERRIDES, "profile", "store")


def parse(name: str, value: Any, default: Any = None) -> Any:
    """Convert `value`, which may be text from a command line, to the type that the parameter needs.

    A parameter that is not standard has the type of its `default`.
    """
    if name in ("train", "dry_run"):
        return parse_value(name, value, False)
    if name == "profile":
        return match_name(str(value), PROFILES, "profile")
    if default is None and str(value).strip().lower() in ("", "none"):
        return None
    if name == "metric":
        return match_name(str(value), METRICS, "metric")
    if name in ("datasets", "models"):
        items = parse_list(name, value) if isinstance(value, str | list | tuple) else [value]
        return [item if name == "models" and callable(item) else str(item) for item in items]
    if name in ("runs", "epochs", "jobs"):
        return parse_value(name, value, 1)
    if name == "shard":
        parse_shard(value)
    return str(value) if name in STANDARD else checked(name, value, default)


def selected(names: Collection[str], only: Sequence[str]) -> list[str]:
    """The notebooks among `names` that `--only` selects. Without it, that is all of them."""
    found = []
    for part in only or [""]:
        matches = [name for name in names if part.lower() in f"notebooks/{name}.ipynb"]
        if not matches:
            raise InputError(f"None of these notebooks has {part!r} in its path: {', '.join(names)}.")
        found += matches
    return list(dict.fromkeys(found))


def assignments(source: str) -> dict[str, Any]:
    """The names that a parameters cell sets, each with its value if that is a plain literal."""
    found: dict[str, Any] = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
            try:
                found[target.id] = ast.literal_eval(node.value)
            except ValueError:  # such as a reader's own class
                found[target.id] = None
    return found


def read(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters in a notebook's `namespace`, checked against the parameters cells that it has run."""
    cells = [source for source in namespace.get("In", []) if source.startswith("# Parameters")]
    # papermill adds a cell with this bare heading, and only warns of a misspelt name in it.
    own = [source for source in cells if not source.startswith("# Parameters\n")]
    defaults = assignments(own[-1] if own else "")
    for name in assignments(cells[-1] if cells else ""):
        if name not in (*defaults, *STANDARD):
            raise InputError(f"Unknown parameter {name!r}. This notebook takes: {', '.join(defaults)}.")
    known = (*defaults, *STANDARD) if cells else ("metric", *STANDARD)  # nbval keeps no history of cells
    names = [name for name in known if name in namespace]
    return {name: parse(name, namespace[name], defaults.get(name)) for name in names}
