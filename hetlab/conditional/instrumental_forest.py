"""The instrumental forest: a causal forest in which an instrument stands in for randomization."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hetlab.average.instruments import WEAK_F
from hetlab.conditional.forest import CausalForest
from hetlab.core.arrays import Floats
from hetlab.core.estimates import Estimates
from hetlab.core.fitting import fitted_study
from hetlab.core.scores import average_score, doubly_robust_scores, regress_on_units
from hetlab.core.study import Study
from hetlab.core.wording import counted

if TYPE_CHECKING:
    from hetlab.trees.effects import LocalMoments

# A first stage within two standard errors of zero cannot bound the effect at all.
LOCALLY_WEAK_F = 4
# Scores divide by the local first stage, which is kept at this share of the average or more.
LEAST_COMPLIANCE = 0.2


@dataclass(kw_only=True, eq=False)
class InstrumentalForest(CausalForest):
    r"""Estimate the effect on compliers at any covariate values.

    The estimand is the conditional local average effect,

    .. math:: \tau(x) = \frac{\operatorname{Cov}(Y_i, Z_i \mid X_i = x)}
                             {\operatorname{Cov}(D_i, Z_i \mid X_i = x)}.

    It assumes that the instrument is as good as random given the covariates, with relevance,
    monotonicity and exclusion at every :math:`x`. An instrument with an overall :math:`F` below
    10 is refused, and a row where it is locally weak gets an unbounded interval.

    The options and methods are those of :class:`CausalForest`, but ``propensity_model`` is fitted
    to the treatment, and also to the instrument unless the study declares its propensity.
    :meth:`ate` averages :math:`\tau(X_i)` over rows, and :meth:`late` over compliers.
    Taught in :doc:`/lectures/09_causal_forests`.

    Examples
    --------
    >>> import hetlab as hl
    >>> study = hl.Study(hl.datasets.load_401k(), "nettfa", "p401k", ["inc", "age", "fsize"],
    ...                  instrument="e401k")
    >>> forest = hl.InstrumentalForest(n_estimators=200, random_state=0).fit(study)
    >>> bool(10 < forest.late()["late"].estimate < 14)
    True
    """

    follows_instrument = True

    @property
    def scores_(self) -> Floats:
        """Each training row's score: its effect, corrected by way of the instrument."""
        effects, compliance = self._out_of_bag.effects() * self._unit, self._compliance()
        floor = LEAST_COMPLIANCE * abs(self._first_stage)
        sign = np.sign(self._first_stage)
        return effects + self._corrected(self._residuals(effects), 0 * effects) / (
            sign * np.maximum(sign * compliance, floor)
        )

    def late(self) -> Estimates:
        """Estimate the average effect on compliers, as a ratio of two doubly robust means."""
        study, compliance = fitted_study(self), self._compliance()
        on_outcome = self._corrected(
            study.y - self.outcome_mean_, compliance * self._out_of_bag.effects() * self._unit
        )
        on_treatment = self._corrected(study.d - self.propensity_, compliance)
        reduced_form, first_stage = (
            np.average(s, weights=study.weights) for s in (on_outcome, on_treatment)
        )
        late = reduced_form / first_stage
        scores = late + (on_outcome - late * on_treatment) / first_stage
        notes = ["The late averages over compliers.", *self._overlap.notes]
        return average_score(study, scores, "late", self._title("local average effect"), notes)

    def _needs_propensity_model(self, study: Study) -> bool:
        """Take-up is never known by design."""
        return True

    def _residuals(self, effects: Floats) -> Floats:
        study = fitted_study(self)
        return study.y - self.outcome_mean_ - (study.d - self.propensity_) * effects

    def _corrected(self, centred: Floats, effects: Floats) -> Floats:
        """Score the instrument's effect on a centred variable, given predictions of that effect."""
        mu0 = -self._z_mean * effects
        return doubly_robust_scores(centred, self._z, self._overlap.values, mu0, mu0 + effects)

    def _compliance(self) -> Floats:
        _, dz, zz = self._out_of_bag.covariances_with_z()
        return dz / zz

    def _centre(self, rng: np.random.Generator) -> None:
        super()._centre(rng)
        study = fitted_study(self)
        self.propensity_, _ = self._held_out_means(
            study.d, self.propensity_model, self._z_mean, rng
        )
        design = np.column_stack([study.z - self._z_mean, np.ones(study.n)])
        first_stage = regress_on_units(study, design, study.d - self.propensity_)[0]
        self._first_stage, error = first_stage.estimate[0], first_stage.std_error[0]
        if not self._first_stage**2 >= WEAK_F * error**2:
            raise ValueError(
                f"The instrument {study.roles['instrument']!r} is weak: it moves the treated share "
                f"by {self._first_stage:.3f} (F = {(self._first_stage / error) ** 2:.1f}, below "
                f"{WEAK_F}). A forest would give noise; wald()'s interval allows for this."
            )

    def _shift_in_treatment(self) -> Floats:
        return self._compliance() * (self._z - self._z_mean)

    def _errors(self, moments: "LocalMoments") -> tuple[Floats, list[str]]:
        errors, _ = super()._errors(moments)
        is_weak = moments.first_stage_strength() < LOCALLY_WEAK_F
        rows = counted(int(is_weak.sum()), "row")
        note = f"The instrument is weak near {rows}, whose intervals are unbounded."
        return np.where(is_weak, np.inf, errors), [note] if is_weak.any() else []

    def _effects(self, moments: "LocalMoments") -> Floats:
        _, dz, zz = moments.covariances_with_z()
        if count := int(np.sum(dz / zz / self._first_stage < LEAST_COMPLIANCE)):
            warnings.warn(
                f"The instrument barely moves the treatment near {counted(count, 'row')}, so "
                "their effects are unreliable: see predict_interval().",
                stacklevel=3,
            )
        return super()._effects(moments)

    def _score_notes(self) -> list[str]:
        notes = [
            "Each row's effect is that of the compliers who are like it.",
            *self._overlap.notes,
        ]
        if count := int(np.sum(self._compliance() / self._first_stage < LEAST_COMPLIANCE)):
            notes.append(
                f"The instrument barely moves the treatment near {counted(count, 'row')}, so this "
                "average should not be trusted: use late()."
            )
        return notes
