"""Bayesian additive regression trees (Chipman et al. 2010) as a model of effects (Hill 2011)."""

import importlib.util
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from hetlab.conditional.bart_average import can_be_corrected, corrected_average
from hetlab.conditional.bart_chain import ChainSettings, PlainChains
from hetlab.conditional.bcf import Assignment, CausalChain
from hetlab.conditional.convergence import BAD_R_HAT, convergence_notes, diagnose, some_rows
from hetlab.conditional.model import EffectModel
from hetlab.core.arrays import Floats, Mask, is_two_valued
from hetlab.core.bounds import possible_effects
from hetlab.core.covariates import Covariates, Imputer
from hetlab.core.crossfit import Fitted, Prediction, cross_fit, fit_all
from hetlab.core.estimates import Estimates, terms
from hetlab.core.fitting import encoded, fitted_study
from hetlab.core.inference import Posterior
from hetlab.core.nuisances import Nuisances, knowing_strata
from hetlab.core.options import require_choice, require_count
from hetlab.core.parallel import run_tasks
from hetlab.core.scores import Propensity, term_for
from hetlab.core.splitting import random_folds
from hetlab.core.study import Study
from hetlab.learners import resolve, resolve_nuisances

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type AnyChain = CausalChain | PlainChains

LEAST_ROWS, MAX_STORED_DRAWS, PROPENSITY_FOLDS = 10, 250_000_000, 5
NAMES = {"bcf": "Bayesian causal forest", "t": "BART T-learner", "s": "BART S-learner"}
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

    The estimand is :math:`\tau(x) = E[Y_i(1) - Y_i(0) \mid X_i = x]`. The default model is a
    Bayesian causal forest (Hahn, Murray and Carvalho 2020),

    .. math:: Y_i = b(X_i, \hat e(X_i)) + (D_i - \bar D)\, \tau(X_i) + \varepsilon_i, \qquad
              \varepsilon_i \sim N(0, \sigma^2),

    or its probit form for a two-valued outcome. The baseline :math:`b` and the effect are each a
    straight line plus a sum of trees, and both may use the estimated propensity. Strata and
    clusters get normal random intercepts, with a half-Cauchy prior on their spread.

    It assumes that treatment is as good as random given the covariates, and overlap. A row's
    interval is a credible interval: it rests on the model and the prior, and promises no coverage.
    :meth:`ate` corrects the average, so that it rests on them far less. It refuses weights.
    Taught in :doc:`/lectures/12_bart`.

    Parameters
    ----------
    kind
        ``"bcf"`` is the model above. ``"t"`` gives each arm its own trees and noise, and ``"s"``
        fits one sum of trees with the treatment as a covariate. These two are plain BART, with
        stochtree's priors and intercepts for clusters. They ignore the propensity, so under
        confounding their averages are biased.
    n_estimators
        The number of trees :math:`J` in each sum, up to 1,000.
    n_chains, n_burn_in, n_draws, thin
        Each chain has its own warm start, discards ``n_burn_in`` steps, and keeps ``n_draws``,
        one in every ``thin``. Rows times kept draws is limited to 250 million, or a third of
        that for ``"bcf"``.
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

    kind: str = "bcf"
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
        return np.stack(
            [(self._unit * c.effect_draws(x).T).astype(np.float32) for c in self._chains]
        )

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
        r"""Average the effect over ``"all"`` training rows or the ``"treated"``, draw by draw.

        ``among`` narrows the average to the rows that a list of booleans marks.

        With ``kind="bcf"``, each draw gains the difference between the arms' mean residuals,
        weighted by :math:`1 / e_i` and :math:`1 / (1 - e_i)`, and a sampling error that follows
        the clusters. This makes the average doubly robust, as :func:`~hetlab.aipw` is, and its
        interval is for the population that the rows represent. The correction needs two
        independent rows or clusters of each arm; without them, a note says that it was left out.
        """
        study, term = fitted_study(self), term_for(target)
        among = np.ones(study.n, dtype=bool) if among is None else np.asarray(among)
        if among.dtype != bool or among.shape != (study.n,):
            raise ValueError(f"among must be {study.n:,} booleans, one for each row in use.")
        if not (count := np.sum(among & ((study.d == 1) | (target == "all")))):
            raise ValueError("among marks no row to average over.")
        draws = self._average_draws(among, target)
        notes = [f"The {term} averages over {count:,} rows."]
        if self._corrects(among):
            notes.append("Each draw is corrected by its inversely weighted residuals.")
        elif self.kind == "bcf":
            notes.append("These rows have too few of one arm to correct the model's own average.")
        elif study.declared_propensity is None:
            notes.append("Its prior can leave confounding in this average: use kind='bcf'.")
        notes += convergence_notes(draws)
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
        require_choice("kind", self.kind, tuple(NAMES))
        for name, (least, most) in RANGES.items():
            require_count(name, getattr(self, name), least, most)
        self._require_room(study.n, copies=3 if self.kind == "bcf" else 1)
        _refuse_what_cannot_be_honoured(study, self.kind)
        is_binary = is_two_valued(study.y)
        self._origin = float(study.y.min() if is_binary else study.y.mean())
        self._unit = float(np.ptp(study.y) if is_binary else study.y.std())
        self._imputer = Imputer(study.x.standardized())
        self._log_odds: Fitted | None = None
        settings = ChainSettings(
            self.n_estimators, self.n_burn_in, self.n_draws, self.thin, is_binary, self.kind == "s"
        )
        start = self._sampler(study, settings, rng)
        y = np.round((study.y - self._origin) / self._unit, 6)
        sample = partial(_sample, start, self._inputs(study.x), y, self._unit)
        seeds = rng.integers(2**30, size=self.n_chains).tolist()
        self._chains, draws, means = zip(
            *run_tasks(sample, seeds, label="Sampling", n_jobs=self.n_jobs), strict=True
        )
        self._draws, self._means = np.stack(draws), np.mean(means, axis=0)
        average = self._average_draws()
        if diagnose(average)["r_hat"].item() > BAD_R_HAT:
            warnings.warn(convergence_notes(average)[0], stacklevel=3)

    def _sampler(
        self, study: Study, settings: ChainSettings, rng: np.random.Generator
    ) -> Callable[..., AnyChain]:
        """Return what runs a chain, given the covariates, the outcome and a seed."""
        clusters = study.clusters if study.is_clustered else None
        if self.kind != "bcf":
            return partial(PlainChains, d=study.d, clusters=clusters, settings=settings)
        strata = study.strata if study.n_strata > 1 else None
        log_odds = self._learn_propensity(study, rng)
        assignment = Assignment(study.d, log_odds, strata, clusters, study.assigns_clusters)
        return partial(CausalChain, assignment=assignment, settings=settings)

    def _learn_propensity(self, study: Study, rng: np.random.Generator) -> Floats:
        """Find the propensity, and return the part of its log odds that covariates do not explain.

        The trees get the other part, since a new row brings nothing but its covariates.
        """
        self._overlap = _held_out_propensity(study, rng, self._seed, self.n_jobs)
        log_odds = special.logit(self._overlap.values)
        if np.ptp(log_odds) == 0:
            return np.zeros(study.n)
        learner = resolve("boosted_lasso").set_params(max_trees=50)
        wanted = Prediction(learner, log_odds, "The propensity model")
        (self._log_odds,) = fit_all([wanted], study, seed=self._seed, n_jobs=1)
        return np.round(log_odds - self._log_odds.predict(study.x), 6)

    def _inputs(self, x: Covariates) -> Floats:
        inputs = self._imputer.transform(x.standardized())
        if self._log_odds is not None:
            log_odds = self._log_odds.predict(x) if len(inputs) else np.empty(0)
            inputs = np.column_stack([inputs, log_odds - special.logit(self.study_.d.mean())])
        return np.round(inputs, 6)

    def _outcomes(self, x: Covariates) -> Floats:
        inputs = self._inputs(x)
        means = [np.mean(chain.outcome_draws(inputs), axis=2) for chain in self._chains]
        return self._origin + self._unit * np.mean(means, axis=0).T

    def _predict(self, x: Covariates) -> Floats:
        if np.array_equal(x.matrix, self.study_.x.matrix, equal_nan=True):
            return self._means.copy()
        return np.diff(self._outcomes(x))[:, 0]

    def _corrects(self, among: Mask) -> bool:
        return self.kind == "bcf" and can_be_corrected(self.study_, among)

    def _average_draws(self, among: Mask | None = None, target: str = "all") -> Floats:
        study = fitted_study(self)
        among = np.ones(study.n, dtype=bool) if among is None else among
        if not self._corrects(among):
            chosen = among & ((study.d == 1) | (target == "all"))
            return self._draws.mean(axis=2, where=chosen, dtype=float, keepdims=True)
        scaled = study.seen_with(y=(study.y - self._origin) / self._unit)
        means, e = [chain.training_means for chain in self._chains], self._overlap.values
        draws = corrected_average(scaled, means, e, among, target, self._seed)
        return possible_effects(self._unit * draws[:, :, None], study.y)

    def _require_room(self, n_rows: int, copies: int = 1) -> None:
        if (count := copies * n_rows * self.n_chains * self.n_draws) > MAX_STORED_DRAWS:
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
            f"{NAMES[self.kind]}: {what} of {study.treatment} on {study.outcome}",
            [study.describe_sample(), interval, *notes, *self._overlap.notes],
            f"Effect on {study.outcome}",
        )


