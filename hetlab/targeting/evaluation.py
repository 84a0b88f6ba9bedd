"""Judge a ranking of people by the effects among those that it puts first."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from hetlab.conditional.model import refit
from hetlab.core.arrays import Floats, coarsened
from hetlab.core.bootstrap import N_BOOT, Curves, Multipliers
from hetlab.core.columns import as_numbers, find_column, refuse_missing_codes
from hetlab.core.estimates import Estimates, points
from hetlab.core.inference import StudentT
from hetlab.core.options import require_count
from hetlab.core.scores import column_means
from hetlab.core.splitting import independent_units, split_study
from hetlab.core.study import Study, require_study
from hetlab.core.wording import counted
from hetlab.targeting.holdout import Scored
from hetlab.targeting.toc import Ranking, half_samples

SHARES = np.arange(1, 21) / 20
MAX_RULES, MAX_DRAWS = 5, 10_000


@dataclass(frozen=True, repr=False, eq=False)
class Rate(Estimates):
    """The result of :func:`rate`: the terms ``autoc`` and ``qini``, and the curves behind them.

    With several rules, every table has a column ``rule``, and rows for their differences.
    Taught in :doc:`/lectures/14_targeting`.

    Attributes
    ----------
    toc
        At each ``share``, the average effect among that top share less the overall average.
    qini
        The TOC times the share: the gain per person over treating the same share at random.
    """

    toc: Estimates = field(kw_only=True)
    qini: Estimates = field(kw_only=True)


def rate(
    study: Study,
    priority: Any,
    *,
    outcome_model: Any = None,
    propensity_model: Any = None,
    n_folds: int = 5,
    n_boot: int = 200,
    random_state: int | None = None,
    n_jobs: int | None = None,
) -> Rate:
    r"""Estimate how well a rule finds those who gain most (Yadlowsky et al. 2025).

    With the highest priorities :math:`S(X_i)` treated first, the estimands are

    .. math:: \operatorname{TOC}(q) = E[\tau_i \mid S(X_i) \text{ in the top share } q] - E[\tau_i],

    its area :math:`\int \operatorname{TOC}(q) \, dq` (``autoc``), and
    :math:`\int q \operatorname{TOC}(q) \, dq` (``qini``). All are zero if the effect is constant.
    Effects are estimated by doubly robust scores, under the assumptions of :func:`aipw`. Tied rows
    count as if ordered at random. Taught in :doc:`/lectures/14_targeting`.

    Parameters
    ----------
    priority
        A hetlab model, a column's name, an array with a number for each row in use, or a Series,
        which is matched by its index. A dict of up to five of those by name compares them. If
        there is a model, a copy is fitted on half of the clusters and every rule is judged on the
        other half. Numbers must have been fixed without these outcomes: a model's ``oof_cate_``
        was not, and would make the test reject too often.
    outcome_model, propensity_model, n_folds
        How the scores are cross-fitted, as in :func:`aipw`.
    n_boot
        The number of half-samples of clusters behind the standard errors, up to 10,000.

    Examples
    --------
    >>> import hetlab as hl
    >>> study = hl.simulate.experiment(4000, effect="linear", random_state=0)
    >>> rules = {"model": hl.TLearner(), "irrelevant": "x4"}
    >>> areas = hl.rate(study, rules, random_state=0).select(term="autoc").tidy()
    >>> areas.set_index("rule")["p_value"].lt(0.001).to_dict()
    {'model': True, 'irrelevant': False, 'model less irrelevant': True}
    """
    require_study(study)
    study.warn_if_unused(propensity_model)
    require_count("n_boot", n_boot, 20, MAX_DRAWS)
    rules = dict(priority) if isinstance(priority, Mapping) else {"rule": priority}
    require_count("The number of rules", len(rules), most=MAX_RULES)
    multipliers = Multipliers.checked(N_BOOT, random_state)
    fixed = {name: _priorities(study, rule) for name, rule in rules.items() if _is_fixed(rule)}
    seed = multipliers.seed
    scored = judging = Scored.of(study, (outcome_model, propensity_model), n_folds, seed, n_jobs)
    scored.overlap.warn()
    is_judging = np.ones(study.n, dtype=bool)
    if len(fixed) < len(rules):
        # Pooling held-out predictions from several folds would not do: each fold's rule depends
        # on the outcomes that judge the others, and tests would reject far too often.
        is_judging = split_study(study, 2, np.random.default_rng([seed, 1]), least=2) == 1
        training, judging = study.subset(~is_judging), scored.subset(is_judging)
    held_out, notes = judging.study, scored.describe(judging)

    rankings = []
    for name, rule in rules.items():
        if name in fixed:
            values = fixed[name][is_judging]
        else:
            values = coarsened(refit(rule, training, seed).predict(held_out.frame), study.y.std())
        rankings.append(Ranking(judging.scores, values, held_out.weights))
        if (tied := int(np.bincount(rankings[-1].ties).max())) > held_out.n / 2:
            whose = f"The rule {name!r}" if len(rules) > 1 else "The rule"
            notes.append(f"{whose} is flat: it ties {counted(tied, 'row')} of {held_out.n:,}.")

    names, each = [str(name) for name in rules], np.eye(len(rules))
    pairs = list(itertools.combinations(range(len(rules)), 2))
    contrasts = np.array([*each, *(each[a] - each[b] for a, b in pairs)])
    names += [f"{names[a]} less {names[b]}" for a, b in pairs]
    estimate = contrasts @ [ranking.summarize(SHARES) for ranking in rankings]
    errors = contrasts @ half_samples(
        rankings, SHARES, independent_units(held_out), n_boot, seed, n_jobs
    )
    covariance = np.einsum("brk,brl->rkl", errors, errors)
    design_df = column_means(held_out, judging.scores[:, None])[0].df[0]
    df = 1 / (1 / design_df + 1 / n_boot)
    notes.append(f"Standard errors from {n_boot:,} half-samples.")

    def labelled(labels: pd.DataFrame) -> pd.DataFrame:
        stacked = pd.concat(dict.fromkeys(names, labels), names=["rule"]).reset_index(level=0)
        return stacked.reset_index(drop=True) if len(rules) > 1 else labels

    def curve(term: str, scale: Floats, title: str, axis: str) -> Estimates:
        scaled = covariance[:, 2:, 2:] * np.outer(scale, scale)
        inference = Curves.of(estimate[:, 2:] * scale, scaled, df, multipliers)
        labels = labelled(points([term], "share", SHARES))
        return Estimates(labels, inference, f"{title}: {subject}", notes, axis, grid="share")

    subject = f"effect of {study.treatment} on {study.outcome}"
    spread = np.linalg.norm(errors[:, :, :2], axis=0)
    return Rate(
        labelled(pd.DataFrame({"term": ["autoc", "qini"]})),
        StudentT(estimate[:, :2], spread, np.full_like(spread, df)),
        f"Rank-weighted average {subject}",
        notes,
        f"Gain in {study.outcome} from ranking",
        toc=curve(
            "toc", np.ones(len(SHARES)), "TOC curve", "Effect in the top share, less the average"
        ),
        qini=curve("qini", SHARES, "Qini curve", "Gain per person over random targeting"),
    )


def _is_fixed(rule: Any) -> bool:
    return isinstance(rule, str) or pd.api.types.is_list_like(rule)


def _priorities(study: Study, rule: Any) -> Floats:
    """Read a priority for each row in use, from a column's name or from the numbers themselves."""
    is_name = isinstance(rule, str)
    column = find_column(study.frame, rule, "priority") if is_name else _lined_up(study, rule)
    name, values = str(column.name), as_numbers(column, "priority")
    for role, after in (("outcome", study.y), ("treatment", study.d)):
        if np.array_equal(values, after) or (is_name and rule == study.roles[role]):
            raise ValueError(
                f"A priority must be known before treatment, so the {role} cannot be one."
            )
    refuse_missing_codes(values, "priority", name)
    if count := int(np.isnan(values).sum()):
        raise ValueError(
            f"The priority {name!r} is missing in {counted(count, 'row')}. Fill the gaps with the "
            "priority that such people should have."
        )
    return values


def _lined_up(study: Study, numbers: Any) -> pd.Series:
    index = study.frame.index
    if isinstance(numbers, pd.Series) and not numbers.index.equals(index):
        if not (numbers.index.is_unique and index.isin(numbers.index).all()):
            raise ValueError(
                "A Series of priorities is matched by its index, which must hold each label of "
                "study.frame once. To match by position, pass its .to_numpy()."
            )
        numbers = numbers.reindex(index)
    if np.shape(numbers) not in ((study.n,), (study.n, 1)):
        raise ValueError(
            f"Give one priority for each of the {study.n:,} rows of study.frame, not an array of "
            f"shape {np.shape(numbers)}."
        )
    return pd.Series(np.ravel(numbers), name=getattr(numbers, "name", None) or "array")
