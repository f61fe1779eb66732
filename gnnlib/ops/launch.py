"""Compiling CPU kernels once, and running them on as many threads as torch uses."""

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numba
import torch
from torch import Tensor

WORTH_A_THREAD = 300_000  # floats touched; below this, waking a thread costs more than it saves
_BARE: dict[str, Any] = {"error_model": "numpy", "_nrt": False}  # no zero checks, no reference counts
_INNER: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}
_SIMD = hashlib.sha256(Path(__file__).with_name("simd.py").read_bytes()).hexdigest()[:8]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function(start, stop, ...)`, which fills those rows of its output and allocates nothing."""
    function.__qualname__ += f"_{_SIMD}"  # numba's disk cache would not notice a change to the vector type
    return numba.njit(function, **_BARE, cache=True, nogil=True)


def inline(function: Callable[..., Any]) -> Any:
    return numba.njit(function, **_BARE, **_INNER)


def compiled(x: Tensor) -> bool:
    """Whether the kernels serve this tensor; `plain.py` serves the rest."""
    return x.is_cpu and x.dtype in (torch.float32, torch.float64)


def launch(compiled_kernel: Any, rows: int, work: int, *args: Any, shares: int = 4) -> None:
    """Each row is computed whole by one thread, so the result does not depend on their number.

    Rows differ in cost, so they are cut into several `shares` for each thread.
    """
    arrays = [a.detach().contiguous().numpy() if isinstance(a, Tensor) else a for a in args]
    threads = min(torch.get_num_threads(), work // WORTH_A_THREAD, rows)
    if threads <= 1:
        compiled_kernel(0, rows, *arrays)
        return
    pieces = min(shares * threads, rows)
    waiting = iter(range(pieces))

    def drain() -> None:
        for piece in waiting:
            compiled_kernel(rows * piece // pieces, rows * (piece + 1) // pieces, *arrays)

    others = [_pool(os.getpid()).submit(drain) for _ in range(threads - 1)]
    drain()
    for other in others:
        other.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process: threads do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="gnnlib")