def _refuse_what_cannot_be_honoured(study: Study, kind: str) -> None:
    if study.is_weighted:
        raise ValueError("BART cannot honour sampling weights. Use CausalForest or RLearner.")
    if kind == "bcf":
        return
    if (fewest := int(np.bincount(study.d.astype(int)).min())) <= LEAST_ROWS:
        raise ValueError(
            f"kind={kind!r} needs more than {LEAST_ROWS} rows in each arm; one has {fewest}. "
            "Use kind='bcf'."
        )
    if study.is_clustered and not study.assigns_clusters and kind == "s":
        raise ValueError("Where the treatment varies within clusters, use kind='bcf' or 't'.")
    for role, matters in (
        ("strata", study.has_unequal_strata),
        ("propensity", study.varies_in_propensity),
    ):
        if matters and study.roles[role] not in study.covariates:
            raise ValueError(
                f"The chance of treatment differs by {study.roles[role]!r}, so kind={kind!r} needs "
                "that column among the covariates. Or use kind='bcf'."
            )


def _held_out_propensity(
    study: Study, rng: np.random.Generator, seed: int, n_jobs: int | None
) -> Propensity:
    if study.declared_propensity is not None:
        return Propensity(study.propensity)
    folds = random_folds(study.clusters, PROPENSITY_FOLDS, rng, study.d, study.strata)
    learner, name = resolve_nuisances(None, None)[1], "The propensity model"
    e = cross_fit(
        learner, knowing_strata(study), study.d, folds, name=name, seed=seed, n_jobs=n_jobs
    )
    return Nuisances(study, np.empty(0), e, folds >= 0).propensity()


def _sample(
    start: Callable[..., AnyChain], x: Floats, y: Floats, unit: float, seed: int
) -> tuple[AnyChain, np.ndarray, Floats]:
    """Run a chain. Give the training rows' draws, and their means before they lose digits."""
    chain = start(x, y, seed=seed)
    draws = unit * chain.effect_draws(x).T
    return chain, draws.astype(np.float32), draws.mean(axis=0)
