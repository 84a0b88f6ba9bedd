"""The second stage of marginal effects: how the outcome moves with the propensity."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, special

from hetlab.core.arrays import Floats
from hetlab.core.regression import Regression
from hetlab.core.study import Study

AVERAGES = ["ate", "att", "atu", "late"]


@dataclass(frozen=True)
class SelectionModel:
    """An outcome regression whose last coefficients give MTE(x, u) = x'δ + shape(u)'θ."""

    study: Study
    x: Floats
    grid: Floats
    ends: tuple[float, float]

    def design(self, p: Floats) -> Floats:
        raise NotImplementedError

    def shape(self, u: Floats) -> Floats:
        raise NotImplementedError

    def shape_integral(self, u: Floats) -> Floats:
        raise NotImplementedError

    def contrasts(self, p: Floats, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return the contrasts for the curve, and then for the averages.

        The second result has, for each contrast, values whose mean errs as the contrast does
        because it averages over this sample's covariates.
        """
        w, shapes = self.study.weights / self.study.n, self.shape(self.grid)
        gains = coefficients[-self.x.shape[1] - shapes.shape[1] :]
        rows = list(np.hstack([np.tile(w @ self.x, (len(shapes), 1)), shapes]))
        spread = [self.x @ gains[: self.x.shape[1]]] * len(rows)
        for start, end, counts in self._ranges(p):
            lengths = end - start
            parts = np.hstack(
                [lengths[:, None] * self.x, self.shape_integral(end) - self.shape_integral(start)]
            )
            values, weights = np.column_stack([lengths, parts @ gains]), w
            if counts is not None:
                # Two-stage least squares compares rows at equal covariates.
                values, weights = counts[:, None] * self._net_of_covariates(values), w * counts
            total = weights @ lengths
            rows.append(weights @ parts / total)
            spread.append(values @ [-rows[-1] @ gains, 1] / total)
        return np.pad(rows, [(0, 0), (len(coefficients) - len(gains), 0)]), np.array(spread).T

    def nudged(self, p: Floats, fit: Regression) -> Floats:
        """Return the estimates at propensities very near the fitted ones, by one Newton step."""
        design, coefficients = self.design(p), fit.coefficients.copy()
        gradient = (fit.weights * (self.study.y - design @ coefficients)) @ design
        coefficients[~fit.aliased] += linalg.cho_solve(
            (fit.triangle, False), gradient[~fit.aliased]
        )
        return self.contrasts(p, coefficients)[0] @ coefficients

    def densities(self, p: Floats) -> pd.DataFrame:
        """Return the weight that each average gives to each of 100 slices of resistance."""
        edges, columns = np.linspace(*self.ends, 101), []
        for start, end, counts in self._ranges(p):
            w = self.study.weights * (1 if counts is None else counts)
            below = np.array([w @ (np.clip(edge, start, end) - start) for edge in edges])
            columns.append(np.diff(below) / np.diff(edges) / below[-1])
        middles = pd.Index((edges[:-1] + edges[1:]) / 2, name="resistance")
        return pd.DataFrame(np.transpose(columns), middles, AVERAGES)

    def _ranges(self, p: Floats) -> list[tuple[Floats, Floats, Floats | None]]:
        """For each average: the resistances that each row contributes, and how much it counts."""
        low, high, own = *(np.full(len(p), end) for end in self.ends), p.clip(*self.ends)
        surprise = self._net_of_covariates(p)
        return [(low, high, None), (low, own, None), (own, high, None), (low, own, surprise)]

    def _net_of_covariates(self, values: Floats) -> Floats:
        # The columns of x are orthonormal under the weights, so no regression need be solved.
        return values - self.x @ ((self.x.T * self.study.weights) @ values) / self.study.n


@dataclass(frozen=True)
class LocalIV(SelectionModel):
    degree: int

    def design(self, p: Floats) -> Floats:
        return np.hstack([self.x, p[:, None] * self.x, self.shape_integral(p)])

    def shape(self, u: Floats) -> Floats:
        return self._centred(u)[:, None] ** np.arange(1, self.degree + 1)

    def shape_integral(self, u: Floats) -> Floats:
        powers = np.arange(2, self.degree + 2)
        return (
            np.vander(self._centred(u), self.degree + 2, increasing=True)[:, 2:]
            / powers
            * np.ptp(self.ends)
        )

    def _centred(self, u: Floats) -> Floats:
        return (u - np.mean(self.ends)) / np.ptp(self.ends)


class NormalModel(SelectionModel):
    def design(self, p: Floats) -> Floats:
        """Each arm's regression gains the mean reluctance of those who choose that arm."""
        d = self.study.d[:, None]
        reluctance = self.shape_integral(p) / (p[:, None] + d - 1)
        return np.hstack([self.x, reluctance, d * self.x, d * reluctance])

    def shape(self, u: Floats) -> Floats:
        return special.ndtri(u)[:, None]

    def shape_integral(self, u: Floats) -> Floats:
        return -np.exp(-(self.shape(u) ** 2) / 2) / np.sqrt(2 * np.pi)
