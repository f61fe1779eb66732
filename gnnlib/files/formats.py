"""Tables that are not text: workbooks, Parquet files and DataFrames."""

import csv
import io
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from gnnlib.errors import InputError

WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how .xlsx and .ods files begin, and how .xls files do
PARQUET = b"PAR1"


def read_sheets(path: Path, data: bytes) -> dict[str, list[str]]:
    """Each sheet of a workbook as CSV records, one for each row, so that it is read as a text file is."""
    try:
        frames = pd.read_excel(
            io.BytesIO(data), sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # the parser has its own errors for each kind of damage
        raise InputError(
            f"{path} is a zip archive, or a workbook that is damaged or has a password. Save it as CSV."
        ) from error
    sheets: dict[str, list[str]] = {}
    for name, frame in frames.items():
        sheets[name] = []
        csv.writer(SimpleNamespace(write=sheets[name].append), lineterminator="\n").writerows(frame.values)
    return sheets


def read_parquet(path: Path, data: bytes) -> pd.DataFrame:
    """The table in a Parquet file."""
    try:
        return pd.read_parquet(io.BytesIO(data), engine="pyarrow")
    except (ValueError, OSError, NotImplementedError) as error:
        raise InputError(f"{path} is a damaged or incomplete Parquet file: {error}") from error


def flat_columns(frame: pd.DataFrame) -> list[tuple[str, pd.Series]]:
    """A DataFrame's columns with their names as text, after those levels of its index that have a name.

    A column `v` whose cells are numeric vectors of one length becomes `v[0]`, `v[1]` and so on.
    """
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = []
    for name, values in (frame.reset_index(levels) if levels else frame).items():
        if values.dtype != object or all(map(pd.api.types.is_hashable, values)):
            columns.append((str(name).strip(), values.infer_objects()))
            continue
        try:
            vectors = np.array(values.tolist(), dtype=np.float64).reshape(len(values), -1)
        except (ValueError, TypeError):
            columns.append((str(name), values.map(str, na_action="ignore")))
        else:
            columns += [(f"{name}[{i}]", pd.Series(part)) for i, part in enumerate(vectors.T)]
    return columns
