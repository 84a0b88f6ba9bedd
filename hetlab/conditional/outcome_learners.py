"""Meta-learners that model the outcome and subtract: S, T and X (Künzel et al. 2019)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hetlab.conditional.model import EffectModel
from hetlab.core.adapters import require_weights
from hetlab.core.arrays import Floats
from hetlab.core.bounds import possible_outcomes
from hetlab.core.covariates import Covariates
from hetlab.core.crossfit import Fitted, Prediction, fit_all
from hetlab.core.fitting import encoded
from hetlab.core.study import Study
from hetlab.core.weights import comparison_weights
from hetlab.learners import resolve


@dataclass(kw_only=True, eq=False)
class SLearner(EffectModel):
    r"""Fit a single outcome model, with the treatment as one more covariate.

    The estimand is :math:`\tau(x) = E[Y_i(1) - Y_i(0) \mid X_i = x]`, and the estimate is
    :math:`\hat\mu(x, 1) - \hat\mu(x, 0)`. It assumes that treatment is as good as random given
    the covariates, and overlap. A learner that shrinks will shrink effects towards zero.
    Taught in :doc:`/lectures/11_meta_learners`.

    Parameters
    ----------
    outcome_model
        Any scikit-learn learner. The default is a lasso followed by boosted trees. If the study
        has weights, or chances of treatment that differ by design, it must take ``sample_weight``.
    n_folds
        The number of folds behind ``oof_cate_``.

    Examples
    --------
    >>> import hetlab as hl
    >>> study = hl.simulate.experiment(4000, effect="step", random_state=0)
    >>> model = hl.SLearner(random_state=0).fit(study)
    >>> model.predict(study.frame.head(2).assign(x1=[-1, 1])).round().astype(int)
    array([0, 2])
    """

    outcome_model: Any = None
    n_folds: int = 5
    random_state: int | None = None
    n_jobs: int | None = None

    def predict_outcomes(self, frame: pd.DataFrame) -> Floats:
        """Predict each row's outcome without and with treatment, in two columns."""
        return self._outcomes(encoded(self, frame))

    def _fit(self, study: Study, rng: np.random.Generator) -> None:
        wanted = Prediction(resolve(self.outcome_model), study.y, "The outcome model")
        d, self._treatment = study.d, str(study.treatment)
        view = _balanced(study, wanted).seen_with(x=study.x.plus(self._treatment, d))
        (self._model,) = fit_all([wanted], view, seed=self._seed, n_jobs=1)

    def _outcomes(self, x: Covariates) -> Floats:
        arms = (x.plus(self._treatment, np.full(len(x.matrix), arm)) for arm in (0.0, 1.0))
        means = np.column_stack([self._model.predict(arm) for arm in arms])
        return possible_outcomes(means, self.study_.y)

    def _predict(self, x: Covariates) -> Floats:
        return np.diff(self._outcomes(x))[:, 0]


@dataclass(kw_only=True, eq=False)
class TLearner(EffectModel):
    r"""Fit two outcome models, one to each arm.

    The estimate of :math:`\tau(x)` is :math:`\hat\mu_1(x) - \hat\mu_0(x)`. The assumptions and
    options are those of :class:`SLearner`. The two models' errors do not cancel, so it can show
    variation where there is none. Taught in :doc:`/lectures/11_meta_learners`.

    Examples
    --------
    >>> import hetlab as hl
    >>> study = hl.simulate.experiment(2000, effect="linear", random_state=0)  # 1 + x1
    >>> model = hl.TLearner(outcome_model="lasso", random_state=0).fit(study)
    >>> model.predict(study.frame.head(2).assign(x1=[0, 2])).round().astype(int)
    array([1, 3])
    """

    outcome_model: Any = None
    n_folds: int = 5
    random_state: int | None = None
    n_jobs: int | None = None

    def predict_outcomes(self, frame: pd.DataFrame) -> Floats:
        """Predict each row's outcome without and with treatment, in two columns."""
        return self._outcomes(encoded(self, frame))

    def _fit(self, study: Study, rng: np.random.Generator) -> None:
        self._models = _by_arm(self, study, self.outcome_model, study.y, "The outcome model")

    def _outcomes(self, x: Covariates) -> Floats:
        means = np.column_stack([model.predict(x) for model in self._models])
        return possible_outcomes(means, self.study_.y)

    def _predict(self, x: Covariates) -> Floats:
        return np.diff(self._outcomes(x))[:, 0]


