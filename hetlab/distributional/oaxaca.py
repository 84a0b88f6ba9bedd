"""The Oaxaca-Blinder decomposition of a gap in means."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from hetlab.core.arrays import Floats, has_groups, sum_by
from hetlab.core.estimates import Estimates, terms
from hetlab.core.inference import StudentT
from hetlab.core.options import require_choice
from hetlab.core.regression import regress
from hetlab.core.study import Study, require_study
from hetlab.distributional.groups import Groups

PARTS = ["total", "structure", "composition"]


@dataclass(frozen=True, repr=False, eq=False)
class MeanDecomposition(Estimates):
    """The result of :func:`oaxaca_blinder`.

    Taught in :doc:`/lectures/18_counterfactuals`.

    Attributes
    ----------
    by_covariate
        Each covariate's share of the structure and the composition. A category counts as one
        covariate. The structure's shares depend on where each covariate has its zero, and on
        which level of a category comes first.
    support
        Each covariate's range in each group, and the share of rows for which the reference
        group's regression must extrapolate.
    """

    by_covariate: Estimates = field(kw_only=True)
    support: pd.DataFrame = field(kw_only=True)


def oaxaca_blinder(study: Study, *, reference: str = "control") -> MeanDecomposition:
    r"""Split a gap in means into what the covariates account for, and the rest.

    The treatment marks the two groups. With each group's least-squares coefficients
    :math:`\beta_d` and covariate means :math:`\bar X_d`, and reference coefficients :math:`\beta`,

    .. math:: \underbrace{\bar Y_1 - \bar Y_0}_\text{total}
              = \underbrace{\bar X_1'(\beta_1 - \beta)
                            + \bar X_0'(\beta - \beta_0)}_\text{structure}
              + \underbrace{(\bar X_1 - \bar X_0)'\beta}_\text{composition}.

    This describes the gap. With the controls as reference, the structure is also the average
    effect on the treated, if treatment is as good as random given the covariates and the
    controls' regression is right. Standard errors follow clusters, and count the noise in the
    covariate means. If the study has strata or a propensity that make the chance of treatment vary,
    rows are first weighted as in :func:`difference_in_means`.
    Taught in :doc:`/lectures/18_counterfactuals`.

    Parameters
    ----------
    reference
        Whose coefficients price the covariates: ``"control"``, ``"treated"``, or ``"pooled"`` for
        those of one regression on both groups, with a dummy for the treated.

    Examples
    --------
    >>> import hetlab as hl
    >>> wages = hl.datasets.load_wages().query("y85 == 1")
    >>> study = hl.Study(wages, "lwage", "female", ["educ", "exper"])
    >>> hl.oaxaca_blinder(study).tidy()[["term", "estimate"]].round(2)
              term  estimate
    0        total     -0.23
    1    structure     -0.26
    2  composition      0.03
    """
    require_study(study)
    require_choice("reference", reference, ("control", "treated", "pooled"))
    groups = Groups.of(study)
    both = groups.control, groups.treated
    # Each quantity is a matrix: its estimate in the first row, then each unit's part in its error.
    contrasts, names = groups.design.from_zero, groups.design.names
    x0, x1 = (
        _stack(
            g.weights @ g.x[g.rows] / len(g.y) + groups.design.origins, g.mean_scores(g.x[g.rows])
        )
        for g in both
    )
    b0, b1 = (
        _stack(
            contrasts @ g.ols.coefficients,
            g.totals(g.ols.corrected_influence(contrasts) * g.ols.residuals[:, None]),
        )
        for g in both
    )
    b = b0 if reference == "control" else b1
    if reference == "pooled":
        design = np.column_stack([groups.control.x, study.d])
        fit = regress(design, study.y, groups.weights, groups.control.units)
        b = _stack(contrasts @ fit.coefficients[:-1], fit.cluster_scores(contrasts)[0])
    structure, composition = _times(x1, b1 - b) + _times(x0, b - b0), _times(x1 - x0, b)
    totals = np.column_stack(
        [part.sum(axis=1) for part in (structure + composition, structure, composition)]
    )

    encoder = study.x.encoder
    source_of = {f"{source} missing": source for source in encoder.sources}
    source_of |= dict(zip(encoder.names, encoder.sources, strict=True))
    codes, sources = pd.factorize(pd.Index([source_of.get(name, name) for name in names]))
    structure, composition = (sum_by(codes, part.T).T for part in (structure, composition))
    labels = [(part, str(source)) for part in PARTS[1:] for source in sources]
    # The intercept is the same in both groups, so it has no share in the composition.
    del labels[len(sources)]

    support, support_notes = groups.support(*both[:: -1 if reference == "treated" else 1])
    whose = "pooled" if reference == "pooled" else f"the {reference} group's"
    kind, df = "Clustered" if has_groups(groups.control.units) else "Robust", groups.df()
    notes = [
        f"{study.describe_sample()} Treated less control, at {whose} coefficients.",
        f"{kind} standard errors.",
        *groups.notes,
        *support_notes,
    ]
    title, axis = (
        f"Oaxaca-Blinder: gap in {study.outcome} by {study.treatment}",
        f"Gap in {study.outcome}",
    )
    by_covariate = Estimates(
        pd.DataFrame(labels, columns=["term", "covariate"]),
        _infer(np.hstack([structure, composition[:, 1:]]), df),
        title,
        notes,
        axis,
    )
    return MeanDecomposition(
        terms(*PARTS),
        _infer(totals, df),
        title,
        notes,
        axis,
        by_covariate=by_covariate,
        support=support,
    )


def _stack(estimate: Floats, scores: Floats) -> Floats:
    return np.vstack([estimate, scores])


def _times(a: Floats, b: Floats) -> Floats:
    """Multiply two quantities, whose errors combine by the product rule."""
    return _stack(a[0] * b[0], a[0] * b[1:] + a[1:] * b[0])


def _infer(quantities: Floats, df: float) -> StudentT:
    estimate = quantities[0]
    return StudentT(estimate, np.linalg.norm(quantities[1:], axis=0), np.full_like(estimate, df))
