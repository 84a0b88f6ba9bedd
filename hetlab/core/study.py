"""The study: the data and the design, declared once and handed to every method."""

import copy
import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from hetlab.core import checks
from hetlab.core.arrays import (
    Floats,
    Integers,
    Mask,
    is_constant_within,
    recode,
    sum_by,
    value_by,
)
from hetlab.core.cautions import FEW, awkward_outcome, few_clusters, lopsided_design
from hetlab.core.columns import as_arm_labels, as_numbers, find_column, refuse_missing_codes
from hetlab.core.covariates import Covariates, Encoder
from hetlab.core.options import require_choice
from hetlab.core.roles import read_roles, usable_rows
from hetlab.core.variance import choose_variance, describe_variance
from hetlab.core.wording import counted, listing


class Study:
    """A data set together with the design that produced it.

    Declare the study once and hand it to every method, so that no call can forget the
    clusters. The frame is checked here, copied, and never changed.
    Taught in :doc:`/lectures/01_potential_outcomes`.

    Parameters
    ----------
    frame
        One row per observation.
    outcome, treatment
        Column names. The treatment takes two values.
    covariates
        Columns measured before treatment: numbers, booleans, text or categories. They may
        have missing values. A category is taken as declared, and an ordered one keeps its order.
    cluster
        The column of groups whose rows are not independent, such as villages. If the
        treatment is constant within each, hetlab takes it that whole clusters were assigned.
    strata
        The column of blocks within which the treatment was randomized, such as districts
        or matched pairs. Each must hold both arms.
    propensity
        The known probability of treatment: a number, a column, or ``"strata"`` for the
        treated share in each stratum. That share is of clusters where whole clusters were
        assigned, else of rows. It follows the weights, and is counted before rows with missing
        values are dropped.
    weights
        A column of sampling weights. Averages over rows become weighted averages. Rows of
        weight zero are left out.
    instrument
        A 0/1 column that shifts the treatment, such as an offer. ``strata``, ``propensity`` and
        ``assignment`` then describe how it was assigned. Unless the treatment equals it in every
        row, methods that would ignore it refuse: see :meth:`intention_to_treat`.
    treated
        The value of the treatment that means treated, unless it is 1 or ``True``.
    assignment
        ``"complete"`` if the number treated in each stratum was fixed, ``"bernoulli"`` if each
        unit had its own coin flip. Left out, each method takes the reading that is safe for it.
    missing
        ``"drop"`` drops rows that lack anything but a covariate, and then strata that hold
        one arm only. Every result states how many rows went.
    as_is
        Columns that mean what they say, wherever a method reads them, at ``predict`` too. They are
        not refused for looking like a missing-value code, an identifier, a date, numbers read as
        text, or two spellings of one label. Numbers stay numbers, and anything else is a category.

    Attributes
    ----------
    frame : pandas.DataFrame
        The rows in use, with all their columns.
    y : numpy.ndarray
        The outcome.
    weights : numpy.ndarray
        The weights, scaled to a mean of one.
    clusters : numpy.ndarray
        Each row's cluster, numbered from 0. Without clusters, each row is its own.
    strata : numpy.ndarray
        Each row's stratum, numbered from 0. Without strata, all rows share one.

    Examples
    --------
    >>> import hetlab as hl
    >>> hl.Study(hl.datasets.load_social_insure(), outcome="takeup_survey",
    ...          treatment="default", covariates=["age", "male"], cluster="address")
    Study of the effect of default on takeup_survey, with 2 covariates.
    1,410 rows in 166 clusters.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        outcome: str,
        treatment: str | None = None,
        covariates: Sequence[str] | None = None,
        *,
        cluster: str | None = None,
        strata: str | None = None,
        propensity: float | str | None = None,
        weights: str | None = None,
        instrument: str | None = None,
        treated: Any = None,
        assignment: Literal["complete", "bernoulli"] | None = None,
        missing: Literal["error", "drop"] = "error",
        as_is: Sequence[str] | None = None,
    ) -> None:
        require_choice("assignment", assignment, (None, "complete", "bernoulli"))
        require_choice("missing", missing, ("error", "drop"))
        self.outcome, self.treatment, self.assignment = outcome, treatment, assignment
        self.declared_propensity, self.is_for_refit, self._missing = propensity, False, missing
        self.assigned_role = "treatment" if instrument is None else "instrument"
        is_column = isinstance(propensity, str) and propensity != "strata"
        roles = {
            "outcome": outcome,
            "treatment": treatment,
            "cluster": cluster,
            "strata": strata,
            "weights": weights,
            "instrument": instrument,
            "propensity": propensity if is_column else None,
        }
        self.roles: dict[str, Any] = {
            role: name for role, name in roles.items() if name is not None
        }

        self.as_is = [] if as_is is None else _as_list(as_is)
        for name in self.as_is:
            find_column(frame, name, "as_is entry")
        frame, self.all_rows = read_roles(frame, self.roles, treated, self.as_is)
        self.is_kept = usable_rows(frame, self.all_rows, self.roles, missing)
        self.frame = frame[self.is_kept].copy()
        self._with_dropped = self.frame if self.is_kept.all() else frame
        self.n, self.n_dropped = len(self.frame), len(frame) - len(self.frame)
        kept = {role: values.to_numpy()[self.is_kept] for role, values in self.all_rows.items()}

        self.y: Floats = kept["outcome"]
        self._d, self._z = kept.get("treatment"), kept.get("instrument")
        self._propensity = kept.get("propensity")
        self.weights: Floats = kept["weights"] / kept["weights"].mean()
        self.clusters: Integers = pd.factorize(kept["cluster"])[0]
        self.strata: Integers = recode(kept["strata"].astype(int))
        self.n_clusters, self.n_strata = int(self.clusters.max()) + 1, int(self.strata.max()) + 1
        self.is_clustered = cluster is not None
        self.is_weighted = bool(np.ptp(self.weights) > 0)
        checks.check_variation(self)
        self.assigns_clusters = False
        if treatment is not None:
            self._read_assignment(np.unique(kept["strata"]))

        self.covariates = [] if covariates is None else _as_list(covariates)
        self.x = Encoder.fit(self.frame, self.covariates, self.as_is)
        checks.check_covariates(self)
        checks.check_missing_codes(self)
        self.all_gaps = frame[list(dict.fromkeys([*self.roles.values(), *self.covariates]))].isna()

    @property
    def d(self) -> Floats:
        """The treatment, as 0 and 1."""
        if self._d is None:
            raise ValueError("This method needs a treatment: declare treatment= in the Study.")
        return self._d

    @property
    def z(self) -> Floats:
        """The instrument, as 0 and 1."""
        if self._z is None:
            raise ValueError("This method needs an instrument: declare instrument= in the Study.")
        return self._z

    @property
    def arms(self) -> Floats:
        """What was assigned within strata: the instrument if there is one, else the treatment."""
        return self.d if self._z is None else self._z

    @property
    def propensity(self) -> Floats:
        """Each row's known probability of being assigned: the instrument, if there is one."""
        if self._propensity is None:
            raise ValueError(
                "This method needs the known probability of treatment: declare propensity= in the "
                "Study, as a number, a column, or 'strata' for the treated share."
            )
        return self._propensity

    @property
    def varies_in_propensity(self) -> bool:
        """Whether a known propensity differs between rows of the same stratum."""
        e = self._propensity
        return e is not None and not is_constant_within(self.strata, e)

    @property
    def units(self) -> Integers:
        """The unit of assignment of each row: its cluster if whole ones were assigned."""
        return self.clusters if self.assigns_clusters else np.arange(self.n)

    @property
    def has_unequal_strata(self) -> bool:
        """Whether the assigned share differs between strata, with the weights or without."""
        if self.n_strata == 1:
            return False
        unweighted = self.assigned[:, 1] / self.assigned.sum(axis=1)
        return bool(max(np.ptp(unweighted), np.ptp(self.stratum_shares)) > 0)

    def intention_to_treat(self) -> "Study":
        """Return the study whose treatment is the instrument, for the effect of the offer.

        The rest of the design stays as declared. Rows that were dropped only because their
        take-up is unknown come back, since the effect of the offer does not need it.

        Examples
        --------
        >>> import hetlab as hl
        >>> study = hl.Study(hl.datasets.load_401k(), "nettfa", "p401k", instrument="e401k")
        >>> study.intention_to_treat().treatment
        'e401k'
        """
        if self._z is None:
            raise ValueError("This study has no offer: declare instrument= in the Study.")
        return Study(
            self._with_dropped,
            self.outcome,
            self.roles["instrument"],
            self.covariates,
            cluster=self.roles.get("cluster"),
            strata=self.roles.get("strata"),
            propensity=self.declared_propensity,
            weights=self.roles.get("weights"),
            assignment=self.assignment,
            missing=self._missing,
            as_is=self.as_is,
        )

    def subset(self, rows: Mask) -> "Study":
        """Keep the marked rows, with the same design, propensities and encoding."""
        part = self.seen_with(weights=self.weights[rows])
        part.frame, part.n, part.n_dropped = self.frame[rows], int(rows.sum()), 0
        part.x = Covariates(self.x.frame[rows], self.x.matrix[rows], self.x.encoder)
        part.all_rows, part._with_dropped = self.all_rows[self.is_kept][rows], part.frame
        part.all_gaps, part.is_kept = self.all_gaps[self.is_kept][rows], np.ones(part.n, bool)
        for name in ("y", "_d", "_z", "_propensity"):
            values = getattr(self, name)
            setattr(part, name, None if values is None else values[rows])
        part.clusters, part.strata = recode(self.clusters[rows]), recode(self.strata[rows])
        part.n_clusters, part.n_strata = int(part.clusters.max()) + 1, int(part.strata.max()) + 1
        if self.treatment is not None:
            present = np.unique(self.strata[rows])
            part.assigned, part.stratum_shares = (
                self.assigned[present],
                self.stratum_shares[present],
            )
        return part

    def seen_with(
        self, *, x: Covariates | None = None, y: Floats | None = None, weights: Floats | None = None
    ) -> "Study":
        """Return the study as a learner should see it, with some of its columns replaced."""
        view = copy.copy(self)
        view.x, view.y = self.x if x is None else x, self.y if y is None else y
        if weights is not None:
            view.weights, view.is_weighted = weights / weights.mean(), bool(np.ptp(weights) > 0)
        return view

    def as_assigned(self) -> "Study":
        """Return the same rows, with the arms that were assigned in place of the treatment."""
        view = copy.copy(self)
        view._d, view.treatment = self.arms, self.roles[self.assigned_role]
        return view

    def for_refit(self) -> "Study":
        """Mark the study for a method's own use of a model, which need not repeat its warnings."""
        view = copy.copy(self)
        view.is_for_refit = True
        return view

    def chosen_columns(self, names: Sequence[str] | None, role: str = "covariate") -> Covariates:
        """Encode any columns of the frame, level by level; by default, the covariates."""
        x = self.x if names is None else Encoder.fit(self.frame, _as_list(names), self.as_is, role)
        return x.by_level()

    def numbers(self, name: str, role: str) -> Floats:
        """Read a numeric column of the frame, and refuse a missing-value code in it."""
        values = as_numbers(find_column(self.frame, name, role), role)
        if name not in self.as_is:
            refuse_missing_codes(values, role, name)
        return values

    def treatment_in(self, frame: pd.DataFrame) -> Floats:
        """Read the treatment of other rows, which spell it as the study's own rows do."""
        name = self.roles["treatment"]
        own, given = (
            as_arm_labels(find_column(rows, name, "treatment"), "treatment")
            for rows in (self.frame, frame)
        )
        control, treated = (own.iloc[np.argmax(self.d == arm)] for arm in (0, 1))
        if len(unseen := given[~given.astype(object).isin([control, treated])]):
            raise ValueError(
                f"The treatment {name!r} must be {listing([control])} or {listing([treated])}, but "
                f"is {listing(unseen.unique())} in {counted(len(unseen), 'row')}."
            )
        return (given.astype(object) == treated).to_numpy(dtype=float)

    def variance(self, asked: str | None = None) -> str:
        """Name the variance estimator that is asked for, or else the one that suits the design."""
        return choose_variance(asked, self.clusters if self.is_clustered else None, self.weights)

    def variance_of_effect(self, asked: str | None) -> tuple[str, str]:
        """Choose and describe a variance whose default degrees of freedom allow for a small arm."""
        kind = self.variance(asked)
        if asked is None and not self.is_clustered:
            # With each row its own cluster, CR2 is HC2 with these degrees of freedom.
            return "CR2", f"{describe_variance(kind)}, Bell-McCaffrey degrees of freedom"
        return kind, describe_variance(kind)

    def warn_if_unused(self, propensity_model: Any, stacklevel: int = 3) -> None:
        """Say that a known propensity takes the place of the model that was given for it."""
        if propensity_model is not None and self.declared_propensity is not None:
            warnings.warn(
                "propensity_model is not used, because the Study declares the propensity. Leave "
                "it out, or declare no propensity to have it estimated.",
                stacklevel=stacklevel,
            )

    def require_covariates(self) -> None:
        """Stop a method that needs covariates when there are none."""
        if not self.covariates:
            raise ValueError("This method needs covariates: declare covariates= in the Study.")

    def describe_sample(self, *, of_means: bool = True) -> str:
        """Say which rows a result rests on, and why its intervals might not hold.

        Only a result ``of_means`` is troubled by a rare or heavy-tailed outcome.
        """
        cautions = (
            few_clusters(self.clusters, self.weights)
            if self.is_clustered or self.is_weighted
            else []
        )
        if self._propensity is not None:
            cautions += lopsided_design(self._propensity)
        if of_means and self._d is not None:
            cautions += awkward_outcome(self.y, self._d)
        return " ".join([self.describe_rows(), *cautions])

    def describe_rows(self) -> str:
        """Count the rows in use, and those dropped."""
        text = counted(self.n, "row")
        if self.is_clustered:
            text += f" in {counted(self.n_clusters, 'cluster')}"
        if self.n_strata > 1:
            text += f", {self.n_strata:,} strata"
        if self.is_weighted:
            text += f", weighted by {self.roles['weights']}"
        incomplete = int(self.all_rows.isna().any(axis=1).sum())
        if incomplete:
            text += f"; {counted(incomplete, 'row')} dropped for missing values"
        if unmatched := self.n_dropped - incomplete:
            text += f"; {counted(unmatched, 'row')} dropped in strata with one arm"
        return text + "."

    def __repr__(self) -> str:
        subject = self.outcome
        if self.treatment is not None:
            subject = f"the effect of {self.treatment} on {subject}"
        covariates = counted(len(self.covariates), "covariate")
        return f"Study of {subject}, with {covariates}.\n{self.describe_rows()}"

    def _read_assignment(self, kept_strata: Floats) -> None:
        """Count the units assigned to each arm, in each stratum, before any row was dropped."""
        design = [self.assigned_role, "cluster", "strata"]
        rows = self.all_rows.dropna(subset=design)
        d, clusters, strata = rows[design].to_numpy(dtype=int).T
        weights = rows["weights"].fillna(0).to_numpy()
        self.assigns_clusters = self.is_clustered and is_constant_within(clusters, d)
        if self.assigns_clusters:
            if not is_constant_within(clusters, strata):
                raise ValueError(
                    f"Whole clusters of {self.roles['cluster']!r} were assigned, but some lie in "
                    f"several strata of {self.roles['strata']!r}. If cluster labels restart in "
                    "each stratum, combine the two columns into one label."
                )
            present = np.unique(clusters)
            d, strata = value_by(clusters, d)[present], value_by(clusters, strata)[present]
            weights = sum_by(clusters, weights)[present]
        in_arm, kept = np.column_stack([1 - d, d]), kept_strata.astype(int)
        self.assigned: Floats = sum_by(strata, in_arm)[kept]
        sizes = self.assigned
        if self.is_weighted:
            sizes = _weighted_counts(sizes, sum_by(strata, in_arm * weights[:, None])[kept])
        # Rounding error must not make equal shares differ.
        shares = sizes[:, 1] / sizes.sum(axis=1)
        self.stratum_shares: Floats = shares if np.ptp(shares) > 1e-12 else 0 * shares + shares[0]

        declared = self.declared_propensity
        if isinstance(declared, str) and declared == "strata":
            self._propensity = self.stratum_shares[self.strata]
        elif isinstance(declared, Real):
            self._propensity = np.full(self.n, float(declared))
        elif declared is not None and not isinstance(declared, str):
            raise TypeError("propensity must be a number, a column name or 'strata'.")
        if self._propensity is not None:
            checks.check_propensity(self)


