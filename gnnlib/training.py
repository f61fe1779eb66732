"""The one training loop. An epoch is a step, an evaluation, and an update of the best epochs so far.

No run stops early. For every metric it keeps the test scores of the epoch at which that metric peaked on
validation data, so a table may choose its metric afterwards. Of equal epochs the first counts by default.

Start at `Trainer.epoch`. The papers differ only in their settings, which are in `papers/recipes.py`.
"""

import ctypes
import math
import platform
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnlib.batches import Batch, GraphBatches, Task, WholeGraph
from gnnlib.draws import Draws
from gnnlib.errors import DivergedError, InputError
from gnnlib.rebalancing import class_loss
from gnnlib.scaling import fit_scaling, scaled
from gnnlib.selection import BestEpochs, Logits, Snapshot
from gnnlib.sparse import normalise_rows

FIRST_LOSSES = 5  # a record keeps these, and `gnnlib verify` compares them


@dataclass
class Outcome:
    """A finished run. `selected` and `logits` are by the metric that chose the epoch."""

    losses: list[float]  # of the first epochs
    selected: dict[str, dict[str, Any]]
    logits: dict[str, np.ndarray]
    seconds: float
    snapshot: Snapshot | None


class Trainer:
    """One run. `make_model` builds a module with the hooks of `models.base.Model`, once the seed is set.

    Args:
        stop_after: Ends the run after this many epochs, without changing its schedule.
        keep_logits, snapshot_by: What `BestEpochs` keeps beside the tallies.
        on_epoch: Is given each epoch's number, from 1.
        on_scores: Is given that number, the training loss and the validation scores.
    """

    def __init__(
        self,
        make_model: Callable[[], Any],
        task: Task,
        settings: Mapping[str, Any],
        *,
        seed: int,
        device: str = "cpu",
        stop_after: int | None = None,
        keep_logits: bool = False,
        snapshot_by: str | None = None,
        on_epoch: Callable[[int], None] | None = None,
        on_scores: Callable[[int, float, dict[str, float | None]], None] | None = None,
    ) -> None:
        labels = {part: task.y[task.rows(part)].numpy() for part in ("train", "val", "test")}
        self.best = BestEpochs(labels, task.n_classes, settings, keep_logits, snapshot_by)
        self.task, self.settings, self.device = task, settings, torch.device(device)
        self.on_epoch, self.on_scores = on_epoch, on_scores
        self.epochs, self.epochs_done = min(stop_after or settings["epochs"], settings["epochs"]), 0
        self.losses: list[float] = []

        torch.manual_seed(seed)
        self.model, self.draws = make_model().to(device), Draws()  # the source of a step's random numbers
        self.started = time.perf_counter()
        if settings["feature_scaling"] == "quantile":
            task = replace(task, x=scaled(task.x, fit_scaling(task.x)))
        if settings["normalise"]:
            task = replace(task, x=normalise_rows(task.x))
        self.data: WholeGraph | GraphBatches
        if task.level == "node" or self.model.reads_all_graphs:
            self.data = WholeGraph(task, self.model, device)
        else:
            self.data = GraphBatches(task, settings["batch_size"], device)
        counts = task.y[task.train].bincount(minlength=task.n_classes)
        self.criterion = class_loss(settings["loss"], counts.to(device))
        self.optimizer = (torch.optim.AdamW if settings["optimizer"] == "adamw" else torch.optim.Adam)(
            self.model.parameter_groups(),
            lr=settings["lr"],
            weight_decay=settings["weight_decay"],
            fused=all(p.is_floating_point() for p in self.model.parameters()),
        )

    def run(self) -> Outcome:
        keep_freed_memory()
        torch.set_flush_denormal(True)  # decayed weights of unused features would slow every product
        try:
            while self.epochs_done < self.epochs:
                self.epoch()
        finally:
            torch.set_flush_denormal(False)
        return self.outcome(time.perf_counter() - self.started)

    def epoch(self) -> None:
        loss = self.step(self.data.training(self.draws), self.draws, self.rate(self.epochs_done))
        logits = self.predict()
        self.record(loss.item(), logits)

    def step(self, batches: Iterable[Batch], draws: Draws, rate: float | Tensor) -> Tensor:
        """Learn from each batch, and return the mean loss. Nothing here waits for the device."""
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.model.train()
        losses = []
        with draws:
            for batch in batches:
                loss = self.model.loss(batch, self.criterion, self.epochs_done / self.settings["epochs"])
                self.optimizer.zero_grad()
                loss.backward()
                self.optimizer.step()
                losses.append(loss.detach())
        return torch.stack(losses).mean()

    def predict(self) -> Logits:
        """The model's logits now. A part is computed when it is first read, as test rows seldom are."""
        return partial(self._part_logits, self.data.predictor(self.model.eval()), {})

    def record(self, loss: float, logits: Logits) -> None:
        """Count an epoch, unless it has diverged, and offer it to every metric."""
        self.epochs_done += 1
        if self.epochs_done <= FIRST_LOSSES:
            self.losses.append(loss)
        # Norms can keep an exploded model finite, but no model that is learning has a loss like this.
        if not math.isfinite(loss) or loss > 1e6 * max(1.0, self.losses[0]):
            raise DivergedError(f"The loss reached {loss:.3g} in epoch {self.epochs_done}. Lower lr.")
        scores = self.best.update(self.epochs_done, logits, self.model)
        if self.on_scores:
            self.on_scores(self.epochs_done, loss, scores)
        if self.on_epoch:
            self.on_epoch(self.epochs_done)

    def rate(self, epoch: int) -> float:
        return self.settings["lr"] * rate_factor(self.settings, epoch)

    def outcome(self, seconds: float) -> Outcome:
        return Outcome(self.losses, self.best.selected, self.best.logits, seconds, self.best.snapshot)

    def checked(self, logits: Tensor) -> np.ndarray:
        """`logits` as they are scored: in float64 on the host, finite, and one for each class."""
        values = logits.cpu().double().numpy()
        if values.shape[1] != self.task.n_classes:
            raise InputError(f"The model gives {values.shape[1]} logits for {self.task.n_classes} classes.")
        if not np.isfinite(values).all():  # argmax would call a row of NaN class 0
            raise DivergedError(f"The logits are not finite after epoch {self.epochs_done}. Lower lr.")
        return values

    def _part_logits(
        self, predict: Callable[[str], Tensor], known: dict[str, np.ndarray], part: str
    ) -> np.ndarray:
        if part not in known:
            # Test rows are read only when validation improves, which must not shift training's draws.
            random_state = torch.get_rng_state()
            with torch.no_grad():
                known[part] = self.checked(predict(part))
            torch.set_rng_state(random_state)
            if part == "all":  # other batches round differently, and predictions must agree with the record
                for scored in ("val", "test"):
                    known[part][self.task.rows(scored).numpy()] = self._part_logits(predict, known, scored)
        return known[part]


def train(make_model: Callable[[], Any], task: Task, settings: Mapping[str, Any], **options: Any) -> Outcome:
    """One run, epoch by epoch. `options` are those of `Trainer`."""
    return Trainer(make_model, task, settings, **options).run()


def rate_factor(settings: Mapping[str, Any], epoch: int) -> float:
    """The learning rate in this epoch, counted from 0, as a share of its peak."""
    warmup = round(settings["warmup"] * settings["epochs"])
    if epoch < warmup:
        return (epoch + 1) / warmup
    progress = (epoch - warmup) / (settings["epochs"] - warmup)
    factors = {"constant": 1.0, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}
    return factors[settings["schedule"]]


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it returns each one, and every epoch faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(-4, 0)  # M_MMAP_MAX
        set_option(-1, 2**31 - 1)  # M_TRIM_THRESHOLD
