"""A user's own module, wrapped so that the trainer can treat it as one of ours."""

import inspect
from collections.abc import Mapping
from inspect import Parameter
from typing import Any

from torch import Tensor, nn

from gnnlib.errors import InputError
from gnnlib.graph import Graph
from gnnlib.models.base import Model, read_out
from gnnlib.models.signatures import forward_arguments
from gnnlib.sparse import Features, Sparse


class External(Model):
    """Calls `module` as PyG would, with dense features and the other inputs that its `forward` names.

    `readout` is "none" on a node task. On a graph task it says how the rows of a graph's nodes are joined,
    unless the module returns one row for each graph.
    """

    def __init__(self, module: nn.Module, d_out: int, readout: str = "none") -> None:
        super().__init__()
        self.module, self.d_out, self.readout = module, d_out, readout
        self._name = type(module).__name__
        self._arguments = forward_arguments(type(module))
        self._dense: tuple[Sparse, Tensor] | None = None

    def forward(self, x: Features, graph: Graph) -> Tensor:
        if isinstance(x, Sparse):
            if self._dense is None or self._dense[0] is not x:
                self._dense = x, x.to_dense()
            x = self._dense[1]
        out, extra = self._call(x, graph), None
        if isinstance(out, tuple | list) and len(out) == 2:
            out, extra = out
        self.penalty = self._extra_loss(extra) if self.training else 0.0
        counts = {"node": graph.n} if self.readout == "none" else {"node": graph.n, "graph": graph.n_graphs}
        if not isinstance(out, Tensor) or out.shape not in [(count, self.d_out) for count in counts.values()]:
            shapes = [f"[{count}, {self.d_out}], a row for each {row}" for row, count in counts.items()]
            raise InputError(
                f"{self._name} must return logits or (logits, extra_loss), with logits of shape "
                f"{', or '.join(shapes)}. It returned {_described(out)}."
            )
        return read_out(out, graph, self.readout) if len(out) == graph.n else out

    def _call(self, x: Tensor, graph: Graph) -> Any:
        inputs = {"x": x, "edge_index": graph.edge_index, **graph.edge_inputs}
        by_position, by_name = [], {}
        for role, parameter in self._arguments.items():
            required = parameter.default is Parameter.empty
            if role in inputs:
                value = inputs[role]
            elif role == "batch" and (required or self.readout != "none"):  # PyG gives one graph no batch
                value = graph.batch
            elif required:
                raise InputError(
                    f"{self._name}.forward needs {role}, and this dataset has none. "
                    f"Give the data an {role}, or write {role}=None in the signature."
                )
            else:
                value = parameter.default
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                by_position.append(value)
            else:
                by_name[parameter.name] = value
        return self.module(*by_position, **by_name)

    def _extra_loss(self, extra: Any) -> Tensor | float:
        if isinstance(extra, Tensor) and extra.numel() == 1:
            return extra.reshape(())
        if isinstance(extra, int | float | None):
            return extra or 0.0
        raise InputError(
            f"In {self._name}'s (logits, extra_loss), the extra loss must be one number, "
            f"not {_described(extra)}."
        )


def build_external(
    module: type, options: Mapping[str, Any], d_in: int, d_out: int, graph: Graph, readout: str = "none"
) -> External:
    """Build the class `module` with `options`. Its `edge_dim`, if open, is the width of its `edge_attr`."""
    options = dict(options)
    if "edge_dim" in inspect.signature(module).parameters and options.get("edge_dim") is None:
        edge_attr = graph.edge_inputs.get("edge_attr") if "edge_attr" in forward_arguments(module) else None
        options["edge_dim"] = None if edge_attr is None else edge_attr.shape[1]
    return External(module(d_in, d_out, **options), d_out, readout)


def _described(value: Any) -> str:
    return f"a tensor of shape {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
