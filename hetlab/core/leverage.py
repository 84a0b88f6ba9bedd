r"""The small-sample correction behind HC2, CR2 and CR3, without any n-by-n matrix.

Residuals are smaller than errors, because the fit leans towards each cluster. If the errors
had covariance I, the residuals would have covariance R = (I - H)(I - H)', with H the hat matrix.
CR2 undoes the shrinkage with the inverse square root of each cluster's block of R (Bell and
McCaffrey 2002; with weights, Pustejovsky and Tipton 2018). HC2 is the case of one row a cluster.
CR3 inverts the block of I - H itself, which is to leave out each cluster in turn.

Everything here rests on one identity: R = I - LB' - BL', where L and B have a column for each
regressor. One more column stands for the stratum effects, and acts within a stratum only.
"""

from collections.abc import Iterator

import numpy as np

from hetlab.core.arrays import Floats, Integers, membership, sum_by, value_by
from hetlab.core.variance import unshrinking

# A direction that keeps less than this share of its variance is fitted exactly.
EXACT_FIT = 1e-8


class Leverage:
    """The factors L and B of a regression whose clusters each lie within one stratum."""

    def __init__(
        self, basis: Floats, weights: Floats, clusters: Integers, strata: Integers | None
    ) -> None:
        weighted = basis * weights[:, None]
        right = weighted - basis @ (weighted.T @ weighted) / 2
        left_effect = right_effect = np.zeros(len(weights))
        if strata is None:
            strata = np.zeros_like(clusters)
        else:
            totals = sum_by(strata, weights)
            right -= (sum_by(strata, weighted * weights[:, None]) / totals[:, None])[strata]
            left_effect = 1 / np.sqrt(totals)[strata]
            right_effect = left_effect * (
                weights - (sum_by(strata, weights**2) / totals)[strata] / 2
            )
        self.factors = np.column_stack([left_effect, basis, right_effect, right])
        self.clusters, self.roots = clusters, np.sqrt(weights)[:, None]
        self.by_cluster = membership(clusters)
        self.by_stratum = membership(value_by(clusters, strata))

    def correct(self, influence: Floats, variance: str) -> Floats:
        """Enlarge each cluster's rows, to undo the shrinkage in its block of R.

        Where the fit is exact, as for a dummy that marks one row, no residual is left to reveal
        the noise. The other rows are scaled up to stand in for it.
        """
        enlarged, unseen = self.enlarge(influence, variance)
        return enlarged / np.sqrt(np.maximum(1 - unseen, EXACT_FIT))

    def enlarge(self, influence: Floats, variance: str) -> tuple[Floats, Floats]:
        """Return the linear part of :meth:`correct`, and each column's share that is exact."""
        unseen, factors, metric = np.zeros(influence.shape[1]), self.factors, np.ones((1, 1))
        if variance == "CR3":
            # For rows that are multiplied by the roots of their weights, H is symmetric: LL'.
            left, metric = self.roots * np.split(factors, 2, axis=1)[0], self.roots
            factors = np.hstack([left, left / 2])
        # Batches are padded with the row number -1, which picks these rows of zeros.
        factors, influence = (
            np.vstack([v, np.zeros_like(v[0])]) for v in (factors, influence / metric)
        )
        total = np.maximum(np.sum(influence**2, axis=0), 1e-300)
        for rows in _batches(self.clusters):
            kept, directions = _spectrum(factors[rows])
            parts, is_exact = directions.mT @ influence[rows], kept < EXACT_FIT
            inflation = ~is_exact * unshrinking(np.maximum(kept, EXACT_FIT), variance)
            influence[rows] += directions @ ((inflation - 1)[:, :, None] * parts)
            unseen += np.sum(parts[is_exact] ** 2, axis=0)
        return metric * influence[:-1], unseen / total

    def degrees_of_freedom(self, corrected: Floats) -> Floats:
        """Return Bell and McCaffrey's degrees of freedom for each corrected column."""
        return np.array([self._satterthwaite(column) for column in corrected.T])

    def _satterthwaite(self, a: Floats) -> float:
        """Compute trace(K)² / ‖K‖², where K[g, h] = a_g' R a_h = diag(lengths) - PV' - VP'."""
        lengths = sum_by(self.clusters, a**2)
        totals, half = self.by_cluster @ (self.factors * a[:, None]), self.factors.shape[1] // 2
        p, v = totals[:, :half], totals[:, half:]
        diagonal = 2 * np.sum(p * v, axis=1)

        # The blocks of P'P, V'V, P'V and V'P: among regressors, and of each stratum's effect.
        pairs = [(p, p), (v, v), (p, v), (v, p)]
        pp, vv, pv, vp = (first[:, 1:].T @ second[:, 1:] for first, second in pairs)
        products = np.hstack([first[:, :1] * second for first, second in pairs])
        spp, svv, spv, svp = (self.by_stratum @ products).reshape(-1, 4, half).transpose(1, 0, 2)
        by_stratum = spp * svv + spv * svp
        low_rank = np.sum(pp * vv + pv * vp) + by_stratum[:, 0].sum() + 2 * by_stratum[:, 1:].sum()

        square = lengths @ lengths - 2 * lengths @ diagonal + 2 * low_rank
        return max(1.0, np.sum(lengths - diagonal) ** 2 / square) if square > 0 else 1.0


def _spectrum(factors: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues and eigenvectors of R's blocks, for a batch of clusters."""
    if factors.shape[1] > factors.shape[2]:
        # In a large cluster, R differs from I only in the few directions of L and B.
        span, reduced = np.linalg.qr(factors)
        kept, directions = _spectrum(reduced)
        return kept, span @ directions
    left, right = np.split(factors, 2, axis=2)
    half = left @ right.mT
    shrinkage, directions = np.linalg.eigh(half + half.mT)
    return 1 - shrinkage, directions


def _batches(clusters: Integers) -> Iterator[Integers]:
    """Yield the row numbers of clusters of similar size: one cluster a line, padded with -1."""
    sizes = np.bincount(clusters)
    order, starts = np.argsort(clusters, kind="stable"), np.cumsum(sizes) - sizes
    size_class = np.ceil(np.log2(sizes))
    for value in np.unique(size_class):
        members = np.flatnonzero(size_class == value)
        positions = np.arange(sizes[members].max())
        rows = order.take(starts[members, None] + positions, mode="clip")
        yield np.where(positions < sizes[members, None], rows, -1)
