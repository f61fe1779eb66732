"""The options of a user's model, and her additions to the search."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
from runs_support import settings, stored_runs, train

import gnnlib
from gnnlib.errors import InputError
from gnnlib.papers.search import search_space


class Net(torch.nn.Linear):
    """It can learn only with `tau` at 2."""

    def __init__(
        self, d_in, d_out, hidden=8, tau=0, alpha=0.5, shift=1.0, norm="batch", sizes=None, k=1, K=1
    ):
        super().__init__(d_in, d_out)
        self.works = float(tau == 2)

    def forward(self, x, edge_index):
        return super().forward(x * self.works)


def candidates(model, trials, search=None, **fixed):
    return search_space(model, "demo", "node", trials, None, fixed, search)


@pytest.mark.parametrize(
    "given",
    [
        {"alpha": 2.0},
        {"shift": -1.0},
        {"tau": -3},
        {"tau": 0.5},
        {"hidden": 0},
        {"norm": "graph"},
        {"norm": None},
    ],
)
def test_our_ranges_and_choices_do_not_apply_to_her_options(given):
    assert given.items() <= settings(Net, **given).items()


def test_her_options_keep_their_types_and_their_case():
    found = settings(Net, hidden="16", alpha=2, sizes=(np.int64(1), 2), k=2, K=3)
    assert (
        json.dumps([found[name] for name in ("hidden", "alpha", "sizes", "k", "K")])
        == "[16, 2.0, [1, 2], 2, 3]"
    )


@pytest.mark.parametrize(
    ("model", "given"),
    [
        (Net, {"lr": -1.0}),
        (Net, {"alpha": "much"}),
        (Net, {"alpha": float("nan")}),
        (Net, {"sizes": torch.tanh}),
        ("gcnii", {"alpha": 2.0}),
    ],
)
def test_training_settings_our_models_and_types_are_still_checked(model, given):
    with pytest.raises(InputError, match=f"{next(iter(given))} must be"):
        settings(model, **given)


def test_her_values_join_the_same_draws_and_are_tried_equally_often():
    search = {"alpha": np.array([2.0, -1.0, 5.0]), "norm": ["graph", None]}
    hers, plain = candidates(Net, 7, search), candidates(Net, 7)
    assert len(hers) == len(candidates("gcn", 7)) == 7 and hers[0] == plain[0]
    assert Counter(each["alpha"] for each in hers[1:]) == {2.0: 2, -1.0: 2, 5.0: 2}
    assert Counter(each["norm"] for each in hers[1:]) == {"graph": 3, None: 3}
    assert [each | {"alpha": 0.5, "norm": "batch"} for each in hers] == list(plain)
    assert candidates(Net, 20, search)[:7] == hers


def test_her_values_replace_ours():
    drawn = candidates("gcn", 9, {"LR": [0.3], "dropout": [0.1], "stem": [False]})[1:]
    assert {(each["lr"], each["input_dropout"], each["stem"]) for each in drawn} == {(0.3, 0.1, False)}


@pytest.mark.parametrize(
    ("model", "trials", "search", "message"),
    [
        (Net, 1, {"tau": [1, 2]}, "add tune=N"),
        (Net, 4, {"taus": [1, 2]}, "Did you mean 'tau'"),
        (Net, 4, {"tau": []}, "needs a list"),
        (Net, 4, {"tau": 2}, "needs a list"),
        (Net, 4, {"norm": "graph"}, "needs a list"),
        (Net, 4, ["tau"], "search maps"),
        (Net, 4, {"epochs": [1, 2]}, "both set and searched"),
        ("gcn", 4, {"dropout": [0.1, 1.5]}, "below 1"),
        ("gat", 4, {"heads": [7]}, "multiple of heads"),
    ],
)
def test_a_bad_search_is_refused(model, trials, search, message):
    with pytest.raises(InputError, match=message):
        candidates(model, trials, search, epochs=5)


def test_fit_and_the_command_find_the_value_that_works_with_the_same_runs(tmp_path):
    fit = gnnlib.fit(Net, "demo", runs=1, epochs=6, tune=3, search={"tau": [-1, 2]}, store=tmp_path)
    assert fit.settings["tau"] == 2 and len(stored_runs(tmp_path)) == 3
    words = ("--runs", 1, "--tune", 3, "--json", "--search")
    done = train(tmp_path, *words, "tau=-1,2", model=fit.model)
    assert json.loads(done.stdout)["settings"] == fit.settings and len(stored_runs(tmp_path)) == 3
    assert train(tmp_path, *words, "tau", model=fit.model).exit_code == 2
