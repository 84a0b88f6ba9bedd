"""BART beside dbarts: ``python -m benchmarks.bart [defaults] [matched] [large]``."""

import sys
import warnings
from typing import Any

import numpy as np
import pandas as pd

import hetlab as hl
from benchmarks.measure import THREADS, measure, run_in_r, show

N_SEEDS = 4


def draw(n: int, confounding: float, seed: int) -> hl.Study:
    return hl.simulate.experiment(
        n, effect="smooth", n_covariates=10, confounding=confounding, random_state=seed
    )


def scored(effects: pd.DataFrame, study: hl.Study) -> dict[str, float]:
    truth = study.frame["tau"]
    return {
        "RMSE": np.sqrt(np.mean((effects["estimate"] - truth) ** 2)),
        "coverage": truth.between(effects["conf_low"], effects["conf_high"]).mean(),
    }


def with_hetlab(study: hl.Study, **options: Any) -> dict[str, float]:
    model = hl.BARTLearner(random_state=0, n_jobs=THREADS, **options)
    effects, seconds, megabytes = measure(lambda: model.fit(study).predict_interval().tidy())
    r_hat = model.diagnostics()["r_hat"]
    return {
        "seconds": seconds,
        **scored(effects, study),
        "ATE R-hat": r_hat["ate"],
        "share under 1.01": r_hat["ate"] < 1.01,
        "median row R-hat": r_hat["median row"],
        "megabytes": megabytes,
    }


def with_dbarts(study: hl.Study, *settings: int) -> dict[str, float]:
    effects = run_in_r("dbarts.R", study.frame[["y", "d", *study.covariates]], *settings)
    return {"seconds": effects["seconds"][0], **scored(effects, study)}


def defaults() -> None:
    packages: dict[str, Any] = {"hetlab": with_hetlab, "dbarts": with_dbarts}
    rows = {
        (confounding, name): pd.DataFrame(
            [fit(draw(2000, confounding, 100 + seed)) for seed in range(N_SEEDS)]
        ).mean()
        for confounding in (0, 1)
        for name, fit in packages.items()
    }
    show(f"Defaults at 2,000 rows, by confounding, over {N_SEEDS} samples", pd.DataFrame(rows).T)


def matched() -> None:
    study = draw(2000, 1, 100)
    rows = {
        # hetlab runs at least two chains, so both do.
        "hetlab, 200 trees": with_hetlab(
            study, kind="t", n_estimators=200, n_chains=2, n_burn_in=100, n_draws=500, thin=1
        ),
        "dbarts, 200 trees": with_dbarts(study, 200, 100, 500, 1, 2, THREADS),
        "hetlab, 30 trees": with_hetlab(study, kind="t"),
        "dbarts, 30 trees": with_dbarts(study, 30, 30, 300, 2, 4, THREADS),
    }
    show("Matched settings", pd.DataFrame(rows).T)


def large() -> None:
    show("50,000 rows", pd.DataFrame({"hetlab": with_hetlab(draw(50_000, 1, 100))}).T)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    with_hetlab(draw(100, 0, 0))  # Imports are not timed.
    for part in sys.argv[1:] or ["defaults", "large", "matched"]:
        {"defaults": defaults, "matched": matched, "large": large}[part]()
