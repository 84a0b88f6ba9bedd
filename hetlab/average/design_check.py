"""Look at a study's design before estimating anything."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from hetlab.average.balance import tested_gaps
from hetlab.average.experiments import covariate_design
from hetlab.core.arrays import (
    effective_count,
    is_constant_within,
    mean_by,
    recode,
    sum_by,
    value_by,
)
from hetlab.core.cautions import EXTREME, FEW, few_clusters, has_weak_overlap, lopsided_design
from hetlab.core.covariates import regressors
from hetlab.core.crossfit import cross_fit
from hetlab.core.regression import FIRST_COEFFICIENT, regress
from hetlab.core.splitting import random_folds
from hetlab.core.study import Study, require_study
from hetlab.core.tables import Displayed, Table, rounded, rounded_p
from hetlab.core.weights import balance_arms
from hetlab.core.wording import counted, listing

BALANCE_ROWS_SHOWN = 6


@dataclass(frozen=True, repr=False, eq=False)
class DesignCheck(Displayed):
    """What :func:`check_design` found.

    Attributes
    ----------
    findings
        A sentence or two for each thing that deserves a look, by topic: ``assignment``,
        ``clusters``, ``balance``, ``aliased``, ``overlap``, ``propensity`` and ``attrition``.
    facts
        The design in words.
    arms
        Rows and clusters in each arm.
    balance
        Each covariate's mean by arm, its standardized difference, and a p-value.
    missing
        The share of each arm that lacks each column, before any row was dropped.
    propensity
        Each row's propensity: the known one, or else a cross-fitted logistic estimate.
    """

    findings: dict[str, str]
    facts: dict[str, str]
    arms: pd.DataFrame
    balance: pd.DataFrame
    missing: pd.DataFrame
    propensity: pd.Series

    def tables(self, level: float = 0.95) -> list[Table]:
        return self._tables(len(self.balance))

    def _on_screen(self) -> list[Table]:
        return self._tables(BALANCE_ROWS_SHOWN)

    def _tables(self, n_gaps: int) -> list[Table]:
        notes = [f"Check: {finding}" for finding in self.findings.values()]
        facts = pd.DataFrame(self.facts.items(), columns=["aspect", "as found"])
        tables = [Table("Design", facts, notes or ["Nothing stands out."], n_labels=2)]
        if len(self.balance):
            worst = self.balance.loc[
                self.balance["std_difference"].abs().round(9).nlargest(n_gaps).index
            ]
            cells = pd.DataFrame(
                [
                    (
                        name,
                        *(
                            rounded(mean, row["sd"] / 10)
                            for mean in (row["control"], row["treated"])
                        ),
                        f"{row['std_difference']:z.2f}",
                        rounded_p(row["p_value"]),
                    )
                    for name, row in worst.iterrows()
                ],
                columns=["covariate", "control", "treated", "difference in sd", "p-value"],
            )
            title = f"Balance: the {len(cells)} largest gaps of {len(self.balance)}"
            tables.append(Table(title if len(cells) < len(self.balance) else "Balance", cells))
        if len(self.missing):
            shares = self.missing.map("{:.1%}".format).reset_index()
            alike = shares.groupby(["control", "treated"], sort=False)["column"].agg(listing, 3)
            tables.append(Table("Missing values, by arm", alike.reset_index()[shares.columns]))
        return tables


def check_design(
    study: Study, *, random_state: int | None = 0, n_jobs: int | None = None
) -> DesignCheck:
    r"""Report the level of assignment, arms, clusters, balance, overlap and missing values.

    No check can prove that treatment was randomized, but each can show that it was not, or not
    as declared. Balance compares :math:`(\bar X_1 - \bar X_0) / s_X` within strata, with
    p-values that follow the clusters; it is flagged if one survives Bonferroni's correction.
    If a known propensity varies by row, each row is weighted by its chance of the other arm.
    With an instrument, the arms are the instrument's throughout, since that is what was assigned.
    Outcomes are looked at only to see whether they are missing.
    Taught in :doc:`/lectures/01_potential_outcomes` and :doc:`/lectures/07_pkh`.

    Examples
    --------
    >>> import hetlab as hl
    >>> study = hl.Study(hl.datasets.load_thornton(), "got", "any", cluster="villnum")
    >>> check = hl.check_design(study)
    >>> check.facts["assignment"]
    'by row: the treatment varies within 107 of 119 clusters'
    >>> list(check.findings)
    ['assignment']
    """
    require_study(study, follows_instrument=True)
    take_up, study = _take_up(study), study.as_assigned()
    arms = pd.DataFrame(
        [
            (np.sum(study.d == arm), len(np.unique(study.clusters[study.d == arm])))
            for arm in (0, 1)
        ],
        index=["control", "treated"],
        columns=["rows", "clusters"],
    )
    balance, missing = tested_gaps(study), _missing(study)
    propensity = _propensity(study, random_state, n_jobs)
    reports = {
        "assignment": _assignment(study),
        "arms": (
            ", ".join(
                f"{row.rows:,} {name} rows"
                + (f" in {row.clusters:,} clusters" if study.is_clustered else "")
                for name, row in arms.iterrows()
            ),
            "",
        ),
        "take-up": (take_up, ""),
        "clusters": _clusters(study, arms),
        "propensity": _declared_propensity(study),
        "overlap": _overlap(study, propensity),
        "balance": ("", _imbalance(balance)),
        "aliased": ("", _aliased(study)),
        "attrition": _attrition(study),
    }
    return DesignCheck(
        {topic: finding for topic, (_, finding) in reports.items() if finding},
        {"sample": study.describe_rows().rstrip(".")}
        | {topic: fact for topic, (fact, _) in reports.items() if fact},
        arms,
        balance,
        missing,
        pd.Series(propensity, index=study.frame.index, name="propensity"),
    )


def _take_up(study: Study) -> str:
    if "instrument" not in study.roles:
        return ""
    control, treated = mean_by(study.z.astype(int), study.d, study.weights)
    return (
        f"the arms are those of {study.roles['instrument']}; {treated:.0%} of the treated arm "
        f"take up {study.treatment}, and {control:.0%} of the control arm"
    )


def _assignment(study: Study) -> tuple[str, str]:
    within = f", within strata of {study.roles['strata']}" if study.n_strata > 1 else ""
    if not study.is_clustered:
        return f"by row{within}", ""
    if study.assigns_clusters:
        return f"by whole clusters of {study.roles['cluster']}{within}", ""
    share = mean_by(study.clusters, study.d, np.ones(study.n))
    mixed = f"varies within {np.sum((share > 0) & (share < 1)):,} of {study.n_clusters:,} clusters"
    finding = (
        f"The {study.assigned_role} {study.treatment!r} {mixed}, and {np.sum(share == 0):,} have "
        "no treated row. Mixed clusters are to be expected if rows were randomized. If clusters "
        "were, this column is not the assignment: it may be take-up, or assignment times a period, "
        "and comparisons then mix the effect with selection or a time trend."
    )
    if culprits := _columns_that_fix_treatment(study, share == 0):
        finding += (
            f" Within each cluster, the {study.assigned_role} is fixed by {listing(culprits)}."
        )
    return f"by row{within}: the {study.assigned_role} {mixed}", finding


def _columns_that_fix_treatment(study: Study, is_untreated: np.ndarray) -> list[str]:
    """Find columns such as a survey wave, which switch the treatment on in some clusters only."""
    untreated, found = is_untreated[study.clusters], []
    for name, column in study.frame.items():
        if name == study.outcome or not untreated.any():
            continue
        codes = pd.factorize(column.astype(str) if column.dtype == object else column)[0] + 1
        if codes.max() > 12 or is_constant_within(study.clusters[untreated], codes[untreated]):
            continue
        cells = recode(study.clusters * 13 + codes)
        if cells.max() < study.n / 2 and is_constant_within(cells, study.d):
            found.append(name)
    return found


def _clusters(study: Study, arms: pd.DataFrame) -> tuple[str, str]:
    if not study.is_clustered:
        return "", ""
    sizes, shares = np.bincount(study.clusters), sum_by(study.clusters, study.weights) / study.n
    fact = f"{sizes.min():,} to {sizes.max():,} rows each, with median {np.median(sizes):,.0f}"
    fewest, effective = arms["clusters"].min(), effective_count(shares)
    if fewest < FEW or few_clusters(study.clusters, study.weights):
        return fact, (
            f"The smaller arm has {fewest} clusters, and all {len(sizes):,} together weigh as "
            f"{effective:.0f} equal ones would. Intervals will be wide and only approximate; "
            "randomization_inference is exact."
        )
    return fact, ""


def _declared_propensity(study: Study) -> tuple[str, str]:
    if study.declared_propensity is None:
        return "not declared", ""
    e, d = (value_by(study.units, values) for values in (study.propensity, study.d))
    fact = f"known: {e.min():.2f}" + (f" to {e.max():.2f}" if np.ptp(e) > 0.005 else "")
    weights = sum_by(study.units, study.weights) if study.is_weighted else np.ones(len(e))
    is_chance = abs(weights @ (d - e)) < 4 * np.sqrt(weights**2 @ (e * (1 - e)))
    if is_chance or study.declared_propensity == "strata":
        return fact, ""
    expected, found = (np.average(values, weights=weights) for values in (e, d))
    return fact, (
        f"The declared propensity averages {expected:.2f}, but {found:.0%} of the units are "
        f"treated, a gap too large for chance. The propensity or the {study.assigned_role} may be "
        "wrong."
    )


def _propensity(study: Study, random_state: int | None, n_jobs: int | None) -> np.ndarray:
    if study.declared_propensity is not None:
        return study.propensity
    if not study.covariates:
        return mean_by(study.strata, study.d, study.weights)[study.strata]
    folds = recode(random_folds(study.clusters, 5, np.random.default_rng(random_state), study.d))
    model = LogisticRegression(solver="newton-cholesky")
    return cross_fit(
        model, study, study.d, folds, name="The propensity model", seed=0, n_jobs=n_jobs
    )


def _overlap(study: Study, e: np.ndarray) -> tuple[str, str]:
    count = int(np.sum(np.minimum(e, 1 - e) < EXTREME))
    is_known = study.declared_propensity is not None
    fact = "" if is_known else f"estimated propensities run from {e.min():.2f} to {e.max():.2f}"
    if not count or not (lopsided_design(e) if is_known else has_weak_overlap(e)):
        return fact, ""
    return fact, (
        f"Overlap is weak: {counted(count, 'row')} ({count / study.n:.0%}) have a propensity below "
        f"{EXTREME} or above {1 - EXTREME}. Few rows in the other arm are "
        "like them, so estimates will lean on those few, or on extrapolation."
    )


def _imbalance(balance: pd.DataFrame) -> str:
    flagged = balance[balance["p_value"] * len(balance) < 0.05].sort_values("p_value")
    if flagged.empty:
        return ""
    return (
        f"The arms differ in {listing(flagged.index)} by more than chance explains, allowing for "
        f"{counted(len(balance), 'comparison')}. The treatment may not be random as declared, or "
        "these may have been measured after it."
    )


def _aliased(study: Study) -> str:
    if not study.x.matrix.shape[1]:
        return ""
    aliased = np.compress(covariate_design(study).is_aliased, regressors(study.x)[1]).tolist()
    x = study.x.by_level()
    columns = dict(zip(x.encoder.names, x.matrix.T, strict=True))

    def describes_strata(column: np.ndarray) -> bool:
        return study.n_strata > 1 and is_constant_within(study.strata, column)

    # Gaps that coincide, and whatever describes the strata, are bound to repeat each other.
    aliased = [name for name in aliased if name in columns and not describes_strata(columns[name])]
    if not aliased:
        return ""
    return f"These covariates are constant, or repeat others, and add nothing: {listing(aliased)}."


def _missing(study: Study) -> pd.DataFrame:
    d = study.all_rows[study.assigned_role].to_numpy()
    gaps = study.all_gaps.loc[:, study.all_gaps.any()]
    shares = {name: gaps[d == arm].mean() for arm, name in enumerate(["control", "treated"])}
    return pd.DataFrame(shares).drop(study.treatment, errors="ignore").rename_axis("column")


def _attrition(study: Study) -> tuple[str, str]:
    rows = study.all_rows.dropna(subset=[study.assigned_role, "cluster", "strata", "weights"])
    # With an instrument, a row whose take-up is unknown is lost too.
    is_missing = rows[["outcome", "treatment"]].isna().any(axis=1).to_numpy(dtype=float)
    if not is_missing.any():
        return "", ""
    d, weights = rows[study.assigned_role].to_numpy(), rows["weights"].to_numpy()
    clusters, strata = (recode(rows[role].to_numpy(dtype=int)) for role in ("cluster", "strata"))
    weights = balance_arms(weights, d, strata, sum_by(strata, weights))
    fit = regress(d[:, None], is_missing, weights, clusters, strata)
    test = fit.infer(FIRST_COEFFICIENT, study.variance())
    gap, error = 100 * test.estimate[0], 100 * test.std_error[0]
    or_take_up = " or take-up" if rows["treatment"].isna().any() else ""
    fact = (
        f"{is_missing.mean():.1%} of outcomes{or_take_up} missing; treated less control is "
        f"{gap:+.1f} points (std. error {error:.1f})"
    )
    if test.p_value[0] >= 0.1:
        return fact, ""
    return fact, (
        f"The outcome{or_take_up} is missing more often in one arm (p = {test.p_value[0]:.3f}). "
        "The rows that remain may no longer be comparable: consider bounds on the effect."
    )
