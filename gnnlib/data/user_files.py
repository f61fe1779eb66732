"""A user's own graph in, and a prediction for each of its nodes out."""

import gzip
from collections.abc import Iterable
from contextlib import nullcontext
from itertools import starmap
from pathlib import Path

import numpy as np
import pandas as pd

from gnnlib.atomic import written_whole
from gnnlib.data.dataset import Dataset, Split
from gnnlib.data.profile import profile
from gnnlib.data.user_graphs import read_graph
from gnnlib.errors import InputError
from gnnlib.files.tabular import as_cell

__all__ = ["profile", "read_graph", "write_predictions"]


def write_predictions(
    path: str | Path, dataset: Dataset, model: str, runs: Iterable[tuple[int, Split, np.ndarray]]
) -> None:
    """A row for each run and node, the unlabelled too, in the form that `gnnlib audit` reads.

    The scores are logits with every digit: probabilities would tie, and then audit to another AUROC.
    """
    y = dataset.y.numpy()
    names = np.array([*dataset.classes, ""], dtype=object)  # the label -1 picks the last
    ids = np.arange(len(y)) if dataset.ids is None else dataset.ids

    def frame(run: int, split: Split, logits: np.ndarray) -> pd.DataFrame:
        part = np.where(y < 0, "unlabelled", "unused")
        for name in ("train", "val", "test"):
            part[getattr(split, name).numpy()] = name
        rows = {"id": ids, "model": model, "run": run, "split": part, "label": names[y]}
        scores = {f"score_{name}": logits[:, i].astype(np.float64) for i, name in enumerate(dataset.classes)}
        return pd.DataFrame({**rows, "pred": names[logits.argmax(axis=1)], **scores})

    write_frames(Path(path), starmap(frame, runs))


def write_frames(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    """Write tables of predictions as one CSV file, in which no text can run as a formula."""
    try:
        with (
            written_whole(path) as raw,
            gzip.GzipFile(path.name, "wb", fileobj=raw) if path.suffix == ".gz" else nullcontext(raw) as file,
        ):
            for written, frame in enumerate(frames):
                texts = {
                    str(name): frame[name].map(as_cell) for name in frame.select_dtypes(exclude="number")
                }
                safe = frame.assign(**texts)
                safe.to_csv(file, mode="wb", header=not written, index=False, lineterminator="\n")
    except OSError as error:
        raise InputError(f"Cannot write the predictions to {path}: {error.strerror}.") from error
