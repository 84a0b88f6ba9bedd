"""The causal forest (Athey, Tibshirani and Wager 2019)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from hetlab.conditional.projections import calibration_test, linear_projection
from hetlab.core.arrays import Floats, recode
from hetlab.core.bounds import PossibleEffects, possible_effects
from hetlab.core.estimates import Estimates
from hetlab.core.fitting import encoded, fitted_study, fitting
from hetlab.core.inference import StudentT
from hetlab.core.nuisances import cross_fit_means, treated_share
from hetlab.core.options import require_count
from hetlab.core.scores import (
    Propensity,
    average_score,
    doubly_robust_scores,
    scores_for_target,
    term_for,
)
from hetlab.core.splitting import independent_units, random_folds
from hetlab.core.study import Study
from hetlab.learners import resolve_nuisances

if TYPE_CHECKING:
    from hetlab.trees.effects import LocalMoments
    from hetlab.trees.kernels import Settings

LEAST_UNITS, MAX_TREES, BALANCE, IMPORTANCE_LEVELS = 8, 100_000, 0.05, 4
CENTRING_FOLDS = 5


@dataclass(kw_only=True, eq=False)
class CausalForest:
    r"""Estimate the effect at any covariate values, with intervals.

    The estimand is :math:`\tau(x) = E[Y_i(1) - Y_i(0) \mid X_i = x]`. Honest trees give each
    row a weight :math:`\alpha_i(x)`, by how often it shares a leaf with :math:`x`, and
    :math:`\hat\tau(x)` is the slope in the weighted regression

    .. math:: \min_{c, \tau} \sum_i \alpha_i(x)
              \big( Y_i - \hat m(X_i) - c - \tau \, (D_i - \hat e(X_i)) \big)^2.

    It assumes that treatment is as good as random given the covariates, and overlap. Every
    subsample keeps clusters and matched pairs whole; undeclared clusters bias even the average.
    Covariates may be missing or categorical.
    Taught in :doc:`/lectures/09_causal_forests`.

    Parameters
    ----------
    n_estimators
        The number of trees, up to 100,000. They grow in pairs that share a half-sample.
    min_samples_leaf
        The fewest treated rows, and the fewest control rows, that a split may leave in a child.
    max_features
        The mean number of covariates tried at a node: by default :math:`\sqrt p + 20`, or all.
    honest
        Whether one half of each tree's sample chooses its splits and the other fills its
        leaves. Without honesty there are no intervals.
    outcome_model, propensity_model
        Learners for :math:`m(x)` and :math:`e(x)`, cross-fitted in five folds. The defaults are
        those of :func:`dml`, a lasso followed by boosted trees: a regression forest would leave
        many small confounders behind. A known propensity is used as it is.

    Attributes
    ----------
    outcome_mean_ : numpy.ndarray
        The held-out :math:`\hat m(X_i)` of the training rows.
    propensity_ : numpy.ndarray
        Their held-out :math:`\hat e(X_i)`, or their known propensity.

    Examples
    --------
    >>> import hetlab as hl
    >>> study = hl.simulate.experiment(2000, effect="step", confounding=1, random_state=0)
    >>> forest = hl.CausalForest(random_state=0).fit(study)
    >>> forest.variable_importance().idxmax()
    'x1'
    >>> two_people = study.frame.head(2).assign(x1=[-1, 1])  # True effects: 0 and 2.
    >>> forest.predict(two_people).round().astype(int)
    array([0, 2])
    """

    n_estimators: int = 2000
    min_samples_leaf: int = 5
    max_features: int | None = None
    honest: bool = True
    outcome_model: Any = None
    propensity_model: Any = None
    random_state: int | None = None
    n_jobs: int | None = None

    def fit(self, study: Study) -> Self:
        """Centre the outcome and the treatment, then grow the trees."""
        with fitting(self, study):
            self._check(study)
            self._grow(study)
        return self

    @property
    def oof_cate_(self) -> Floats:
        """Each training row's effect, from the trees that did not draw its cluster."""
        return self._effects(self._out_of_bag)

    def predict(self, frame: pd.DataFrame) -> Floats:
        """Estimate the effect for each row of a frame, whose columns are matched by name."""
        return self._effects(self._moments(frame))

    def predict_interval(self, frame: pd.DataFrame | None = None) -> Estimates:
        """Estimate effects with pointwise intervals: for new rows, or else out of bag.

        The intervals allow for noise but not for smoothing bias, so they cover too rarely
        where the true effect changes fast, and at the edges of the data.
        """
        moments, study = self._moments(frame), fitted_study(self)
        if not self.honest:
            raise ValueError("Intervals need honest trees: refit with honest=True.")
        errors, notes = self._errors(moments)
        index = (study.frame if frame is None else frame).index.to_flat_index()
        inference = StudentT(
            moments.effects() * self._unit, errors, np.full(len(index), float(self._units.max()))
        )
        interval = "Pointwise intervals from half-samples; they ignore smoothing bias."
        return Estimates(
            pd.DataFrame({"term": "cate", "row": index}),
            PossibleEffects(inference, study.y),
            self._title("effect") + (", out of bag" if frame is None else ""),
            [study.describe_sample(), interval, *notes, *self._overlap.notes],
            f"Effect on {study.outcome}",
        )

    @property
    def scores_(self) -> Floats:
        """Each training row's doubly robust score, from out-of-bag predictions."""
        study, effects = fitted_study(self), self.oof_cate_
        mu0 = self.outcome_mean_ - self.propensity_ * effects
        return doubly_robust_scores(study.y, study.d, self._overlap.values, mu0, mu0 + effects)

    def ate(self, *, target: str = "all") -> Estimates:
        """Average the doubly robust scores: over ``"all"`` rows, or for the ``"treated"``."""
        study, term = fitted_study(self), term_for(target)
        scores = scores_for_target(study, self.scores_, self.oof_cate_, self.propensity_, target)
        notes = [
            f"The {term} averages over {'treated ' * (term == 'att')}rows.",
            *self._score_notes(),
        ]
        return average_score(study, scores, term, self._title("average effect"), notes)

    def calibration_test(self) -> Estimates:
        """Regress the centred outcome on the mean prediction, and on deviations from it.

        Both coefficients are 1 for a perfectly calibrated forest. A ``differential`` above
        zero is evidence that effects vary.
        """
        centred = fitted_study(self).y - self.outcome_mean_
        title, notes = self._title("calibration of the effect"), self._overlap.notes
        return calibration_test(
            fitted_study(self), centred, self._shift_in_treatment(), self.oof_cate_, title, notes
        )

    def best_linear_projection(self, covariates: Sequence[str] | None = None) -> Estimates:
        """Estimate the best linear approximation to the effect, in some or all covariates."""
        title = self._title("linear projection of the effect")
        return linear_projection(
            fitted_study(self), self.scores_, covariates, title, self._score_notes()
        )

    def variable_importance(self) -> pd.Series:
        """Give each covariate's share of the splits in the top four levels, most for the top.

        This describes the forest and tests nothing. It favours covariates with many values.
        """
        sources = fitted_study(self).x.encoder.sources
        counts = self._forest.split_counts(IMPORTANCE_LEVELS)
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        importance = np.arange(1, IMPORTANCE_LEVELS + 1) ** -2.0 @ shares
        by_column = pd.Series(importance / (importance.sum() or 1), sources, name="importance")
        return (
            by_column.groupby(level=0, sort=False).sum().sort_values(ascending=False, kind="stable")
        )

    def forest_weights(self, row: pd.DataFrame | pd.Series) -> pd.Series:
        """Give the weight of each training row in the estimate for one row. They sum to 1."""
        study, frame = fitted_study(self), row.to_frame().T if isinstance(row, pd.Series) else row
        x = study.x.encoder.encode(frame).matrix
        if len(x) != 1:
            raise ValueError(f"Give one row, such as frame.iloc[0], not {len(x):,}.")
        weights = self._forest.neighbours(x) * study.weights
        return pd.Series(weights / weights.sum(), study.frame.index, name="weight")

    @cached_property
    def _out_of_bag(self) -> "LocalMoments":
        from hetlab.trees.effects import LocalMoments

        fitted_study(self)
        return LocalMoments.at(self._forest, None)

    def _moments(self, frame: pd.DataFrame | None) -> "LocalMoments":
        from hetlab.trees.effects import LocalMoments

        if frame is None:
            return self._out_of_bag
        x = encoded(self, frame).matrix
        return LocalMoments.at(self._forest, x)

    def _grow(self, study: Study) -> None:
        from hetlab.trees.effects import leaf_moments
        from hetlab.trees.forest import Forest

        rng = np.random.default_rng(self.random_state)
        self._centre(rng)
        self._unit = study.y.std()
        y = (study.y - self.outcome_mean_) / self._unit
        columns = (y, study.d - self.propensity_, self._z - self._z_mean, study.weights)
        self._forest = Forest(
            study.x.matrix,
            np.column_stack(columns),
            leaf_moments(*columns),
            self._units,
            self._settings(),
            rng.integers(2**32, size=math.ceil(self.n_estimators / 2)),
            self.n_jobs,
        )

    def _check(self, study: Study) -> None:
        require_count("n_estimators", self.n_estimators, 2, most=MAX_TREES)
        require_count("min_samples_leaf", self.min_samples_leaf)
        if self.max_features is not None:
            require_count("max_features", self.max_features)
        self._units = independent_units(study)
        if self._units.max() + 1 < LEAST_UNITS:
            raise ValueError(
                f"A forest needs at least {LEAST_UNITS} independent rows, clusters or pairs, to "
                f"halve them twice. This study has {self._units.max() + 1}."
            )

    def _settings(self) -> "Settings":
        from hetlab.trees.kernels import Settings

        p = fitted_study(self).x.matrix.shape[1]
        return Settings(
            instrumental=True,
            honest=bool(self.honest),
            trees_per_bag=2,
            min_leaf=int(self.min_samples_leaf),
            balance=BALANCE,
            mean_candidates=float(min(self.max_features or math.ceil(math.sqrt(p) + 20), p)),
        )

    def _held_out_means(
        self, target: Floats, model: Any, known: Floats | None, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Predict a variable and the chance of assignment, never from the row's own cluster."""
        study, seed = fitted_study(self), int(rng.integers(2**30))
        folds = recode(random_folds(study.clusters, CENTRING_FOLDS, rng, study.arms, study.strata))
        of_target, of_chance = resolve_nuisances(model, self.propensity_model)
        (mean,), chance = cross_fit_means(
            study,
            target,
            folds,
            of_target,
            of_chance,
            known,
            by_arm=False,
            seed=seed,
            n_jobs=self.n_jobs,
        )
        return mean, chance

    def _title(self, what: str) -> str:
        kind, study = "Causal" if type(self) is CausalForest else "Instrumental", fitted_study(self)
        return f"{kind} forest: {what} of {study.treatment} on {study.outcome}"

    # What follows is all that an instrumental forest does differently.

    def _centre(self, rng: np.random.Generator) -> None:
        study = fitted_study(self)
        known = None if study.declared_propensity is None else study.propensity
        self.outcome_mean_, e = self._held_out_means(study.y, self.outcome_model, known, rng)
        self.propensity_, self._overlap = e, Propensity(e)
        if known is None:
            self._overlap = Propensity.clipped(e, share=treated_share(study))
        self._z, self._z_mean = study.arms, e

    def _shift_in_treatment(self) -> Floats:
        return fitted_study(self).d - self.propensity_

    def _effects(self, moments: "LocalMoments") -> Floats:
        return possible_effects(moments.effects() * self._unit, fitted_study(self).y)

    def _errors(self, moments: "LocalMoments") -> tuple[Floats, list[str]]:
        return np.sqrt(moments.effect_variances()) * self._unit, []

    def _score_notes(self) -> list[str]:
        return list(self._overlap.notes)
