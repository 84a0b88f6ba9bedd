"""A tree of rules."""

import textwrap

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hetlab.plots import BLUE, GREY, ORANGE, STYLE, as_text


@mpl.rc_context(STYLE)
def tree(leaves: pd.DataFrame, heading: str, ax: Axes | None = None) -> Axes:
    """Draw a tree from left to right, given each leaf's ``path`` of rules, estimate and label."""
    branches = [("everyone", *path) for path in leaves["path"]]
    heights: dict[tuple[str, ...], list[int]] = {}
    for row, branch in enumerate(branches):
        for depth in range(1, len(branch) + 1):
            heights.setdefault(branch[:depth], []).append(row)
    words = {node: as_text(textwrap.fill(node[-1], 18)) for node in heights}
    # Each level is as wide as its longest rule. Lengths are in inches.
    widths = np.zeros(max(map(len, branches)) + 1)
    for node, text in words.items():
        widths[len(node)] = max(widths[len(node)], 0.5 + 0.075 * max(map(len, text.split("\n"))))
    edges, end = np.cumsum(widths), 0.4 + 0.075 * leaves["label"].str.find("\n").max()
    ax = ax or plt.subplots(figsize=(max(4, edges[-1] + end + 0.3), 0.9 + 0.55 * len(leaves)))[1]

    box = {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": GREY}
    for node, rows in heights.items():
        x, y = float(edges[len(node) - 1]), sum(rows) / len(rows)
        reach = float(edges[-1 if node in branches else len(node)])
        ax.plot([max(x, 0.2), reach], [y, y], color=GREY, linewidth=1)
        if len(node) > 1:
            ax.plot([x, x], [float(np.mean(heights[node[:-1]])), y], color=GREY, linewidth=1)
        ax.text(x + 0.18, y, words[node], va="center", fontsize=9.5, bbox=box)
    largest = leaves["estimate"].abs().max() or 1
    for row, (estimate, label) in enumerate(leaves[["estimate", "label"]].to_numpy()):
        strength = 0.08 + 0.42 * abs(estimate) / largest
        shade = 1 - strength * (1 - np.array(mpl.colors.to_rgb(BLUE if estimate > 0 else ORANGE)))
        ax.text(edges[-1], row, label, va="center", fontsize=9.5, bbox=box | {"facecolor": shade})
    ax.text(edges[-1] + end - 0.3, -0.55, as_text(heading), ha="right", va="bottom", fontsize=9.5)
    ax.set(xlim=(0.05, edges[-1] + end), ylim=(len(leaves) - 0.5, -1.3))
    ax.set_axis_off()
    return ax
