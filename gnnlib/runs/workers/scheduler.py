"""Train what a list of cells lacks, breadth first, storing each run as it ends."""

import sys
from bisect import insort
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from gnnlib.errors import InputError, WrongDataError
from gnnlib.models.memory import Size, estimate_bytes
from gnnlib.runs.records import current, run_record
from gnnlib.runs.spec import Cell, Run, parse_shard
from gnnlib.runs.store import Store
from gnnlib.runs.survey import Survey, identified, stored_statistics
from gnnlib.runs.workers import machine
from gnnlib.runs.workers.jobs import CallbackFailed, Job, Reply
from gnnlib.runs.workers.pools import Pool, open_pool, pool_in_this_process


@dataclass(order=True)
class _Queued:
    place: tuple[int, str]  # every cell's first run, then every cell's second; within that, by dataset
    job: Job = field(compare=False)
    claim: float = field(compare=False)
    retried: bool = field(compare=False, default=False)


def too_large(run: Run, size: dict[str, int], memory: float) -> tuple[int, str | None]:
    """A run's estimated bytes and, if they exceed `memory`, the reason to refuse it."""
    need = estimate_bytes(run.model.entry, run.settings, Size(**size))
    refusal = f"needs about {need / 1e9:,.1f} GB of memory, and {memory / 1e9:,.1f} GB was available"
    return need, refusal if need > memory else None


