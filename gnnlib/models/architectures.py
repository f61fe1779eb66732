"""Other forms of some models, from their authors' code. The setting `architecture` chooses one."""

from dataclasses import dataclass, field
from typing import Any

OURS = "gnnlib"  # the form that the registry names
STACK_OPTIONS = ("stem", "norm", "residual", "input_dropout")


@dataclass(frozen=True)
class Architecture:
    """The class at `path` is built with `arguments`, and the model's options except those it `lacks`."""

    path: str
    level: str = "node"
    arguments: dict[str, Any] = field(default_factory=dict)
    lacks: tuple[str, ...] = ()


def pitfalls_code(conv: str) -> dict[str, Architecture]:
    """The three forms that the Pitfalls paper's code gives to the model with this convolution."""
    nodes, graphs = "pitfalls_code:NodeClassifier", "pitfalls_code:GraphClassifier"
    return {
        "pitfalls-nodes": Architecture(nodes, "node", {"conv": conv}, STACK_OPTIONS),
        "pitfalls-graphs": Architecture(graphs, "graph", {"conv": conv}, STACK_OPTIONS),
        "pitfalls-molecules": Architecture(graphs, "graph", {"conv": conv, "molecules": True}, STACK_OPTIONS),
    }


def cgp(name: str, *lacks: str) -> dict[str, Architecture]:
    """The form of a baseline in CGP, another project by Gapformer's first author."""
    return {"cgp": Architecture(f"cgp:{name}", lacks=lacks)}


def as_built(settings: dict[str, Any]) -> dict[str, Any]:
    """`settings` with the width and depth that the model really has, for estimates of time and memory."""
    if settings.get("architecture") in ("pitfalls-graphs", "pitfalls-molecules") and "heads" in settings:
        return settings | {
            "hidden": settings["heads"] * settings["hidden"],
            "layers": max(settings["layers"], 2),
        }
    return settings
