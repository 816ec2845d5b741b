"""A picture of one small tree."""

from typing import TYPE_CHECKING

from sb3_boost.export.canvas import PLAIN, axes_or_new, light_colors
from sb3_boost.export.rules import Answer, Question, Reader

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Most leaves that a picture holds.
MAX_LEAVES = 64
# Inches per character and per row, at the font size used.
_CHARACTER = 0.085
_ROW = 0.42
_FONT_SIZE = 10


def plot_tree(reader: Reader, tree: int, ax: Axes | None) -> Axes:
    """Draw it from left to right, with a row for each leaf, so that long names never collide."""
    boxes: list[tuple[Question | Answer, int, float]] = []
    edges: list[tuple[int, float, float, str]] = []

    def place(outline: Question | Answer, depth: int) -> float:
        if isinstance(outline, Answer):
            row = float(sum(isinstance(box, Answer) for box, _, _ in boxes))
        else:
            yes = place(outline.yes, depth + 1)
            no = place(outline.no, depth + 1)
            row = (yes + no) / 2
            edges.extend([(depth, row, yes, "yes"), (depth, row, no, "no")])
        boxes.append((outline, depth, row))
        return row

    place(reader.outline(tree), 0)
    n_leaves = (len(boxes) + 1) // 2
    if n_leaves > MAX_LEAVES:
        raise ValueError(f"This tree has {n_leaves} leaves, and a picture holds {MAX_LEAVES}. Use rules(), or distill it.")
    lefts = [0.1]
    for column in range(max(depth for _, depth, _ in boxes) + 1):
        lefts.append(lefts[-1] + _CHARACTER * max(len(box.text) for box, depth, _ in boxes if depth == column) + 0.7)

    ax = axes_or_new(ax, (lefts[-1] - 0.4, _ROW * n_leaves + 0.2))
    colors = light_colors(reader.program.heads.sizes[0])
    for depth, row, child_row, label in edges:
        fork = lefts[depth + 1] - 0.5
        ax.plot([lefts[depth], fork, fork, lefts[depth + 1]], [row, row, child_row, child_row], color="0.55", linewidth=1)
        ax.text(fork + 0.05, child_row - 0.04, label, color="0.35", fontsize=_FONT_SIZE - 2, va="bottom")
    for box, depth, row in boxes:
        fill = "white" if isinstance(box, Question) else "0.9" if box.level is None else colors[box.level]
        frame = {"boxstyle": "round", "facecolor": fill, "edgecolor": "0.55"}
        ax.text(lefts[depth], row, box.text, bbox=frame, color="black", fontsize=_FONT_SIZE, va="center", **PLAIN)
    ax.set(xlim=(0, lefts[-1] - 0.5), ylim=(n_leaves - 0.5, -0.5))
    ax.set_axis_off()
    return ax
