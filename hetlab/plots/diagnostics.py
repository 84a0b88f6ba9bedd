"""What lies behind an estimate: distribution functions, balance, and Markov chains."""

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hetlab.plots import BLUE, COLOURS, GREEN, GREY, ORANGE, RED, STYLE, as_text


@mpl.rc_context(STYLE)
def distributions(functions: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw a distribution function for each column, at the outcomes in the index."""
    ax = ax or plt.subplots()[1]
    styles = {"control": (BLUE, "-"), "treated": (ORANGE, "-"), "counterfactual": (GREEN, "--")}
    # A few extreme outcomes would squeeze all the rest into one upright line.
    first = max(0, np.argmax(functions.max(axis=1).to_numpy() >= 0.005) - 1)
    last = np.argmax(functions.min(axis=1).to_numpy() >= 0.99)
    for name, heights in functions.iloc[first : last + 1].items():
        colour, line = styles[str(name)]
        x, y = np.r_[heights.index[0], heights.index], np.r_[0, heights]
        ax.step(x, y, where="post", color=colour, linestyle=line, label=name)
    ax.set(xlabel=as_text(functions.index.name), ylabel="Share at or below", ylim=(0, 1.02))
    ax.legend(loc="lower right")
    return ax


@mpl.rc_context(STYLE)
def balance(differences: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw standardized differences: a row for each covariate, a marker for each column."""
    ax = ax or plt.subplots(figsize=(7, min(20, 1.4 + 0.28 * len(differences))))[1]
    rows = np.arange(len(differences))
    ax.axvspan(-0.1, 0.1, color=GREY, alpha=0.14, linewidth=0)
    ax.axvline(0, color=GREY, linewidth=1)
    for (name, values), style in zip(differences.items(), [(RED, "x"), (BLUE, "o")], strict=True):
        ax.plot(values, rows, style[1], color=style[0], label=str(name))
    ax.set_yticks(rows, [as_text(name) for name in differences.index])
    ax.set(ylim=(len(rows) - 0.4, -0.6), xlabel="Treated less control mean, in standard deviations")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return ax


@mpl.rc_context(STYLE)
def traces(draws: np.ndarray, label: str, ax: Axes | None = None) -> Axes:
    """Draw the path of each chain, given one in each row."""
    ax = ax or plt.subplots()[1]
    for k, path in enumerate(draws):
        ax.plot(path, color=COLOURS[k % len(COLOURS)], linewidth=0.8, label=f"chain {k + 1}")
    ax.set(xlabel="Draw", ylabel=as_text(label))
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=6)
    return ax
