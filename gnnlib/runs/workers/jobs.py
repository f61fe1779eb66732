"""What passes between a grid and its workers. The grid's own process needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from gnnlib.runs.records import Record
from gnnlib.runs.spec import Run

TIMED_EPOCHS = 2  # for an estimate; the first also pays for compiling and caching


@dataclass(frozen=True)
class Job:
    run: Run
    threads: int = 1
    estimate: bool = False  # only time its first epochs
    logits_by: str | None = None  # also return the logits at the epoch that this metric selects
    packed: bytes | None = None  # a dataset that the caller has loaded, pickled once; else workers load it
    details_by: str | None = None  # also return the history, and the model at the epoch that this selects
    callback: Callable[[dict[str, Any]], object] | None = None  # is given each row of that history


class CallbackFailed(BaseException):
    """Carries the error of a job's callback past the handlers that would record a failed run."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Reply(NamedTuple):
    record: Record
    logits: Any = None
    message: str = ""  # an error in full, for the user's eyes only
    traceback: str = ""
    wrong_data: bool = False  # this machine's copy of the dataset is at fault, so the record is not stored
    history: list[dict[str, Any]] | None = None
    snapshot: Any = None
