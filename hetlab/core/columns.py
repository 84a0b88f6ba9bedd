"""Read single columns of a user's frame, or say exactly what is wrong with them."""

import difflib
import itertools
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from hetlab.core.arrays import Floats
from hetlab.core.wording import counted, listing

# Digits with any grouping or decimal marks, and perhaps a currency or per cent sign.
NUMBER_AS_TEXT = (
    r"[-+−(]?\s*(?:[$€£¥₹]|Rp\.?)?\s*[-+−]?[.,]?\d[\d.,'’\s\u00a0\u202f]*"
    r"(?:[eE][-+]?\d+)?\s*[%$€£)]?"
)
MISSING_CODE = r"-?9+|-?9+[678]|-(?:66+|77+|88+)|77+7|88+8"
MISSING_AS_TEXT = r"(?i)|\.[a-z]?|-+|\?|n/?a|nan|null|#n/a"


def find_column(frame: pd.DataFrame, name: str, role: str) -> pd.Series:
    """Return the named column, or explain why it is probably not there."""
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"The data must be a pandas DataFrame, not {type(frame).__name__}.")
    if not pd.api.types.is_scalar(name):
        raise TypeError(f"Give the {role} as one column name, not as a {type(name).__name__}.")
    if name not in frame.columns:
        raise ValueError(f"The {role} {name!r} is not a column. {_likely_cause(frame, name)}")
    column = frame[name]
    if isinstance(column, pd.DataFrame):
        raise ValueError(f"{column.shape[1]} columns are named {name!r}. Rename all but one.")
    return column


