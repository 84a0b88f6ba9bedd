"""Bayesian additive regression trees as a T- or S-learner (Chipman et al. 2010; Hill 2011)."""

import importlib.util
import warnings
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hetlab.conditional.bart_chain import Chain, ChainSettings
from hetlab.conditional.convergence import BAD_R_HAT, convergence_notes, diagnose, some_rows
from hetlab.conditional.model import EffectModel
from hetlab.core.arrays import Floats, Integers, is_two_valued
from hetlab.core.covariates import Covariates, Imputer
from hetlab.core.estimates import Estimates, terms
from hetlab.core.fitting import encoded, fitted_study
from hetlab.core.inference import Posterior
from hetlab.core.options import require_choice, require_count
from hetlab.core.parallel import run_tasks
from hetlab.core.scores import term_for
from hetlab.core.study import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEAST_ROWS, MAX_STORED_DRAWS = 10, 250_000_000
RANGES = {
    "n_estimators": (1, 1000),
    "n_chains": (2, 100),
    "n_burn_in": (0, 100_000),
    "n_draws": (10, None),
    "thin": (1, 1000),
}


@dataclass(kw_only=True, eq=False)
class BARTLearner(EffectModel):
    r"""Sample the posterior of the effect, under a prior that the outcome is a sum of small trees.

    The estimand is :math:`\tau(x) = E[Y_i(1) - Y_i(0) \mid X_i = x]`, and the model is

    .. math:: Y_i = \sum_{j=1}^J g_j(X_i, D_i) + \varepsilon_i, \qquad
              \varepsilon_i \sim N(0, \sigma^2),

    or its probit form for a two-valued outcome. It assumes that treatment is as good as random
    given the covariates, and overlap. The intervals are credible intervals: they rest on the
    model and the prior, and promise no coverage. Clusters get normal random intercepts around a
    level for each arm, with a half-Cauchy prior on their spread. The other priors are stochtree's
    defaults. It refuses weights.
    Taught in :doc:`/lectures/12_bart`.

    Parameters
    ----------
    kind
        ``"t"`` gives each arm its own trees and noise. ``"s"`` fits one sum of trees, with the
        treatment as a covariate.
    n_estimators
        The number of trees :math:`J` in each sum, up to 1,000.
    n_chains, n_burn_in, n_draws, thin
        Each chain has its own warm start, discards ``n_burn_in`` steps, and keeps ``n_draws``,
        one in every ``thin``. Rows times kept draws is limited to 250 million.
    n_folds
        The number of refits behind ``oof_cate_``.

    Examples
    --------
    >>> import hetlab as hl
    >>> study = hl.simulate.experiment(600, effect="constant", random_state=0)
    >>> model = hl.BARTLearner(random_state=0).fit(study)
    >>> model.draws().shape
    (4, 150, 600)
    >>> round(model.ate()["ate"].estimate)
    1
    """

    kind: str = "t"
    n_estimators: int = 30
    n_chains: int = 4
    n_burn_in: int = 30
    n_draws: int = 150
    thin: int = 2
    n_folds: int = 5
    random_state: int | None = None
    n_jobs: int | None = None

    def draws(self, frame: pd.DataFrame | None = None) -> np.ndarray:
        """Return draws of the effect by chain, draw and row: for new rows or the training rows."""
        fitted_study(self)
        if frame is None:
            return self._draws
        self._require_room(len(frame))
        x = self._inputs(encoded(self, frame))
        return np.stack([_effect_draws(chains, x, self._unit) for chains in self._chains])

    def predict_outcomes(self, frame: pd.DataFrame) -> Floats:
        """Give each row's posterior mean outcome without and with treatment, in two columns."""
        return self._outcomes(encoded(self, frame))

    def predict_interval(self, frame: pd.DataFrame | None = None) -> Estimates:
        """Give each row's posterior mean effect and credible interval; by default, for the
        training rows."""
        draws = self.draws(frame)
        index = (self.study_.frame if frame is None else frame).index.to_flat_index()
        share = np.mean(diagnose(some_rows(draws))["r_hat"] > BAD_R_HAT) if len(index) else 0.0
        note = (
            f"The chains disagree (R-hat above {BAD_R_HAT}) for about {share:.0%} of the rows, so "
            "read their intervals as rough. More chains help most."
        )
        labels = pd.DataFrame({"term": "cate", "row": index})
        return self._estimates(labels, draws, "effect", [note] if share > 0.1 else [])

    def ate(self, *, target: str = "all", among: Any = None) -> Estimates:
        """Average the effect over ``"all"`` training rows or the ``"treated"``, draw by draw.

        ``among`` narrows the average to the rows that a list of booleans marks.
        """
        fitted_study(self)
        term, chosen = (
            term_for(target),
            np.ones(self.study_.n, dtype=bool) if among is None else np.asarray(among),
        )
        if chosen.dtype != bool or chosen.shape != (self.study_.n,):
            raise ValueError(f"among must be {self.study_.n:,} booleans, one for each row in use.")
        chosen = chosen & ((self.study_.d == 1) | (target == "all"))
        if not chosen.any():
            raise ValueError("among marks no row to average over.")
        draws = self._draws.mean(axis=2, where=chosen, dtype=float, keepdims=True)
        notes = [f"The {term} averages over {chosen.sum():,} rows.", *convergence_notes(draws)]
        return self._estimates(terms(term), draws, "average effect", notes)

    def diagnostics(self) -> pd.DataFrame:
        """Give R-hat and the effective sample size: of the average effect, and of up to 200 rows.

        R-hat is near 1 when the chains agree. The effective size is the number of independent
        draws that the correlated ones are worth (Vehtari et al. 2021).
        """
        average, rows = diagnose(self._average_draws()), diagnose(some_rows(self.draws()))
        worst = pd.Series({"r_hat": rows["r_hat"].max(), "ess": rows["ess"].min()})
        return pd.DataFrame(
            {"ate": average.iloc[0], "median row": rows.median(), "worst row": worst}
        ).T

    def plot_trace(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each chain's path for the average effect. Good chains look alike, and like noise."""
        from hetlab.plots.diagnostics import traces

        return traces(
            self._average_draws()[:, :, 0], f"Average effect on {self.study_.outcome}", ax
        )

    def _fit(self, study: Study, rng: np.random.Generator) -> None:
        if importlib.util.find_spec("stochtree") is None:
            raise ModuleNotFoundError(
                "BARTLearner needs stochtree, which hetlab installs on Python 3.13 and 3.14 only."
            )
        require_choice("kind", self.kind, ("t", "s"))
        for name, (least, most) in RANGES.items():
            require_count(name, getattr(self, name), least, most)
        self._require_room(study.n)
        is_binary = is_two_valued(study.y)
        _refuse_what_cannot_be_honoured(study, self.kind)
        self._origin = float(study.y.min() if is_binary else study.y.mean())
        self._unit = float(np.ptp(study.y) if is_binary else study.y.std())
        self._imputer = Imputer(study.x.standardized())
        settings = ChainSettings(
            self.n_estimators, self.n_burn_in, self.n_draws, self.thin, is_binary, self.kind == "s"
        )
        y = np.round((study.y - self._origin) / self._unit, 6)
        clusters = study.clusters if study.is_clustered else None
        sample = partial(_sample, self._inputs(study.x), y, study.d, clusters, settings, self._unit)
        seeds = rng.integers(2**30, size=self.n_chains).tolist()
        self._chains, draws = zip(
            *run_tasks(sample, seeds, label="Sampling", n_jobs=self.n_jobs), strict=True
        )
        self._draws = np.stack(draws)
        average = self._average_draws()
        if diagnose(average)["r_hat"].item() > BAD_R_HAT:
            warnings.warn(convergence_notes(average)[0], stacklevel=3)

    def _inputs(self, x: Covariates) -> Floats:
        return np.round(self._imputer.transform(x.standardized()), 6)

    def _outcomes(self, x: Covariates) -> Floats:
        inputs = self._inputs(x)
        means = [
            [_arm_draws(chains, inputs, arm).mean(axis=1) for arm in (0, 1)]
            for chains in self._chains
        ]
        return self._origin + self._unit * np.mean(means, axis=0).T

    def _predict(self, x: Covariates) -> Floats:
        if np.array_equal(x.matrix, self.study_.x.matrix, equal_nan=True):
            return self._draws.mean(axis=(0, 1), dtype=float)
        return np.diff(self._outcomes(x))[:, 0]

    def _average_draws(self) -> Floats:
        return self.draws().mean(axis=2, dtype=float, keepdims=True)

    def _require_room(self, n_rows: int) -> None:
        if (count := n_rows * self.n_chains * self.n_draws) > MAX_STORED_DRAWS:
            raise ValueError(
                f"{n_rows:,} rows need {count:,} stored draws, and the limit is "
                f"{MAX_STORED_DRAWS:,}. Keep fewer draws, or use CausalForest."
            )

    def _estimates(
        self, labels: pd.DataFrame, draws: np.ndarray, what: str, notes: list[str]
    ) -> Estimates:
        study = self.study_
        interval = (
            f"Credible intervals from {self.n_chains} chains of {self.n_draws:,} draws. The "
            "p-value is twice the posterior probability of the less likely sign."
        )
        return Estimates(
            labels,
            Posterior(draws.reshape(self.n_chains * self.n_draws, len(labels))),
            f"BART {self.kind.upper()}-learner: {what} of {study.treatment} on {study.outcome}",
            [study.describe_sample(), interval, *notes, *self._overlap.notes],
            f"Effect on {study.outcome}",
        )


def _refuse_what_cannot_be_honoured(study: Study, kind: str) -> None:
    if (fewest := int(np.bincount(study.d.astype(int)).min())) <= LEAST_ROWS:
        raise ValueError(f"BART needs more than {LEAST_ROWS} rows in each arm; one has {fewest}.")
    if study.is_weighted:
        raise ValueError("BART cannot honour sampling weights. Use CausalForest or RLearner.")
    if study.is_clustered and not study.assigns_clusters and kind == "s":
        raise ValueError("Where the treatment varies within clusters, BART needs kind='t'.")
    for role, matters in (
        ("strata", study.has_unequal_strata),
        ("propensity", study.varies_in_propensity),
    ):
        if matters and study.roles[role] not in study.covariates:
            raise ValueError(
                f"The chance of treatment differs by {study.roles[role]!r}, so BART needs that "
                "column among the covariates."
            )


def _sample(
    x: Floats,
    y: Floats,
    d: Floats,
    clusters: Integers | None,
    settings: ChainSettings,
    unit: float,
    seed: int,
) -> tuple[list[Chain], np.ndarray]:
    """Run one chain for each sum of trees, and draw the training rows' effects."""
    if settings.has_treatment:
        chains = [Chain(np.column_stack([x, d]), y, clusters, settings, seed)]
    else:
        chains = []
        for arm, rows in enumerate((d == 0, d == 1)):
            if np.ptp(y[rows]) == 0:
                raise ValueError(f"The outcome never varies in arm {arm}: use kind='s'.")
            groups = None if clusters is None else clusters[rows]
            chains.append(Chain(x[rows], y[rows], groups, settings, seed + arm))
    return chains, _effect_draws(chains, x, unit)


def _arm_draws(chains: list[Chain], x: Floats, arm: int) -> Floats:
    if len(chains) == 2:
        return chains[arm].draws(x)
    return chains[0].draws(np.column_stack([x, np.full(len(x), arm)]))


def _effect_draws(chains: list[Chain], x: Floats, unit: float) -> np.ndarray:
    return (unit * (_arm_draws(chains, x, 1) - _arm_draws(chains, x, 0))).T.astype(np.float32)
