"""The all-purpose default: a lasso for what is linear, then boosted trees for what is left."""

from typing import Any

import numpy as np
import xgboost
from scipy import special

from hetlab.core.arrays import Floats, Integers, is_two_valued
from hetlab.core.parallel import stop_if_abandoned
from hetlab.core.ranks import long_tailed, mid_ranks
from hetlab.core.splitting import random_folds
from hetlab.learners.base import Learner
from hetlab.learners.boosting import boost
from hetlab.learners.lasso import Lasso

ROUNDS_PER_CHECK, PATIENCE, NEWTON_STEPS = 5, 3, 3


class BoostedLasso(Learner):
    """A lasso, plus as many small trees as lower the loss on a held-out fifth of the clusters.

    Trees follow a straight line badly, and a lasso follows nothing else. Either fault would
    leave confounding behind. A two-valued target is fitted on the log-odds scale. The trees are
    then refitted on all rows, with ``tree_multiple`` times as many as the held-out loss chose.
    ``extra_steps`` lowers the lasso's penalty in the same spirit.

    A line through a long-tailed or mostly-zero column, such as income, is set by a few rows. So
    the lasso also gets that column's ranks and normal scores, and does not follow it beyond the
    values seen. No prediction leaves the range of the target.
    """

    def __init__(
        self,
        *,
        max_trees: int = 400,
        max_depth: int = 3,
        learning_rate: float = 0.12,
        tree_multiple: int = 1,
        extra_steps: int = 0,
        random_state: int | None = None,
    ) -> None:
        self.max_trees = max_trees
        self.max_depth = max_depth
        self.learning_rate = learning_rate
        self.tree_multiple = tree_multiple
        self.extra_steps = extra_steps
        self.random_state = random_state

    def _fit(
        self, x: Floats, y: Floats, weights: Floats, clusters: Integers, rng: np.random.Generator
    ) -> None:
        self.ends_ = (y.min(), y.max())
        self.is_binary_ = y.min() < y.max() and is_two_valued(y)
        seed = int(rng.integers(2**31))
        self.lasso_ = Lasso(n_folds=5, extra_steps=self.extra_steps, random_state=seed)
        self.ranks_ = {j: mid_ranks(x[:, j]) for j in long_tailed(x)}
        columns = self._linear_columns(x)
        if self.is_binary_:
            y = 1.0 * (y == y.max())
            self._fit_logistic_lasso(columns, y, weights, clusters)
        else:
            self.lasso_.fit(columns, y, weights, clusters)
        folds = random_folds(clusters, 5, rng)
        is_held_out = folds == folds[0]
        self.booster_ = None if is_held_out.all() else self._boost(x, y, weights, is_held_out)

    def _linear_columns(self, x: Floats) -> Floats:
        x, extras = x.copy(), []
        for j, (values, ranks) in self.ranks_.items():
            x[:, j] = np.clip(x[:, j], values[0], values[-1])
            rank = np.interp(x[:, j], values, ranks)
            extras += [rank, special.ndtri(rank)]
        return np.column_stack([x, *extras])

    def _fit_logistic_lasso(
        self, x: Floats, y: Floats, weights: Floats, clusters: Integers
    ) -> None:
        """Take Newton steps, each of which is a weighted lasso."""
        log_odds = np.full(len(y), special.logit(np.average(y, weights=weights)))
        for _ in range(NEWTON_STEPS):
            stop_if_abandoned()
            p = special.expit(log_odds)
            variance = np.maximum(p * (1 - p), 1e-3)
            self.lasso_.fit(x, log_odds + (y - p) / variance, weights * variance, clusters)
            log_odds = self.lasso_.predict(x)

    def _boost(
        self, x: Floats, y: Floats, weights: Floats, is_held_out: np.ndarray
    ) -> xgboost.Booster | None:
        start = np.round(self.lasso_.predict(self._linear_columns(x)), 6)

        def data(rows: np.ndarray | slice) -> xgboost.DMatrix:
            extras: dict[str, Any] = {"weight": weights[rows], "base_margin": start[rows]}
            return xgboost.DMatrix(x[rows], y[rows], nthread=1, **extras)

        def loss(predictions: Floats) -> float:
            return float(weights[is_held_out] @ (y[is_held_out] - predictions) ** 2)

        settings = {
            "objective": "binary:logistic" if self.is_binary_ else "reg:squarederror",
            "max_depth": self.max_depth,
            "learning_rate": self.learning_rate,
            "min_child_weight": 3 if self.is_binary_ else 10,
            "nthread": 1,
        }
        training, held_out = data(~is_held_out), data(is_held_out)
        booster = xgboost.Booster(settings, [training, held_out])
        losses = [loss(self._mean(start[is_held_out]))]
        for tree in range(self.max_trees):
            stop_if_abandoned()
            booster.update(training, tree)
            if (tree + 1) % ROUNDS_PER_CHECK == 0:
                losses.append(loss(booster.predict(held_out)))
                if len(losses) > np.argmin(losses) + PATIENCE:
                    break
        n_trees = self.tree_multiple * ROUNDS_PER_CHECK * int(np.argmin(losses))
        return boost(settings, data(slice(None)), n_trees) if n_trees else None

    def _mean(self, margin: Floats) -> Floats:
        return special.expit(margin) if self.is_binary_ else margin

    def _predict(self, x: Floats) -> Floats:
        margin = self.lasso_.predict(self._linear_columns(x))
        if self.booster_ is not None:
            zeros = np.zeros(len(x))
            margin += self.booster_.inplace_predict(x, predict_type="margin", base_margin=zeros)
        low, high = self.ends_
        if self.is_binary_:
            return low + (high - low) * special.expit(margin)
        return np.clip(margin, low, high)


class PooledOutcome(BoostedLasso):
    """The default model of the outcome in a study, fitted to both arms with the arm as a column.

    A small arm could not learn many confounders by itself. ``for_each_arm`` then learns what
    this model leaves unexplained in each arm.
    """

    @property
    def for_each_arm(self) -> BoostedLasso:
        return BoostedLasso()
