"""The default learners: fast scikit-learn estimators whose inner splits follow clusters.

Each takes the clusters as ``groups`` in ``fit``; hetlab's methods pass them for you. Wherever
hetlab takes a learner, it also takes one of these by name.
"""

import importlib
from typing import Any

from hetlab.core.options import require_choice

NAMED = {
    "lasso": ("lasso", "Lasso"),
    "forest": ("forest", "RandomForest"),
    "xgboost": ("boosting", "Boosting"),
    "network": ("network", "NeuralNetwork"),
    "boosted_lasso": ("boosted_lasso", "BoostedLasso"),
}


def resolve(learner: Any) -> Any:
    """Turn a name, or None, into a learner. Only then are numba and xgboost imported."""
    learner = "boosted_lasso" if learner is None else learner
    if not isinstance(learner, str):
        return learner
    require_choice("A default learner", learner, NAMED)
    module, estimator = NAMED[learner]
    return getattr(importlib.import_module(f"hetlab.learners.{module}"), estimator)()


def resolve_nuisances(outcome_model: Any, propensity_model: Any) -> list[Any]:
    """Resolve the two learners that remove confounding.

    Their defaults boost twice as long as is best for prediction, and the outcome's lasso takes a
    third of the best penalty. Noise in cross-fitted models averages out of an effect's estimate,
    but what both of them smooth away becomes its bias.
    """
    from hetlab.learners.boosted_lasso import BoostedLasso, PooledOutcome

    defaults = PooledOutcome(tree_multiple=2, extra_steps=4), BoostedLasso(tree_multiple=2)
    return [
        default if model is None else resolve(model)
        for model, default in zip((outcome_model, propensity_model), defaults, strict=True)
    ]
