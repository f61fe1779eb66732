"""Gapformer's three diagrams: receptive fields, the layer, and the two scopes of pooling."""

from collections.abc import Collection, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch, Rectangle

from gnnlib.report.style import BLACK, BLUE, GREEN, GREY, ORANGE, RED, SKY

Point = tuple[float, float]

# A graph of twelve nodes to draw and to compute on. Node 0 asks; nodes 10 and 11 are another component.
POSITIONS = np.array([
    (1.0, 1.0), (0.1, 1.6), (0.2, 0.3), (1.9, 1.5), (1.8, 0.3), (1.2, 2.3),
    (2.8, 2.1), (2.8, 0.8), (3.7, 1.5), (3.6, 2.5), (3.1, -0.1), (3.9, 0.4),
])  # fmt: skip
EDGES = np.array(
    [(0, 1), (0, 2), (0, 3), (1, 2), (2, 4), (3, 5), (3, 6), (4, 7), (6, 8), (7, 8), (6, 9), (10, 11)]
)


def example_adjacency() -> np.ndarray:
    """The example graph as a symmetric matrix of booleans, without self-loops."""
    adjacency = np.zeros((len(POSITIONS), len(POSITIONS)), bool)
    adjacency[EDGES[:, 0], EDGES[:, 1]] = True
    return adjacency | adjacency.T


def draw_field(field: Collection[int], colour: str, *, ax: Axes, size: float = 55) -> Axes:
    """The example graph, with node 0 in black and the nodes of `field` in `colour`."""
    for edge in EDGES:
        ax.plot(*POSITIONS[edge].T, color="0.7", linewidth=0.9, zorder=1)
    colour = GREY if colour == BLACK else colour
    colours = [BLACK, *(colour if node in field else "white" for node in range(1, len(POSITIONS)))]
    x, y = POSITIONS.T
    ax.scatter(x, y, s=size, c=colours, edgecolors="0.3", linewidths=0.7, zorder=3, clip_on=False)
    ax.set_aspect("equal")
    ax.set_axis_off()
    return ax


def draw_pooling(pooled: Collection[int], colour: str, label: str, *, ax: Axes) -> Axes:
    """The nodes `pooled` feed one pooling node, and node 0 attends to that."""
    draw_field(pooled, colour, ax=ax, size=170)
    for node, (x, y) in enumerate(POSITIONS):
        ink = "white" if node == 0 else BLACK
        ax.text(x, y, str(node) if node else "$a$", ha="center", va="center_baseline", size=7, color=ink)
    for node in pooled:
        ax.plot(*np.transpose([POSITIONS[node], (2.0, 3.25)]), color=colour, lw=0.7, ls=":", zorder=0)
    _box(ax, (2.0, 3.5), label, colour, size=(2.7, 0.5))
    attention = FancyArrowPatch(
        (1.0, 1.0), (0.62, 3.5), connectionstyle="arc3,rad=-0.45", arrowstyle="-|>", mutation_scale=10,
        shrinkA=8, color=BLACK, linewidth=1.3,
    )  # fmt: skip
    ax.add_patch(attention)
    ax.text(0.08, 2.75, "$q_a$ attends\n(Eq. 7)", ha="right", va="center", size=8)
    ax.set(xlim=(-1.0, 4.2), ylim=(-0.4, 3.9))
    return ax


