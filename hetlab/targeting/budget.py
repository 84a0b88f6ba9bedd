"""Treat those who are predicted to gain most, as far as a budget allows."""

import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hetlab.conditional.model import refit
from hetlab.conditional.orthogonal_learners import RLearner
from hetlab.core.arrays import Integers
from hetlab.core.fitting import fitted_study
from hetlab.core.study import Study
from hetlab.targeting.policy import Policy


@dataclass(kw_only=True, eq=False)
class BudgetRule(Policy):
    r"""Treat those with the highest predicted effects, until a budget is spent.

    If at most a share :math:`q` can be treated, each at a cost :math:`c`, the best rule is

    .. math:: \pi(x) = 1\{\tau(x) > \max(c, t_q)\},

    where a share :math:`q` of people have effects above :math:`t_q`. The rule puts a model's
    predictions in place of :math:`\tau(x)`, and assumes what that model does. Rows tied at the
    cutoff are left untreated, so the study's rows never exceed the budget. A model that overfits
    treats a different share of new rows; :meth:`value` reports it.
    Taught in :doc:`/lectures/14_targeting`.

    Parameters
    ----------
    budget
        The largest share that may be treated.
    cost
        What it costs to treat one person, in the outcome's units.
    model
        Any hetlab model of effects, of which a copy is fitted. By default an :class:`RLearner`.
    outcome_model, propensity_model, n_folds
        How the scores behind :meth:`value` are cross-fitted, as in :func:`aipw`.

    Attributes
    ----------
    cutoff_ : float
        The predicted effect that a row must exceed.
    model_ : object
        The fitted copy of the model.

    Examples
    --------
    >>> import hetlab as hl
    >>> study = hl.simulate.experiment(4000, effect="linear", random_state=0)
    >>> rule = hl.BudgetRule(budget=0.25, random_state=0).fit(study)
    >>> print(f"{rule.predict(study.frame).mean():.2f}")
    0.25
    """

    budget: float = 0.5
    cost: float = 0.0
    model: Any = None
    outcome_model: Any = None
    propensity_model: Any = None
    n_folds: int = 5
    random_state: int | None = None
    n_jobs: int | None = None

    def predict(self, frame: pd.DataFrame) -> Integers:
        """Give 1 to each row that should be treated, else 0. Columns are matched by name."""
        fitted_study(self)
        return 1 * (self.model_.predict(frame) > self.cutoff_)

    def _fit(self, study: Study) -> None:
        if not isinstance(self.budget, Real) or not 0 < float(self.budget) <= 1:
            raise ValueError(
                f"budget is a share above 0 and up to 1, such as 0.2, not {self.budget!r}."
            )
        model = self.model or RLearner(n_folds=self.n_folds, n_jobs=self.n_jobs)
        self.model_: Any = refit(model, study, self._seed)
        effects = self.model_.predict(study.frame)
        order = np.argsort(-effects)
        affordable = np.sum(np.cumsum(study.weights[order]) <= self.budget * study.n * (1 + 1e-9))
        # The margin keeps the first row left out below the cutoff, whatever its last digits.
        first_left_out = np.r_[effects[order], -np.inf][affordable] + 1e-9 * np.abs(effects).max()
        self.cutoff_: float = float(max(self.cost, first_left_out))
        n_tied = np.sum(np.abs(effects - self.cutoff_) <= 2e-9 * np.abs(effects).max())
        if n_tied > max(1, self.budget * study.n / 10) and not study.is_for_refit:
            warnings.warn(
                f"The model is flat across {n_tied:,} rows at the cutoff. None of them is "
                "treated, so part of the budget is unspent: share it among them by lottery.",
                stacklevel=3,
            )
