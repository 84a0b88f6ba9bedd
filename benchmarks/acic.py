"""Accuracy on data from outside: ``python -m benchmarks.acic [method ...]``.

The ten samples of the 2016 Atlantic Causal Inference Conference that ``causallib`` ships have 4,802
rows of 58 real covariates, and simulated treatments and outcomes. Every method keeps its defaults,
and none was tuned on them. The error is the RMSE of the rows' effects over the outcome's standard
deviation. The seconds pay for one sample's fit and its rows' effects.
"""

import argparse
import warnings
from importlib import resources

import numpy as np
import pandas as pd

import hetlab as hl
from benchmarks.measure import THREADS, measure, run_in_r, show

SAMPLES = range(1, 11)
MODELS = ["CausalForest", "BARTLearner", "StackedLearner"]
R_PEERS = {"grf": ["grf.R"], "dbarts": ["dbarts.R", "s"]}


def load(number: int) -> hl.Study:
    folder = resources.files("causallib") / "datasets" / "data" / "acic_challenge_2016"
    x, simulated = (pd.read_csv(str(folder / name)) for name in ("x.csv", f"zymu_{number}.csv"))
    frame = x.assign(
        d=simulated["z"],
        y=simulated["y1"].where(simulated["z"] == 1, simulated["y0"]),
        tau=simulated["mu1"] - simulated["mu0"],
    )
    return hl.Study(frame, "y", "d", list(x))


def with_hetlab(name: str, study: hl.Study, n_jobs: int) -> pd.DataFrame:
    model = getattr(hl, name)(random_state=0, n_jobs=n_jobs)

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


def with_r(name: str, study: hl.Study) -> pd.DataFrame:
    script, *options = R_PEERS[name]
    encoded = pd.DataFrame(study.x.matrix).add_prefix("x")
    return run_in_r(script, encoded.assign(y=study.y, d=study.d), *options)


def scored(name: str, study: hl.Study, n_jobs: int) -> dict[str, float]:
    effects = with_r(name, study) if name in R_PEERS else with_hetlab(name, study, n_jobs)
    truth, first = study.frame["tau"].to_numpy(), effects.iloc[0]
    covers = first["ate_low"] <= truth.mean() <= first["ate_high"] if "ate_low" in first else np.nan
    return {
        "error": np.sqrt(np.mean((effects["estimate"].to_numpy() - truth) ** 2)) / study.y.std(),
        "averages covered": float(covers),
        "seconds": first["seconds"],
    }


def accuracy(names: list[str], samples: list[int], n_jobs: int) -> None:
    studies, rows = {number: load(number) for number in samples}, {}
    for name in names:
        if name in MODELS:  # Compiling is not timed.
            with_hetlab(name, hl.simulate.experiment(300, random_state=0), n_jobs)
        each = pd.DataFrame({k: scored(name, study, n_jobs) for k, study in studies.items()}).T
        show(f"{name}, by sample", each)
        rows[name] = each.mean() * [1, len(studies), 1]
    show(f"ACIC 2016, over {len(studies)} samples", pd.DataFrame(rows).T)


if __name__ == "__main__":
    parser, everyone = argparse.ArgumentParser(description=__doc__), [*MODELS, *R_PEERS]
    parser.add_argument("methods", nargs="*", choices=everyone, help="by default, all")
    parser.add_argument("--samples", nargs="+", type=int, choices=SAMPLES, default=list(SAMPLES))
    parser.add_argument("--n-jobs", type=int, default=THREADS, help="for hetlab's models")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    accuracy(arguments.methods or everyone, arguments.samples, arguments.n_jobs)
