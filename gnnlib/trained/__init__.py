"""What training leaves for its user: the result of `fit`, a model that predicts, and its file."""
