"""Read the columns that have a role in the design, and decide which rows can be used."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from hetlab.core.arrays import Mask
from hetlab.core.columns import as_binary, as_group_codes, as_numbers, find_column
from hetlab.core.wording import counted, listing


def read_roles(
    frame: pd.DataFrame, roles: dict[str, Any], treated: Any, as_is: Collection[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of positive weight, and their design columns as numbers named by role."""
    columns = {role: find_column(frame, name, role) for role, name in roles.items()}
    if roles["outcome"] == roles.get("treatment"):
        raise ValueError(f"{roles['outcome']!r} is both the outcome and the treatment.")
    weights = np.ones(len(frame))
    if "weights" in roles:
        weights = as_numbers(columns.pop("weights"), "weights")
        if count := int(np.sum(weights < 0)):
            raise ValueError(
                f"The weights {roles['weights']!r} are negative in {counted(count, 'row')}. "
                "Weights must be zero or more."
            )
    used = weights != 0
    if not used.any():
        raise ValueError("The frame has no rows, or none with a positive weight.")
    values = {"weights": weights[used], "cluster": np.arange(used.sum()), "strata": 0}
    for role, column in columns.items():
        if role in ("cluster", "strata"):
            values[role] = as_group_codes(column[used], role, as_is)
        elif role in ("treatment", "instrument"):
            values[role] = as_binary(column[used], role, treated if role == "treatment" else None)
        else:
            values[role] = as_numbers(column[used], role)
    return frame[used], pd.DataFrame(values)


def usable_rows(
    frame: pd.DataFrame, values: pd.DataFrame, roles: dict[str, Any], missing: str
) -> Mask:
    """Mark the complete rows of strata that hold both arms; refuse others unless told to drop."""
    keep = values.notna().all(axis=1).to_numpy(copy=True)
    if not keep.all() and (missing == "error" or not keep.any()):
        counts = values.isna().sum()
        details = ", ".join(f"{n:,} in {role} {roles[role]!r}" for role, n in counts.items() if n)
        remedy = "Pass missing='drop' to drop those rows." if keep.any() else "No row is complete."
        raise ValueError(
            f"{np.sum(~keep):,} of {len(keep):,} rows have missing values: {details}. {remedy}"
        )
    if "strata" not in roles or "treatment" not in roles:
        return keep
    assigned = "instrument" if "instrument" in roles else "treatment"
    share = values[keep].groupby("strata")[assigned].transform("mean").to_numpy()
    lonely = np.flatnonzero(keep)[(share == 0) | (share == 1)]
    if len(lonely) and (missing == "error" or len(lonely) == keep.sum()):
        labels = frame[roles["strata"]].iloc[lonely].unique()
        raise ValueError(
            f"{counted(len(labels), 'stratum', 'strata')} of {roles['strata']!r} "
            f"({listing(labels)}; {counted(len(lonely), 'row')}) hold only one arm, so nothing in "
            "them can be compared. Merge them with others, or pass missing='drop' to drop them."
        )
    keep[lonely] = False
    return keep
