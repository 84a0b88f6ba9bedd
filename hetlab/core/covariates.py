"""Turn covariates of any type into a matrix, the same way at fitting and at prediction."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hetlab.core.arrays import Floats, is_two_valued
from hetlab.core.columns import (
    as_numbers,
    find_column,
    level_name,
    plain,
    refuse_numbers_as_text,
    refuse_two_spellings,
)
from hetlab.core.wording import counted, listing

MAX_LEVELS = 1_000
DATE_AS_TEXT = (
    r"(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}"
    r"|\d{1,2}[- ]?[A-Za-z]{3,9}[- ]?\d{2,4}|[A-Za-z]{3,9} \d{1,2},? \d{4})(?:[ T]\d.*)?"
)
IDENTIFIER_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|uid|key|index)(?:$|[\W_]))|(?:id|ID|Id)$")


@dataclass(frozen=True)
class Covariates:
    """Some rows' covariates: as the user gave them, and as numbers in their own units."""

    frame: pd.DataFrame
    matrix: Floats
    encoder: "Encoder"

    def plus(self, name: str, values: Floats) -> "Covariates":
        """Append a column that is already free of units, such as the treatment."""
        frame = self.frame.copy()
        frame[name] = values
        return Covariates(frame, np.column_stack([self.matrix, values]), self.encoder)

    def standardized(self, rows: np.ndarray | slice = slice(None)) -> Floats:
        """Return the matrix free of units: z-scores, with two-valued columns as 0 and 1."""
        scaled, own = np.array(self.matrix[rows]), slice(len(self.encoder.names))
        scaled[:, own] = (scaled[:, own] - self.encoder.origin) / self.encoder.unit
        return scaled


class Encoder:
    """Keep numbers as they are, and give each level of a category its own 0/1 column.

    A missing value stays NaN, in every column of its category.

    Attributes
    ----------
    names
        The name of each column of the matrix, such as ``age`` or ``region: north``.
    sources
        The covariate that each column came from.
    """

    def __init__(self, frame: pd.DataFrame, covariates: Sequence[str]) -> None:
        self.levels = {name: _levels(find_column(frame, name, "covariate")) for name in covariates}
        self.names: list[str] = []
        self.sources: list[str] = []
        for name, levels in self.levels.items():
            names = [str(name)] if levels is None else [f"{name}: {level}" for level in levels]
            self.names += names
            self.sources += [name] * len(names)
        self.origin, self.unit = np.zeros(len(self.names)), np.ones(len(self.names))

    @classmethod
    def fit(cls, frame: pd.DataFrame, covariates: Sequence[str]) -> Covariates:
        """Learn the levels and scales of the covariates, and encode these rows."""
        encoder = cls(frame, covariates)
        encoded = encoder.encode(frame)
        for j, column in enumerate(encoded.matrix.T):
            encoder.origin[j], encoder.unit[j] = _origin_and_unit(column[~np.isnan(column)])
        return encoded

    def is_reference_level(self) -> np.ndarray:
        """Mark each category's first column, which a regression with an intercept leaves out."""
        is_first = ~pd.Index(self.sources).duplicated()
        return is_first & np.array([self.levels[name] is not None for name in self.sources], bool)

    def encode(self, frame: pd.DataFrame) -> Covariates:
        """Encode new rows, matching their columns by name."""
        blocks = [np.empty((len(frame), 0))]
        for name, levels in self.levels.items():
            column = find_column(frame, name, "covariate")
            if levels is None:
                blocks.append(as_numbers(column, "covariate")[:, None])
            else:
                blocks.append(_indicators(column, levels))
        return Covariates(frame[list(self.levels)], np.hstack(blocks), self)


class Imputer:
    """Fill gaps with the means of some rows, and flag each column that had gaps in those rows."""

    def __init__(self, matrix: Floats) -> None:
        n_observed = np.sum(~np.isnan(matrix), axis=0)
        self.means = np.nansum(matrix, axis=0) / np.maximum(n_observed, 1)
        self.has_gaps = n_observed < len(matrix)

    def transform(self, matrix: Floats) -> Floats:
        gaps = np.isnan(matrix)
        return np.hstack([np.where(gaps, self.means, matrix), gaps[:, self.has_gaps]])


