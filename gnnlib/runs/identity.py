"""Which model and which data a run means: a name from the registry or the catalog, or the user's own."""

import importlib
import inspect
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gnnlib.data.catalog import DATASETS
from gnnlib.errors import InputError, match_name
from gnnlib.models.registry import BOTH, MODELS, Entry, Footprint, Settings
from gnnlib.models.settings import GRAPH_LEVEL, TRAINING, TRAINING_REVISION
from gnnlib.runs.fingerprint import fingerprint


@dataclass(frozen=True)
class ModelSpec:
    """A model as records know it. `module` is the class of a user's model."""

    name: str
    entry: Entry
    revision: list[int | str]  # of the training loop, then of the model
    module: type | None = None


@dataclass(frozen=True)
class Source:
    """A dataset as records know it. A catalog dataset need not be loaded, nor even be on this machine."""

    name: str
    checksum: str | None
    metric: str
    origin: list[str] | None = None  # the flags that name a user's files; [] for a graph given in memory
    loaded: Any = field(default=None, compare=False, repr=False)


def identify(model: str | type | ModelSpec) -> ModelSpec:
    """The model meant by a registry name, by `package.module:Class`, or by a class."""
    if isinstance(model, ModelSpec):
        return model
    if isinstance(model, str) and ":" not in model:
        name = match_name(model, MODELS, "model")
        return ModelSpec(name, MODELS[name], [TRAINING_REVISION, MODELS[name].revision])
    module = _import_class(model) if isinstance(model, str) else model
    from torch import nn

    if not (isinstance(module, type) and issubclass(module, nn.Module)):
        given = model if isinstance(model, str | type) else f"an instance of {type(model).__name__}"
        raise InputError(
            f"A model is a name or an nn.Module class, not {given}: each run builds its own from the class."
        )
    name = f"{module.__module__}:{module.__qualname__}"
    path = name.replace(":", ".")
    entry = Entry(module.__name__, path, _options(module), {}, BOTH, Footprint(edge=2), own=True)
    return ModelSpec(name, entry, [TRAINING_REVISION, fingerprint(module)], module)


def model_entry(model: str | type | ModelSpec) -> str | Entry:
    """What `recipe_settings` takes for any model: its registry name, or an `Entry` for the user's own."""
    spec = identify(model)
    return spec.entry if spec.module else spec.name


def _import_class(path: str) -> Any:
    module_name, _, class_name = path.partition(":")
    if os.getcwd() not in sys.path:  # an installed command does not look in the current folder by itself
        sys.path.append(os.getcwd())
    try:
        found: Any = importlib.import_module(module_name)
        for part in class_name.split("."):
            found = getattr(found, part)
    except Exception as error:  # importing runs the user's code, which can raise anything
        raise InputError(
            f"Cannot load the model {path!r} ({type(error).__name__}: {error}). "
            "Name it as package.module:Class, installed or in the current folder."
        ) from error
    return found


def _options(module: type) -> Settings:
    """The constructor's keyword defaults that a record can hold."""
    signature = inspect.signature(module)
    try:
        sizes = signature.bind(1, 1).arguments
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


def locate(dataset: Any) -> Source:
    """The data meant by a catalog name, a path, a PyG `Data` or a dataset. A name loads nothing."""
    if isinstance(dataset, Source):
        return dataset
    if isinstance(dataset, str):
        try:
            name = match_name(dataset, DATASETS, "dataset")
            return Source(name, DATASETS[name].checksum, DATASETS[name].metric)
        except InputError:
            if not os.path.exists(dataset) and os.sep not in dataset and "." not in dataset:
                raise
    from gnnlib.data.load import load_dataset

    loaded = load_dataset(dataset)
    origin: list[str] | None = []
    if loaded.name in DATASETS and DATASETS[loaded.name].checksum in (None, loaded.checksum):
        origin = None
    elif isinstance(dataset, str | Path):
        origin = ["--dataset", str(Path(dataset).expanduser().resolve())]
    elif isinstance(dataset, tuple | list):
        origin = loaded.origin
    return Source(loaded.name, loaded.checksum, loaded.metric, origin, loaded)
