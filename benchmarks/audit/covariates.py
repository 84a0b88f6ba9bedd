"""The people that a design draws from: their covariates, and what those do."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import hetlab as hl
from benchmarks.audit.designs import Design

N_SIMULATED = 20_000
# The first column of each moderates the effect.
REAL = {
    "401k": "age inc fsize nettfa marr male pira",
    "wages": "exper educ female south married union y85 nonwhite",
    "nhefs": (
        "age wt71 smokeintensity school ht smokeyrs sex race marital alcoholfreq alcoholtype "
        "headache otherpain nerves hayfever pepticulcer allergies bronch lackpep infection"
    ),
}


def covariates_of(design: Design) -> pd.DataFrame:
    """Return the confounders, and up to five columns that do nothing."""
    rng = np.random.default_rng([design.seed, 1])
    n_columns = design.n_confounders + int(rng.integers(6))
    if design.source != "simulated":
        table = _real(design.source)
        shuffled = [table.columns[0], *rng.permutation(table.columns[1:])]
        return table[shuffled[:n_columns]]
    shared = rng.uniform(0, 0.3)
    x = np.sqrt(shared) * rng.standard_normal((N_SIMULATED, 1))
    x = x + np.sqrt(1 - shared) * rng.standard_normal((N_SIMULATED, n_columns))
    shapes: list[Callable[[np.ndarray], np.ndarray]]
    shapes = [lambda z: z, np.exp, lambda z: 1.0 * (z > 0.5), lambda z: (z > 1.5) * np.exp(2 * z)]
    for j in range(1, n_columns):
        x[:, j] = shapes[rng.choice(4, p=[0.6, 0.15, 0.15, 0.1])](x[:, j])
    return pd.DataFrame(x).add_prefix("x")


def traits_of(design: Design, covariates: pd.DataFrame) -> pd.DataFrame:
    """Return each person's prognosis, moderator and chance of treatment."""
    rng = np.random.default_rng([design.seed, 2])
    x = stats.zscore(covariates.to_numpy()[:, : design.n_confounders])
    moderator, linear = x[:, 0], x
    signs = rng.choice([-1, 1], x.shape[1])
    if not design.is_linear:
        x = stats.zscore(special.ndtri(stats.rankdata(x, axis=0) / (len(x) + 1)))

    def index(columns: np.ndarray) -> np.ndarray:
        return stats.zscore(columns @ (signs * rng.uniform(0.3, 1, len(signs))))

    prognosis, inclination = index(x), index(x)
    if not design.is_linear:
        # A curve, a step and a product hold about a third of the variance.
        a, b, c = x[:, rng.integers(x.shape[1], size=3)].T
        bends = stats.zscore(np.abs(x[:, 0]) + (a > a.mean()) + np.clip(b * c, -2, 2) / 2)
        prognosis, inclination = (stats.zscore(v + 0.7 * bends) for v in (prognosis, inclination))
    odds = design.confounding * np.clip(inclination, -3, 3)
    shift = optimize.brentq(lambda a: special.expit(a + odds).mean() - design.share, -20, 20)
    return pd.DataFrame(
        {
            "prognosis": rng.uniform(0.5, 1.5) * prognosis,
            "linear_prognosis": index(linear),
            "moderator": moderator,
            "e": special.expit(shift + odds),
        }
    )


@cache
def _real(source: str) -> pd.DataFrame:
    frame = getattr(hl.datasets, f"load_{source}")()
    return frame[REAL[source].split()].astype(float).reset_index(drop=True)