def regressors(x: Covariates, fitted_on: Covariates | None = None) -> tuple[Floats, list[str]]:
    """Return named columns for a regression with an intercept, in the covariates' own units.

    To predict for new rows, give the rows that the regression was ``fitted_on``.
    """
    is_used = ~x.encoder.is_reference_level()
    matrix, names = x.matrix[:, is_used], np.compress(is_used, x.encoder.names).tolist()
    imputer = Imputer((fitted_on or x).matrix[:, is_used])
    # The columns of one category share their gaps, and so share one indicator.
    sources = pd.Index(x.encoder.sources)[is_used]
    imputer.has_gaps &= ~sources.duplicated()
    return imputer.transform(matrix), [
        *names,
        *(f"{name} missing" for name in sources[imputer.has_gaps]),
    ]


def _origin_and_unit(values: Floats) -> tuple[float, float]:
    if len(values) == 0:
        return 0.0, 1.0
    if is_two_valued(values):
        return values.min(), np.ptp(values) or 1.0
    return values.mean(), values.std()


def _indicators(column: pd.Series, levels: list[str]) -> Floats:
    codes, values = pd.factorize(column)
    names = [level_name(value) for value in values]
    if unseen := sorted(set(names) - set(levels) - {""}):
        raise ValueError(
            f"The covariate {column.name!r} has {counted(len(unseen), 'level')} unseen at "
            f"fitting: {listing(unseen)}. Recode as one of {listing(levels)}, or as missing."
        )
    # The extra last row is picked by the code of a missing value, -1.
    table = np.array([[name == level for level in levels] for name in [*names, ""]], dtype=float)
    table[table.sum(axis=1) == 0] = np.nan
    return table[codes]


def _levels(column: pd.Series) -> list[str] | None:
    """Return the sorted levels of a category, or None for a number."""
    is_declared = isinstance(column.dtype, pd.CategoricalDtype)
    observed = plain(column).dropna()
    _refuse_dates(observed)
    if pd.api.types.is_numeric_dtype(observed) and not is_declared:
        _refuse_serial_numbers(observed)
        return None
    levels = sorted({level_name(value) for value in observed.unique()} - {""})
    is_mixed = "mixed" in pd.api.types.infer_dtype(observed)
    if not is_declared or is_mixed or len(levels) > 100:
        alternative = " If these are codes of up to 100 categories, use .astype('category')."
        refuse_numbers_as_text(observed, "covariate", alternative)
    if len(levels) > min(MAX_LEVELS, max(10, len(observed) / 2)):
        raise ValueError(
            f"The covariate {column.name!r} has {len(levels):,} different values in "
            f"{len(observed):,} rows, so it looks like an identifier. Leave it out, or merge its "
            f"levels: the limit is one for every two rows, and {MAX_LEVELS:,} in all."
        )
    refuse_two_spellings(levels, column.name)
    return levels


def _refuse_dates(observed: pd.Series) -> None:
    if pd.api.types.is_numeric_dtype(observed):
        return
    kind = pd.api.types.infer_dtype(observed)
    text = pd.Series(observed.unique()[:200], dtype=object).astype(str)
    if kind.startswith(("date", "time", "period")) or text.str.fullmatch(DATE_AS_TEXT).mean() > 0.8:
        raise ValueError(
            f"The covariate {observed.name!r} holds dates or times ({listing(text[:2])}). Leave "
            "it out, or turn it into a number, such as days since the start."
        )


def _refuse_serial_numbers(observed: pd.Series) -> None:
    values = as_numbers(observed, "covariate")
    if len(values) < 20 or np.any(values != np.round(values)) or not observed.is_unique:
        return
    # Distinct draws of a real quantity never fill a range of integers as densely as a counter.
    if np.ptp(values) < 3 * len(values) or IDENTIFIER_NAME.search(str(observed.name)):
        raise ValueError(
            f"The covariate {observed.name!r} gives each of {len(values):,} rows its own whole "
            "number, so it looks like an identifier. Leave it out; if it is a rank or a real "
            "measurement, divide it by its largest value."
        )