def _likely_cause(frame: pd.DataFrame, name: str) -> str:
    labels = [str(label) for label in frame.columns]
    for separator, word in {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas"}.items():
        if any(str(name) in label.replace('"', "").split(separator) for label in labels[:1]) and (
            separator in labels[0]
        ):
            return (
                f"The names were read as one column, separated by {word}: read the file again "
                f"with sep={separator!r} (and decimal=',' if it has decimal commas)."
            )
    top = frame.head(10).reset_index(allow_duplicates=True).astype(str).to_numpy()
    if any(str(name) in str(cell).strip().split(";") for cell in top.ravel()):
        return (
            "That name appears among the first rows of data, so a title row was probably read "
            "as the header: read the file again with skiprows= or header=."
        )
    if name in frame.index.names:
        return "It is the frame's index: call frame.reset_index() first."
    simplified = {label.strip().casefold(): label for label in labels}
    nearest = difflib.get_close_matches(str(name).strip().casefold(), simplified, n=1)
    if nearest:
        return f"Did you mean {simplified[nearest[0]]!r}?"
    return f"The columns are {listing(labels, 12)}."


def plain(column: pd.Series) -> pd.Series:
    """Unwrap a categorical column, and numbers or booleans that are held as objects."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    kinds = ("boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty")
    if column.dtype == object and pd.api.types.infer_dtype(column) in kinds:
        return column.mask(column.isna(), np.nan).astype(float)
    return column


def as_numbers(column: pd.Series, role: str) -> Floats:
    """Return the column as floats, with NaN where a value is missing."""
    column = plain(column)
    if not pd.api.types.is_numeric_dtype(column):
        refuse_numbers_as_text(column, role)
        raise ValueError(
            f"The {role} {column.name!r} must be numeric, but it holds "
            f"{listing(column.dropna().unique())}. Recode it as numbers."
        )
    values = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
    if count := int(np.isinf(values).sum()):
        raise ValueError(
            f"The {role} {column.name!r} has {counted(count, 'infinite value')} (a log of zero, "
            "perhaps). Correct them, or set them to NaN if they are missing."
        )
    return values


def refuse_numbers_as_text(column: pd.Series, role: str, alternative: str = "") -> None:
    """Refuse text that is mostly numbers, such as '1,5', '$3', or '.' for a missing value."""
    counts = column.dropna().astype(str).str.strip().value_counts()
    text = pd.Series(counts.index, dtype=object)
    is_number = text.str.fullmatch(NUMBER_AS_TEXT).to_numpy(dtype=bool)
    is_word = ~is_number & ~text.str.fullmatch(MISSING_AS_TEXT).to_numpy(dtype=bool)
    if is_number.sum() <= is_word.sum() or not is_number.any():
        return
    unreadable = pd.to_numeric(text, errors="coerce").isna().to_numpy()
    shown = counts[unreadable] if unreadable.any() else counts
    raise ValueError(
        f"The {role} {column.name!r} holds numbers read as text, in "
        f"{counted(int(shown.sum()), 'row')} such as {listing(shown.index[:3])}. Read the file "
        "again with decimal=, thousands= or na_values=, or clean the column and convert it with "
        f"pd.to_numeric.{alternative}"
    )


def refuse_missing_codes(values: Floats, role: str, name: str) -> None:
    """Refuse a code such as -99 or 999, where it stands far apart from every real value."""
    observed = values[~np.isnan(values)]
    distinct = np.unique(observed)
    for inwards in (distinct, distinct[::-1]):
        # Codes come in runs, such as -99 and -98, which must not pass for each other's neighbours.
        codes = list(itertools.takewhile(_is_code, inwards))
        rest = inwards[len(codes) :]
        if not codes or len(rest) < 2:
            continue
        code = codes[-1]
        is_far = abs(rest[0] - code) > np.ptp(rest) and (abs(code) > 9 or rest.max() <= 1)
        if is_far or code < 0 <= rest.min():
            rows = counted(int(np.isin(observed, codes).sum()), "row")
            raise ValueError(
                f"The {role} {name!r} is {listing(map(int, codes))} in {rows}, and otherwise runs "
                f"from {rest.min():g} to {rest.max():g}: that looks like a code for a missing "
                "value. Replace it with NaN, or read the file again with na_values=. If it is a "
                "real value, add 0.001 to the column."
            )


def _is_code(value: float) -> bool:
    return re.fullmatch(MISSING_CODE, f"{value:.17g}") is not None


def as_binary(column: pd.Series, role: str, treated: Any = None) -> Floats:
    """Return a two-valued column as 0 and 1, with NaN where a value is missing."""
    column = plain(column)
    if pd.api.types.is_numeric_dtype(column):
        column = pd.Series(as_numbers(column, role), name=column.name)
    counts = column.value_counts()
    values = list(counts.index)
    described = ", ".join(
        f"{f'{value:g}' if isinstance(value, float) else repr(value)} ({counted(count, 'row')})"
        for value, count in counts.head(8).items()
    ) + (", ..." if len(counts) > 8 else "")
    subject = f"The {role} {column.name!r}"
    if len(values) > 2:
        raise ValueError(
            f"{subject} must take two values, but takes {len(values):,}: {described}. Correct "
            "stray spellings and missing-value codes, drop any row of totals, or keep two arms."
        )
    if len(values) < 2:
        raise ValueError(f"{subject} has only one arm: {described or 'no rows'}. Two are needed.")
    if treated is None and set(values) != {0, 1}:
        remedy = "Say which is treated with treated=" if role == "treatment" else "Recode it as 0/1"
        raise ValueError(f"{subject} takes the values {described}. {remedy}.")
    if treated is not None and treated not in values:
        raise ValueError(f"treated={treated!r} is not a value of {column.name!r}: {described}.")
    is_treated = column.isin([1 if treated is None else treated]).to_numpy(dtype=float)
    return np.where(column.isna().to_numpy(), np.nan, is_treated)


def as_group_codes(column: pd.Series) -> Floats:
    """Number groups by first appearance, so that their labels cannot change a result."""
    codes, labels = pd.factorize(column)
    if pd.api.types.is_numeric_dtype(labels):
        return np.where(codes < 0, np.nan, codes)
    names = pd.Index([level_name(label) for label in labels], dtype=object)
    refuse_two_spellings(names, column.name)
    merged = pd.factorize(names.where(~names.isin(["", "."])))[0]
    return np.r_[np.where(merged < 0, np.nan, merged), np.nan][codes]


def level_name(value: object) -> str:
    """Name a level so that 3, 3.0 and '3' agree, as do 'north' and 'north '."""
    whole = isinstance(value, float) and value.is_integer()
    return f"{value:.0f}" if whole else unicodedata.normalize("NFC", " ".join(str(value).split()))


def refuse_two_spellings(names: Iterable[str], column: Any) -> None:
    """Refuse labels that differ only in case, width or a final stop: they may be one, or two."""
    first: dict[str, str] = {}
    for name in names:
        simplified = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
        other = first.setdefault(simplified or name, name)
        if other != name:
            raise ValueError(
                f"The column {column!r} holds both {other!r} and {name!r}. If they mean the same, "
                "give them one spelling; if not, rename one."
            )
