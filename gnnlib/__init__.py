"""An executable companion to the Gapformer and GNN Evaluation Pitfalls papers."""