def require_study(study: object, *, follows_instrument: bool = False) -> None:
    """Refuse a frame in place of a study, and a study whose instrument would be ignored."""
    if not isinstance(study, Study):
        raise TypeError(
            f"This method takes a Study, not a {type(study).__name__}. Declare one first: "
            "hl.Study(frame, outcome=..., treatment=...)."
        )
    if follows_instrument or study.treatment is None:
        return
    if count := int(np.sum(study.d != study.arms)):
        raise ValueError(
            f"The treatment {study.treatment!r} differs from the instrument "
            f"{study.roles['instrument']!r} in {counted(count, 'row')}, and this method would "
            "compare rows by the treatment that they chose. For the effect on compliers, use "
            "wald, InstrumentalForest or marginal_effects. For the effect of the offer, give this "
            "method study.intention_to_treat()."
        )


def _weighted_counts(counts: Floats, totals: Floats) -> Floats:
    """Count each unit at the mean weight of its arm. Rows are strata, and columns are arms.

    In a small stratum, such as a pair, the arms' weights differ mostly by the luck of the draw,
    which says nothing of its odds. So the small strata share one mean for each arm.
    """
    means, is_small = totals / counts, counts.min(axis=1) < FEW
    if is_small.any():
        means[is_small] = np.average(means[is_small], axis=0, weights=counts[is_small].sum(axis=1))
    return counts * means


def _as_list(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))
