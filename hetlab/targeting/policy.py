"""What a rule for whom to treat is worth, on people that it has not seen."""

from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from hetlab.core.arrays import Floats, Integers, Mask, mean_by
from hetlab.core.estimates import Estimates, terms
from hetlab.core.fitting import fitted_study, fitting
from hetlab.core.inference import StudentT
from hetlab.core.scores import Propensity, column_means
from hetlab.core.splitting import split_study
from hetlab.core.study import Study
from hetlab.targeting.holdout import Scored

RIVALS = ["over treating none", "over treating all", "over treating at random"]


class Policy:
    """A rule that is written in terms of ``_fit``, ``predict`` and ``_refitted_chances``."""

    cost: float
    outcome_model: Any
    propensity_model: Any
    n_folds: int
    random_state: int | None
    n_jobs: int | None
    study_: Study
    _seed: int

    def fit(self, study: Study) -> Self:
        """Learn whom to treat, from all of the study's rows."""
        with fitting(self, study):
            if not isinstance(self.cost, Real) or not np.isfinite(self.cost):
                raise ValueError(
                    f"cost must be a number, in the outcome's units, not {self.cost!r}."
                )
            self._seed = int(np.random.default_rng(self.random_state).integers(2**30))
            self._fit(study)
        return self

    def predict(self, frame: pd.DataFrame) -> Integers:
        """Give 1 to each row that should be treated, else 0. Columns are matched by name."""
        raise NotImplementedError

    def value(self) -> Estimates:
        r"""Estimate the fitted rule's gain per person, net of cost, over three simple rules.

        With :math:`s` the share that the rule :math:`\pi` treats, its gain over treating none is

        .. math:: s \, E[\tau_i - c] + \operatorname{Cov}(\pi(X_i), \tau_i).

        The covariance is its gain over treating that share at random. The rows that chose the
        rule would flatter it, so it is estimated with each row's decision from a refit without
        the row's fold. Refits differ from the rule and depend on each other's rows, so the standard
        error of their difference from the rule is added to the usual one. That allowance is
        cautious rather than exact, and it vanishes where every refit agrees with the rule.
        """
        study, scored = fitted_study(self), self._scored
        treats, net = self._chances(study.frame), scored.scores - self.cost
        share, mean = (np.average(values, weights=study.weights) for values in (treats, net))
        # A rule that treats everyone alike has picked no lucky rows.
        unseen = self._unseen(share) if np.ptp(treats) > 0 else treats
        gains = [unseen * net, (unseen - 1) * net, (unseen - share) * (net - mean)]
        difference = (treats - unseen) * (net - mean)
        means, note = column_means(study, np.column_stack([*gains, difference]))
        errors = means.std_error[:-1] + means.std_error[-1]
        refits = (
            f"The rule treats {share:.0%}. Refits in {self.n_folds} folds judge its choice of "
            "whom, and the errors are widened for how far they differ from it."
        )
        return Estimates(
            terms(*RIVALS),
            StudentT(means.estimate[:-1], errors, means.df[:-1]),
            f"Held-out gain in {study.outcome} per person, net of a cost of {self.cost:g}",
            [*scored.describe(scored), f"{refits} {note}"],
            f"Gain in {study.outcome} per person",
        )

    def _unseen(self, share: float) -> Floats:
        """Decide each row by a refit without its fold, shifted to treat the rule's own share."""
        study = self.study_
        folds = split_study(study, self.n_folds, np.random.default_rng([self._seed, 1]))
        chances = np.empty(study.n)
        for fold in range(self.n_folds):
            chances[folds == fold] = self._refitted_chances(folds == fold)
        return chances - mean_by(folds, chances, study.weights)[folds] + share

    @cached_property
    def _scored(self) -> Scored:
        models = self.outcome_model, self.propensity_model
        return Scored.of(self.study_, models, self.n_folds, self._seed, self.n_jobs)

    @property
    def _overlap(self) -> Propensity:
        return self._scored.overlap

    def _fit(self, study: Study) -> None:
        raise NotImplementedError

    def _chances(self, frame: pd.DataFrame) -> Floats:
        """Give each row's chance of being treated: 0 or 1, unless a lottery decides."""
        return self.predict(frame).astype(float)

    def _refitted_chances(self, is_held_out: Mask) -> Floats:
        """Give those chances for some of the study's rows, learning from the others alone."""
        raise NotImplementedError
