"""A small constructed graph with a long tail of classes. It needs no download and is no benchmark."""

import numpy as np

from gnnlib.data.dataset import Dataset, from_arrays

KEPT = (20, 180, 30, 180, 15, 45, 15, 70, 15, 130)  # images of each digit
NEIGHBOURS = 4


def make_demo() -> Dataset:
    """A node is a handwritten digit. Its features see the top of the image, and its edges the bottom.

    Either view is ambiguous, so a model gains by guessing the common digits.
    """
    from sklearn.datasets import load_digits

    digits = load_digits()
    kept = np.sort(np.concatenate([np.flatnonzero(digits.target == d)[:n] for d, n in enumerate(KEPT)]))
    images = digits.images[kept].astype(np.int64)  # integers, so that every machine finds the same neighbours
    top, bottom = images[:, :3].reshape(len(kept), -1), images[:, 6:].reshape(len(kept), -1)
    lengths = np.square(bottom).sum(axis=1)
    distances = lengths[:, None] + lengths - 2 * bottom @ bottom.T
    np.fill_diagonal(distances, distances.max() + 1)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :NEIGHBOURS]
    edges = np.stack([nearest.ravel(), np.arange(len(kept)).repeat(NEIGHBOURS)])
    return from_arrays("demo", top / 16, np.unique(np.c_[edges, edges[::-1]], axis=1), digits.target[kept])
