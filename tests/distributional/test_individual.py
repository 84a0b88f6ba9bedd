import numpy as np
import pytest
from sklearn.dummy import DummyRegressor

import hetlab as hl


def noisy(seed, n=600, **design):
    """A study in which effects vary around their conditional mean, and that study's effects."""
    frame = hl.simulate.experiment(n, random_state=seed, **design).frame
    tau = frame["tau"] + np.exp(frame["x2"] / 2) * np.random.default_rng([seed, 1]).standard_t(3, n)
    frame = frame.assign(y=frame["y0"] + frame["d"] * tau)
    cluster = "cluster" if "n_clusters" in design else None
    return hl.Study(frame, "y", "d", ["x1", "x2"], cluster=cluster, propensity="e"), tau


def share_covered(result, tau, level=0.8):
    tidy = result.tidy(level)
    return tau.between(tidy["conf_low"], tidy["conf_high"]).mean()


@pytest.mark.parametrize("design", [{}, {"confounding": 1.0}, {"n_clusters": 150}])
def test_the_studys_rows_are_covered_even_by_a_useless_model(design):
    shares = []
    for seed in range(30):
        study, tau = noisy(seed, **design)
        result = hl.individual_intervals(study, outcome_model=DummyRegressor(), random_state=seed)
        shares.append(share_covered(result, tau))
    assert 0.79 <= np.mean(shares) <= 0.85


def test_new_rows_are_covered():
    (study, _), (others, tau) = noisy(0, 2000), noisy(1, 2000)
    assert share_covered(hl.individual_intervals(study, others.frame, random_state=0), tau) > 0.8


def test_widths_follow_the_spread_of_the_missing_outcome():
    study, _ = noisy(0, 6000)
    rows = hl.individual_intervals(study, random_state=0).tidy()
    widths = (rows["conf_high"] - rows["conf_low"])[study.d == 0]
    assert widths.corr(study.frame["x2"]) > 0.5


@pytest.mark.parametrize("is_new", [False, True])
def test_p_values_match_the_intervals(is_new):
    study, _ = noisy(0)
    rows = hl.individual_intervals(study, study.frame if is_new else None, random_state=0).tidy(0.4)
    excludes_zero = (rows["conf_low"] > 0) | (rows["conf_high"] < 0)
    assert excludes_zero.any() and excludes_zero.equals(rows["p_value"] <= 0.6)


def test_too_few_clusters_give_infinite_intervals_and_say_so():
    result = hl.individual_intervals(noisy(0, n_clusters=20)[0], random_state=0)
    assert np.isinf(result.tidy()["conf_high"]).all()
    assert "infinite in 600 rows: too few comparable clusters" in repr(result)
    assert np.isfinite(result.tidy(0.5)["conf_high"]).all()


def test_effects_on_the_edge_of_their_intervals_are_covered():
    shares = []
    for seed in range(10):
        frame = hl.simulate.experiment(1000, random_state=seed).frame.eval("y = 1.0 * (x5 > 2)")
        study = hl.Study(frame, "y", "d", ["x1"], propensity=0.5)
        rows = hl.individual_intervals(study, random_state=0).tidy()
        # The treatment does nothing, so no interval should miss zero by a hair.
        shares.append(np.mean(rows["conf_low"].between(1e-300, 1e-13)))
        shares.append(np.mean(rows["conf_high"].between(-1e-13, -1e-300)))
    assert max(shares) == 0
