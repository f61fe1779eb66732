"""The memory estimate follows a model's settings, not its name."""

import pytest

from gnnlib.models.memory import Size, estimate_bytes
from gnnlib.models.registry import MODELS

STAR = Size(nodes=100_000, edges=199_998, features=8, stored_features=800_000, two_hop_pairs=10**10)
SAME_CLASS = [(a, b) for a in MODELS for b in MODELS if a != b and MODELS[a].path == MODELS[b].path]


@pytest.mark.parametrize(("name", "other"), SAME_CLASS)
def test_a_model_given_the_options_of_another_needs_as_much(name, other):
    options = MODELS[other].options
    assert estimate_bytes(MODELS[name], options, STAR) == estimate_bytes(MODELS[other], options, STAR)


@pytest.mark.parametrize(
    ("name", "settings", "fits"),
    [
        ("gapformer", {}, True),
        ("gapformer", {"scope": "local"}, False),
        ("gapformer", {"scope": "hybrid"}, False),
        ("gapformer-local", {}, False),
        ("gapformer-local", {"hops": 1}, True),
        ("gapformer-local", {"pooling": "none"}, True),
        ("san", {"full": True}, False),
        ("san-full", {"full": False}, True),
    ],
)
def test_on_a_large_star_only_what_is_linear_fits(name, settings, fits):
    assert (estimate_bytes(MODELS[name], MODELS[name].options | settings, STAR) < 16e9) == fits
