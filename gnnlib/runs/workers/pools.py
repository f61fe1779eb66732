"""Where jobs run: in this process, in local workers, or on a dask cluster."""

import math
import os
import signal
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import psutil

from gnnlib.errors import InputError
from gnnlib.runs.workers import machine
from gnnlib.runs.workers.jobs import Job, Reply

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
CONNECT_SECONDS = 15


def work(job: Job | str, device: str) -> Reply:
    """Train a job, or compute the statistics of the dataset of this name."""
    # Imported here, since it loads torch, which the scheduler's own process does not need.
    from gnnlib.runs.workers.execute import describe, execute

    return describe(job) if isinstance(job, str) else execute(job, device)


class Pool:
    """Runs each job at once in this process. `memory` is the most that one job may take."""

    remote = False  # whether jobs are pickled

    def __init__(self, memory: float, device: str = "cpu") -> None:
        self.memory, self.device = memory, device

    def room(self) -> float:
        """The memory left for a job that starts now; negative if none can start."""
        return self.memory

    def submit(self, job: Job | str, claim: float = 0) -> Future:
        future: Future = Future()
        future.set_result(work(job, self.device))
        return future

    def release(self, future: Future, *, spoilt: bool = False) -> None:
        """Take back a finished job's worker. `spoilt` means that the job failed and may have broken it."""

    def died(self, error: BaseException) -> bool:
        """Whether a job's error means that its worker died."""
        return False

    def close(self) -> None:
        pass


def open_pool(jobs: int | None, threads: int, device: str, scheduler: str | None) -> Pool:
    if scheduler:
        return DaskPool(scheduler, jobs, device)
    memory = machine.devices(device)
    if jobs is None:
        jobs = default_jobs(threads) if "cpu" in memory else len(memory)
    return Pool(memory["cpu"]) if jobs == 1 and "cpu" in memory else LocalPool(jobs, threads, memory)


def pool_in_this_process(device: str) -> Pool:
    """For jobs that call back. Of several GPUs, it takes the first."""
    first, memory = next(iter(machine.devices(device).items()))
    return Pool(memory, first)


def default_jobs(threads: int) -> int:
    from joblib import cpu_count  # it knows about affinity and container quotas

    return max(1, cpu_count() // threads)


def start_worker(threads: int) -> Any:
    """An executor with one process. In an executor of several, one death would abort them all."""
    from joblib.externals.loky import ProcessPoolExecutor

    variables = dict.fromkeys(THREAD_VARIABLES, str(threads))
    return ProcessPoolExecutor(1, initializer=_become_worker, initargs=(os.getpid(),), env=variables)


def _become_worker(parent: int) -> None:
    from joblib.externals.loky import process_executor

    def follow_parent() -> None:
        # Unix gives an orphan a new parent. Windows keeps the old number, so there the process is looked up.
        while psutil.pid_exists(parent) and os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    os.dup2(2, 1)  # a model that prints must not spoil --json
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf  # loky would take a loaded dataset for a leak


@dataclass
class _Slot:
    device: str
    executor: Any = None  # started on first use
    future: Future | None = None
    claim: float = 0

    def stop(self) -> None:
        if self.executor:
            self.executor.shutdown(kill_workers=True)
        self.executor = None


class LocalPool(Pool):
    """Warm worker processes, dealt in turn to the devices, and admitted by their estimated memory."""

    remote = True

    def __init__(self, jobs: int, threads: int, memory: dict[str, float]) -> None:
        super().__init__(max(memory.values()))
        self.threads, self.budgets = threads, memory
        self.slots = [_Slot(list(memory)[number % len(memory)]) for number in range(jobs)]

    def _room(self, slot: _Slot) -> float:
        claimed = sum(other.claim for other in self.slots if other.device == slot.device)
        return -1 if slot.future else self.budgets[slot.device] - claimed

    def room(self) -> float:
        return max(map(self._room, self.slots))

    def submit(self, job: Job | str, claim: float = 0) -> Future:
        slot = max(self.slots, key=self._room)
        slot.executor = slot.executor or start_worker(self.threads)
        try:
            future = slot.executor.submit(work, job, slot.device)
        except Exception as error:
            if not self.died(error):
                raise
            slot.stop()  # it was killed while idle
            return self.submit(job, claim)
        slot.future, slot.claim = future, claim
        return future

    def release(self, future: Future, *, spoilt: bool = False) -> None:
        slot = next(slot for slot in self.slots if slot.future is future)
        slot.future, slot.claim = None, 0
        # After an error, a CUDA context can be unusable for good.
        if future.exception() or (spoilt and slot.device != "cpu"):
            slot.stop()

    def died(self, error: BaseException) -> bool:
        from joblib.externals.loky.process_executor import TerminatedWorkerError

        return isinstance(error, TerminatedWorkerError)

    def close(self) -> None:
        for slot in self.slots:
            slot.stop()


class DaskPool(Pool):
    """A dask.distributed cluster. Workers send their records back, so they need not see the store."""

    remote = True

    def __init__(self, address: str, jobs: int | None, device: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise InputError("--scheduler needs dask: pip install dask distributed.") from error
        try:
            self.client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No dask scheduler answers at {address}: {error}") from error
        self.jobs = jobs
        self.executor = self.client.get_executor(pure=False)
        self.running = 0
        self.client.wait_for_workers(1)
        workers = self.client.scheduler_info()["workers"].values()
        limits = [worker["memory_limit"] or math.inf for worker in workers if device == "cpu"]
        super().__init__(max(limits, default=math.inf), device)

    def room(self) -> float:
        # A few jobs more than there are workers, so that none waits and a growing cluster is fed.
        return self.memory if self.running < (self.jobs or 2 * len(self.client.nthreads()) + 1) else -1

    def submit(self, job: Job | str, claim: float = 0) -> Future:
        self.running += 1
        return self.executor.submit(work, job, self.device)

    def release(self, future: Future, *, spoilt: bool = False) -> None:
        self.running -= 1
        if future.cancelled():
            raise InputError("The dask scheduler went away. The same command will resume the grid.")

    def died(self, error: BaseException) -> bool:
        from distributed import KilledWorker

        return isinstance(error, KilledWorker)

    def close(self) -> None:
        self.executor.shutdown(wait=False)
        self.client.close()
