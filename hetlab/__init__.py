"""Heterogeneous treatment effects: the package behind the hetlab course.

Declare a :class:`Study` once, and hand it to any method.
"""

import importlib
from typing import Any

from hetlab import datasets, exercises, simulate
from hetlab.average.design_check import DesignCheck, check_design
from hetlab.average.doubly_robust import CrossFitted, aipw, dml, tmle
from hetlab.average.experiments import difference_in_means, regression_adjustment
from hetlab.average.instruments import wald
from hetlab.average.matching import Matched, matching
from hetlab.average.randomization import randomization_inference
from hetlab.average.weighting import hajek, horvitz_thompson
from hetlab.conditional.bart import BARTLearner
from hetlab.conditional.ensembles import StackedLearner
from hetlab.conditional.forest import CausalForest
from hetlab.conditional.generic_ml import generic_ml
from hetlab.conditional.generic_ml_result import GenericML
from hetlab.conditional.instrumental_forest import InstrumentalForest
from hetlab.conditional.marginal import MarginalEffects, marginal_effects
from hetlab.conditional.orthogonal_learners import DRLearner, RLearner
from hetlab.conditional.outcome_learners import SLearner, TLearner, XLearner
from hetlab.conditional.selection import compare_models
from hetlab.conditional.subgroups import SubgroupEffects, subgroup_effects
from hetlab.conditional.tree import CausalTree
from hetlab.core.estimates import Estimates, compare
from hetlab.core.study import Study
from hetlab.distributional.decomposition import Decomposition, decompose_distribution
from hetlab.distributional.effects import QuantileEffects, quantile_effects
from hetlab.distributional.individual import individual_intervals
from hetlab.distributional.oaxaca import MeanDecomposition, oaxaca_blinder
from hetlab.distributional.regression import QuantileRegression, quantile_regression
from hetlab.exercises import check
from hetlab.targeting.budget import BudgetRule
from hetlab.targeting.evaluation import Rate, rate
from hetlab.targeting.policy_tree import PolicyTree

__all__ = [
    "BARTLearner",
    "BudgetRule",
    "CausalForest",
    "CausalTree",
    "CrossFitted",
    "DRLearner",
    "Decomposition",
    "DesignCheck",
    "Estimates",
    "GenericML",
    "InstrumentalForest",
    "MarginalEffects",
    "Matched",
    "MeanDecomposition",
    "PolicyTree",
    "QuantileEffects",
    "QuantileRegression",
    "RLearner",
    "Rate",
    "SLearner",
    "StackedLearner",
    "Study",
    "SubgroupEffects",
    "TLearner",
    "XLearner",
    "aipw",
    "check",
    "check_design",
    "compare",
    "compare_models",
    "datasets",
    "decompose_distribution",
    "difference_in_means",
    "dml",
    "exercises",
    "generic_ml",
    "hajek",
    "horvitz_thompson",
    "individual_intervals",
    "marginal_effects",
    "matching",
    "oaxaca_blinder",
    "plots",
    "quantile_effects",
    "quantile_regression",
    "randomization_inference",
    "rate",
    "regression_adjustment",
    "simulate",
    "subgroup_effects",
    "tmle",
    "wald",
]


def __getattr__(name: str) -> Any:
    # Importing matplotlib takes time that a script without figures should not spend.
    if name == "plots":
        return importlib.import_module("hetlab.plots")
    raise AttributeError(f"module 'hetlab' has no attribute {name!r}")
