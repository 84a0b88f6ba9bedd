"""Held-out predictions of the outcome and the treatment, on which the estimators are built."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hetlab.core.arrays import Floats, Integers
from hetlab.core.cautions import CLIP
from hetlab.core.crossfit import Prediction, cross_fit_all
from hetlab.core.scores import Propensity, doubly_robust_scores
from hetlab.core.study import Study


@dataclass(frozen=True)
class Nuisances:
    """``outcome`` has the rows μ0 and μ1 if it was fitted by arm, and else the one row m."""

    study: Study
    outcome: Floats
    e: Floats
    rows: np.ndarray

    def propensity(self, clip: float = CLIP) -> Propensity:
        """Return the propensity, clipped unless it is known."""
        if self.study.declared_propensity is not None:
            return Propensity(self.e)
        notes = Propensity.clipped(self.e[self.rows], clip).notes
        return Propensity(np.clip(self.e, clip, 1 - clip), notes)

    def scores(self) -> Floats:
        """Return the doubly robust scores."""
        return doubly_robust_scores(
            self.study.y, self.study.d, self.propensity().values, *self.outcome
        )

    def residuals(self) -> tuple[Floats, Floats]:
        """Return Y - m(X) and D - e(X)."""
        return self.study.y - self.outcome[0], self.study.d - self.propensity().values


def fit_nuisances(
    study: Study,
    folds: Integers,
    outcome_model: Any,
    propensity_model: Any,
    *,
    by_arm: bool,
    seed: int,
    n_jobs: int | None,
) -> Nuisances:
    """Cross-fit the outcome, and the propensity unless it is known."""
    study.require_covariates()
    arms = [study.d == 0, study.d == 1] if by_arm else [None]
    wanted = [Prediction(outcome_model, study.y, "The outcome model", arm) for arm in arms]
    is_known = study.declared_propensity is not None
    if not is_known:
        wanted.append(Prediction(propensity_model, study.d, "The propensity model"))
    predictions = cross_fit_all(wanted, knowing_strata(study), folds, seed=seed, n_jobs=n_jobs)
    e = study.propensity if is_known else predictions.pop()
    return Nuisances(study, np.array(predictions), e, folds >= 0)


def needs_adjustment(study: Study, outcome_model: Any, propensity_model: Any) -> bool:
    """Say whether a method that could simply compare the arms should use learners instead.

    It must if the propensity is unknown. Where a known one varies by row, weighting alone would
    rest on a few rows. And whoever gives a model of the outcome has asked for it.
    """
    if study.declared_propensity is None:
        return bool(study.covariates) or outcome_model is not None or propensity_model is not None
    return outcome_model is not None or (bool(study.covariates) and study.varies_in_propensity)


def knowing_strata(study: Study) -> Study:
    """Strata with different treated shares are a confounder, and the share is all that matters."""
    if not study.has_unequal_strata:
        return study
    log_odds = special.logit(np.clip(study.stratum_shares, 1e-3, 1 - 1e-3))[study.strata]
    return study.seen_with(x=study.x.plus("log odds of the stratum", log_odds))
