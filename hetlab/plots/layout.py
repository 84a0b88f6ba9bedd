"""A grid of small panels."""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from hetlab.plots import as_text


def panels(
    count: int, xlabel: str, ylabel: str, least_height: float = 0, **options: Any
) -> np.ndarray:
    """Make a figure of small panels that share their axis labels."""
    n_columns = 2 if count == 4 else min(3, count)
    n_rows = math.ceil(count / n_columns)
    size = (7.5, max(least_height, 0.9 + 1.9 * n_rows))
    figure, axes = plt.subplots(n_rows, n_columns, figsize=size, squeeze=False, **options)
    for ax in axes.flat[count:]:
        ax.set_visible(False)
    figure.supxlabel(as_text(xlabel), fontsize="medium")
    figure.supylabel(as_text(ylabel), fontsize="medium")
    return axes.ravel()[:count]
