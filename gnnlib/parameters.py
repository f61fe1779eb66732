"""The parameters that notebooks take, and how their values are read."""

import ast
from pathlib import Path
from typing import Any

from gnnlib.errors import InputError, match_name
from gnnlib.models.settings import checked
from gnnlib.runs.spec import parse_shard

PROFILES = ("laptop", "paper")

# These say how runs are trained, and leave what a notebook shows alone.
EXECUTION: dict[str, Any] = {
    "train": False,
    "jobs": None,
    "device": "cpu",
    "scheduler": None,
    "shard": None,
    "dry_run": False,
}
OVERRIDES: dict[str, Any] = dict.fromkeys(("datasets", "models", "runs", "epochs"))
STANDARD: dict[str, Any] = EXECUTION | {"profile": "laptop", "store": None} | OVERRIDES


def parse(name: str, value: Any, default: Any) -> Any:
    """`value` in the type that the parameter needs. A command line gives text, so text is parsed."""
    if default is None and (value is None or str(value).strip().lower() in ("", "none")):
        return None
    if name in ("datasets", "models"):
        return [str(item) for item in _items(name, value)]
    if name in ("runs", "epochs", "jobs"):
        return checked(name, value, 1)
    if name == "profile":
        return match_name(str(value), PROFILES, "profile")
    if name == "shard":
        parse_shard(value)
        return str(value)
    if isinstance(default, list):
        return [checked(name, item, default[0]) if default else item for item in _items(name, value)]
    return str(value) if name in ("store", "scheduler") else checked(name, value, default)


def _items(name: str, value: Any) -> list[Any]:
    if not isinstance(value, list | tuple):
        value = [item for part in str(value).strip("[] ").split(",") if (item := part.strip("'\" "))]
    if not value:
        raise InputError(f"{name} is empty. Give one name or several, separated by commas.")
    return list(value)


def assigned_names(source: str) -> list[str]:
    """The names that a parameters cell sets."""
    statements = [node for node in ast.parse(source).body if isinstance(node, ast.Assign)]
    return [target.id for node in statements for target in node.targets if isinstance(target, ast.Name)]


def checkout() -> Path:
    """The checkout that holds the working directory, or else the one that gnnlib was installed from."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / "run_all.sh").is_file() and (folder / "gnnlib").is_dir():
            return folder
    return Path(__file__).resolve().parents[1]
