"""Treat those who are predicted to gain most, as far as a budget allows."""

import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hetlab.conditional.model import refit
from hetlab.conditional.orthogonal_learners import RLearner
from hetlab.core.arrays import Floats, Integers, Mask, coarsened, sum_by
from hetlab.core.columns import as_numbers, find_column
from hetlab.core.fitting import encoded
from hetlab.core.study import Study
from hetlab.core.wording import counted
from hetlab.targeting.policy import Policy


@dataclass(kw_only=True, eq=False)
class BudgetRule(Policy):
    r"""Treat those with the highest predicted effects, until a budget is spent.

    If at most a share :math:`q` can be treated, each at a cost :math:`c`, the best rule is

    .. math:: \pi(x) = 1\{\tau(x) > \max(c, t_q)\},

    where a share :math:`q` of people have effects above :math:`t_q`. The rule puts a model's
    predictions in place of :math:`\tau(x)`, and assumes what that model does. It finds :math:`t_q`
    among the rows that it is asked to allocate, so the budget is met on any of them. A seeded
    lottery decides among rows that are tied at the cutoff.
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
        How the scores behind :meth:`value` are cross-fitted, as in :func:`aipw`. It refits the
        model for each fold.

    Attributes
    ----------
    cutoff_ : float
        The bar :math:`\max(c, t_q)` among the study's own rows.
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
        """Spend the budget on a frame's rows: 1 for those to treat, else 0.

        Pass everyone who competes for the budget at once. Columns are matched by name, and rows
        count by the study's column of weights if the frame has it. Where the budget does not cover
        even the first in line, as with a single row, that row is treated if it is above
        ``cutoff_``.
        """
        x = encoded(self, frame).matrix
        effects, weights = self.model_.predict(frame), self._weights_in(frame)
        treats = np.zeros(len(frame), dtype=int)
        if len(frame):
            # Tickets go out in order of covariates and labels, so that sorting changes nothing.
            labels = pd.util.hash_pandas_object(frame.index).to_numpy()
            tickets = np.random.default_rng(self._seed).random(len(frame))
            lottery = tickets[np.argsort(np.lexsort((labels, *x.T)))]
            order = np.lexsort((lottery, self._places(effects)))
            treats[order] = np.cumsum(weights[order]) <= self.budget * weights.sum() * (1 + 1e-9)
            treats[order[0]] |= effects[order[0]] > self.cutoff_
        return treats * (effects > self.cost)

    def _fit(self, study: Study) -> None:
        if not isinstance(self.budget, Real) or not 0 < float(self.budget) <= 1:
            raise ValueError(
                f"budget is a share above 0 and up to 1, such as 0.2, not {self.budget!r}."
            )
        self.model_: Any = self._fitted_model(study, self.n_folds)
        effects = self.model_.predict(study.frame)
        chances = self._shares_of_budget(effects, study.weights)
        self.cutoff_: float = float(effects[chances < 1].max(initial=self.cost))
        n_tied = np.sum((chances > 0) & (chances < 1))
        if n_tied > max(1, self.budget * study.n / 10) and not study.is_for_refit:
            warnings.warn(
                f"The model is flat across {n_tied:,} rows at the cutoff, so a lottery decides "
                "which of them are treated.",
                stacklevel=3,
            )

    def _fitted_model(self, study: Study, n_folds: int) -> Any:
        return refit(self.model or RLearner(n_folds=n_folds, n_jobs=self.n_jobs), study, self._seed)

    def _chances(self, frame: pd.DataFrame) -> Floats:
        return self._shares_of_budget(self.model_.predict(frame), self._weights_in(frame))

    def _refitted_chances(self, is_held_out: Mask) -> Floats:
        study = self.study_
        # The clusters that are left are sure to fill one fold fewer.
        model = self._fitted_model(study.subset(~is_held_out), max(2, self.n_folds - 1))
        effects = model.predict(study.frame[is_held_out])
        return self._shares_of_budget(effects, study.weights[is_held_out])

    def _shares_of_budget(self, effects: Floats, weights: Floats) -> Floats:
        """Give each row's chance of treatment, when tied rows share what is left on their turn."""
        places = self._places(effects)
        wanted = sum_by(places, weights)
        left = self.budget * weights.sum() - (np.cumsum(wanted) - wanted)
        return np.round(left / wanted, 9).clip(0, 1)[places] * (effects > self.cost)

    def _places(self, effects: Floats) -> Integers:
        """Number the rows' places in line, from the highest effect. Tied rows share a place."""
        return np.unique(-coarsened(effects, self.study_.y.std()), return_inverse=True)[1]

    def _weights_in(self, frame: pd.DataFrame) -> Floats:
        name = self.study_.roles.get("weights")
        if name is None or name not in frame.columns:
            return np.ones(len(frame))
        weights = as_numbers(find_column(frame, name, "weights"), "weights")
        if count := int(np.sum(~(weights >= 0))):
            raise ValueError(
                f"The weights {name!r} are missing or negative in {counted(count, 'row')}. Correct "
                "them, or drop that column to count every row alike."
            )
        return weights
