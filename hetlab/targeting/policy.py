"""What a rule for whom to treat is worth, on people that it has not seen."""

from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from hetlab.core.arrays import Integers
from hetlab.core.estimates import Estimates, terms
from hetlab.core.fitting import fitted_study, fitting
from hetlab.core.scores import Propensity, column_means
from hetlab.core.study import Study
from hetlab.targeting.holdout import Scored

RIVALS = ["over treating none", "over treating all", "over treating at random"]


class Policy:
    """A rule that is written in terms of ``_fit`` and ``predict``."""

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
        """Estimate the gain per person, net of cost, over three rules that need no data.

        A copy of the rule is learned on half of the clusters and judged on the other half, so this
        is the value of that copy. Treating at random treats the same share as the copy does.
        """
        fitted_study(self)
        training, judging = self._scored.halves(self._seed)
        # Half of the clusters fill fewer folds.
        options = {"random_state": self._seed, "n_folds": self.n_folds // 2 + 1}
        copy = replace(cast(Any, self), **options).fit(training.for_refit())
        held_out = judging.study
        treats, net = copy.predict(held_out.frame), judging.scores - self.cost
        share, mean = (np.average(values, weights=held_out.weights) for values in (treats, net))
        gains = np.column_stack([treats * net, (treats - 1) * net, (treats - share) * (net - mean)])
        means, note = column_means(held_out, gains)
        outcome = held_out.outcome
        return Estimates(
            terms(*RIVALS),
            means,
            f"Held-out gain in {outcome} per person, net of a cost of {self.cost:g}",
            [*self._scored.describe(judging), f"The rule treats {share:.0%} of that half. {note}"],
            f"Gain in {outcome} per person",
        )

    @cached_property
    def _scored(self) -> Scored:
        models = self.outcome_model, self.propensity_model
        return Scored.of(self.study_, models, self.n_folds, self._seed, self.n_jobs)

    @property
    def _overlap(self) -> Propensity:
        return self._scored.overlap

    def _fit(self, study: Study) -> None:
        raise NotImplementedError