def draw_layer(*, pooled: bool, ax: Axes) -> Axes:
    """One layer from bottom to top: Gapformer's if `pooled`, or else a vanilla Transformer's."""
    ax.add_patch(Rectangle((-2.75, 0.85), 5.5, 4.6, facecolor="0.97", edgecolor="0.8", zorder=0))
    ax.text(0, 0, "$H$   ($n \\times d$)", ha="center", va="center")
    for x, name in ((-1.8, "Q"), (0, "K"), (1.8, "V")):
        _arrow(ax, [(0, 0.25), (0, 0.6), (x, 0.6), (x, 1.1)])
        _box(ax, (x, 1.4), f"${name} = HW^{name}$", SKY, size=(1.5, 0.6))
    if pooled:
        _pooled_attention(ax)
    else:
        for x in (-1.8, 0, 1.8):
            _arrow(ax, [(x, 1.7), (x, 3.2)])
        _box(ax, (0, 3.7), "Attention to all nodes (Eq. 3)\n$n \\times n$ scores", GREY, size=(5.1, 1.0))
        _arrow(ax, [(0, 4.2), (0, 5.7)])

    # Eqs. 10 and 11 normalise inside the residual connection. The vanilla layer normalises after it.
    steps = ["LayerNorm", "+", "Feed-forward", "LayerNorm", "+"]
    if not pooled:
        steps = ["+", "LayerNorm", "Feed-forward", "+", "LayerNorm"]
    heights = 5.95 + 0.87 * np.arange(len(steps))
    for step, y in zip(steps, heights, strict=True):
        colour, width = {"+": (BLACK, 0.5), "LayerNorm": (ORANGE, 2.2), "Feed-forward": (BLUE, 2.2)}[step]
        _box(ax, (0, y), step, colour, size=(width, 0.5))
        _arrow(ax, [(0, y + 0.25), (0, y + 0.62)])
    first, second = heights[[step == "+" for step in steps]]
    _arrow(ax, [(0, 0.4), (3.05, 0.4), (3.05, first), (0.25, first)])
    _arrow(ax, [(0, heights[1] + 0.36), (-1.7, heights[1] + 0.36), (-1.7, second), (-0.25, second)])
    if pooled:
        for y, equation in ((first + 0.25, "Eq. 10"), (second, "Eq. 11")):
            ax.text(2.1, y, equation, ha="center", va="center", size=7.5, color="0.3")
    ax.text(0, heights[-1] + 0.9, "next layer", ha="center", va="center")
    ax.set(xlim=(-3.1, 3.3), ylim=(-0.3, heights[-1] + 1.2))
    ax.set_axis_off()
    return ax


def _pooled_attention(ax: Axes) -> None:
    _box(ax, (1.5, 2.65), "Pooling, $n \\to n'$\n(Eqs. 5, 6)", RED, size=(2.1, 0.8))
    _box(ax, (-1.4, 3.9), "To neighbours (Eq. 8)\n$|E|$ scores", GREEN, size=(2.5, 0.8))
    _box(ax, (1.35, 3.9), "To pooled nodes (Eq. 7)\n$n \\times n'$ scores", RED, size=(2.6, 0.8))
    # Q, K and V all reach the neighbours' branch. Only K and V are pooled on the way to the other.
    _arrow(ax, [(-2.2, 1.7), (-2.2, 3.5)])
    _arrow(ax, [(-2.2, 3.15), (0.25, 3.15), (0.25, 3.5)])
    _arrow(ax, [(-0.3, 1.7), (-0.3, 2.0), (-1.4, 2.0), (-1.4, 3.5)], colour=GREEN)
    _arrow(ax, [(1.3, 1.7), (1.3, 1.85), (0.1, 1.85), (0.1, 2.4), (-0.6, 2.4), (-0.6, 3.5)], colour=GREEN)
    _arrow(ax, [(0.6, 1.7), (0.6, 2.25)], colour=RED)
    _arrow(ax, [(2.0, 1.7), (2.0, 2.25)], colour=RED)
    _arrow(ax, [(1.5, 3.05), (1.5, 3.5)], colour=RED)
    _box(ax, (0, 4.95), "$h + \\beta z$  (Eq. 9)", BLACK, size=(2.0, 0.55))
    for x, name in ((-1.6, "$z$"), (1.6, "$h$")):
        _arrow(ax, [(x, 4.3), (x, 4.95), (np.sign(x), 4.95)])
        ax.text(1.13 * x, 4.62, name, ha="center", va="center")
    _arrow(ax, [(0, 5.22), (0, 5.7)])


def _box(ax: Axes, centre: Point, text: str, colour: str, *, size: Point) -> None:
    corner = (centre[0] - size[0] / 2, centre[1] - size[1] / 2)
    fill = "white" if colour == BLACK else 0.2 * np.array(to_rgba(colour)) + 0.8
    shape = "round,pad=0,rounding_size=0.1"
    ax.add_patch(FancyBboxPatch(corner, *size, boxstyle=shape, fc=fill, ec=colour, lw=0.9, zorder=2))
    ax.text(*centre, text, ha="center", va="center", size=8, zorder=4)


def _arrow(ax: Axes, points: Sequence[Point], colour: str = "0.25") -> None:
    ax.plot(*np.transpose(points[:-1]), color=colour, linewidth=0.9, zorder=1)
    head = FancyArrowPatch(*points[-2:], arrowstyle="-|>", mutation_scale=7, shrinkA=0, shrinkB=0, zorder=1)
    head.set(color=colour, linewidth=0.9)
    ax.add_patch(head)
