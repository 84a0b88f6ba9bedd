"""Linear quantile regression, at one level or along the whole process."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hetlab.core.arrays import Floats, has_groups, sum_by
from hetlab.core.bootstrap import N_BOOT, Curves, Multipliers, describe_bands
from hetlab.core.covariates import regressors
from hetlab.core.design import Design
from hetlab.core.estimates import Estimates, points, terms
from hetlab.core.parallel import one_core
from hetlab.core.splitting import independent_units
from hetlab.core.study import Study, require_study
from hetlab.core.weights import unconfounding_weights
from hetlab.core.wording import listing
from hetlab.distributional.levels import LEAST_BEYOND, Levels, mass_points, read_levels
from hetlab.distributional.lines import Lines
from hetlab.distributional.results import curve_tests

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# One row of high leverage near the line would otherwise make a single level's band explode.
LEAST_DENSITY_DF = 4


@dataclass(frozen=True, repr=False, eq=False)
class QuantileRegression(Estimates):
    """The result of :func:`quantile_regression`.

    Taught in :doc:`/lectures/16_quantile_regression`.

    Attributes
    ----------
    coefficients
        A row for each term and a column for each level.
    tests
        For each term, ``p_zero`` tests that it is zero at every level and ``p_constant`` that it
        is the same at every level.
    ols
        The least-squares fit of the same regression.
    study
        The study that was fitted.
    """

    coefficients: pd.DataFrame = field(kw_only=True)
    ols: Estimates = field(kw_only=True)
    study: Study = field(kw_only=True)

    def predict(self, frame: pd.DataFrame | None = None, *, rearrange: bool = True) -> pd.DataFrame:
        """Return each row's fitted quantiles, with a column for each level.

        Fitted lines can cross. ``rearrange`` sorts each row's quantiles, which can only bring
        them closer to the truth (Chernozhukov, Fernández-Val and Galichon 2010).
        """
        frame = self.study.frame if frame is None else frame
        x, names = _design(self.study, frame)
        coefficients = self.coefficients.reindex(names, fill_value=0.0)
        fitted = x @ coefficients.to_numpy()
        return pd.DataFrame(
            np.sort(fitted) if rearrange else fitted, frame.index, coefficients.columns
        )

    def plot(self, ax: "Axes | None" = None, *, level: float = 0.95) -> Any:
        """Draw each coefficient over the levels, beside least squares and its interval."""
        from hetlab.plots.estimates import curves

        if self.labels["quantile"].nunique() == 1:
            return super().plot(ax, level=level)
        benchmark = ("least squares", self.ols.tidy(level))
        tidy = self.tidy(level)
        return curves(tidy, "quantile", self.axis_label, level, ax, benchmark=benchmark)


@one_core()
def quantile_regression(
    study: Study,
    *,
    quantiles: Levels = 0.5,
    n_boot: int = N_BOOT,
    random_state: int | None = None,
) -> QuantileRegression:
    r"""Fit lines to the conditional quantiles of the outcome (Koenker and Bassett 1978).

    At each level :math:`u`, the estimand is the line with the least expected check loss,

    .. math:: \beta(u) = \arg\min_b E[\rho_u(Y_i - X_i'b)], \qquad \rho_u(r) = r (u - 1\{r < 0\}),

    where :math:`X_i` holds an intercept, the treatment if there is one, and the covariates. It is
    the conditional quantile if that is linear. The solution is exact, and is checked. Standard
    errors assume linearity, and a density of the outcome, which may vary by row. They are Powell's
    (1991), corrected for leverage as CR2 or CR3 is, and they follow clusters. A missing covariate
    takes its mean and gains an indicator. If the chance of treatment varies, by stratum or by row,
    rows are weighted as in :func:`difference_in_means`.
    Taught in :doc:`/lectures/16_quantile_regression`.

    Parameters
    ----------
    quantiles
        One level or up to 1,000. Each must leave at least 5 rows beyond it, and at least as many
        as there are coefficients.
    n_boot
        The number of multiplier-bootstrap draws behind the bands and tests.

    Examples
    --------
    >>> import hetlab as hl
    >>> study = hl.Study(hl.datasets.load_engel(), "foodexp", covariates=["income"])
    >>> hl.quantile_regression(study, quantiles=[0.1, 0.5, 0.9]).coefficients.loc["income"].round(3)
    quantile
    0.1    0.402
    0.5    0.560
    0.9    0.686
    Name: income, dtype: float64
    """
    require_study(study)
    multipliers = Multipliers.checked(n_boot, random_state)
    x, names = _design(study, study.frame)
    weights, notes = unconfounding_weights(study)
    design = Design(x[:, 1:], names[1:], study.y, weights, independent_units(study))
    ols, names, contrasts = design.fit, design.names, design.from_zero
    notes += design.notes
    levels = read_levels(quantiles, study.n, "the study's", max(LEAST_BEYOND, len(names)))

    lines = Lines(ols, study.y, levels)
    coefficients = contrasts @ lines.coefficients
    inference = Curves.of(coefficients, *_uncertainty(lines, contrasts), multipliers)
    if masses := mass_points(study.y, weights, levels):
        notes.append(
            f"Many rows share the outcome {listing(masses)}. These errors assume a density, so do "
            "not trust them at levels whose line runs through such rows. For the effect of a "
            "treatment, quantile_effects allows for mass points."
        )
    kind = "Clustered" if has_groups(ols.clusters) else "Robust"
    interval = f"{kind} sandwich standard errors. {describe_bands(multipliers)}"
    return QuantileRegression(
        points(names, "quantile", levels),
        inference,
        f"Quantile regression of {study.outcome}",
        [study.describe_sample(of_means=False), interval, *notes],
        "Coefficient",
        grid="quantile",
        tests=curve_tests(inference, names),
        coefficients=pd.DataFrame(
            coefficients, pd.Index(names, name="term"), pd.Index(levels, name="quantile")
        ),
        ols=Estimates(
            terms(*names),
            ols.infer(contrasts),
            f"Least-squares regression of {study.outcome}",
            [study.describe_sample(), f"{kind} standard errors."],
            "Coefficient",
        ),
        study=study,
    )


def _design(study: Study, frame: pd.DataFrame) -> tuple[Floats, list[str]]:
    x, names = regressors(study.x.encoder.encode(frame), study.x)
    if study.treatment is not None:
        x, names = np.column_stack([study.treatment_in(frame), x]), [str(study.treatment), *names]
    if "intercept" in names:
        raise ValueError("A column is named 'intercept'. Leave it out, as one is always added.")
    return np.column_stack([np.ones(len(x)), x]), ["intercept", *names]


def _uncertainty(lines: Lines, contrasts: Floats) -> tuple[Floats, Floats]:
    """Return each contrast's covariance over the levels, and its degrees of freedom at each."""
    ols, indices = lines.ols, range(len(lines.levels))
    directions = contrasts @ lines.to_coefficients
    influence = ols.corrected_influence(contrasts)
    design_df = ols.degrees_of_freedom(influence)
    rows, is_clustered = ols.corrected_basis(), has_groups(ols.clusters)
    # Where a few rows are fitted exactly, the others stand in for their noise, as in CR2.
    seen = np.linalg.norm(rows @ directions.T, axis=0)
    directions *= (np.linalg.norm(influence, axis=0) / np.where(seen > 0, seen, 1))[:, None]

    responses, density_df, squares = [], [], influence**2
    for k in indices:
        densities = lines.densities(k)
        responses.append(directions @ lines.inverse_slope(densities))
        # A density from m rows is as noisy as a variance with m/2 degrees of freedom.
        # The rows on the line are there by construction, and add no noise.
        counted = densities / densities.max() * (lines.residuals(k) != 0) + 1e-12
        total = counted @ squares
        noise = counted**2 @ squares**2
        if is_clustered:
            # Rows of a cluster come near the line together, which adds to that noise.
            excess = squares * (counted[:, None] - total / squares.sum(axis=0))
            noise += np.sum(sum_by(ols.clusters, excess) ** 2, axis=0)
        density_df.append(total**2 / noise / 2)
    by_term = np.transpose(responses, (1, 2, 0))
    if not is_clustered:
        # Independent rows' pulls have a known covariance, which is far steadier than an estimate.
        known = np.minimum.outer(lines.levels, lines.levels) - np.outer(lines.levels, lines.levels)
        covariance = by_term.mT @ (rows.T @ rows) @ by_term * known
    else:
        pulls = np.column_stack([lines.pulls(k) for k in indices])
        scores = (sum_by(ols.clusters, rows @ response * pulls) for response in by_term)
        covariance = np.array([score.T @ score for score in scores])
    df = 1 / (1 / design_df[:, None] + 1 / np.maximum(np.transpose(density_df), LEAST_DENSITY_DF))
    return covariance, np.maximum(df, 1)
