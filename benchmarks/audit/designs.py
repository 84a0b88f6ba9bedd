"""A seeded generator of designs. Each seed gives one, and nobody chooses among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

SOURCES = ["simulated", "401k", "nhefs", "wages"]
OUTCOMES = ["continuous", "skewed", "whole-number", "binary"]


@dataclass(frozen=True)
class Design:
    """How one study's rows are drawn, grouped, assigned, weighted and lost."""

    seed: int
    n: int
    source: str
    n_confounders: int
    is_linear: bool
    # The standard deviation of the log odds of treatment. In an experiment it is zero.
    confounding: float
    share: float
    # "assigned" whole, or "sampled" with their rows assigned one by one, or none.
    clusters: str | None
    cluster_size: float
    size_spread: float
    size_matters: bool
    # Four "large" strata, or "small" blocks, or the clusters as "sites", or none.
    strata: str | None
    block_size: int
    # Weights undo sampling "by covariate" or "by arm".
    weights: str | None
    # The share of controls, and of the treated, whose outcome is missing.
    attrition: tuple[float, float]
    outcome: str
    declares_propensity: bool
    compliance: float

    @property
    def is_experiment(self) -> bool:
        return self.confounding == 0


def draw_design(seed: int) -> Design:
    rng = np.random.default_rng([seed, 0])

    def pick[T](options: Sequence[T], chances: Sequence[float] | None = None) -> T:
        return options[rng.choice(len(options), p=chances)]

    def log_uniform(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    confounding = pick([0.0, rng.uniform(0.3, 1), rng.uniform(2, 2.5)], [0.55, 0.35, 0.1])
    share = pick(
        [0.5, rng.uniform(0.15, 0.85), log_uniform(0.01, 0.15), rng.uniform(0.85, 0.95)],
        [0.4, 0.35, 0.15, 0.1],
    )
    clusters = pick([None, "assigned", "sampled"], [0.5, 0.35, 0.15])
    strata = None if confounding else pick([None, "large", "small"], [0.4, 0.3, 0.3])
    block_size = pick([2, 2, 4, 10])
    if strata and clusters == "sampled":
        strata = "sites"
    if strata == "small":
        share = float(np.clip(round(share * block_size), 1, block_size - 1) / block_size)

    # Nobody runs a study with fewer than about 30 rows, or 12 clusters, in its smaller arm.
    smaller = min(share, 1 - share)
    n = n_clusters = max(log_uniform(300, 3000), 30 / smaller)
    if clusters == "sampled":
        n_clusters = min(log_uniform(24, 200), n / 10)
    elif clusters == "assigned":
        # Confounders that belong to the cluster must be learned from the clusters alone.
        n_clusters = max(log_uniform(100 if confounding else 24, 200), 12 / smaller)
        n = max(n, 3 * n_clusters)

    weights = pick([None, "by covariate", "by arm"], [0.7, 0.2, 0.1])
    loses_rows = rng.random() < 0.25
    return Design(
        seed=seed,
        n=round(n),
        source=pick(SOURCES, [0.5, 0.5 / 3, 0.5 / 3, 0.5 / 3]),
        n_confounders=int(log_uniform(1, 21)),
        is_linear=pick([True, False]),
        confounding=confounding,
        share=share,
        clusters=clusters,
        cluster_size=n / n_clusters,
        size_spread=rng.uniform(0.2, 0.9) if clusters else 0.0,
        size_matters=bool(clusters) and pick([True, False]),
        strata=strata,
        block_size=block_size,
        weights="by covariate" if weights and strata in ("small", "sites") else weights,
        attrition=(loses_rows * rng.uniform(0, 0.25), loses_rows * rng.uniform(0, 0.25)),
        outcome=pick(OUTCOMES, [0.4, 0.2, 0.2, 0.2]),
        declares_propensity=not confounding and pick([True, False], [0.7, 0.3]),
        compliance=log_uniform(0.15, 0.9),
    )


# A design is of several kinds at once.
KINDS: dict[str, Callable[[Design], bool]] = {
    "all": lambda design: True,
    "experiment": lambda design: design.is_experiment,
    "confounded": lambda design: not design.is_experiment,
    "weak overlap": lambda design: design.confounding > 1,
    "real covariates": lambda design: design.source != "simulated",
    "6+ confounders": lambda design: not design.is_experiment and design.n_confounders > 5,
    "not linear": lambda design: not design.is_linear,
    "under 600 rows": lambda design: design.n < 600,
    "small arm": lambda design: not 0.15 < design.share < 0.85,
    "clusters": lambda design: design.clusters is not None,
    "size goes with effect": lambda design: design.size_matters,
    "large strata": lambda design: design.strata in ("large", "sites"),
    "pairs and blocks": lambda design: design.strata == "small",
    "weights": lambda design: design.weights is not None,
    "attrition": lambda design: any(design.attrition),
    **{kind: lambda design, kind=kind: design.outcome == kind for kind in OUTCOMES},
}
