"""The one training loop. For every metric it keeps the epoch at which that peaked on validation data."""

import ctypes
import math
import platform
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from gnnlib import metrics
from gnnlib.errors import DivergedError, InputError
from gnnlib.graph import Graph
from gnnlib.rebalancing import best_f1_threshold, best_threshold, class_loss
from gnnlib.sparse import Features, normalise_rows

FIRST_LOSSES = 5


@dataclass(frozen=True)
class Task:
    """`y`, `train`, `val` and `test` refer to nodes or to graphs, as `level` says."""

    x: Features
    graph: Graph
    y: Tensor
    n_classes: int
    train: Tensor
    val: Tensor
    test: Tensor
    level: str = "node"


class Snapshot(NamedTuple):
    """A model as it was after one epoch, on the CPU. It predicted the largest of its logits plus `offset`."""

    epoch: int
    weights: dict[str, Tensor]
    graph_state: dict[str, Tensor]
    offset: np.ndarray
    val_logits: np.ndarray


@dataclass
class Outcome:
    losses: list[float] = field(default_factory=list)
    selected: dict[str, dict[str, Any]] = field(default_factory=dict)
    logits: dict[str, np.ndarray] = field(default_factory=dict)
    seconds: float = 0.0
    snapshot: Snapshot | None = None


