"""Meta-learners that first remove confounding, then model the effect directly: R and DR."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, ParameterGrid

from hetlab.conditional.model import EffectModel
from hetlab.conditional.projections import linear_projection
from hetlab.core.adapters import require_weights
from hetlab.core.arrays import Floats
from hetlab.core.covariates import Covariates
from hetlab.core.crossfit import Prediction, cross_fit_all, fit_all
from hetlab.core.estimates import Estimates
from hetlab.core.fitting import fitted_study
from hetlab.core.nuisances import fit_nuisances
from hetlab.core.scores import Propensity
from hetlab.core.splitting import chosen_folds
from hetlab.core.study import Study
from hetlab.learners import resolve, resolve_nuisances


@dataclass(kw_only=True, eq=False)
class RLearner(EffectModel):
    r"""Fit the effect that best explains the outcome's residual (Nie and Wager 2021).

    The estimand is :math:`\tau(x) = E[Y_i(1) - Y_i(0) \mid X_i = x]`. With cross-fitted
    residuals :math:`\tilde Y_i = Y_i - \hat m(X_i)` and :math:`\tilde D_i = D_i - \hat e(X_i)`,
    the estimate minimizes the R-loss

    .. math:: \sum_i (\tilde Y_i - \tilde D_i \, \tau(X_i))^2
              = \sum_i \tilde D_i^2 \, (\tilde Y_i / \tilde D_i - \tau(X_i))^2,

    which is a weighted regression. It assumes that treatment is as good as random given the
    covariates, and overlap. Taught in :doc:`/lectures/11_meta_learners`.

    Parameters
    ----------
    outcome_model, propensity_model
        Any scikit-learn learners. Each default is a lasso followed by boosted trees. A known
        propensity is used as it is; an estimated one is clipped to [0.01, 0.99].
    effect_model
        A learner that takes ``sample_weight``. Given a list of them, or a ``GridSearchCV``, the
        one with the lowest held-out loss is used. The default tunes itself on that loss.
    n_folds
        The number of folds for cross-fitting, for tuning, and behind ``oof_cate_``.
    folds
        A column that gives each row's fold for cross-fitting, in place of random ones.

    Attributes
    ----------
    tuning_ : pandas.Series
        Each candidate's held-out loss. It is empty if there was only one.

    Examples
    --------
    >>> import hetlab as hl
    >>> study = hl.simulate.experiment(4000, confounding=1, random_state=0)  # 1 + x1
    >>> model = hl.RLearner(random_state=0).fit(study)
    >>> model.coefficients(["x1", "x2"]).tidy()["estimate"].round().astype(int).tolist()
    [1, 1, 0]
    """

    outcome_model: Any = None
    propensity_model: Any = None
    effect_model: Any = None
    n_folds: int = 5
    folds: str | None = None
    random_state: int | None = None
    n_jobs: int | None = None
    _by_arm = False

    def coefficients(self, covariates: Sequence[str] | None = None) -> Estimates:
        """Fit a linear final stage on some or all covariates, with valid intervals.

        These are the coefficients behind ``effect_model=LinearRegression()``. If the effect is
        not linear they approximate it, under weights e(1 - e) for R and equal weights for DR.
        """
        study, (signal, scale) = fitted_study(self), self._signal()
        name = type(self).__name__.replace("Learner", "-learner")
        title = f"{name}: linear model of the effect of {study.treatment} on {study.outcome}"
        return linear_projection(study, signal, covariates, title, self._overlap.notes, scale)

    def _fit(self, study: Study, rng: np.random.Generator) -> None:
        candidates = _candidates(self.effect_model)
        for candidate in candidates if study.is_weighted or not self._by_arm else []:
            require_weights(candidate, "The effect model", "the weights in its loss")
        folds = chosen_folds(study, self.folds, self.n_folds, rng)
        models = resolve_nuisances(self.outcome_model, self.propensity_model)
        self._nuisances = fit_nuisances(
            study, folds, *models, by_arm=self._by_arm, seed=self._seed, n_jobs=self.n_jobs
        )

        signal, scale = self._signal()
        view = study.seen_with(weights=study.weights * scale**2)
        wanted = [Prediction(learner, signal / scale, "The effect model") for learner in candidates]
        self.tuning_ = pd.Series(dtype=float, name="loss")
        if len(wanted) > 1:
            effects = cross_fit_all(wanted, view, folds, seed=self._seed, n_jobs=self.n_jobs)
            losses = np.average((signal - scale * np.array(effects)) ** 2, 1, study.weights)
            self.tuning_ = pd.Series(
                losses, [" ".join(repr(c).split()) for c in candidates], name="loss"
            )
            wanted = [wanted[losses.argmin()]]
        (self._model,) = fit_all(wanted, view, seed=self._seed, n_jobs=1)

    def _predict(self, x: Covariates) -> Floats:
        return self._model.predict(x)

    @cached_property
    def _overlap(self) -> Propensity:
        return self._nuisances.propensity()

    def _signal(self) -> tuple[Floats, Floats]:
        """Return the two sides of the loss, which sums (signal - scale × effect)²."""
        if self._by_arm:
            return self._nuisances.scores(), np.ones(self._nuisances.study.n)
        return self._nuisances.residuals()


def _candidates(effect_model: Any) -> list[Any]:
    """A grid search is spelled out, since on its own it would score without the loss's weights."""
    if isinstance(effect_model, GridSearchCV):
        grid = ParameterGrid(effect_model.param_grid)
        return [clone(effect_model.estimator).set_params(**settings) for settings in grid]
    listed = effect_model if isinstance(effect_model, list | tuple) else [effect_model]
    return [resolve(learner) for learner in listed or [None]]


@dataclass(kw_only=True, eq=False)
class DRLearner(RLearner):
    r"""Regress doubly robust scores on the covariates (Kennedy 2023).

    The estimand is :math:`\tau(x) = E[\Gamma_i \mid X_i = x]`, where :math:`\Gamma_i` is the
    cross-fitted score of :func:`aipw`, and the loss is :math:`\sum_i (\Gamma_i - \tau(X_i))^2`.
    The assumptions, options and methods are those of :class:`RLearner`, except that the effect
    model needs no weights unless the study has them. Scores divide by the propensity, so they
    are noisy where overlap is weak. Taught in :doc:`/lectures/11_meta_learners`.

    Examples
    --------
    >>> import hetlab as hl
    >>> study = hl.simulate.experiment(4000, confounding=1, random_state=0)  # 1 + x1
    >>> model = hl.DRLearner(random_state=0).fit(study)
    >>> model.predict(study.frame.head(2).assign(x1=[0, 1])).round().astype(int)
    array([1, 2])
    """

    _by_arm = True
