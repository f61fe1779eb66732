"""Records as flat tables."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from gnnlib.errors import match_name
from gnnlib.files.tabular import as_cell
from gnnlib.metrics import METRICS
from gnnlib.models.registry import MODELS
from gnnlib.runs.collect import SCORES, result_scores
from gnnlib.runs.identity import identify
from gnnlib.runs.records import Record, command, selection

FIRST = ["dataset", "model", "seed", "split", "state", "stale", "selected_by", "epoch", *SCORES]
LAST = ["seconds", "reason", "key", "revision", "data", "split_checksum"]
MADE = ["commit", "hardware", "device", "threads", "versions"]


def run_table(records: list[Record], select: str | None = None) -> pd.DataFrame:
    """A row for each run, at the epoch that `select` picks. With "all", a row for each metric."""
    select = select and match_name(select, (*METRICS, "all"), "metric")
    rows = [row for record in records for row in _rows(record, select)]
    settings = sorted({name for record in records for name in record["settings"]} - {*FIRST, *LAST, *MADE})
    # As objects, whole numbers stay whole in a column with gaps.
    table = pd.DataFrame(rows, columns=[*FIRST, *settings, *LAST, *MADE, "command"], dtype=object)
    return table.sort_values(["dataset", "model", "seed", "key"], kind="stable")


def _rows(record: Record, select: str | None) -> Iterator[dict[str, Any]]:
    made = record.get("provenance", {})
    row = record["settings"] | record | made
    row["dataset"] = as_cell(record["dataset"])  # a user's file gave it its name
    row["revision"] = ".".join(map(str, record["revision"]))
    row["versions"] = " ".join(f"{name}={version}" for name, version in made.get("versions", {}).items())
    # Judging a user's model would mean importing it.
    row["stale"] = (
        record["revision"] != identify(record["model"]).revision if record["model"] in MODELS else None
    )
    if record["state"] != "done":
        yield row | {"command": command(record)}
        return
    for metric in METRICS if select == "all" else [select or record["metric"]]:
        if result := selection(record, metric):
            picked = {"selected_by": metric, "epoch": result["epoch"], "command": command(record, metric)}
            yield row | picked | result_scores(result)


def other_table(records: list[Record]) -> pd.DataFrame:
    """Statistics or measurements, with a column for each nested field."""
    return pd.json_normalize(records) if records else pd.DataFrame(columns=["key"])
