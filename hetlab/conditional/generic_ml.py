"""Generic machine learning inference (Chernozhukov, Demirer, Duflo and Fernández-Val 2025)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hetlab.conditional.generic_ml_result import GenericML, LearnerResult
from hetlab.conditional.proxy_regressions import MainSample
from hetlab.core.adapters import suits_threads
from hetlab.core.arrays import Floats, Integers, coarsened, recode
from hetlab.core.bounds import possible_effects
from hetlab.core.covariates import Covariates
from hetlab.core.crossfit import fit_learner
from hetlab.core.estimates import Estimates, terms
from hetlab.core.inference import MedianOverSplits, StudentT
from hetlab.core.options import require_count
from hetlab.core.parallel import run_tasks
from hetlab.core.splitting import split_study
from hetlab.core.study import Study, require_study
from hetlab.core.variance import describe_variance
from hetlab.learners import resolve

DEFAULT_LEARNERS = ["lasso", "forest", "xgboost", "network"]
MAX_SPLITS, LEAST_ROWS_PER_GROUP = 10_000, 4


def generic_ml(
    study: Study,
    *,
    learners: Mapping[str, Any] | Sequence[Any] | None = None,
    n_splits: int = 100,
    n_groups: int = 5,
    clan: Sequence[str] | None = None,
    variance: str | None = None,
    random_state: int | None = None,
    n_jobs: int | None = None,
) -> GenericML:
    r"""Test whether effects vary, by how much, and for whom, with any learner.

    Each split halves the clusters. On one half a learner is fitted to each arm, which gives a
    baseline :math:`B(x) = \hat\mu_0(x)` and a proxy :math:`S(x) = \hat\mu_1(x) - \hat\mu_0(x)`.
    On the other, with weights :math:`1 / (e_i (1 - e_i))` and stratum effects, the regression

    .. math:: Y_i = \alpha_s + \alpha' (B_i,\, e_i S_i,\, e_i) + \beta_1 (D_i - e_i)
              + \beta_2 (D_i - e_i)(S_i - \bar S) + \varepsilon_i

    estimates the best linear predictor (BLP) of :math:`\tau(X)` from :math:`S`: the average
    effect :math:`\beta_1`, and :math:`\beta_2`, which is zero if effects do not vary. GATES are
    the average effects in groups sorted by :math:`S`, and CLAN gives those groups' mean traits.
    Estimates, bounds and p-values are medians over splits.

    It assumes a randomized treatment with a known propensity, and nothing of the learners.
    Taught in :doc:`/lectures/06_generic_ml` and used in :doc:`/lectures/07_pkh`.

    Parameters
    ----------
    learners
        A dict of scikit-learn estimators or pipelines by name, or a list. A default is asked
        for by its name: ``"lasso"``, ``"forest"``, ``"xgboost"`` or ``"network"``; all four are
        used unless you choose. Your own learner keeps its own inner splits, which may ignore
        clusters: that can weaken its proxy, but cannot invalidate the test. See
        :doc:`/book/studies` for what it is given.
    n_splits
        The number of splits, up to 10,000. They come in pairs that swap the halves.
    n_groups
        The number of groups for GATES and CLAN.
    clan
        The columns whose means describe the groups: the covariates, unless you choose. They
        need not be covariates.
    variance
        By default ``"HC2"``, or under clusters ``"CR2"``, or ``"CR3"`` if a few hold most rows.
        ``"HC1"`` and ``"CR1"`` give Stata's errors.

    Examples
    --------
    >>> import hetlab as hl
    >>> study = hl.simulate.experiment(2000, effect="linear", n_clusters=100, random_state=0)
    >>> result = hl.generic_ml(study, learners=["lasso"], n_splits=10, random_state=0)
    >>> bool(result.blp["heterogeneity"].p_value < 0.001)
    True
    >>> list(result.gates.tidy()["term"])
    ['G1', 'G2', 'G3', 'G4', 'G5', 'G5-G1']
    """
    require_study(study)
    study.require_covariates()
    require_count("n_splits", n_splits, most=MAX_SPLITS)
    require_count("n_groups", n_groups, 2)
    if study.n < 2 * LEAST_ROWS_PER_GROUP * n_groups:
        raise ValueError(
            f"{study.n:,} rows are too few for {n_groups} groups in each half: at least "
            f"{2 * LEAST_ROWS_PER_GROUP * n_groups:,} are needed. Lower n_groups."
        )
    plan = _Plan(
        study,
        study.propensity,
        _named_learners(learners),
        study.chosen_columns(clan),
        n_groups,
        study.variance(variance),
        np.random.SeedSequence(random_state).generate_state(4).tolist(),
    )
    threads = all(map(suits_threads, plan.learners.values()))
    task = partial(_run_split, plan)
    splits = run_tasks(task, range(n_splits), label="Splits", n_jobs=n_jobs, threads=threads)
    by_learner = {name: [split[name] for split in splits] for name in plan.learners}
    proxies = {name: _median_proxy(fits, study.n) for name, fits in by_learner.items()}
    return GenericML(
        {name: _summarize(plan, name, fits) for name, fits in by_learner.items()},
        pd.DataFrame(proxies, index=study.frame.index),
    )


@dataclass(frozen=True)
class _Plan:
    study: Study
    propensity: Floats
    learners: dict[str, Any]
    traits: Covariates
    n_groups: int
    variance: str
    seed: list[int]


@dataclass(frozen=True)
class _SplitFit:
    """What one learner gave on one split."""

    rows: Integers
    proxy: np.ndarray
    is_flat: bool
    blp: StudentT
    gates: StudentT
    clan: StudentT
    lambdas: Floats


def _named_learners(learners: Any) -> dict[str, Any]:
    learners = DEFAULT_LEARNERS if learners is None else learners
    if not isinstance(learners, Mapping):
        listed = learners if isinstance(learners, list | tuple) else [learners]
        learners = {item if isinstance(item, str) else type(item).__name__: item for item in listed}
        if len(learners) < len(listed):
            raise ValueError("Two learners are of the same kind: pass a dict that names each.")
    if not learners:
        raise ValueError("Give at least one learner, or leave learners= out for the defaults.")
    return {str(name): resolve(item) for name, item in learners.items()}


def _run_split(plan: _Plan, split: int) -> dict[str, _SplitFit]:
    """Fit every learner on the auxiliary half, and judge its proxy on the main half."""
    study = plan.study
    halves = split_study(study, 2, np.random.default_rng([*plan.seed, 0, split // 2]), least=2)
    is_main = halves == split % 2
    rows = np.flatnonzero(is_main).astype(np.int32)
    main = MainSample(
        study.y[rows],
        study.d[rows],
        plan.propensity[rows],
        study.weights[rows],
        recode(study.clusters[rows]),
        recode(study.strata[rows]),
        plan.variance,
    )
    rng = np.random.default_rng([*plan.seed, 1, split])
    seeds, noise = rng.integers(2**31, size=2).tolist(), rng.standard_normal(len(rows))
    traits, fits = plan.traits.matrix[rows], {}
    for name, learner in plan.learners.items():
        label = f"The learner {name!r}, in split {split + 1},"
        baseline, treated = (
            fit_learner(
                learner, study, study.y, np.flatnonzero(~is_main & (study.d == arm)), seed, label
            ).predict(study.x, rows)
            for arm, seed in enumerate(seeds)
        )
        proxy = possible_effects(treated - baseline, study.y)
        fits[name] = _judge(main, rows, baseline, proxy, noise, traits, plan.n_groups)
    return fits


def _judge(
    main: MainSample,
    rows: Integers,
    baseline: Floats,
    proxy: Floats,
    noise: Floats,
    traits: Floats,
    n_groups: int,
) -> _SplitFit:
    unit = main.y.std() or 1.0
    coarse = coarsened(proxy, unit)
    is_flat = not coarse.any()
    # A flat proxy has no slope. Pure noise stands in for it: its true slope is zero.
    signal = unit * noise / 4 if is_flat else proxy
    groups = main.sort_into_groups(coarse, n_groups, noise)
    # The outcome's mean is about B + eS, so these controls soak up noise and change no estimand.
    controls = np.column_stack([baseline, main.propensity * signal, main.propensity])
    blp, gates = main.best_linear_predictor(controls, signal), main.group_effects(controls, groups)
    lambdas = main.lambdas(proxy, groups, blp, gates) * [not is_flat, 1]
    clan = main.group_means(traits, groups)
    return _SplitFit(rows, proxy.astype(np.float32), is_flat, blp, gates, clan, lambdas)


def _median_proxy(fits: list[_SplitFit], n: int) -> Floats:
    """Take each row's median over the splits that held it out: one of every pair."""
    held_out = np.full(((len(fits) + 1) // 2, n), np.nan, dtype=np.float32)
    for split, fit in enumerate(fits):
        held_out[split // 2, fit.rows] = fit.proxy
    return (held_out[0] if len(fits) == 1 else np.nanmedian(held_out, axis=0)).astype(float)


def _summarize(plan: _Plan, name: str, fits: list[_SplitFit]) -> LearnerResult:
    study, n_flat = plan.study, sum(fit.is_flat for fit in fits)
    notes = [
        f"{study.describe_sample()} Medians over {len(fits):,} splits.",
        f"{describe_variance(plan.variance)}.",
    ]
    if n_flat:
        notes.append(
            f"The proxy was flat in {n_flat} of {len(fits)} splits; their groups are random."
        )
    groups = [*(f"G{k + 1}" for k in range(plan.n_groups)), f"G{plan.n_groups}-G1"]
    traits = pd.MultiIndex.from_product(
        [plan.traits.encoder.names, groups], names=["variable", "term"]
    )
    by_variable = [
        StudentT(fit.clan.estimate.T, fit.clan.std_error.T, fit.clan.df.T) for fit in fits
    ]

    def table(kind: str, labels: pd.DataFrame, results: list[StudentT], axis: str) -> Estimates:
        title = f"{kind} for the effect of {study.treatment} on {study.outcome} ({name})"
        return Estimates(labels, MedianOverSplits.of(results), title, notes, axis)

    lambda_blp, lambda_gates = np.median([fit.lambdas for fit in fits], axis=0)
    return LearnerResult(
        table("BLP", terms("ate", "heterogeneity"), [fit.blp for fit in fits], "BLP coefficient"),
        table("GATES", terms(*groups), [fit.gates for fit in fits], f"Effect on {study.outcome}"),
        table("CLAN", traits.to_frame(index=False), by_variable, "Group mean"),
        lambda_blp,
        lambda_gates,
        n_flat,
    )
