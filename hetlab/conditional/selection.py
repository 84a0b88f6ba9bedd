"""Choose among models of the effect, though no row's effect is ever seen."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hetlab.conditional.model import refit
from hetlab.core.estimates import Estimates, terms
from hetlab.core.inference import MedianOverSplits, StudentT
from hetlab.core.nuisances import fit_nuisances
from hetlab.core.options import require_choice, require_count
from hetlab.core.parallel import with_progress
from hetlab.core.scores import column_means
from hetlab.core.splitting import split_study
from hetlab.core.study import Study, require_study
from hetlab.learners import resolve_nuisances

CONSTANT, MAX_SPLITS = "constant effect", 1000


def compare_models(
    study: Study,
    models: Mapping[str, Any],
    *,
    baseline: str = CONSTANT,
    n_splits: int = 6,
    outcome_model: Any = None,
    propensity_model: Any = None,
    n_folds: int = 5,
    random_state: int | None = None,
    n_jobs: int | None = None,
) -> Estimates:
    r"""Estimate how much each model lowers the held-out R-loss, with intervals.

    Each split refits a copy of every model on half of the clusters. On the other half, it
    averages :math:`(\tilde Y_i - \tilde D_i \hat\tau(X_i))^2`, with the residuals of
    :class:`RLearner`. A model's gain over the baseline estimates

    .. math:: E\big[ e(X)(1 - e(X)) \{ (\hat\tau_\text{baseline}(X) - \tau(X))^2
              - (\hat\tau(X) - \tau(X))^2 \} \big],

    so higher is better. It assumes what the R-learner does. The gain is that of a model fitted
    to half of the data; estimates, bounds and p-values are medians over splits. The models'
    own ``oof_cate_`` are not used, since pooled folds depend on each other and would give
    intervals that are too short. Taught in :doc:`/lectures/11_meta_learners`.

    Parameters
    ----------
    models
        Any hetlab models by name, fitted or not. They are left as they are.
    baseline
        The name of the model that the others must beat, or ``"constant effect"``.
    n_splits
        The number of splits, up to 1,000. They come in pairs that swap the halves.
    outcome_model, propensity_model, n_folds
        How the residuals are cross-fitted within each half.

    Examples
    --------
    >>> import hetlab as hl
    >>> study = hl.simulate.experiment(2000, effect="linear", random_state=0)
    >>> models = {name: hl.TLearner(outcome_model=name) for name in ["lasso", "forest"]}
    >>> gains = hl.compare_models(study, models, n_splits=2, random_state=0).tidy()
    >>> gains.set_index("term")["estimate"].idxmax()
    'lasso'
    """
    require_study(study)
    study.warn_if_unused(propensity_model)
    if not isinstance(models, Mapping) or not models or CONSTANT in models:
        raise TypeError(f"models must be a dict of hetlab models, none named {CONSTANT!r}.")
    require_choice("baseline", baseline, [CONSTANT, *models])
    require_count("n_splits", n_splits, most=MAX_SPLITS)
    rng, learners = (
        np.random.default_rng(random_state),
        resolve_nuisances(outcome_model, propensity_model),
    )
    names = [name for name in [*models, CONSTANT] if name != baseline]
    results: list[StudentT] = []
    overlap_notes: list[str] = []
    for split in with_progress(range(n_splits), "Comparing models", n_splits):
        if split % 2 == 0:
            sides, seed = split_study(study, 2, rng, least=2), int(rng.integers(2**30))
            halves = [
                fit_nuisances(
                    half,
                    split_study(half, n_folds, rng),
                    *learners,
                    by_arm=False,
                    seed=seed,
                    n_jobs=n_jobs,
                )
                for half in (study.subset(sides == side) for side in (0, 1))
            ]
        training, judging = halves[split % 2], halves[1 - split % 2]
        y, d = training.residuals()
        weighted = training.study.weights * d
        effects = {CONSTANT: weighted @ y / (weighted @ d)}
        for name, model in models.items():
            effects[name] = refit(model, training.study, seed).predict(judging.study.frame)
        y, d = judging.residuals()
        gains = [(y - d * effects[baseline]) ** 2 - (y - d * effects[name]) ** 2 for name in names]
        means, note = column_means(judging.study, np.transpose(gains))
        results.append(means)
        if not overlap_notes:
            judging.propensity().warn()
            overlap_notes = [f"In one half: {note}" for note in judging.propensity().notes]
    return Estimates(
        terms(*names),
        MedianOverSplits.of(results),
        f"Gain in held-out R-loss over {'a ' * (baseline == CONSTANT)}{baseline}: higher is better",
        [f"{study.describe_sample()} Medians over {n_splits} splits.", note, *overlap_notes],
        f"Gain in R-loss over {'a ' * (baseline == CONSTANT)}{baseline}",
    )
