"""The true value of each estimand, from a design's population."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.audit.designs import Design
from benchmarks.audit.samples import population, table_of

DECILES = np.arange(1, 10) / 10


@dataclass(frozen=True)
class Truth:
    design: Design
    has_effect: bool

    @cached_property
    def people(self) -> pd.DataFrame:
        return population(self.design, self.has_effect)

    @cached_property
    def ate(self) -> float:
        return self.people["tau"].mean() if self.has_effect else 0.0

    @cached_property
    def att(self) -> float:
        return np.average(self.people["tau"], weights=self.people["e"])

    @cached_property
    def overlap_weighted(self) -> float:
        """The partially linear model's estimand, with the propensity of those who respond."""
        e, (control, treated) = self.people["e"], 1 - np.array(self.design.attrition)
        weights = e * (1 - e) / (treated * e + control * (1 - e))
        return np.average(self.people["tau"], weights=weights)

    @cached_property
    def late(self) -> float:
        return self.people["tau"][self.people["complies"]].mean()

    @cached_property
    def by_sign_of_moderator(self) -> np.ndarray:
        return self.people["tau"].groupby(self.people["moderator"] > 0).mean().to_numpy()

    def by_group(self, group_of: Callable[[pd.DataFrame], np.ndarray]) -> pd.Series:
        """The average effect in each group that a fitted rule forms from the covariates."""
        groups = group_of(table_of(self.design)[0])
        return self.people["tau"].groupby(groups[self.people["person"]]).mean()

    def gains(self, treats: Callable[[pd.DataFrame], np.ndarray]) -> list[float]:
        """A fitted rule's gain over treating none, all, and the same share at random."""
        chosen = treats(table_of(self.design)[0])[self.people["person"]]
        return [np.mean((chosen - rival) * self.people["tau"]) for rival in (0, 1, chosen.mean())]

    @cached_property
    def projection(self) -> np.ndarray:
        covariates = table_of(self.design)[0].to_numpy()[self.people["person"]]
        x = np.column_stack([np.ones(len(covariates)), covariates])
        return np.linalg.solve(x.T @ x, x.T @ self.people["tau"].to_numpy())

    @cached_property
    def toc(self) -> np.ndarray:
        """The TOC of ranking by the moderator, at each person's rank."""
        effects = self.people["tau"].groupby(self.people["moderator"]).transform("mean").to_numpy()
        effects = effects[np.argsort(-self.people["moderator"].to_numpy())]
        return np.cumsum(effects - self.ate) / np.arange(1, len(effects) + 1)

    @cached_property
    def areas(self) -> list[float]:
        return [self.toc.mean(), np.mean(self.toc * np.linspace(0, 1, len(self.toc)))]

    @cached_property
    def conditional_qte(self) -> np.ndarray:
        """The coefficient on the treatment, where the quantiles are linear."""
        error = self.people["error"]
        return _quantiles(error + self.people["hidden_effect"]) - _quantiles(error)

    @cached_property
    def qte(self) -> np.ndarray:
        return _quantiles(self.people["y1"]) - _quantiles(self.people["y0"])

    @cached_property
    def floor(self) -> float:
        """A value that a third of the untreated outcomes lie below."""
        return self.people["y0"].quantile(1 / 3)

    @cached_property
    def censored_qte(self) -> np.ndarray:
        y0, y1 = (_quantiles(self.people[name].clip(lower=self.floor)) for name in ("y0", "y1"))
        return y1 - y0

    @cached_property
    def bounds_on_harm(self) -> list[float]:
        y0, y1 = (np.sort(self.people[name]) for name in ("y0", "y1"))
        treated_below = np.searchsorted(y1, y0[::100]) / len(y0)
        below = np.searchsorted(y0, y0[::100]) / len(y0)
        at_or_below = np.searchsorted(y0, y0[::100], side="right") / len(y0)
        # Whoever has the same outcome in both arms is not harmed.
        most = 1 + np.min(treated_below - at_or_below)
        return [max(np.max(treated_below - below), 0), min(most, 1)]

    @cached_property
    def mean_gaps(self) -> np.ndarray:
        return self._decomposed(lambda y, w: np.average(y, weights=w))

    @cached_property
    def quantile_gaps(self) -> np.ndarray:
        return self._decomposed(_quantiles)

    def _decomposed(self, summary: Callable[..., Any]) -> np.ndarray:
        y0, y1, e = (self.people[name] for name in ("y0", "y1", "e"))
        if self.design.is_experiment:
            # The decompositions first weight the arms so that their strata are alike.
            e = np.full(len(e), 0.5)
        control, counterfactual, treated = summary(y0, 1 - e), summary(y0, e), summary(y1, e)
        return np.ravel([treated - control, treated - counterfactual, counterfactual - control])


def _quantiles(values: pd.Series, weights: pd.Series | None = None) -> np.ndarray:
    return np.quantile(values, DECILES, method="inverted_cdf", weights=weights)
