"""Refuse an option that cannot work."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from hetlab.core.wording import listing


def require_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    """Refuse an option that is not among its choices."""
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {listing(choices)}, not {value!r}.")


def require_count(name: str, value: Any, least: int = 1, most: int | None = None) -> None:
    """Refuse an option that is not a whole number from ``least`` to ``most``."""
    if not isinstance(value, Integral) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise ValueError(f"{name} is limited to {most:,}, not {value:,}.")
