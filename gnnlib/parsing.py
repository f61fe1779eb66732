"""Reading settings and parameters, which a command line gives as text, in the types of their defaults."""

import json
import math
from numbers import Integral, Real
from typing import Any

from gnnlib.errors import InputError


def parse_value(name: str, value: Any, default: Any) -> Any:
    """Convert `value` to the type of `default`. A default of None has no type, and leaves the value alone.

    A whole number must be at least 1, or at least its default where that is lower.
    """
    if isinstance(default, bool):
        if str(value).lower() not in ("true", "false", "1", "0"):
            raise InputError(f"{name} must be true or false, not {value!r}.")
        return str(value).lower() in ("true", "1")
    if isinstance(default, str):
        return str(value)
    if isinstance(default, list):
        items = parse_list(name, value)
        return [parse_value(name, item, default[0]) for item in items] if default else items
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
    if not math.isfinite(number):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return number


def parse_list(name: str, value: Any) -> list[Any]:
    """The items of a list, or of text such as "gcn,mlp" or "['gcn', 'mlp']"."""
    if not isinstance(value, list | tuple):
        value = [item for part in str(value).strip("[] ").split(",") if (item := part.strip("'\" "))]
    if not value:
        raise InputError(f"{name} is empty. Give one name or several, separated by commas.")
    return list(value)


def parse_pair(pair: str) -> tuple[str, Any]:
    """The name and the value in the KEY=VALUE that follows `--set`."""
    name, equals, text = pair.partition("=")
    if not (name and equals):
        raise InputError(f"--set takes KEY=VALUE, such as epochs=50, not {pair!r}.")
    return name, parse_literal(text)


def parse_literal(text: str) -> Any:
    """Read `text` as JSON if it is that, so that an option whose default is None can be given a number."""
    try:
        return json.loads(text, parse_constant=str)  # NaN stays text, since no record can hold it
    except ValueError:
        return text
