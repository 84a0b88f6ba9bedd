"""One Markov chain of BART: stochtree's samplers, with its default priors, taken in turn."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hetlab.core.arrays import Floats, Integers, recode, sum_by, value_by

WARM_START_SWEEPS, LEAF_PRIOR_SHAPE = 5, 3
# Vague for a standardized outcome. A flat prior would let a probit's arm without events drift off.
LEVEL_PRIOR_SD = 2.0


@dataclass(frozen=True)
class ChainSettings:
    n_trees: int
    n_burn_in: int
    n_draws: int
    thin: int
    is_binary: bool
    # Whether the last column of x is the treatment, as in an S-learner.
    has_treatment: bool = False


class Chain:
    """Posterior draws of E[Y | x]. With ``clusters``, each gets a random intercept."""

    def __init__(
        self, x: Floats, y: Floats, clusters: Integers | None, settings: ChainSettings, seed: int
    ) -> None:
        self.is_binary, rng = settings.is_binary, np.random.default_rng(seed)
        self.origin = float(special.ndtri(y.mean()) if self.is_binary else y.mean())
        self.unit = 1.0 if self.is_binary else float(y.std())
        trees, kept = _Trees(x, (y - y.mean()) / self.unit, settings, seed), []
        self.has_treatment = settings.has_treatment
        intercepts = _Intercepts(clusters, self._arms(x), rng)
        first_kept = settings.n_burn_in + settings.thin - 1
        for step in range(
            -WARM_START_SWEEPS, settings.n_burn_in + settings.n_draws * settings.thin
        ):
            is_kept = step >= first_kept and (step - first_kept) % settings.thin == 0
            if self.is_binary:
                index = self.origin + trees.fitted() + intercepts.values
                trees.residuals.update_data(_probit_noise(y, index, rng))
            trees.step(from_root=step < 0, keep=is_kept)
            intercepts.step(trees.residuals, trees.noise.get_global_error_variance())
            if is_kept:
                kept.append([intercepts.variance, *intercepts.levels])
        self._forests: Any = trees.kept
        self.n_trees = settings.n_trees
        self.cluster_variances, self.levels = np.transpose(kept)[0], np.transpose(kept)[1:]

    def draws(self, x: Floats) -> Floats:
        """Return a row of draws for each row of ``x``, for a cluster not yet seen."""
        import stochtree

        if not len(x):
            return np.empty((0, len(self.cluster_variances)))

        if isinstance(self._forests, str):
            saved, self._forests = self._forests, stochtree.ForestContainer(self.n_trees)
            self._forests.load_from_json_string(saved)
        sums = self._forests.predict(_dataset(x)).reshape(len(x), -1)
        draws = self.origin + self.unit * (sums + self.levels[self._arms(x)])
        # Averaging a probit over normal intercepts gives a flatter probit.
        return (
            special.ndtr(draws / np.sqrt(1 + self.cluster_variances)) if self.is_binary else draws
        )

    def _arms(self, x: Floats) -> Integers:
        return (x[:, -1] * self.has_treatment).astype(int)

    def __getstate__(self) -> dict[str, Any]:
        # stochtree's forests do not pickle. Their JSON is slow to read, so it waits until needed.
        forests = self._forests
        saved = forests if isinstance(forests, str) else forests.dump_json_string()
        return self.__dict__ | {"_forests": saved}


class _Trees:
    """The sum of trees, the variance of its leaves, and the variance of the noise."""

    def __init__(self, x: Floats, y: Floats, settings: ChainSettings, seed: int) -> None:
        import stochtree

        self.settings, count = settings, settings.n_trees
        self.data, self.residuals = _dataset(x), stochtree.Residual(y)
        self.noise = stochtree.GlobalModelConfig(global_error_variance=1.0)
        self.prior = stochtree.ForestModelConfig(
            num_trees=count,
            num_features=x.shape[1],
            num_observations=len(y),
            feature_types=np.zeros(x.shape[1], dtype=int),
            variable_weights=np.full(x.shape[1], 1 / x.shape[1]),
            max_depth=10,
            leaf_model_scale=np.array([[(1 + settings.is_binary) / count]]),
        )
        self.forest, self.kept = stochtree.Forest(count), stochtree.ForestContainer(count)
        self.rng = stochtree.RNG(seed)
        self.sampler = stochtree.ForestSampler(self.data, self.noise, self.prior)
        self.sampler.prepare_for_sampler(self.data, self.residuals, self.forest, 0, np.zeros(1))
        self.draw_noise = stochtree.GlobalVarianceModel().sample_one_iteration
        self.draw_leaf_variance = stochtree.LeafVarianceModel().sample_one_iteration

    def fitted(self) -> Floats:
        return self.sampler.get_cached_forest_predictions()

    def step(self, *, from_root: bool, keep: bool) -> None:
        """Change each tree in turn, or in the warm start regrow it; then draw the variances."""
        state = self.kept, self.forest, self.data, self.residuals, self.rng, self.noise, self.prior
        self.sampler.sample_one_iteration(*state, keep, from_root, 1)
        if not self.settings.is_binary:
            self.noise.update_global_error_variance(self.draw_noise(self.residuals, self.rng, 0, 0))
        scale = 1 / self.settings.n_trees
        variance = self.draw_leaf_variance(self.forest, self.rng, LEAF_PRIOR_SHAPE, scale)
        self.prior.update_leaf_model_scale(np.array([[variance]]))


class _Intercepts:
    """Normal intercepts around their arm's level, with a half-Cauchy prior on their spread.

    stochtree's own random effects take time in proportion to rows times clusters.
    """

    def __init__(self, clusters: Integers | None, arms: Integers, rng: np.random.Generator) -> None:
        self.clusters, self.rng = None if clusters is None else recode(clusters), rng
        self.values: Floats | float = 0.0
        self.arms = arms if self.clusters is None else value_by(self.clusters, arms)
        self.levels: Floats = np.zeros(arms.max() + 1)
        self.variance = 0.0 if clusters is None else 0.25

    def step(self, residuals: Any, noise_variance: float) -> None:
        """Draw the levels with the intercepts integrated out, so that they move freely."""
        if self.clusters is None:
            return
        rng, sizes = self.rng, np.bincount(self.clusters)
        unexplained = residuals.get_residual().ravel() + self.values
        means = sum_by(self.clusters, unexplained) / sizes
        precisions = 1 / (self.variance + noise_variance / sizes)
        totals = sum_by(self.arms, precisions) + LEVEL_PRIOR_SD**-2
        self.levels = rng.normal(sum_by(self.arms, precisions * means) / totals, totals**-0.5)
        levels, trust = self.levels[self.arms], self.variance * precisions
        shifts = rng.normal(trust * (means - levels), np.sqrt(self.variance * (1 - trust)))
        # A half-Cauchy spread is an inverse gamma variance whose scale is itself drawn.
        scale = rng.exponential() / (1 + 1 / self.variance)
        self.variance = float((scale + np.sum(shifts**2) / 2) / rng.gamma((len(sizes) + 1) / 2))
        self.values = (levels + shifts)[self.clusters]
        residuals.update_data(unexplained - self.values)


def _probit_noise(y: Floats, index: Floats, rng: np.random.Generator) -> Floats:
    """Draw standard normal noise, given that index plus noise is positive just where y is 1."""
    signs = 2 * y - 1
    return -signs * special.ndtri_exp(
        special.log_ndtr(signs * index) - rng.exponential(size=len(y))
    )


def _dataset(x: Floats) -> Any:
    import stochtree

    data = stochtree.Dataset()
    data.add_covariates(x)
    return data
