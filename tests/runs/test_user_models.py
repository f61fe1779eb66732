"""A user's own model: in a notebook cell, in a file, and in the manual."""

import functools
import json
import os
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch
from runs_support import cell, gnnlib, stored_runs, train
from torch_geometric.data import Data

import gnnlib as library
from gnnlib.api import TrainingError
from gnnlib.errors import InputError
from gnnlib.runs.collect import collect
from gnnlib.runs.fingerprint import fingerprint
from gnnlib.runs.identity import identify

SOURCE = """
import torch

CALLS = []
SCALE = 2.0
SIZES = {"inner": 8}

def squash(x):
    return x.relu() * SCALE

class Block(torch.nn.Module):
    def forward(self, x):
        CALLS.append(len(x))
        return squash(x) + 1

class Net(torch.nn.Module):
    def __init__(self, d_in, d_out, width=None, dropout=0, act=torch.tanh):
        super().__init__()
        print("built")
        width = width or SIZES["inner"]
        self.first, self.last = torch.nn.Linear(d_in, width), torch.nn.Linear(width, d_out)
        self.block = Block()

    def forward(self, x, edge_index):
        return self.last(self.block(self.first(x)))
"""


def in_a_cell(source):
    """Like a notebook cell, this leaves no source file."""
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace["Net"]


def test_the_manuals_ten_lines_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "your-model.md").read_text()
    ten_lines, for_graphs, compared, in_a_table = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len([line for line in ten_lines.splitlines() if line]) <= 10
    monkeypatch.chdir(tmp_path)
    notebook = ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)
    exec(ten_lines, vars(notebook))
    assert notebook.result.mean["accuracy"] > 0.6 and len(stored_runs(tmp_path / "gnnlib-runs")) == 3

    exec(compared, vars(notebook))
    assert len(notebook.table.differences) == 1 and r"\textbf" in notebook.latex

    exec(for_graphs, vars(notebook))
    shared = {"edge_index": torch.tensor([[0], [1]]), "edge_attr": torch.ones(1, 3)}
    graphs = [Data(x=torch.full((2, 1), i / 30), y=i % 3, **shared) for i in range(30)]
    assert not library.fit(notebook.Molecules, graphs, runs=1, epochs=2).failures

    exec(in_a_table, vars(notebook))
    checksums = notebook.results.runs.groupby("model")["split_checksum"].apply(frozenset)
    assert len(checksums) == 2 and checksums.nunique() == 1


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("self.last(self.block(", "self.last(-self.block("),
        ("+ 1", "+ 2"),
        ("x.relu()", "x.sigmoid()"),
        ("SCALE = 2.0", "SCALE = 3.0"),
        ('"inner": 8', '"inner": 9'),
        ("torch.tanh", "torch.sin"),
    ],
)
def test_an_edit_to_the_class_or_to_what_it_uses_is_a_new_revision(before, after):
    assert identify(in_a_cell(SOURCE)).revision != identify(in_a_cell(SOURCE.replace(before, after))).revision


@pytest.mark.parametrize("edited", ["x[:, :16]", "x[:, 8:]", "x[:8, :]", "x[:, :8:2]"])
def test_an_edit_to_a_slice_is_a_new_revision(edited):
    first, second = (SOURCE.replace("self.first(x)", f"self.first({part})") for part in ("x[:, :8]", edited))
    assert identify(in_a_cell(first)).revision != identify(in_a_cell(second)).revision


def test_a_slice_that_is_a_compiled_constant_counts_on_any_python():
    def revision(stop):
        net = in_a_cell(SOURCE)
        code = net.forward.__code__
        net.forward.__code__ = code.replace(co_consts=(*code.co_consts, (slice(None), slice(stop))))
        return identify(net).revision

    assert revision(8) == revision(8) != revision(16)


def test_moving_a_class_with_annotations_leaves_the_revision_alone():
    source = SOURCE.replace("class Net(torch.nn.Module):", "class Net(torch.nn.Module):\n    width: int = 8")
    assert identify(in_a_cell(source)).revision == identify(in_a_cell("\n\n" + source)).revision


