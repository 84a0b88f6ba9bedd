"""Which robust variance a design calls for, and its name."""

from hetlab.core.arrays import Floats, Integers, effective_count, has_groups, sum_by
from hetlab.core.options import require_choice

DESCRIPTIONS = {
    "HC1": "Robust (HC1) standard errors",
    "HC2": "Robust (HC2) standard errors",
    "CR1": "Clustered (CR1) standard errors",
    "CR2": "Clustered (CR2) standard errors, Bell-McCaffrey degrees of freedom",
    "CR3": "Clustered jackknife (CR3) standard errors, Bell-McCaffrey degrees of freedom",
}
# A few clusters dominate if all of them weigh as fewer equal ones than this count and this share.
DOMINATED_COUNT, DOMINATED_SHARE = 20, 1 / 3


def choose_variance(variance: str | None, clusters: Integers | None, weights: Floats) -> str:
    """Return the variance estimator asked for, or the default: HC2 unless there are clusters."""
    require_choice("variance", variance, (None, *DESCRIPTIONS))
    if clusters is None:
        return variance or "HC2"
    if variance in ("HC1", "HC2"):
        raise ValueError(
            f"variance={variance!r} would ignore the study's clusters. Use 'CR2' or 'CR1'."
        )
    return variance or cluster_correction(clusters, weights)


def variance_over(units: Integers, weights: Floats) -> str:
    """Return the default variance estimator when these units are independent."""
    return choose_variance(None, units if has_groups(units) else None, weights)


def cluster_correction(clusters: Integers, weights: Floats) -> str:
    """Return CR2, or the more cautious CR3 where a few clusters hold most of the weight.

    CR2 is unbiased if rows are independent. A huge cluster's shared shock is mostly absorbed by
    the fit, so CR2 is then far too small.
    """
    return "CR3" if is_dominated(clusters, weights) else "CR2"


def is_dominated(clusters: Integers, weights: Floats) -> bool:
    """Say whether a few of many clusters hold most of the weight."""
    totals = sum_by(clusters, weights)
    limit = min(DOMINATED_COUNT, DOMINATED_SHARE * (totals > 0).sum())
    return has_groups(clusters) and bool(effective_count(totals) < limit)


def unshrinking(kept: Floats, variance: str) -> Floats:
    """Return the factor that restores residuals which kept only this share of their variance."""
    return kept ** (-1.0 if variance == "CR3" else -0.5)


def describe_variance(variance: str) -> str:
    """Name a variance estimator in words, for the foot of a table."""
    return DESCRIPTIONS[variance]
