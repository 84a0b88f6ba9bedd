"""Fill in one arm's missing outcomes from its matches, and count how often each row serves."""

import numpy as np
import pandas as pd

from hetlab.average.neighbours import find_matches
from hetlab.core.arrays import Floats, Integers
from hetlab.core.regression import regress
from hetlab.core.study import Study


class Donors:
    """One arm's rows, as matches for the other arm's.

    ``filled`` is every row's outcome in this arm, seen or imputed. ``uses`` is the weight that each
    row gains as a match, and ``multipliers`` adds the weight that the bias correction gives it.
    """

    def __init__(
        self,
        study: Study,
        arm: int,
        space: Floats,
        cells: Integers,
        population: Floats,
        basis: Floats,
        count: int,
        corrects: bool,
        n_jobs: int | None,
    ) -> None:
        is_donor, w = study.d == arm, study.weights
        self.uses, by_cell = np.zeros(study.n), []
        for rows in pd.Series(cells).groupby(cells).indices.values():
            seekers, donors = rows[~is_donor[rows]], rows[is_donor[rows]]
            matches = find_matches(space[seekers], space[donors], count, n_jobs)
            totals = matches.sums(w[donors])
            self.uses[donors] = w[donors] * matches.uses(population[seekers] / totals)
            by_cell.append((seekers, donors, matches, totals))

        fitted, self.multipliers = np.zeros(study.n), self.uses.copy()
        if corrects:
            used = np.flatnonzero(self.uses > 0)
            fit = regress(basis[used], study.y[used], self.uses[used], np.arange(len(used)))
            fitted, imbalance = (
                basis @ fit.coefficients,
                (population * ~is_donor - self.uses) @ basis,
            )
            self.multipliers[used] += fit.influence(imbalance[None])[:, 0]
        adjusted, self.filled = study.y - fitted, study.y.copy()
        for seekers, donors, matches, totals in by_cell:
            self.filled[seekers] = fitted[seekers] + matches.sums((w * adjusted)[donors]) / totals
