"""Accuracy on data from outside: ``python -m benchmarks.acic [method ...]``.

The ten samples of the 2016 Atlantic Causal Inference Conference that ``causallib`` ships have 4,802
rows of 58 real covariates, and simulated treatments and outcomes. Every method keeps its defaults,
and none was tuned on them. The error is the RMSE of the rows' effects over the outcome's standard
deviation. The seconds pay for one sample's fit and its rows' effects.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import resources
from typing import Any

import numpy as np
import pandas as pd

import hetlab as hl
from benchmarks.measure import THREADS, measure, run_in_r, show

N_SAMPLES = 10


def load(number: int) -> hl.Study:
    folder = resources.files("causallib") / "datasets" / "data" / "acic_challenge_2016"
    x, simulated = (pd.read_csv(str(folder / name)) for name in ("x.csv", f"zymu_{number}.csv"))
    frame = x.assign(
        d=simulated["z"],
        y=simulated["y1"].where(simulated["z"] == 1, simulated["y0"]),
        tau=simulated["mu1"] - simulated["mu0"],
    )
    return hl.Study(frame, "y", "d", list(x))


def with_hetlab(method: Any, study: hl.Study) -> pd.DataFrame:
    model = method(random_state=0, n_jobs=THREADS)

    def job() -> np.ndarray:
        model.fit(study)
        # Like their peers, the forest and BART give intervals too: the forest's are out of bag.
        if hasattr(model, "predict_interval"):
            return model.predict_interval().tidy()["estimate"].to_numpy()
        return model.predict(study.frame)

    estimate, seconds, _ = measure(job)
    effects = pd.DataFrame({"estimate": estimate, "seconds": seconds})
    if not hasattr(model, "ate"):
        return effects
    average = model.ate()["ate"]
    return effects.assign(ate_low=average.conf_low, ate_high=average.conf_high)


def with_r(script: str, study: hl.Study, options: tuple[str, ...] = ()) -> pd.DataFrame:
    encoded = pd.DataFrame(study.x.matrix).add_prefix("x")
    return run_in_r(script, encoded.assign(y=study.y, d=study.d), *options)


METHODS: dict[str, Callable[[hl.Study], pd.DataFrame]] = {
    "CausalForest": partial(with_hetlab, hl.CausalForest),
    "BARTLearner": partial(with_hetlab, hl.BARTLearner),
    "StackedLearner": partial(with_hetlab, hl.StackedLearner),
    "grf": partial(with_r, "grf.R"),
    "dbarts": partial(with_r, "dbarts.R", options=("s",)),
}


def scored(effects: pd.DataFrame, study: hl.Study) -> dict[str, float]:
    truth, first = study.frame["tau"], effects.iloc[0]
    covers = first["ate_low"] <= truth.mean() <= first["ate_high"] if "ate_low" in first else np.nan
    return {
        "error": np.sqrt(np.mean((effects["estimate"] - truth) ** 2)) / study.y.std(),
        "averages covered": float(covers),
        "seconds": first["seconds"],
    }


def accuracy(names: list[str]) -> None:
    studies = {number: load(number) for number in range(1, N_SAMPLES + 1)}
    rows = {}
    for name in names:
        each = pd.DataFrame({k: scored(METHODS[name](s), s) for k, s in studies.items()}).T
        show(f"{name}, by sample", each)
        rows[name] = each.mean() * [1, N_SAMPLES, 1]
    show(f"ACIC 2016, over {N_SAMPLES} samples", pd.DataFrame(rows).T)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    chosen = sys.argv[1:] or list(METHODS)
    if not set(chosen) <= set(METHODS):
        sys.exit(f"Choose among {', '.join(METHODS)}.")
    for method in set(chosen) - {"grf", "dbarts"}:
        METHODS[method](hl.simulate.experiment(300, random_state=0))  # Compiling is not timed.
    accuracy(chosen)
