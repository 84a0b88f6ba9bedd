"""The life of a model that is fitted to a study: unfitted, or wholly fitted, and never between."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from hetlab.core.covariates import Covariates
from hetlab.core.study import Study, require_study


@contextmanager
def fitting(model: Any, study: Study) -> Iterator[None]:
    """Forget any earlier fit, and this one too if it is cut short. Then warn of weak overlap.

    A model says so if it ``follows_instrument``, or ``_needs_propensity_model(study)`` although the
    propensity is known.
    """
    require_study(study, follows_instrument=getattr(model, "follows_instrument", False))
    study.require_covariates()
    is_needed = hasattr(model, "_needs_propensity_model") and model._needs_propensity_model(study)
    if not (is_needed or study.is_for_refit):
        study.warn_if_unused(getattr(model, "propensity_model", None), stacklevel=5)
    # What a fit leaves behind has a name that starts or ends with an underscore.
    options = {name: value for name, value in vars(model).items() if name == name.strip("_")}
    model.__dict__ = options | {"study_": study}
    try:
        yield
        if not study.is_for_refit:
            model._overlap.warn(stacklevel=5)
    except BaseException:
        model.__dict__ = options
        raise


def fitted_study(model: Any) -> Study:
    """Return the study that a model was fitted to, or refuse to go on."""
    if not hasattr(model, "study_"):
        raise ValueError(f"This {type(model).__name__} is not fitted: call fit(study) first.")
    return model.study_


def encoded(model: Any, frame: pd.DataFrame) -> Covariates:
    """Encode new rows as a fitted model's own rows were."""
    return fitted_study(model).x.encoder.encode(frame)
