"""Two notebooks of release 0.1.0 reach into Gapformer's layers and assert on their values. They still run."""

import shutil
import subprocess
from pathlib import Path

import matplotlib
import nbformat
import pytest
import torch


@pytest.mark.parametrize("name", ["fig2_architecture", "fig3_global_and_local"])
def test_a_released_notebook_runs_on_todays_package(name):
    command = ["git", "-C", Path(__file__).parent, "show", f"e8bb7a6:notebooks/gapformer/{name}.ipynb"]
    if not shutil.which("git") or (shown := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip("The git history here does not reach the release.")
    namespace = {"dry_run": True}  # so that no figure is saved
    # The notebooks set a plotting style and may switch gradients off. Both are restored on leaving.
    with matplotlib.rc_context(), torch.enable_grad():
        for cell in nbformat.reads(shown.stdout.decode(), 4).cells:
            if cell.cell_type == "code":
                exec(cell.source, namespace)
    assert namespace["nb"].values["dry_run"]