@dataclass(kw_only=True, eq=False)
class XLearner(EffectModel):
    r"""Impute each row's effect with the other arm's model, then model those effects.

    With :math:`\hat\tau_0` fitted to :math:`\hat\mu_1(X_i) - Y_i` among the controls and
    :math:`\hat\tau_1` to :math:`Y_i - \hat\mu_0(X_i)` among the treated, the estimate is

    .. math:: \hat\tau(x) = \hat e(x) \, \hat\tau_0(x) + (1 - \hat e(x)) \, \hat\tau_1(x).

    The assumptions are those of :class:`SLearner`. It shines when one arm is much the larger.
    Taught in :doc:`/lectures/11_meta_learners`.

    Parameters
    ----------
    outcome_model, propensity_model, effect_model
        Any scikit-learn learners. Each default is a lasso followed by boosted trees. A known
        constant propensity is used as it is.

    Examples
    --------
    >>> import hetlab as hl
    >>> study = hl.simulate.experiment(4000, propensity=0.1, random_state=0)  # 1 + x1
    >>> model = hl.XLearner(random_state=0).fit(study)
    >>> [round(model.predict(study.frame.assign(x1=x1)).mean()) for x1 in (0, 1)]
    [1, 2]
    """

    outcome_model: Any = None
    propensity_model: Any = None
    effect_model: Any = None
    n_folds: int = 5
    random_state: int | None = None
    n_jobs: int | None = None

    def _fit(self, study: Study, rng: np.random.Generator) -> None:
        outcomes = _by_arm(self, study, self.outcome_model, study.y, "The outcome model")
        mu0, mu1 = (model.predict(study.x) for model in outcomes)
        imputed = np.where(study.d == 1, study.y - mu0, mu1 - study.y)
        self._models = _by_arm(self, study, self.effect_model, imputed, "The effect model")
        if not self._needs_propensity_model(study):
            self._propensity = Fitted(None, None, study.propensity[0], 0.0, "")
        else:
            wanted = Prediction(resolve(self.propensity_model), study.d, "The propensity model")
            (self._propensity,) = fit_all([wanted], study, seed=self._seed, n_jobs=1)

    def _needs_propensity_model(self, study: Study) -> bool:
        """A known propensity that varies says nothing about new rows."""
        return study.declared_propensity is None or bool(np.ptp(study.propensity) > 0)

    def _predict(self, x: Covariates) -> Floats:
        e = np.clip(self._propensity.predict(x), 0, 1)
        return e * self._models[0].predict(x) + (1 - e) * self._models[1].predict(x)


def _by_arm(
    owner: EffectModel, study: Study, learner: Any, target: Floats, name: str
) -> list[Fitted]:
    wanted = [Prediction(resolve(learner), target, name, study.d == arm) for arm in (0, 1)]
    return fit_all(wanted, _balanced(study, wanted[0]), seed=owner._seed, n_jobs=owner.n_jobs)


def _balanced(study: Study, wanted: Prediction) -> Study:
    """Undo unequal chances of treatment by weights, as the covariates may not explain them."""
    if study.has_unequal_strata or study.varies_in_propensity:
        study = study.seen_with(weights=comparison_weights(study))
    if study.is_weighted:
        require_weights(wanted.learner, wanted.name, "this study's weights or unequal propensities")
    return study
