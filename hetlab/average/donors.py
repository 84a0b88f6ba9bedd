"""Fill in one arm's missing outcomes from its matches, and count how often each row serves."""

import numpy as np
import pandas as pd

from hetlab.average.neighbours import find_matches
from hetlab.core.arrays import Floats, Integers
from hetlab.core.regression import regress
from hetlab.core.study import Study

# Each row's noise is judged from this many neighbours in its own arm.
VARIANCE_NEIGHBOURS = 2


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
        self.space, self.population, self.n_jobs = space, population, n_jobs
        is_donor, w = study.d == arm, study.weights
        self.uses, self.squared_uses = np.zeros(study.n), np.zeros(study.n)
        self.by_cell = []
        for rows in pd.Series(cells).groupby(cells).indices.values():
            seekers, donors = rows[~is_donor[rows]], rows[is_donor[rows]]
            matches = find_matches(space[seekers], space[donors], count, n_jobs)
            totals = matches.sums(w[donors])
            self.uses[donors] = w[donors] * matches.uses(population[seekers] / totals)
            self.squared_uses[donors] = w[donors] ** 2 * matches.uses(
                (population[seekers] / totals) ** 2
            )
            self.by_cell.append((seekers, donors, matches, totals))

        fitted, self.multipliers = np.zeros(study.n), self.uses.copy()
        if corrects:
            used = np.flatnonzero(self.uses > 0)
            fit = regress(basis[used], study.y[used], self.uses[used], np.arange(len(used)))
            fitted, imbalance = (
                basis @ fit.coefficients,
                (population * ~is_donor - self.uses) @ basis,
            )
            self.multipliers[used] += fit.influence(imbalance[None])[:, 0]
        self.adjusted, self.filled = study.y - fitted, study.y.copy()
        for seekers, donors, matches, totals in self.by_cell:
            self.filled[seekers] = (
                fitted[seekers] + matches.sums((w * self.adjusted)[donors]) / totals
            )

    def reuse_variance(self) -> float:
        """Return what the sum's variance gains because one row's noise enters many comparisons."""
        noise = np.zeros(len(self.uses))
        for _, donors, _, _ in self.by_cell:
            used = donors[self.uses[donors] > 0]
            own = find_matches(
                self.space[used], self.space[donors], VARIANCE_NEIGHBOURS + 1, self.n_jobs
            )
            # Each row is among its own matches, so this is a sample variance that includes it.
            y = self.adjusted[donors] - self.adjusted[donors].mean()
            sizes, sums, squares = (own.sums(y**power) for power in range(3))
            noise[used] = (squares - sums**2 / sizes) / np.maximum(sizes - 1, 1)
        return float(noise @ (self.uses**2 + 2 * self.population * self.uses - self.squared_uses))
