import itertools

import numpy as np
import pandas as pd
import pytest

import hetlab as hl


def obvious_t(y, d, groups):
    """The difference in means over its plain clustered standard error."""
    means = np.where(d, y[d].mean(), y[~d].mean())
    scores = (y - means) * np.where(d, 1 / d.sum(), -1 / (~d).sum())
    return abs(y[d].mean() - y[~d].mean()) / np.linalg.norm(np.bincount(groups, scores))


@pytest.mark.parametrize("null", [0.0, 0.7])
@pytest.mark.parametrize("clustered", [False, True])
def test_exact_p_equals_enumeration_by_hand(clustered, null):
    rng = np.random.default_rng(1)
    groups = np.repeat(np.arange(9), rng.integers(1, 6, 9) if clustered else 1)
    d = groups < 4
    y = rng.normal(size=len(groups)) + d
    ts = [
        obvious_t(y - null * d, np.isin(groups, treated), groups)
        for treated in itertools.combinations(range(9), 4)
    ]
    study = hl.Study(
        pd.DataFrame({"y": y, "d": d, "g": groups}), "y", "d", cluster="g" if clustered else None
    )
    result = hl.randomization_inference(study, null=null)
    assert result["ate"].p_value == pytest.approx(np.mean(np.array(ts) >= ts[0] - 1e-9))
    assert "all 126 complete assignments" in repr(result)


def test_pairs_are_flipped_not_shuffled():
    frame = pd.DataFrame({"pair": np.arange(14) // 2, "d": np.arange(14) % 2})
    frame["y"] = 100 * frame["pair"] + frame["d"] * (1 + frame["pair"] / 10)
    result = hl.randomization_inference(hl.Study(frame, "y", "d", strata="pair"))
    assert result["ate"].p_value == pytest.approx(2 / 2**7)


def test_the_interval_is_what_the_test_accepts():
    study = hl.simulate.experiment(300, n_clusters=30, random_state=0)

    def run(null):
        return hl.randomization_inference(study, null=null, n_draws=499, random_state=0)["ate"]

    low, high = run(0)[["conf_low", "conf_high"]]
    assert min(run(low + 1e-6).p_value, run(high - 1e-6).p_value) > 0.05
    assert max(run(low - 1e-6).p_value, run(high + 1e-6).p_value) <= 0.05


def test_too_few_assignments_give_an_unbounded_interval():
    found = hl.randomization_inference(hl.simulate.experiment(8, pairs=True, random_state=0))["ate"]
    assert (found.conf_low, found.conf_high) == (-np.inf, np.inf)


@pytest.mark.parametrize("design", ["clusters in strata", "coin flips", "rows in villages"])
@pytest.mark.audit
def test_a_true_sharp_null_gives_uniform_p_values(design):
    rng, p_values = np.random.default_rng(0), []
    groups = np.repeat(np.arange(24), np.arange(24) % 7 + 1)
    frame = pd.DataFrame({"g": groups, "s": groups // 8, "e": np.where(groups < 12, 0.25, 0.6)})
    frame["y"] = rng.lognormal(size=24)[groups] + 3 * frame["s"] + rng.normal(size=len(groups))
    for seed in range(300):
        if design == "clusters in strata":
            d = np.concatenate([rng.permutation(8) < k for k in (2, 4, 6)])[groups]
            declared = {"cluster": "g", "strata": "s"}
        elif design == "coin flips":
            d, declared = rng.random(len(groups)) < frame["e"], {"propensity": "e"}
        else:
            d, declared = rng.permutation(len(groups)) < 30, {"cluster": "g"}
        study = hl.Study(frame.assign(d=d), "y", "d", **declared)
        result = hl.randomization_inference(study, n_draws=99, random_state=seed)
        p_values.append(result.inference.p_value[0])
    assert np.mean(np.array(p_values) <= 0.05) < 0.085
    assert np.mean(p_values) == pytest.approx(0.505, abs=0.05)
