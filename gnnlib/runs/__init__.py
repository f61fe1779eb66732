"""What a run is, where its record is kept, and how a grid of runs is trained."""