class Trainer:
    """A model being trained. `model` has the hooks of `models.base.Model`."""

    def __init__(
        self,
        model: Any,
        task: Task,
        settings: Mapping[str, Any],
        device: str = "cpu",
        keep_logits: bool = False,
        snapshot_by: str | None = None,
    ) -> None:
        if settings["threshold"] != "none" and task.n_classes != 2:
            raise InputError(
                f"threshold={settings['threshold']} needs two classes, and this task has {task.n_classes}."
            )
        self.model, self.task, self.settings, self.device = model.to(device), task, settings, device
        self.keep_logits, self.outcome, self.epochs_done = keep_logits, Outcome(), 0
        self.snapshot_by = snapshot_by
        self._best: dict[str, float] = {}
        self._batches: dict[str, list[tuple[Any, ...]]] = {}

        self.x = normalise_rows(task.x) if settings["normalise"] else task.x
        labels = task.y[task.train]
        counts = labels.bincount(minlength=task.n_classes)
        self.loss = class_loss(settings["loss"], counts.to(device))
        self.offset = (-settings["adjust"] * (counts.clamp(min=1) / counts.sum()).log()).numpy()
        if task.level == "node":
            self._whole = self.x.to(device), task.graph.to(device), task.train.to(device), labels.to(device)
            model.prepare(*self._whole, task.val.to(device))
            self._begun = self._whole[0]

        self.optimizer = (torch.optim.AdamW if settings["optimizer"] == "adamw" else torch.optim.Adam)(
            model.parameter_groups(),
            lr=settings["lr"],
            weight_decay=settings["weight_decay"],
            fused=all(p.is_floating_point() for p in model.parameters()),
        )
        self._parameters = list(model.parameters())
        self._peak_rates = [group["lr"] for group in self.optimizer.param_groups]

    def epoch(self) -> tuple[float, dict[str, float | None]]:
        """Train, evaluate, and keep what any selection rule needs. Returns the loss and validation scores."""
        loss = self._learn()
        self.epochs_done += 1
        if self.epochs_done <= FIRST_LOSSES:
            self.outcome.losses.append(loss)
        return loss, self._select()

    def _learn(self) -> float:
        for group, peak in zip(self.optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * rate_factor(self.settings, self.epochs_done)
        self.model.train()
        losses = []
        for batch in self._training_batches():
            for loss in self.model.losses(*batch, self.loss, self.epochs_done / self.settings["epochs"]):
                for parameter in self._parameters:  # as `zero_grad`, without its profiling hooks
                    parameter.grad = None
                loss.backward()
                self.optimizer.step()
                losses.append(loss.detach())
        mean = torch.stack(losses).mean().item()
        # Norms can keep an exploded model finite, but no model that is learning has a loss like this.
        if not math.isfinite(mean) or mean > 1e6 * max(1.0, *self.outcome.losses[:1] or [mean]):
            raise DivergedError(f"The loss reached {mean:.3g} in epoch {self.epochs_done + 1}. Lower lr.")
        return mean

    def _training_batches(self) -> Iterator[tuple[Any, Graph, Tensor, Tensor]]:
        if self.task.level == "node":
            yield self._begun, *self._whole[1:]
            return
        shuffled = self.task.train[torch.randperm(len(self.task.train))]
        for graphs in shuffled.split(self.settings["batch_size"]):
            rows = torch.arange(len(graphs), device=self.device)
            yield *self._batch(graphs), rows, self.task.y[graphs].to(self.device)

    def _batch(self, graphs: Tensor) -> tuple[Features, Graph]:
        batch, nodes = self.task.graph.select(graphs.numpy(), self.device)
        return self.x[nodes].to(self.device), batch

    def _select(self) -> dict[str, float | None]:
        task, y = self.task, self.task.y.numpy()
        self.model.eval()
        predict = self._predictor()
        val = predict("val") + self.offset
        offset = self.offset
        if self.settings["threshold"] == "validation":
            offset = offset - np.array([0, best_threshold(y[task.val.numpy()], val[:, 1] - val[:, 0])])
            val = predict("val") + offset
        on_val = tally(y[task.val.numpy()], val)
        found = metrics.scores(on_val)
        # An undefined score never improves, so its rule keeps the first epoch.
        scores = {name: -1.0 if s is None else s for name, s in found.items()}
        rules = metrics.METRICS if task.n_classes == 2 else metrics.METRICS[:3]
        improved = [name for name in rules if scores[name] > self._best.get(name, -math.inf)]
        if not improved:
            return found
        if self.settings["threshold"] == "macro-f1":  # this cut moves only after the epoch is chosen
            offset = offset - np.array([0, best_f1_threshold(y[task.val.numpy()], val[:, 1] - val[:, 0])])
            on_val = tally(y[task.val.numpy()], predict("val") + offset)
        notes = self.model.notes()
        result = {
            "epoch": self.epochs_done,
            "val": on_val,
            "test": tally(y[task.test.numpy()], predict("test") + offset),
        }
        for name in improved:
            self._best[name] = scores[name]
            self.outcome.selected[name] = result | ({"notes": notes} if notes else {})
            if self.keep_logits:
                self.outcome.logits[name] = predict("all") + offset
        if self.snapshot_by in improved:
            weights, state = _copied(self.model.state_dict()), _copied(self.model.graph_state())
            self.outcome.snapshot = Snapshot(self.epochs_done, weights, state, offset, predict("val"))
        return found

    def _predictor(self) -> Callable[[str], np.ndarray]:
        """The logits of `val`, `test` or `all`, computed when first asked for."""
        model = self.model
        if self.task.level == "node":
            x, graph = self._whole[:2]
            # This keeps its gradients, since the next training step goes on from it.
            self._begun = model.begin(x, graph)
            with torch.no_grad():
                model = model.predictor(self._begun, graph)
        return partial(self._part_logits, model, {})

    def _part_logits(
        self, model: Callable[..., Tensor], known: dict[str, np.ndarray], part: str
    ) -> np.ndarray:
        if part in known:
            return known[part]
        if part not in self._batches:
            rows = torch.arange(len(self.task.y)) if part == "all" else getattr(self.task, part)
            if self.task.level == "node":
                self._batches[part] = [(rows.to(self.device),)]
            else:
                self._batches[part] = [self._batch(some) for some in rows.split(self.settings["batch_size"])]
        # Test rows are read only when validation improves, which must not shift training's random draws.
        random_state = torch.get_rng_state()
        known[part] = np.concatenate([self._logits(model, batch) for batch in self._batches[part]])
        torch.set_rng_state(random_state)
        if part == "all":  # other batches round differently, and predictions must agree with the record
            for scored in ("val", "test"):
                known[part][getattr(self.task, scored).numpy()] = self._part_logits(model, known, scored)
        return known[part]

    def _logits(self, model: Callable[..., Tensor], inputs: tuple[Any, ...]) -> np.ndarray:
        with torch.no_grad():
            logits = model(*inputs).cpu().double().numpy()
        if logits.shape[1] != self.task.n_classes:
            raise InputError(f"The model gives {logits.shape[1]} logits for {self.task.n_classes} classes.")
        if not np.isfinite(logits).all():  # argmax would call a row of NaN class 0
            raise DivergedError(f"The logits are not finite after epoch {self.epochs_done}. Lower lr.")
        return logits


def train(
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
) -> Outcome:
    """One run. `stop_after` ends it early without changing its schedule.

    The outcome has a snapshot of the epoch that the metric `snapshot_by` selects, if one is named.
    `on_scores` is given each epoch's number, training loss and validation scores.
    """
    keep_freed_memory()
    torch.manual_seed(seed)
    model = make_model()
    torch.set_flush_denormal(True)  # decayed weights of unused features would otherwise slow every product
    try:
        start = time.perf_counter()
        trainer = Trainer(model, task, settings, device, keep_logits, snapshot_by)
        for epoch in range(min(stop_after or settings["epochs"], settings["epochs"])):
            loss, scores = trainer.epoch()
            if on_scores:
                on_scores(epoch + 1, loss, scores)
            if on_epoch:
                on_epoch(epoch + 1)
    finally:
        torch.set_flush_denormal(False)
    trainer.outcome.seconds = time.perf_counter() - start
    return trainer.outcome


def _copied(state: Mapping[str, Any]) -> dict[str, Tensor]:
    """Copies of the tensors. A user's module may also hold other objects, and lazy layers that never ran."""
    return {
        name: value.detach().to("cpu", copy=True)
        for name, value in state.items()
        if isinstance(value, Tensor) and not is_lazy(value)
    }


def rate_factor(settings: Mapping[str, Any], epoch: int) -> float:
    """The learning rate in this epoch, counted from 0, as a share of its peak."""
    warmup = round(settings["warmup"] * settings["epochs"])
    if epoch < warmup:
        return (epoch + 1) / warmup
    progress = (epoch - warmup) / (settings["epochs"] - warmup)
    return {"constant": 1.0, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}[
        settings["schedule"]
    ]


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it returns each one, and every epoch faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(-4, 0)  # M_MMAP_MAX
        set_option(-1, 2**31 - 1)  # M_TRIM_THRESHOLD


def tally(y: np.ndarray, logits: np.ndarray) -> dict[str, Any]:
    n_classes = logits.shape[1]
    return metrics.tally(
        y, logits.argmax(1), n_classes, logits[:, 1] - logits[:, 0] if n_classes == 2 else None
    )
