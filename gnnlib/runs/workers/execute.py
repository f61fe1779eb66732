"""Train one run and make its record. This is all that a worker does."""

import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import cloudpickle
import torch

from gnnlib.data.dataset import Dataset
from gnnlib.data.load import load_dataset
from gnnlib.data.statistics import statistics
from gnnlib.display import duration
from gnnlib.errors import InputError, MissingDataError, WrongDataError
from gnnlib.models.base import Model, build
from gnnlib.models.external import build_external
from gnnlib.runs.identity import identify
from gnnlib.runs.records import pack, run_record, statistics_record
from gnnlib.runs.reloading import same_class
from gnnlib.runs.spec import Run
from gnnlib.runs.workers import machine
from gnnlib.runs.workers.jobs import TIMED_EPOCHS, CallbackFailed, Job, Reply
from gnnlib.training import Outcome, Task, train

DATASETS_KEPT = 8  # most runs take less time than loading their data
IDLE_BYTES = 1e9  # a worker that holds more after a run gives it back, for the grid counts it as free

_datasets: dict[str | None, Dataset] = {}
_one_at_a_time = threading.RLock()  # torch's seed is global, and a dask worker may have several threads


def execute(job: Job, device: str) -> Reply:
    """Train `job` and reply with its record. An error becomes a record of the failure."""
    run = job.run
    try:
        with _one_at_a_time:
            return _attempt(job, device)
    except (MissingDataError, WrongDataError) as error:
        return _without_data(run.data.name, error)
    except Exception as error:  # one failing run must not stop a grid
        refused = "can't allocate memory" in str(error)  # torch's CPU allocator raises a plain RuntimeError
        full = refused or isinstance(error, MemoryError | torch.OutOfMemoryError)
        record = run_record(run, "out-of-memory" if full else "failed", reason=machine.reason(error))
        return Reply(record, message=str(error), traceback=traceback.format_exc())
    finally:
        machine.return_memory(above=IDLE_BYTES)
        if device.startswith("cuda") and torch.cuda.is_initialized():
            with suppress(RuntimeError):  # a broken context: the grid replaces this worker
                torch.cuda.empty_cache()  # other workers share this GPU


def describe(name: str) -> Reply:
    """The statistics record of a catalog dataset."""
    try:
        return Reply(statistics_record(name, statistics(name)))
    except (MissingDataError, WrongDataError) as error:
        return _without_data(name, error)


def _without_data(name: str, error: InputError) -> Reply:
    return Reply(
        statistics_record(name, {}), message=str(error), wrong_data=isinstance(error, WrongDataError)
    )


def _attempt(job: Job, device: str) -> Reply:
    run = job.run
    if not run.model.module and identify(run.model.name).revision != run.model.revision:
        raise InputError("A worker has another version of gnnlib. Install the same one everywhere.")
    dataset = _dataset(job)
    ticks: list[float] = []
    history: list[dict[str, Any]] = []
    outcome = train_run(
        run,
        dataset,
        device=device,
        threads=job.threads,
        stop_after=TIMED_EPOCHS if job.estimate else None,
        keep_logits=job.logits_by is not None,
        snapshot_by=job.details_by,
        on_epoch=lambda _: ticks.append(time.perf_counter()),
        on_scores=partial(_add_epoch, job, history) if job.details_by else None,
    )
    made = machine.provenance(device, job.threads)
    if job.estimate:
        epoch = ticks[-1] - ticks[-2] if len(ticks) > 1 else outcome.seconds
        seconds = round(epoch * run.settings["epochs"], 3)
        reason = f"about {duration(seconds)} a run ({len(ticks)} epochs timed on {made['device']})"
        return Reply(run_record(run, "over-budget", reason=reason, seconds=seconds, provenance=made))
    split = dataset.for_run(run.settings).split(run.seed)
    record = run_record(
        run,
        "done",
        split=split.index,
        split_checksum=split.checksum,
        losses=rounded(outcome.losses),
        selected=pack(outcome.selected),
        seconds=round(outcome.seconds, 3),
        provenance=made,
    )
    logits = outcome.logits[job.logits_by] if job.logits_by else None
    return Reply(record, logits=logits, history=history, snapshot=outcome.snapshot)


def _add_epoch(
    job: Job, history: list[dict[str, Any]], epoch: int, loss: float, scores: dict[str, float | None]
) -> None:
    row = {"seed": job.run.seed, "epoch": epoch, "loss": loss}
    history.append(row | {f"val_{name}": score for name, score in scores.items()})
    if job.callback:
        try:
            with torch.random.fork_rng(devices=[]):  # its draws must not change the run
                job.callback(dict(history[-1]))
        except Exception as error:
            raise CallbackFailed(error) from error


def rounded(losses: list[float]) -> list[float]:
    return [float(f"{loss:.8g}") for loss in losses]


def _dataset(job: Job) -> Dataset:
    data = job.run.data
    name = data.copy or data.checksum
    dataset = _datasets.pop(name, None) or data.loaded
    if dataset is None:
        dataset = cloudpickle.loads(job.packed) if job.packed else load_dataset(data.name)
    if data.copy is None and dataset.checksum != data.checksum:  # a copy comes from the caller
        raise WrongDataError(
            f"This copy of {data.name} differs from the one that the store's records were made on: its "
            f"checksum is {dataset.checksum}, not {data.checksum}. To go on with it, name another store."
        )
    _datasets[name] = dataset
    if len(_datasets) > DATASETS_KEPT:
        del _datasets[next(iter(_datasets))]
    return dataset


def train_run(
    run: Run,
    dataset: Dataset,
    *,
    device: str = "cpu",
    threads: int = 1,
    on_model: Callable[[Model], None] | None = None,
    **options: Any,
) -> Outcome:
    """Build the run's model, give it the encodings that it needs, and train it. `options` go to `train`."""
    dataset = dataset.for_run(run.settings)
    settings, split = run.settings, dataset.split(run.seed)
    graph = dataset.graph(settings["symmetrise"])
    d_in, d_out = dataset.num_features, dataset.num_classes
    module = run.model.module and same_class(run.model.module, run.model.files)

    def make_model() -> Model:
        model: Model
        if module:
            own = {name: settings[name] for name in run.model.entry.options}
            model = build_external(module, own, d_in, d_out, graph, settings.get("readout", "none"))
        else:
            d_edge = 0 if graph.edge_attr is None else graph.edge_attr.shape[1]
            model = build(run.model.entry, settings, d_in, d_out, d_edge)
        for need in model.needs:
            if need not in graph.encodings:
                graph.encodings[need] = dataset.encoding(*need)
        if on_model:
            on_model(model)
        return model

    task = Task(dataset.features, graph, dataset.y, d_out, split.train, split.val, split.test, dataset.level)
    with _borrowed_torch(threads):
        return train(make_model, task, settings, seed=run.seed, device=device, **options)


@contextmanager
def _borrowed_torch(threads: int) -> Iterator[None]:
    """Set torch's thread count, and afterwards restore it and the caller's random state."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before)
