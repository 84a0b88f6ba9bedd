"""Whether Markov chains agree, from draws by chain, step and quantity."""

import numpy as np
import pandas as pd

from hetlab.core.arrays import Floats

GOOD_R_HAT, BAD_R_HAT, LEAST_EFFECTIVE_DRAWS, ROWS_DIAGNOSED = 1.01, 1.05, 100, 200


def some_rows(draws: np.ndarray) -> np.ndarray:
    """Keep evenly spaced rows, since diagnosing them all would be slow."""
    return draws[:, :, :: draws.shape[2] // (ROWS_DIAGNOSED + 1) + 1]


def diagnose(draws: np.ndarray) -> pd.DataFrame:
    """Give each quantity's R-hat and effective sample size."""
    from arviz_stats.base import array_stats

    axes, draws = {"chain_axis": 0, "draw_axis": 1}, draws.astype(float)
    with np.errstate(invalid="ignore", divide="ignore"):
        return pd.DataFrame(
            {"r_hat": array_stats.rhat(draws, **axes), "ess": array_stats.ess(draws, **axes)}
        )


def convergence_notes(draws: Floats) -> list[str]:
    """Speak up if the chains disagree about an average."""
    r_hat, ess = diagnose(draws).iloc[0]
    if r_hat <= GOOD_R_HAT and ess >= LEAST_EFFECTIVE_DRAWS:
        return []
    verdict = (
        "have not converged, so do not trust it" if r_hat > BAD_R_HAT else "could agree better"
    )
    return [
        f"For this average the chains {verdict} (R-hat {r_hat:.2f}, {ess:,.0f} effective draws). "
        "Raise thin, to run them for longer."
    ]
