"""The doubly robust scores by which rankings and rules are judged."""

from dataclasses import dataclass
from typing import Any

from hetlab.average.doubly_robust import fit_for_scores
from hetlab.core.arrays import Floats, Mask
from hetlab.core.scores import Propensity
from hetlab.core.study import Study


@dataclass(frozen=True)
class Scored:
    """A study with a doubly robust score for each row."""

    study: Study
    scores: Floats
    overlap: Propensity

    @classmethod
    def of(
        cls, study: Study, models: tuple[Any, Any], n_folds: int, seed: int, n_jobs: int | None
    ) -> "Scored":
        fit = fit_for_scores(study, models, n_folds, seed, n_jobs)
        return cls(study, fit.scores(), fit.propensity())

    def subset(self, rows: Mask) -> "Scored":
        return Scored(self.study.subset(rows), self.scores[rows], self.overlap)

    def describe(self, judging: "Scored") -> list[str]:
        """Say which rows a judgement rests on."""
        notes = [self.study.describe_sample()]
        if judging is not self:
            notes.append(
                f"Fitted on one half, and judged on the other: {judging.study.describe_rows()}"
            )
        return [*notes, *self.overlap.notes]
