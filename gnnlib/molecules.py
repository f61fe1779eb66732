"""How many values each of OGB's integer atom and bond features can take. gnnlib stores them one-hot."""

ATOM_WIDTHS = (119, 5, 12, 12, 10, 6, 6, 2, 2)
BOND_WIDTHS = (5, 6, 2)
