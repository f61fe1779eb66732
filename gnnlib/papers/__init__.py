"""Each paper's recipe, grids and published numbers."""
