"""The columns of a regression with an intercept, less those that add nothing."""

from collections.abc import Sequence

import numpy as np

from hetlab.core.arrays import Floats, Integers
from hetlab.core.regression import describe_aliased, regress


class Design:
    """An intercept and some named columns, each measured from its value in the first row.

    A constant is then exactly zero, and a large origin, such as a year's, costs no precision.

    Attributes
    ----------
    x, names, origins
        The intercept and the columns that were kept, their names, and what was taken from each.
    is_aliased, notes
        Which of the given columns were left out, and a sentence that names them.
    fit
        The regression of ``y`` on ``x``.
    """

    def __init__(
        self,
        columns: Floats,
        names: Sequence[str],
        y: Floats,
        weights: Floats,
        clusters: Integers,
        strata: Integers | None = None,
    ) -> None:
        origins = np.r_[0, columns[0]]
        self.x = np.column_stack([np.ones(len(y)), columns]) - origins
        self.fit = regress(self.x, y, weights, clusters, strata)
        self.is_aliased = self.fit.aliased[1 : len(origins)]
        self.notes = describe_aliased(names, self.is_aliased)
        is_kept = np.r_[True, ~self.is_aliased]
        self.names: list[str] = np.compress(is_kept, ["intercept", *names]).tolist()
        self.origins = origins[is_kept]
        if not is_kept.all():
            self.x = self.x[:, is_kept]
            self.fit = regress(self.x, y, weights, clusters, strata)

    @property
    def from_zero(self) -> Floats:
        """The contrasts that give the coefficients with each column measured from zero again."""
        contrasts = np.eye(len(self.origins))
        contrasts[0] -= self.origins
        return contrasts
