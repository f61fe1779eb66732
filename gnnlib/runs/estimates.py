"""Estimates of how long a run will take, from the times of similar runs in a store."""

import math
from itertools import chain, product
from statistics import median

from gnnlib.data.catalog import DATASETS
from gnnlib.models.architectures import as_built
from gnnlib.models.registry import Settings
from gnnlib.runs.spec import Run
from gnnlib.runs.store import Store
from gnnlib.runs.survey import stored_statistics


class Timings:
    """Estimates a run's time from the same model's records on its dataset, or on the one nearest in size."""

    def __init__(self, stores: list[Store], device: str = "cpu") -> None:
        self.stores, self.device = stores, device.partition(":")[0]
        self._rates: dict[tuple[str, str], float | None] = {}

    def seconds(self, run: Run) -> float | None:
        pair = run.model.name, run.data.name
        if pair not in self._rates:
            self._rates[pair] = self._rate(*pair)
        rate = self._rates[pair]
        return None if rate is None else rate * _work(run.settings)

    def _rate(self, model: str, dataset: str) -> float | None:
        size = self._size(dataset)
        ratios = {name: size / other for name in DATASETS if size and (other := self._size(name))}
        ratios[dataset] = 1.0
        nearest = sorted(ratios, key=lambda name: (abs(math.log(ratios[name])), name != dataset))
        for any_device, name, store in product((False, True), nearest, self.stores):
            rates = [
                record["seconds"] / _work(record["settings"])
                for record in chain.from_iterable(store.find(name, model).values())
                if "seconds" in record and (any_device or record["provenance"].get("device") == self.device)
            ]
            if rates:
                return median(rates) * ratios[name]
        return None

    def _size(self, dataset: str) -> float | None:
        for store in self.stores if dataset in DATASETS else ():
            record = stored_statistics(store, dataset)
            if record and record["state"] == "done":
                size = record["values"]["size"]
                return size["nodes"] + size["edges"] / 10  # a node costs about as much as ten edges
        return None


def _work(settings: Settings) -> float:
    sizes = [as_built(settings).get(name) for name in ("epochs", "hidden", "layers")]
    return math.prod(max(size, 1) for size in sizes if isinstance(size, int))
