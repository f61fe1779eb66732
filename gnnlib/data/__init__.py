"""Datasets: the catalog, downloads, readers, splits and the cache."""
