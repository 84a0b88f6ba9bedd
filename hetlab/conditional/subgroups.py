"""Effects in groups that were declared in advance, with tests that allow for their number."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hetlab.average.doubly_robust import fit_for_scores
from hetlab.core.arrays import Floats, Integers
from hetlab.core.bootstrap import N_BOOT, Curves, Multipliers
from hetlab.core.columns import as_labels, find_column, refuse_doubtful_labels
from hetlab.core.estimates import Estimates, terms
from hetlab.core.nuisances import needs_adjustment
from hetlab.core.regression import regress
from hetlab.core.splitting import independent_units
from hetlab.core.study import Study, require_study
from hetlab.core.variance import cluster_correction, describe_variance, variance_over
from hetlab.core.weights import WEIGHTING_NOTE, compare_arms
from hetlab.core.wording import counted, listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LEVELS, MAX_GROUPS = 50, 500


@dataclass(frozen=True, repr=False, eq=False)
class SubgroupEffects(Estimates):
    """The result of :func:`subgroup_effects`. Its ``plot()`` is the forest plot.

    Its ``tidy()``, like that of its differences, ends in ``p_holm`` and ``p_romano_wolf``.

    Taught in :doc:`/lectures/05_subgroups`.

    Attributes
    ----------
    differences
        Each group's effect less that of its variable's first group. These, and not the groups'
        own p-values, test whether effects differ.
    overall
        The average effect over all rows, estimated in the same way.
    """

    differences: Estimates = field(kw_only=True)
    overall: Estimates = field(kw_only=True)

    def plot(self, ax: "Axes | None" = None, *, level: float = 0.95) -> Any:
        """Draw each group's effect on its interval, with a line at the overall effect."""
        from hetlab.plots.estimates import intervals

        label = f"{self.axis_label}, with {100 * level:g}% interval"
        return intervals(self.tidy(level), label, ax, overall=self.overall["ate"].estimate)


def subgroup_effects(
    study: Study,
    by: str | Sequence[str],
    *,
    outcome_model: Any = None,
    propensity_model: Any = None,
    n_folds: int = 5,
    n_boot: int = N_BOOT,
    random_state: int | None = None,
    n_jobs: int | None = None,
) -> SubgroupEffects:
    r"""Estimate the effect in each declared group, and test the differences between groups.

    The estimand for a group :math:`G` is

    .. math:: \tau_G = E[Y_i(1) - Y_i(0) \mid i \in G].

    In an experiment the estimate is the group's difference in means, with stratum effects if there
    are strata. A study with covariates and no declared propensity is taken to be observational,
    and the estimate is the group's mean of :func:`aipw`'s scores, under its assumptions. Given
    covariates, scores also serve an experiment whose propensity varies within strata, or for which
    you give an ``outcome_model``.

    All the groups form one family of tests, and all the differences another. ``p_holm`` and
    ``p_romano_wolf`` each keep the chance of any false rejection in a family below the level.
    Romano and Wolf's uses the correlation between the estimates, by cluster, and so is never
    larger. Neither allows for groups that were tried and left out.
    Taught in :doc:`/lectures/05_subgroups`.

    Parameters
    ----------
    by
        One or more columns, measured before treatment, each with 2 to 50 values. Each divides the
        whole sample, into at most 500 groups in all. Missing values form a group of their own,
        or are left out with a note if they are too few for an estimate.
    outcome_model, propensity_model, n_folds
        How the scores are cross-fitted, as in :func:`aipw`.
    n_boot
        The number of multiplier-bootstrap draws behind Romano and Wolf's p-values.

    Examples
    --------
    >>> import hetlab as hl
    >>> study = hl.Study(hl.datasets.load_black_politicians(), "responded", "treat_out")
    >>> groups = hl.subgroup_effects(study, ["leg_black", "south"], random_state=0)
    >>> groups.differences.tidy()[["term", "estimate", "p_holm"]].round(2)
                      term  estimate  p_holm
    0  leg_black: 1 less 0      0.13    0.03
    1      south: 1 less 0     -0.02    0.41
    """
    require_study(study)
    study.warn_if_unused(propensity_model)
    multipliers, units = Multipliers.checked(n_boot, random_state), independent_units(study)
    names = [by] if isinstance(by, str) else list(dict.fromkeys(by))
    variables = {name: _groups(study, name, units) for name in names}
    if not 0 < sum(len(levels) for _, levels in variables.values()) <= MAX_GROUPS:
        raise ValueError(
            f"by must name at least one column, and is limited to {MAX_GROUPS} groups."
        )

    notes = [study.describe_sample(), f"{describe_variance(variance_over(units, study.weights))}."]
    scores = None
    if needs_adjustment(study, outcome_model, propensity_model):
        models = outcome_model, propensity_model
        fit = fit_for_scores(study, models, n_folds, multipliers.seed, n_jobs)
        scores, overlap = fit.scores(), fit.propensity()
        overlap.warn()
        notes += [
            f"Means of doubly robust scores, cross-fitted in {n_folds} folds.",
            *overlap.notes,
        ]
    else:
        notes.append("Differences in means: the treatment is taken to be randomized.")
        notes += [WEIGHTING_NOTE] * study.varies_in_propensity

    effects, gaps, effect_names, gap_names = [], [], [], []
    for name, (codes, levels) in variables.items():
        fitted = _estimate(study, codes, len(levels), scores, units)
        if count := int(np.sum(codes == len(levels))):
            notes.append(
                f"The groups of {name} leave out {counted(count, 'row')} in which it is missing: "
                "too few in an arm to form a group."
            )
        effects.append(fitted[:, : len(levels)])
        gaps.append(fitted[:, len(levels) :])
        effect_names += [f"{name}: {level}" for level in levels]
        gap_names += [f"{name}: {level} less {levels[0]}" for level in levels[1:]]

    def family(parts: list[Floats], labels: list[str], title: str, axis: str) -> dict[str, Any]:
        stacked = np.hstack(parts)
        curves = Curves.of(stacked[0], stacked[2:].T @ stacked[2:], stacked[1], multipliers)
        adjusted = {"p_holm": curves.p_holm()[0], "p_romano_wolf": curves.p_stepdown()[0]}
        size = f"Adjusted for {counted(len(labels), 'test')}; the intervals are not."
        return {
            "labels": terms(*labels),
            "inference": curves,
            "title": f"{title} of {study.treatment} on {study.outcome}",
            "notes": [*notes, size],
            "axis_label": f"{axis} on {study.outcome}",
            "extras": pd.DataFrame(adjusted),
        }

    everyone = _estimate(study, np.zeros(study.n, dtype=int), 1, scores, units)
    overall = Estimates(**family([everyone], ["ate"], "Average effect", "Effect"))
    return SubgroupEffects(
        **family(effects, effect_names, "Subgroup effects", "Effect"),
        differences=Estimates(
            **family(gaps, gap_names, "Differences in the effect", "Difference in effect")
        ),
        overall=replace(overall, notes=notes, extras=None),
    )


