"""The speed benchmark: gnnlib beside the same models written with PyG."""
