import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import hetlab as hl

DECILES = np.arange(1, 10) / 10
Z = stats.norm.ppf(DECILES)


def trial(rng, n=1000, size=1, change=lambda y: y):
    """Y(0) is standard normal and Y(1) is 0.5 + 1.5 Y(0), before any change."""
    g = np.arange(n) // size
    d, noise = g % 2, 0.5 * rng.normal(size=n)[g] + np.sqrt(0.75) * rng.normal(size=n)
    frame = pd.DataFrame({"y": change(noise + d * (0.5 + 0.5 * noise)), "d": d, "g": g})
    return hl.Study(frame, "y", "d", cluster="g" if size > 1 else None)


def covers(result, truth):
    tidy = result.tidy()
    return ((tidy["band_low"] <= truth) & (truth <= tidy["band_high"])).all()


def test_an_experiment_gives_the_difference_in_sample_quantiles():
    frame = hl.datasets.load_jtrain2().assign(w=lambda f: f["age"])
    for weights in (None, "w"):
        result = hl.quantile_effects(hl.Study(frame, "re78", "train", weights=weights))
        low, high = (
            np.quantile(
                arm["re78"], DECILES, method="inverted_cdf", weights=weights and arm[weights]
            )
            for _, arm in frame.groupby("train")
        )
        np.testing.assert_allclose(result.tidy()["estimate"], high - low)


@pytest.mark.parametrize("size", [1, 20])
@pytest.mark.audit
def test_bands_cover_a_continuous_curve_without_waste(size):
    rng = np.random.default_rng(size)
    results = (
        hl.quantile_effects(trial(rng, size=size), n_boot=500, random_state=0) for _ in range(400)
    )
    assert 0.93 <= np.mean([covers(result, 0.5 + 0.5 * Z) for result in results]) <= 0.985


@pytest.mark.parametrize(
    "change", [lambda y: np.maximum(y, -0.4), np.floor, lambda y: 1.0 * (y > 0)]
)
@pytest.mark.audit
def test_bands_cover_with_mass_points(change):
    rng, truth = np.random.default_rng(0), change(0.5 + 1.5 * Z) - change(Z)
    results = [
        hl.quantile_effects(trial(rng, 600, 10, change), n_boot=300, random_state=0)
        for _ in range(100)
    ]
    assert np.mean([covers(result, truth) for result in results]) >= 0.93
    assert "mass point" in repr(results[0])


def test_an_interval_of_zero_width_is_explained():
    result = hl.quantile_effects(hl.Study(hl.datasets.load_jtrain2(), "re78", "train"))
    lowest = result.select(quantile=0.1)["qte"]
    assert (lowest.conf_low, lowest.conf_high, lowest.p_value) == (0, 0, 1)
    assert "zero width at the level 0.1: both quantiles lie so far inside a mass" in repr(result)
    assert np.isfinite(result.tidy().drop(columns="term")).all(axis=None)


def test_p_values_of_inverted_bands_match_their_intervals():
    result = hl.quantile_effects(hl.Study(hl.datasets.load_jtrain2(), "re78", "train"))
    for size in (0.0505, 0.1505, 0.2505):
        tidy = result.tidy(1 - size)
        excludes_zero = (tidy["conf_low"] > 0) | (tidy["conf_high"] < 0)
        assert excludes_zero.equals(tidy["p_value"] < size)


@pytest.mark.parametrize("target", ["all", "treated"])
def test_weighting_removes_confounding(target):
    def draw(n):
        rng = np.random.default_rng(0)
        x = rng.normal(size=n)
        d, y0 = rng.random(n) < special.expit(x), x + rng.normal(size=n)
        return pd.DataFrame({"y": np.where(d, 2 * y0, y0), "y0": y0, "d": d, "x": x})

    population = draw(500_000).query("d" if target == "treated" else "d == d")
    truth = np.quantile(population["y0"], DECILES)
    weighted = hl.quantile_effects(
        hl.Study(draw(6000), "y", "d", ["x"]), target=target, random_state=0
    )
    assert covers(weighted, truth) and weighted.tidy()["std_error"].max() < 0.2
    assert not covers(hl.quantile_effects(hl.Study(draw(6000), "y", "d")), truth)


def test_matched_pairs_keep_their_precision():
    frame = hl.simulate.experiment(
        2000, pairs=True, noise=0.2, effect="constant", random_state=0
    ).frame
    paired, ignored = (
        hl.quantile_effects(hl.Study(frame, "y", "d", strata=strata), quantiles=0.5)["qte"]
        for strata in ("pair", None)
    )
    assert paired.estimate == ignored.estimate
    assert paired.std_error < 0.8 * ignored.std_error


@pytest.mark.parametrize("seed", range(6))
def test_the_bounds_on_harm_are_the_best_and_worst_pairings(seed):
    rng = np.random.default_rng(seed)
    y0, y1 = np.round([rng.normal(size=60), rng.normal(0.3, 2, size=60)], seed % 3)
    frame = pd.DataFrame({"y": np.r_[y0, y1], "d": np.repeat([0, 1], 60)})
    is_harmed = y1[:, None] < y0
    pairings = [optimize.linear_sum_assignment(is_harmed, maximize=most) for most in (False, True)]
    bounds = hl.quantile_effects(hl.Study(frame, "y", "d")).share_harmed.tidy()["estimate"]
    np.testing.assert_allclose(bounds, [is_harmed[pairs].mean() for pairs in pairings], atol=1e-9)


def test_models_are_not_ignored_in_an_experiment():
    with pytest.raises(ValueError, match="needs covariates"):
        hl.quantile_effects(trial(np.random.default_rng(0)), propensity_model="forest")


def test_a_level_too_extreme_for_an_arm_is_refused():
    with pytest.raises(ValueError, match="too extreme for the smaller arm's 40 rows"):
        hl.quantile_effects(trial(np.random.default_rng(0), 80))


def test_a_shift_in_whole_number_scores_is_found_as_well_as_without_ties():
    rng, d, p_values = np.random.default_rng(0), np.arange(6000) % 2, []
    for _ in range(20):
        exact = 8 * (0.1 * d + rng.normal(size=6000))
        studies = (
            hl.Study(pd.DataFrame({"y": y, "d": d}), "y", "d") for y in (exact, exact.round())
        )
        p_values.append(
            [hl.quantile_effects(s, random_state=0).tests["p_zero"].item() for s in studies]
        )
    without_ties, with_ties = np.mean(np.less(p_values, 0.05), axis=0)
    assert with_ties >= without_ties - 0.1 > 0.6


@pytest.mark.parametrize("step", [1e-6, 0.2, 1])
def test_each_p_value_agrees_with_its_interval(step):
    rng, d = np.random.default_rng(0), np.arange(600) % 2
    y = step * np.round((0.25 * d + rng.normal(size=600)) / step)
    study = hl.Study(pd.DataFrame({"y": y, "d": d}), "y", "d")
    result = hl.quantile_effects(study, quantiles=np.arange(5, 96) / 100, random_state=0)
    assert 0 < (result.tidy()["p_value"] < 0.05).mean() < 1
    for level in (0.8, 0.95):
        table = result.tidy(level)
        leaves_out_zero = table.eval("conf_low > 0 or conf_high < 0")
        assert leaves_out_zero.equals(table["p_value"] < 1 - level)
