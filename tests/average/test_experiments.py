from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hetlab as hl

FIELDS = {
    "estimate": "estimate",
    "std_error": "se",
    "conf_low": "ci_lower",
    "conf_high": "ci_upper",
    "p_value": "p_value",
}


def assert_agrees(result, expected):
    found = result["ate"][list(FIELDS)]
    np.testing.assert_allclose(found, [expected[name] for name in FIELDS.values()], rtol=1e-7)


@pytest.mark.parametrize(
    ("method", "entry", "variance", "cluster"),
    [
        ("unadjusted", "neyman_welch", None, None),
        ("unadjusted", "CR2", None, "villnum"),
        ("lin", "CR2", None, "villnum"),
        *[
            (method, kind, kind, "villnum" if kind.startswith("CR") else None)
            for method in ("unadjusted", "lin")
            for kind in ("HC1", "HC2", "CR1", "CR2")
        ],
    ],
)
def test_thornton_agrees_with_estimatr(method, entry, variance, cluster, reference):
    frame = hl.datasets.load_thornton()
    frame = frame.dropna(subset="age") if method == "lin" else frame
    study = hl.Study(frame, "got", "any", ["age", "distvct"], cluster=cluster)
    estimator = hl.regression_adjustment if method == "lin" else hl.difference_in_means
    expected = reference("estimatr_thornton.json")["values"][method][entry]
    assert_agrees(estimator(study, variance=variance), expected)


@pytest.mark.parametrize(
    ("entry", "estimator", "design"),
    [
        ("bernoulli_p_185_over_445", hl.horvitz_thompson, {"propensity": 185 / 445}),
        ("bernoulli_p_0.4", hl.horvitz_thompson, {"propensity": 0.4, "assignment": "bernoulli"}),
        ("complete_185_of_445", hl.horvitz_thompson, {"propensity": "strata"}),
        (
            "complete_185_of_445",
            hl.horvitz_thompson,
            {"propensity": 185 / 445, "assignment": "complete"},
        ),
        ("neyman_welch", hl.difference_in_means, {}),
    ],
)
def test_job_training_agrees_with_estimatr(entry, estimator, design, reference):
    study = hl.Study(hl.datasets.load_nsw(), "re78", "treat", **design)
    assert_agrees(
        estimator(study), reference("estimatr_nsw_horvitz_thompson.json")["values"][entry]
    )


@pytest.mark.downloads("pkh")
@pytest.mark.parametrize(
    ("outcome", "digits", "expected"),
    [("good_assisted_delivery", 4, [0.0235, 0.0192]), ("bw", 1, [-14.9, 24.6])],
)
def test_pooled_pkh_effects(outcome, digits, expected):
    frame = hl.datasets.load_pkh().dropna(subset="bw")
    study = hl.Study(frame, outcome, "pkh_kec_ever", cluster="Location_ID")
    found = hl.difference_in_means(study, variance="CR1")["ate"]
    assert list(found[["estimate", "std_error"]].round(digits)) == expected


