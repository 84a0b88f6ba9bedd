"""One Markov chain of a Bayesian causal forest (Hahn, Murray and Carvalho 2020)."""

from dataclasses import dataclass

import numpy as np

from hetlab.conditional.bart_chain import (
    LEVEL_PRIOR_SD,
    ChainSettings,
    Intercepts,
    Noise,
    Trees,
    probability,
)
from hetlab.core.arrays import Floats, Integers

# A straight line levels off this many standard deviations out, so that no outlier steers it.
LINE_REACH = 4.0
# The spreads that a line's slopes may have, equally likely beforehand, for a standardized outcome.
SLOPE_SPREADS = np.geomspace(0.001, 1, 30)
# The effect's trees are expected to vary less than the baseline's, by this factor in variance.
EFFECT_SCALE = 0.1


@dataclass(frozen=True)
class Assignment:
    """Who was treated, and what is known of the training rows beside their covariates."""

    d: Floats
    # The part of the propensity's log odds that the covariates do not explain.
    log_odds: Floats
    strata: Integers | None
    clusters: Integers | None
    assigns_clusters: bool


class CausalChain:
    """Posterior draws of baseline(x) + (d - share treated) effect(x).

    Each function is a level, a straight line and a sum of trees. Strata and clusters get random
    intercepts.

    Attributes
    ----------
    training_means
        Draws of the training rows' mean outcomes, by draw, arm and row. They know each row's
        stratum, but not its cluster's intercept, which is noise.
    """

    def __init__(
        self, x: Floats, y: Floats, assignment: Assignment, settings: ChainSettings, seed: int
    ) -> None:
        rng, noise = np.random.default_rng(seed), Noise(y, settings.is_binary, seed)
        self.origin, self.unit, self.is_binary = noise.origin, noise.unit, settings.is_binary
        self.share, self.centre = assignment.d.mean(), _capped(x).mean(axis=0)
        d, columns = assignment.d.astype(int), _capped(x) - self.centre
        coded = d - self.share
        levels = Line(
            np.column_stack([np.ones(len(y)), coded, assignment.log_odds]), [LEVEL_PRIOR_SD]
        )
        baseline_line = Line(columns, SLOPE_SPREADS)
        effect_line = Line(columns * coded[:, None], SLOPE_SPREADS)
        baseline = Trees(x, noise, settings.n_trees)
        effect = Trees(x, noise, settings.n_trees, coded, EFFECT_SCALE)
        strata = Intercepts(assignment.strata, np.zeros_like(d), rng)
        clusters = Intercepts(assignment.clusters, d * assignment.assigns_clusters, rng)

        kept, means = [], []
        for from_root, is_kept in settings.steps():
            noise.draw_latent_outcome(rng)
            for line in (levels, baseline_line, effect_line):
                line.step(noise, rng)
            strata.step(noise)
            clusters.step(noise)
            for trees in (baseline, effect):
                trees.step(from_root=from_root, keep=is_kept)
                trees.draw_leaf_variance()
                trees.draw_split_chances(rng)
            noise.draw_variance()
            if not is_kept:
                continue
            # Assigned clusters vary around a level for each arm, and the gap is part of the effect.
            gap = clusters.levels[-1] - clusters.levels[0]
            level = levels.slopes[0] + strata.levels[0] + clusters.levels[0] + self.share * gap
            effect_slopes = np.r_[levels.slopes[1] + gap, effect_line.slopes]
            effects = effect_slopes[0] + (effect_line.values + effect.fitted()) / coded
            index = noise.fitted() - clusters.shifts + np.array([-d, 1 - d]) * effects
            means.append(self._mean(index, clusters.variance).astype(np.float32))
            variance = strata.variance + clusters.variance
            kept.append((np.r_[level, baseline_line.slopes], effect_slopes, variance))
        self.baseline_slopes, self.effect_slopes, self.intercept_variances = (
            np.transpose(part) for part in zip(*kept, strict=True)
        )
        self.baselines, self.effects = baseline.kept, effect.kept
        self.training_means = np.array(means)

    def outcome_draws(self, x: Floats) -> list[Floats]:
        """Return each arm's draws, by row of ``x``, for a stratum and cluster not yet seen."""
        baseline = self._columns(x) @ self.baseline_slopes + self.baselines.sums(x)
        effect = self._effect_index(x)
        return [
            self._mean(baseline + (arm - self.share) * effect, self.intercept_variances)
            for arm in (0, 1)
        ]

    def effect_draws(self, x: Floats) -> Floats:
        """Return a row of draws for each row of ``x``. Only a probit's depend on the baseline."""
        if not self.is_binary:
            return self.unit * self._effect_index(x)
        control, treated = self.outcome_draws(x)
        return treated - control

    def _effect_index(self, x: Floats) -> Floats:
        return self._columns(x) @ self.effect_slopes + self.effects.sums(x)

    def _columns(self, x: Floats) -> Floats:
        return np.column_stack([np.ones(len(x)), _capped(x) - self.centre])

    def _mean(self, index: Floats, intercept_variance: Floats | float) -> Floats:
        index = self.origin + self.unit * index
        return probability(index, intercept_variance) if self.is_binary else index


class Line:
    """A regression whose slopes are normal, with a spread that is one of ``spreads``.

    Along the principal axes of the columns, each slope is a separate problem, like one leaf.
    """

    def __init__(self, columns: Floats, spreads: Floats | list[float]) -> None:
        self.columns, self.variances = columns, np.square(spreads)[:, None]
        lengths, self.axes = np.linalg.eigh(columns.T @ columns)
        self.lengths = np.maximum(lengths, 0)
        self.slopes, self.values = np.zeros(columns.shape[1]), np.zeros(len(columns))

    def step(self, noise: Noise, rng: np.random.Generator) -> None:
        """Draw the spread with the slopes integrated out, and then the slopes."""
        unexplained = noise.values + self.values
        totals = unexplained @ self.columns @ self.axes / noise.variance
        variances = 1 / (self.lengths / noise.variance + 1 / self.variances)
        log_odds = np.sum(np.log(variances / self.variances) + variances * totals**2, axis=1) / 2
        variance = variances[np.argmax(log_odds + rng.gumbel(size=len(log_odds)))]
        self.slopes = self.axes @ rng.normal(variance * totals, np.sqrt(variance))
        self.values = self.columns @ self.slopes
        noise.values = unexplained - self.values


def _capped(x: Floats) -> Floats:
    return np.clip(x, -LINE_REACH, LINE_REACH)
