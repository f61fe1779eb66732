"""A model that lets a test stop a grid at a known point, and see which process started which run."""

import os
import time
from pathlib import Path

import torch

FIRST_HELD = 3


class Gated(torch.nn.Linear):
    def __init__(self, d_in, d_out):
        super().__init__(d_in, d_out)
        gate, seed = Path(os.environ["GATE"]), torch.initial_seed()
        (gate / f"start-{seed}-{os.getpid()}-{time.time_ns()}").touch()
        while seed >= FIRST_HELD and (gate / "closed").exists():
            time.sleep(0.02)

    def forward(self, x, edge_index):
        return super().forward(torch.nn.functional.dropout(x, 0.2, self.training))