def blocks_of_clusters(rng, per_stratum, n_treated, n_clusters):
    """Only the small clusters gain, so the average over rows is 5 / (5 + 35)."""
    sizes = rng.choice([5, 35], n_clusters)
    places = np.tile(np.arange(per_stratum), (n_clusters // per_stratum, 1))
    g = np.repeat(np.arange(n_clusters), sizes)
    d, s = (rng.permuted(places, axis=1).ravel() < n_treated)[g], g // per_stratum
    noise = 0.3 * rng.normal(size=n_clusters)[g] + rng.normal(size=len(g))
    frame = pd.DataFrame({"y": d * (sizes[g] == 5) + noise, "d": d, "g": g, "s": s})
    frame["x"] = rng.normal(size=len(g))
    return hl.Study(frame, "y", "d", ["x"], cluster="g", strata="s", propensity="strata")


@pytest.mark.parametrize(("per_stratum", "n_treated"), [(2, 1), (3, 1), (4, 2)])
def test_unequal_clusters_in_small_strata_give_the_average_over_rows(per_stratum, n_treated):
    rng = np.random.default_rng(0)
    studies = [blocks_of_clusters(rng, per_stratum, n_treated, 120) for _ in range(100)]
    for estimator in (hl.difference_in_means, hl.regression_adjustment):
        found = [estimator(study).inference for study in studies]
        low, high = np.hstack([one.interval(0.95) for one in found])
        assert np.mean([one.estimate for one in found]) == pytest.approx(1 / 8, abs=0.03)
        assert np.mean((low < 1 / 8) & (high > 1 / 8)) >= 0.89


def test_matched_pairs_of_unequal_clusters_give_hajeks_estimate():
    study = blocks_of_clusters(np.random.default_rng(0), 2, 1, 24)
    expected = np.diff(study.frame.groupby("d")["y"].mean()).item()
    assert hl.difference_in_means(study)["ate"].estimate == pytest.approx(expected)


def test_unequal_clusters_are_unbiased_over_all_assignments_whatever_the_strata_add():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(8), [2, 9, 4, 20, 1, 3, 12, 6])
    frame = pd.DataFrame({"g": g, "s": g // 4})
    base, effect = rng.normal(size=len(g)), rng.normal(size=8)[g]
    estimates = []
    for first, second in product(combinations(range(4), 2), combinations(range(4, 8), 2)):
        d = np.isin(g, first + second)
        plain, shifted = (
            hl.difference_in_means(
                hl.Study(frame.assign(d=d, y=y + d * effect), "y", "d", cluster="g", strata="s")
            )["ate"]
            for y in (base, base + 100 * frame["s"])
        )
        np.testing.assert_allclose(shifted, plain)
        estimates.append(plain.estimate)
    assert np.mean(estimates) == pytest.approx(effect.mean())


def test_lins_interval_holds_with_a_small_arm():
    rng, hits = np.random.default_rng(0), []
    for _ in range(400):
        frame = pd.DataFrame(rng.normal(size=(400, 5))).add_prefix("x")
        names, d = list(frame), np.arange(400) < 12
        frame = frame.assign(d=d, y=frame["x0"] + d + rng.normal(size=400))
        low, high = hl.regression_adjustment(hl.Study(frame, "y", "d", names)).inference.interval(
            0.95
        )
        hits.append(low < 1 < high)
    assert np.mean(hits) > 0.92


def test_matched_rows_give_exactly_the_paired_t_test():
    study = hl.simulate.experiment(40, pairs=True, random_state=0)
    wide = study.frame.pivot(index="pair", columns="d", values="y")
    expected = stats.ttest_rel(wide[1], wide[0]).pvalue
    for estimator in (hl.difference_in_means, hl.horvitz_thompson):
        assert estimator(study)["ate"].p_value == pytest.approx(expected)


def stratified(rng):
    """Three strata of different size, propensity, level and effect; the average effect is 1.5."""
    stratum = np.repeat([0, 1, 2], [200, 100, 100])
    d = np.concatenate([rng.permutation(n) < k for n, k in [(200, 40), (100, 50), (100, 80)]])
    x = rng.normal(size=400)
    y = 5 * stratum + x + d * (2 * stratum + x) + rng.normal(size=400)
    return hl.Study(
        pd.DataFrame({"y": y, "d": d, "x": x, "s": stratum}),
        "y",
        "d",
        ["x"],
        strata="s",
        propensity="strata",
    )


def test_strata_are_weighted_by_size():
    study = stratified(np.random.default_rng(0))
    gaps = study.frame.groupby(["s", "d"])["y"].mean().unstack().diff(axis=1)[True]
    for estimator in (hl.difference_in_means, hl.hajek, hl.horvitz_thompson):
        assert estimator(study)["ate"].estimate == pytest.approx(gaps @ [0.5, 0.25, 0.25])


def coin_flips(rng):
    x = rng.normal(size=400)
    e = np.where(x > 0, 0.7, 0.2)
    d = rng.random(400) < e
    frame = pd.DataFrame({"y": x + d * (1 + x) + rng.normal(size=400), "d": d, "x": x, "e": e})
    return hl.Study(frame, "y", "d", ["x"], propensity="e")


def simulated(**design):
    return lambda rng: hl.simulate.experiment(
        480, n_covariates=3, random_state=rng.integers(2**31), **design
    )


@pytest.mark.parametrize(
    ("draw", "truth"),
    [
        (stratified, 1.5),
        (coin_flips, 1),
        (simulated(n_clusters=24, effect="constant"), 1),
        (simulated(n_clusters=24, pairs=True, effect="constant"), 1),
    ],
    ids=["strata", "coin flips", "24 clusters", "12 pairs"],
)
@pytest.mark.audit
def test_intervals_cover(draw, truth):
    rng = np.random.default_rng(0)
    studies = [draw(rng) for _ in range(300)]
    for estimator in (
        hl.difference_in_means,
        hl.regression_adjustment,
        hl.hajek,
        hl.horvitz_thompson,
    ):
        low, high = np.hstack([estimator(study).inference.interval(0.95) for study in studies])
        # 0.915 is nearly three Monte Carlo errors below 0.95.
        assert np.mean((low < truth) & (truth < high)) > 0.915, estimator.__name__


def test_weights_can_count_every_cluster_equally():
    frame = hl.datasets.load_social_insure()
    frame["w"] = 1 / frame.groupby("address")["default"].transform("size")
    study = hl.Study(frame, "takeup_survey", "default", cluster="address", weights="w")
    means = frame.groupby(["default", "address"])["takeup_survey"].mean().groupby("default").mean()
    assert hl.difference_in_means(study)["ate"].estimate == pytest.approx(means[1] - means[0])


@pytest.mark.parametrize("propensity", ["strata", 0.5])
def test_horvitz_thompson_refuses_dropped_rows_and_hajek_is_right(propensity):
    frame = hl.simulate.experiment(2000, effect="constant", random_state=0).frame
    frame["y"] = (frame["y"] + 50).mask((frame["d"] == 0) & (frame.index % 10 == 0))
    study = hl.Study(frame, "y", "d", propensity=propensity, missing="drop")
    with pytest.raises(ValueError, match=r"rows dropped.*Use hajek"):
        hl.horvitz_thompson(study)
    assert hl.hajek(study)["ate"].conf_low < 1 < hl.hajek(study)["ate"].conf_high


def test_horvitz_thompson_refuses_sizes_that_the_treatment_changed():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(100), rng.poisson(20 + 5 * (np.arange(100) % 2)))
    frame = pd.DataFrame({"y": 50 + rng.normal(size=len(g)), "d": g % 2, "g": g})
    with pytest.raises(ValueError, match="changed who is in the data"):
        hl.horvitz_thompson(hl.Study(frame, "y", "d", cluster="g", propensity="strata"))


def test_clusters_that_lost_every_row_still_count_in_the_propensity():
    frame = hl.simulate.experiment(200, n_clusters=20, random_state=0).frame
    lost = frame["cluster"].isin(frame.query("d == 1")["cluster"].unique()[:3])
    frame["y"] = (frame["y"] + 100).mask(lost)
    study = hl.Study(frame, "y", "d", cluster="cluster", propensity="strata", missing="drop")
    assert set(study.propensity) == {0.5}
    with pytest.raises(ValueError, match="rows dropped"):
        hl.horvitz_thompson(study)


def test_a_false_claim_of_complete_assignment_is_refused():
    study = hl.Study(hl.datasets.load_nsw(), "re78", "treat", propensity=0.5, assignment="complete")
    with pytest.raises(ValueError, match="would treat 222 of 445 units, but 185"):
        hl.horvitz_thompson(study)


def test_clusters_cannot_be_ignored():
    with pytest.raises(ValueError, match="would ignore the study's clusters"):
        hl.difference_in_means(hl.simulate.experiment(n_clusters=20), variance="HC2")


@pytest.mark.parametrize(
    "estimator", [hl.difference_in_means, hl.regression_adjustment, hl.hajek, hl.horvitz_thompson]
)
def test_the_effect_on_the_treated(estimator):
    rng = np.random.default_rng(0)
    # In both designs, those with larger effects are likelier to be treated.
    for draw, truth in ((stratified, 2.47), (coin_flips, 1 + 0.798 * 5 / 9)):
        estimates = [estimator(draw(rng), target="treated").inference.estimate for _ in range(100)]
        assert np.mean(estimates) == pytest.approx(truth, abs=0.06)


def test_lins_default_error_counts_the_noise_in_the_covariate_means():
    study = hl.simulate.experiment(20_000, effect="linear", random_state=0)
    default, fixed = (hl.regression_adjustment(study, variance=kind) for kind in (None, "HC2"))
    added = default["ate"].std_error ** 2 - fixed["ate"].std_error ** 2
    assert added == pytest.approx(study.frame["tau"].var() / study.n, rel=0.1)
    assert "noise in the covariates" in repr(default) and "noise" not in repr(fixed)


@pytest.mark.parametrize("estimator", [hl.horvitz_thompson, hl.hajek, hl.difference_in_means])
def test_one_arm_may_be_subsampled_with_weights(estimator):
    rng, rows = np.random.default_rng(0), np.arange(4000)
    frame = pd.DataFrame({"d": rows % 2, "s": rows // 2000, "w": 5 - 4 * (rows % 2)})
    frame["y"] = 10 + frame["d"] + rng.normal(size=4000)
    frame = frame[(frame["d"] == 1) | (rng.random(4000) < 0.2)]
    found = estimator(hl.Study(frame, "y", "d", strata="s", propensity="strata", weights="w"))
    assert found["ate"].estimate == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("estimator", [hl.horvitz_thompson, hl.hajek, hl.difference_in_means])
def test_weighting_alone_refuses_weak_overlap_for_the_rows_that_it_needs(estimator):
    e = np.repeat([0.001, 0.4], 1000)
    d = np.arange(2000) % 1000 < 1000 * e
    frame = pd.DataFrame({"y": d + 5 * e, "d": d, "e": e})
    study = hl.Study(frame, "y", "d", propensity="e")
    with pytest.raises(ValueError, match=r"Overlap is weak.*use aipw"):
        estimator(study)
    assert estimator(study, target="treated")["att"].estimate == pytest.approx(1)