def test_comments_unrelated_code_and_training_leave_the_revision_alone(tmp_path):
    net = in_a_cell(SOURCE)
    revision = identify(net).revision
    library.fit(net, "demo", runs=1, epochs=2, store=tmp_path)
    moved = in_a_cell("OTHER = 1\n\n" + SOURCE.replace("    def forward", "    # a note\n\n    def forward"))
    assert identify(net).revision == identify(moved).revision == revision


def test_building_a_pyg_layer_leaves_the_revision_alone(tmp_path, monkeypatch):
    (tmp_path / "my_layers.py").write_text("""
from torch_geometric.nn import MessagePassing

class Net(MessagePassing):
    def __init__(self, d_in, d_out):
        super().__init__()

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)
""")
    monkeypatch.syspath_prepend(tmp_path)
    spec = identify("my_layers:Net")
    spec.module(2, 2)(torch.ones(2, 2), torch.tensor([[0], [1]]))
    assert identify("my_layers:Net").revision == spec.revision


def test_editing_a_class_makes_its_records_stale_and_undoing_that_restores_them(tmp_path):
    def state(source, **options):
        results = collect([cell(in_a_cell(source), runs=1)], store=tmp_path, jobs=1, **options)
        return results.cells["state"][0]

    edited = SOURCE.replace("+ 1", "+ 2")
    assert [state(SOURCE, train=True), state(edited), state(edited, train=True)] == ["done", "stale", "done"]
    assert state(SOURCE) == "done"


def test_a_file_in_the_current_folder_trains_and_its_keywords_are_options(tmp_path, monkeypatch):
    (tmp_path / "my_model.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    done = train("store", "--runs", 1, "--set", "width=4", "--json", model="my_model:Net")
    settings = json.loads(done.stdout)["settings"]
    assert (settings["width"], settings["dropout"]) == (4, 0.5) and "built" in done.stderr
    assert train("store", "--set", "depth=4", model="my_model:Net").exit_code == 2
    assert gnnlib("verify", "--store", "store").exit_code == 0


def test_an_instance_or_a_wrong_output_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="an instance of Net"):
        library.fit(in_a_cell(SOURCE)(2, 2), "demo", store=tmp_path)
    flat = in_a_cell(SOURCE.replace("self.first(x)))", "self.first(x))).sum(1)"))
    with pytest.raises(InputError, match="logits"):
        library.fit(flat, "demo", epochs=2, store=tmp_path)


def test_an_error_in_the_model_comes_with_its_traceback(tmp_path):
    with pytest.raises(TrainingError, match="NameError") as caught:
        library.fit(in_a_cell(SOURCE.replace("squash(x) +", "squish(x) +")), "demo", epochs=2, store=tmp_path)
    assert "in forward" in caught.value.__notes__[0]


def test_a_cells_class_and_a_graph_in_memory_reach_workers_and_a_run_that_kills_them_fails_alone(tmp_path):
    fatal = f"torch.initial_seed() == 1 and os.getpid() != {os.getpid()} and os._exit(9)"
    net = in_a_cell("import os\n" + SOURCE.replace('print("built")', fatal))
    data = library.load_dataset("demo").to_pyg()
    apart, here = (library.fit(net, data, epochs=3, jobs=jobs, store=tmp_path / str(jobs)) for jobs in (2, 1))
    assert list(apart.runs["state"]) == ["done", "failed", "done"] and "died twice" in apart.failures[0]
    assert apart.runs.loc[[0, 2], "test_macro_f1"].equals(here.runs.loc[[0, 2], "test_macro_f1"])


def test_a_cached_property_counts_in_the_fingerprint():
    def model_with(scale):
        class Net(torch.nn.Linear):
            @functools.cached_property
            def factor(self):
                return scale

        return Net

    assert fingerprint(model_with(1)) == fingerprint(model_with(1)) != fingerprint(model_with(2))
