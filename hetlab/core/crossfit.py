"""Fit any scikit-learn learner on some rows of a study, and predict for others."""

import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import get_tags

from hetlab.core.adapters import (
    as_hetlab_needs,
    fit_options,
    has_probabilities,
    inputs_for,
    needs_shares,
    prepared,
    split_by_cluster,
    suits_threads,
)
from hetlab.core.arrays import Floats, Integers, Mask, is_two_valued
from hetlab.core.covariates import Covariates, Imputer
from hetlab.core.parallel import run_tasks, stop_if_abandoned
from hetlab.core.study import Study
from hetlab.core.wording import counted


@dataclass(frozen=True)
class Fitted:
    """A learner after fitting, with all that is needed to predict in the target's own units."""

    model: Any
    imputer: Imputer | None
    origin: float
    unit: float
    name: str

    def predict(self, x: Covariates, rows: Integers | slice = slice(None)) -> Floats:
        """Predict the target's mean for the chosen rows."""
        inputs = inputs_for(self.model, x, rows)
        if self.model is None:
            return np.full(len(inputs), self.origin)
        if self.imputer is not None:
            inputs = self.imputer.transform(inputs)
        if is_classifier(self.model):
            predictions = self.model.predict_proba(inputs)[:, 1]
        else:
            predictions = self.model.predict(inputs)
        predictions = np.asarray(predictions, dtype=float).reshape(-1)
        if len(predictions) != len(inputs):
            raise ValueError(
                f"{self.name} gave {len(predictions):,} predictions for {len(inputs):,} rows."
            )
        if count := int(np.sum(~np.isfinite(predictions))):
            raise ValueError(
                f"{self.name} gave {counted(count, 'NaN or infinite prediction')}. Check its "
                "settings, or use another learner."
            )
        return self.origin + self.unit * predictions


def fit_learner(
    learner: Any, study: Study, target: Floats, rows: Integers, seed: int, name: str
) -> Fitted:
    """Fit a fresh copy of a learner to ``target`` on ``rows``. ``name`` is for error messages.

    Covariates and target are scaled, so that their units cannot change a result. Weights and
    clusters go to a learner whose ``fit`` takes ``sample_weight`` and ``groups``.
    """
    model, y = prepared(learner, seed, name), target[rows]
    is_binary = is_two_valued(target)
    origin, unit = map(float, (target.min(), np.ptp(target)) if is_binary else (0, target.std()))
    if needs_shares(model) and not is_binary:
        is_share = target.min() >= 0 and target.max() <= 1
        origin, unit = (0.0, 1.0) if is_share else (target.min(), np.ptp(target))
    if is_classifier(model) and not (is_binary and has_probabilities(model)):
        raise ValueError(
            f"{name} is a classifier, which needs a two-valued target and a predict_proba "
            f"method; this target takes {len(np.unique(target)):,} values. Use a regressor."
        )
    if np.ptp(y) == 0:
        return Fitted(None, None, y[0], 0.0, name)
    # Trees are chaotic: without rounding, another processor's last digits would change them.
    y = np.round((y - origin) / unit, 6)

    inputs, imputer = inputs_for(model, study.x, rows), None
    if isinstance(inputs, np.ndarray) and not get_tags(model).input_tags.allow_nan:
        imputer = Imputer(inputs)
        inputs = imputer.transform(inputs)
    split_by_cluster(model, y, study.clusters[rows], name)
    stop_if_abandoned()
    # The defaults run in threads, where warnings cannot be filtered safely, and need no help.
    with nullcontext() if suits_threads(model) else as_hetlab_needs():
        model.fit(
            inputs, y.astype(int) if is_classifier(model) else y, **fit_options(model, study, rows)
        )
    return Fitted(model, imputer, origin, unit, name)


@dataclass(frozen=True)
class Prediction:
    """Something to predict, the learner for it, and the rows that it may learn from."""

    learner: Any
    target: Floats
    name: str
    train_on: Mask | None = None

    def fit(self, study: Study, allowed: Mask, seed: int, where: str = "") -> Fitted:
        rows = np.flatnonzero(allowed if self.train_on is None else allowed & self.train_on)
        return fit_learner(self.learner, study, self.target, rows, seed, self.name + where)


def fit_all(
    wanted: Sequence[Prediction], study: Study, *, seed: int, n_jobs: int | None
) -> list[Fitted]:
    """Fit each learner on all the rows that it may learn from."""
    everyone, threads = np.ones(study.n, dtype=bool), all(suits_threads(w.learner) for w in wanted)
    return run_tasks(
        lambda k: wanted[k].fit(study, everyone, seed + k),
        range(len(wanted)),
        label="Fitting",
        n_jobs=n_jobs,
        threads=threads,
    )


def cross_fit_all(
    wanted: Sequence[Prediction], study: Study, folds: Integers, *, seed: int, n_jobs: int | None
) -> list[Floats]:
    """Predict each fold's rows with learners fitted on the other folds.

    Rows of fold -1 play no part, and get NaN.
    """

    def held_out(task: tuple[int, int]) -> Floats:
        k, fold = task
        others, where = (folds >= 0) & (folds != fold), f", in fold {fold + 1},"
        fitted = wanted[k].fit(study, others, seed + fold, where)
        return fitted.predict(study.x, np.flatnonzero(folds == fold))

    tasks = list(itertools.product(range(len(wanted)), range(folds.max() + 1)))
    threads = all(suits_threads(item.learner) for item in wanted)
    parts = run_tasks(held_out, tasks, label="Cross-fitting", n_jobs=n_jobs, threads=threads)
    predictions = np.full((len(wanted), study.n), np.nan)
    for (k, fold), part in zip(tasks, parts, strict=True):
        predictions[k, folds == fold] = part
    return list(predictions)


def cross_fit(
    learner: Any,
    study: Study,
    target: Floats,
    folds: Integers,
    *,
    train_on: Mask | None = None,
    name: str,
    seed: int,
    n_jobs: int | None,
) -> Floats:
    """Cross-fit a single target."""
    wanted = [Prediction(learner, target, name, train_on)]
    return cross_fit_all(wanted, study, folds, seed=seed, n_jobs=n_jobs)[0]
