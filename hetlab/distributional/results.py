"""Results that run over quantile levels, and the tests on each of their curves."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from hetlab.core.estimates import Estimates

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class QuantileGaps(Estimates):
    """Gaps between the quantiles of the distribution functions in ``distributions``."""

    distributions: pd.DataFrame = field(kw_only=True)

    def plot_distributions(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the distribution functions, whose horizontal gaps are the estimates."""
        from hetlab.plots.diagnostics import distributions

        return distributions(self.distributions, ax)


def curve_tests(inference: Any, names: list[str]) -> pd.DataFrame:
    """Test that each curve is zero, and that it is flat."""
    tests = {"p_zero": inference.p_zero(), "p_constant": inference.p_constant()}
    return pd.DataFrame(tests, index=pd.Index(names, name="term"))
