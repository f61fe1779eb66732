"""What the signatures of a user's class ask for: its options, and the inputs of its `forward`."""

import inspect
from inspect import Parameter
from typing import Any

from gnnlib.errors import InputError
from gnnlib.models.registry import Settings
from gnnlib.models.settings import GRAPH_LEVEL, TRAINING

INPUTS = ("x", "edge_index", "edge_weight", "edge_attr", "batch")
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIABLE = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def constructor_options(module: type) -> Settings:
    """The constructor's keyword defaults that a record can hold."""
    signature = inspect.signature(module)
    filled = {"edge_dim": None} if "edge_dim" in signature.parameters else {}
    try:
        sizes = signature.bind(1, 1, **filled).arguments.keys() - filled.keys()
    except TypeError as error:
        raise InputError(
            f"{module.__name__} must be built as {module.__name__}(d_in, d_out), "
            f"with a default for any other argument: {error}."
        ) from error
    options: Settings = {}
    for name, parameter in signature.parameters.items():
        value = parameter.default
        taken = name in sizes or name in TRAINING or name in GRAPH_LEVEL
        if not taken and isinstance(value, bool | int | float | str | None):
            fraction = "dropout" in name or parameter.annotation in (float, "float")
            options[name] = float(value) if fraction and type(value) is int else value
    return options


def forward_arguments(module: Any) -> dict[str, Parameter]:
    """The parameter of `forward` that takes each of `INPUTS`, for those that it asks for.

    Inputs go by name, but the first two parameters take `x` and `edge_index` whatever they are called,
    unless their names say otherwise. Those that are passed by position come first, as positional-only.
    """
    parameters = list(inspect.signature(module.forward).parameters.values())[1:]
    names = [parameter.name for parameter in parameters]
    leading = [parameter for parameter in parameters if parameter.kind in POSITIONAL]
    if any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in parameters):
        leading += [Parameter(name, Parameter.POSITIONAL_ONLY) for name in INPUTS[len(leading) : 2]]

    found: dict[str, Parameter] = {}
    for role, parameter in zip(INPUTS[:2], leading, strict=False):
        if parameter.name != role and (parameter.name in INPUTS or role in names):
            break
        found[role] = parameter.replace(kind=Parameter.POSITIONAL_ONLY)
    for parameter in parameters:
        if parameter.kind in VARIABLE or parameter.name in [each.name for each in found.values()]:
            continue
        if parameter.name in INPUTS:
            found[parameter.name] = parameter
        elif parameter.default is Parameter.empty:
            raise InputError(
                f"{module.__name__}.forward needs {parameter.name}, which gnnlib cannot give. "
                f"It fills these arguments by name: {', '.join(INPUTS)}."
            )
    if "x" not in found or ("edge_index" not in found and found["x"].name != "x"):
        raise InputError(
            f"{module.__name__}.forward({', '.join(names)}) must take tensors: x, then edge_index."
        )
    return found
