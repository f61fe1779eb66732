"""Benchmarks of our own: speed beside the same models written with PyG, and a task with distant labels."""