def _estimate(
    study: Study, codes: Integers, n_groups: int, scores: Floats | None, units: Integers
) -> Floats:
    """Return a column for each effect, then for each difference from the first.

    A column holds the estimate, its degrees of freedom, and each unit's part in its error. Rows
    coded ``n_groups`` get terms of their own, which are not reported.
    """
    members = 1.0 * (codes[:, None] == np.arange(codes.max() + 1))
    if scores is None:
        x = np.hstack([members * study.d[:, None], members[:, 1:]])
        fit = replace(compare_arms(study, x, study.y, features=members), clusters=units)
    else:
        fit = regress(members, scores, study.weights, units)
    each = np.eye(n_groups)
    if fit.aliased[: len(each)].any():
        raise ValueError(
            "A group's arms never share a stratum, so they cannot be compared. Merge groups."
        )
    contrasts = np.vstack([each, each[1:] - each[0]])
    parts, df = fit.cluster_scores(contrasts, cluster_correction(units, study.weights))
    stacked = np.vstack([contrasts @ fit.coefficients[: len(each)], df, parts])
    # A group whose outcome never varies leaves only rounding error, which must not pass a test.
    is_noise = np.abs(np.delete(stacked, 1, axis=0)).max(axis=0) < 1e-11 * np.abs(study.y).max()
    stacked[np.ix_(np.arange(len(stacked)) != 1, is_noise)] = 0
    return stacked


def _groups(study: Study, name: str, units: Integers) -> tuple[Integers, list[str]]:
    column = find_column(study.frame, name, "subgroup variable")
    if name in (study.outcome, study.treatment):
        raise ValueError(f"Groups must be fixed before treatment, so {name!r} cannot define them.")
    labels = as_labels(column)
    levels, has_gaps = list(labels.categories), bool(labels.isna().any())
    if has_gaps and "missing" not in levels:
        levels.append("missing")
    codes = labels.set_categories(levels).fillna("missing").codes if has_gaps else labels.codes
    codes = codes.astype(int)
    cells = np.unique((2 * codes + study.d.astype(int)) * study.n + units) // study.n
    is_thin = np.bincount(cells, minlength=2 * len(levels)).reshape(-1, 2).min(axis=1) < 2
    if len(levels) > len(labels.categories) and is_thin[-1]:
        levels, is_thin = levels[:-1], is_thin[:-1]
    if not 2 <= len(levels) <= MAX_LEVELS:
        raise ValueError(
            f"The subgroup variable {name!r} has {counted(len(levels), 'value')}, and needs from 2 "
            f"to {MAX_LEVELS}. Cut a number into bands first, with pd.qcut or pd.cut."
        )
    refuse_doubtful_labels(column, "subgroup variable", study.as_is)
    if is_thin.any():
        raise ValueError(
            f"The group {listing(np.compress(is_thin, levels))} of {name!r} has fewer than 2 "
            f"{'clusters' if study.is_clustered else 'rows'} in an arm, so its effect has no "
            "standard error. Choose coarser groups."
        )
    return codes, levels