class Grid(ExitStack):
    """Workers and a store. Use it in a `with` block, which stops the workers.

    `replies` holds, by key, the outcome of every run attempted so far. None is attempted twice.
    With a `callback`, runs take place in this process, and those that keep their details pass it each epoch.
    """

    def __init__(
        self,
        store: Any = None,
        *,
        jobs: int | None = None,
        threads: int = 1,
        device: str = "cpu",
        scheduler: str | None = None,
        shard: str | tuple[int, int] | None = None,
        callback: Callable[[dict[str, Any]], object] | None = None,
    ) -> None:
        super().__init__()
        for name, value in (("jobs", 1 if jobs is None else jobs), ("threads", threads)):
            if type(value) is not int or value < 1:
                raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
        self.store = store if isinstance(store, Store) else Store(store)
        self.threads, self.shard = threads, parse_shard(shard)
        self.replies: dict[str, Reply] = {}
        self._where, self._device, self._on_epoch = (jobs, threads, device, scheduler), device, callback
        self._absent: set[str] = set()
        self._wrong_data: dict[str, str] = {}  # why each such dataset was refused
        self._sizes: dict[str | None, dict] = {}
        self._packed: dict[str | None, bytes] = {}

    @cached_property
    def pool(self) -> Pool:
        """Opened on first use: a grid that lacks nothing starts no process and writes no file."""
        pool = pool_in_this_process(self._device) if self._on_epoch else open_pool(*self._where)
        self.callback(pool.close)
        self.store.check_writable()
        return pool

    def describe(self, names: Iterable[str]) -> None:
        """Store the statistics of those catalog datasets that have none, or else that there is no data."""
        self._describe(names)
        self._report_wrong_data()

    def _report_wrong_data(self) -> None:
        """Called last, so that one bad copy does not hold up the work on the other datasets."""
        if self._wrong_data:
            raise WrongDataError("\n".join(self._wrong_data.values()))

    def _describe(self, names: Iterable[str]) -> None:
        for name in dict.fromkeys(names):
            record = stored_statistics(self.store, name)
            if name not in self._absent and not (record and record["state"] == "done"):
                self._keep_statistics(self._statistics(name))

    def _statistics(self, name: str, retry: bool = True) -> Reply:
        future = self.pool.submit(name)
        wait([future])
        self.pool.release(future)
        if retry and (error := future.exception()) and self.pool.died(error):
            return self._statistics(name, retry=False)
        return future.result()

    def _keep_statistics(self, reply: Reply) -> None:
        name = reply.record["dataset"]
        if reply.wrong_data:
            self._absent.add(name)
            self._wrong_data[name] = reply.message
            return
        self.store.add([reply.record])
        if reply.record["state"] == "no-data" and name not in self._absent:
            self._absent.add(name)
            print(f"Skipping {name}. {reply.message or 'Only a part of it is at hand.'}", file=sys.stderr)

    def train(self, cells: Iterable[Cell], *, keep_logits: bool = False, keep_details: bool = False) -> None:
        """Train the runs that the store lacks. Logits and a callback need every run to be trained.

        With `keep_details`, the reply of each run that is trained has its history and a snapshot.
        """
        cells = identified(cells)
        self._keep_logits, self._keep_details = keep_logits, keep_details
        self._again = keep_logits or (keep_details and self._on_epoch is not None)
        unfinished = [cell for cell in cells if self._again or Survey(cell, self.store).lacking(self.shard)]
        self._describe(cell.dataset.name for cell in unfinished if cell.dataset.loaded is None)
        self._queue: list[_Queued] = []
        self._open: set[str] = set()  # the keys that are queued or running
        self._searches: list[tuple[Cell, set[str]]] = []  # each with the runs that its choice waits for
        self._running: dict[Future, _Queued] = {}
        for cell in unfinished:
            self._plan(Survey(cell, self.store))
        self._choose()
        if self._queue:
            try:
                self._drain()
            except CallbackFailed as failure:
                raise failure.error from None
        self._report_wrong_data()

    def _plan(self, survey: Survey) -> None:
        if survey.data.name in self._absent:
            return
        if survey.cell.over_budget:
            self._enqueue(survey, survey.search[:1], 0)
        elif survey.adaptive:
            self._enqueue(survey, survey.search, 0)
            self._searches.append((survey.cell, {run.key for run in survey.search}))
        else:
            self._enqueue(survey, survey.search + survey.rest, 0)

    def _choose(self) -> None:
        """Queue the winner of each search that has ended."""
        ended = [cell for cell, keys in self._searches if keys.isdisjoint(self._open)]
        self._searches = [(cell, keys) for cell, keys in self._searches if not keys.isdisjoint(self._open)]
        for cell in ended:
            survey = Survey(cell, self.store)
            if survey.done:
                self._enqueue(survey, survey.rest, len(survey.search))

    def _enqueue(self, survey: Survey, runs: list[Run], first_place: int) -> None:
        refused = []
        for place, run in enumerate(runs, start=first_place):
            if not self._again and (survey.finished(run) or run.key in self.replies):
                continue
            if run.key in self._open or not survey.in_shard(run, self.shard):
                continue
            claim, refusal = too_large(run, self._size(survey), self.pool.memory)
            if refusal:
                refused.append(run_record(run, "out-of-memory", reason=refusal))
                self.replies[run.key] = Reply(refused[-1], message=refusal)
            else:
                logits_by = survey.cell.metric if self._keep_logits else None
                job = Job(run, self.threads, survey.cell.over_budget, logits_by)
                if self._keep_details:
                    job = replace(job, details_by=survey.cell.metric, callback=self._on_epoch)
                insort(self._queue, _Queued((place, run.data.name), job, claim))
                self._open.add(run.key)
        if refused:
            self.store.add(refused)

    def _size(self, survey: Survey) -> dict[str, int]:
        data = survey.data
        if data.checksum not in self._sizes:
            stored = survey.statistics["values"] if survey.statistics else {}
            self._sizes[data.checksum] = stored["size"] if data.loaded is None else data.loaded.size()
        return self._sizes[data.checksum]

    def _drain(self) -> None:
        from tqdm import tqdm

        interval = 0.2 if sys.stderr.isatty() else 10  # a log needs few lines
        with tqdm(desc="Training", unit="run", smoothing=0, mininterval=interval, total=self._left()) as bar:
            while self._open:
                self._submit()
                for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                    bar.update(self._finish(future))
                self._choose()
                bar.total = bar.n + self._left()

    def _left(self) -> int:
        return len(self._open) + sum(cell.runs - len(cell.search_seeds) for cell, _ in self._searches)

    def _submit(self) -> None:
        while self._queue and (room := self.pool.room()) >= 0:
            index = next((i for i, queued in enumerate(self._queue) if queued.claim <= room), None)
            if index is None:
                return
            queued = self._queue.pop(index)
            if self._is_moot(queued.job):
                self._open.remove(queued.job.run.key)
                continue
            future = self.pool.submit(self._portable(queued.job), queued.claim)
            self._running[future] = queued
            if future.done():  # store it before anything else can go wrong
                return

    def _is_moot(self, job: Job) -> bool:
        """Whether a queued job can be dropped, as its data are absent or another command has finished it."""
        run = job.run
        record = current(self.store.find(run.data.name, run.model.name).get(run.key, ()), run.model.revision)
        finished = record is not None and record["state"] == "done"
        return run.data.name in self._absent or (finished and not self._again)

    def _portable(self, job: Job) -> Job:
        """The job in the form that is sent to a worker. Its dataset is pickled once for all jobs."""
        data = job.run.data
        if data.loaded is None or not self.pool.remote:
            return job
        name = data.copy or data.checksum
        if name not in self._packed:
            import cloudpickle

            self._packed[name] = cloudpickle.dumps(data.loaded)
        run = replace(job.run, data=replace(data, loaded=None))
        return replace(job, run=run, packed=self._packed[name])

    def _finish(self, future: Future) -> bool:
        """Store a job's outcome, or queue it for its second and last try."""
        queued = self._running.pop(future)
        run = queued.job.run
        fine = not (future.cancelled() or future.exception()) and future.result().record["state"] == "done"
        self.pool.release(future, spoilt=not fine)
        error = future.exception()
        died = error is not None and self.pool.died(error)
        if error is None:
            reply = future.result()
        else:
            reason = "its worker died twice, perhaps killed for memory" if died else machine.reason(error)
            reply = Reply(run_record(run, "failed", reason=reason), message=reason)
        crowded = reply.record["state"] == "out-of-memory" and self.pool.remote
        if (died or crowded) and not queued.retried:
            # Other runs may have taken the memory, so this time it has the device to itself.
            insort(self._queue, replace(queued, claim=self.pool.memory, retried=True))
            return False
        if reply.record["kind"] == "statistics":
            self._keep_statistics(reply)
        else:
            self.store.add([reply.record])
            self.replies[run.key] = reply
        self._open.remove(run.key)
        return True
