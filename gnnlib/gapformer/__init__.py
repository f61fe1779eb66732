"""Gapformer (Liu et al., 2023): a graph transformer for classifying nodes.

Attention among all n nodes costs n², and the authors argue that most of what it gathers is noise. So
Gapformer pools the keys and values into a few tokens, and a node attends to those and to its neighbours.
This "attention enhanced with graph pooling" (AGP) pools the whole graph (AGP-G, Eqs. 12 and 13), at a cost
linear in nodes and edges, or each node's k-hop neighbourhood (AGP-L, Eqs. 14 and 15), at a cost linear in
their summed sizes. The paper reports that pooling also raises accuracy; the README says what we found.

Read `layer` first: it is the attention in plain torch (Eqs. 4 to 9). The docstring of
`model.Gapformer` adds the block around it (Eqs. 10 and 11). The rest of `model`, and `pooling`, compute the
same on faster kernels, and add our own extensions: the hybrid, clusters, rings and constant tokens.
"""
