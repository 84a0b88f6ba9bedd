"""What is asked of each method, and how each answer is scored."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy import special

import hetlab as hl
from benchmarks.audit import peers
from benchmarks.audit.designs import DESIGNS, Sample
from benchmarks.audit.scoring import Score, band, intervals, test
from benchmarks.audit.truths import DECILES, FLOOR, Truth

SEEDED: dict[str, Any] = {"random_state": 0, "n_jobs": 1}
THREE = ("independent rows", "100 clusters", "24 unequal clusters")
CONTINUOUS = tuple(name for name, design in DESIGNS.items() if design.outcome != "rare")
RANDOMIZED = tuple(name for name, design in DESIGNS.items() if not design.confounding)
# Where people choose their treatment, designs that differ only in their lottery are the same.
CHOSEN = tuple(name for name in CONTINUOUS if DESIGNS[name].assignment == "complete")
# Repetitions. The slow methods are those that fit many learners or trees in each.
FAST, SLOW = 500, 200
FOR_BANDS = dict.fromkeys(THREE[:2], 1000)
TREATED = {"target": "treated"}
Scores = Iterator[Score]


@dataclass(frozen=True)
class Probe:
    """A method's questions. ``effects`` says whether it is run with an effect, without, or both."""

    ask: Callable[[Sample, Truth], Scores]
    effects: tuple[bool, ...] = (True,)
    count: int = FAST
    designs: tuple[str, ...] = tuple(DESIGNS)
    # Designs that get more repetitions than the rest.
    more: Mapping[str, int] = field(default_factory=dict)

    def repetitions(self, name: str) -> int:
        return self.more.get(name, self.count * (name in self.designs))


def average(
    method: Any, knows: bool, options: dict[str, Any], sample: Sample, truth: Truth
) -> Scores:
    result = method(sample.study(knows_propensity=knows), **options)
    yield intervals("ATT" if "target" in options else "ATE", result, truth.ate)


def wald(sample: Sample, truth: Truth) -> Scores:
    yield intervals("LATE", hl.wald(sample.with_noncompliance()), truth.late)


def randomization(sample: Sample, truth: Truth) -> Scores:
    result = hl.randomization_inference(sample.study(knows_propensity=True), n_draws=999, **SEEDED)
    yield test("no effect", result.inference.p_value[0], result)


def design_check(sample: Sample, truth: Truth) -> Scores:
    check = hl.check_design(sample.study(knows_propensity=True))
    yield test("balance", float("balance" not in check.findings), check)


def subgroups(knows: bool, sample: Sample, truth: Truth) -> Scores:
    frame = sample.frame.assign(high=sample.frame["x1"] > 0)
    if sample.has_effect:
        result = hl.subgroup_effects(
            sample.study(frame=frame, knows_propensity=knows), "high", **SEEDED
        )
        yield intervals("group effects", result, truth.by_sign_of_x1)
        yield intervals("difference", result.differences, np.diff(truth.by_sign_of_x1))
        return
    sources = ["x1", "x2", "x3", "nudge", "unrelated"]
    groups = {f"{name} > {cut}": frame[name] > cut for name in sources for cut in (-0.25, 0.25)}
    study = sample.study(frame=frame.assign(**groups), knows_propensity=knows)
    result = hl.subgroup_effects(study, list(groups), **SEEDED)
    effects, differences = result.tidy(), result.differences.tidy()
    yield test("20 groups, Holm", effects["p_holm"].min(), result)
    yield test("20 groups, Romano-Wolf", effects["p_romano_wolf"].min(), result)
    yield test("10 differences, Romano-Wolf", differences["p_romano_wolf"].min(), result)


def curve(result: Any, term: str, truth: np.ndarray, sample: Sample, name: str = "") -> Scores:
    if sample.has_effect:
        chosen = result.select(term=term)
        yield intervals(f"{name}pointwise", chosen, truth)
        yield band(f"{name}band", chosen, truth)
    yield test(f"{name}zero", result.tests.loc[term, "p_zero"], result)
    yield test(f"{name}constant", result.tests.loc[term, "p_constant"], result)


def quantile_regression(sample: Sample, truth: Truth) -> Scores:
    result = hl.quantile_regression(
        sample.study(covariates=["x2", "x3"]), quantiles=DECILES, random_state=0
    )
    yield from curve(result, "d", truth.conditional_qte, sample)


def quantile_effects(knows: bool, sample: Sample, truth: Truth) -> Scores:
    result = hl.quantile_effects(sample.study(knows_propensity=knows), **SEEDED)
    yield from curve(result, "qte", truth.qte, sample)
    if sample.has_effect:
        yield intervals("bounds on harm", result.share_harmed, truth.bounds_on_harm)


def mass_point(sample: Sample, truth: Truth) -> Scores:
    frame = sample.frame.assign(y=sample.frame["y"].clip(lower=FLOOR))
    result = hl.quantile_effects(sample.study(frame=frame, knows_propensity=True), **SEEDED)
    yield band("band", result, truth.censored_qte)


def oaxaca(sample: Sample, truth: Truth) -> Scores:
    yield intervals("three parts", hl.oaxaca_blinder(sample.study()), truth.mean_gaps)


def decomposition(method: str, sample: Sample, truth: Truth) -> Scores:
    result = hl.decompose_distribution(sample.study(), method=method, random_state=0)
    total, structure, composition = truth.quantile_gaps.reshape(3, -1)
    yield from curve(result, "structure", structure, sample, "structure, ")
    if sample.has_effect:
        yield band("total, band", result.select(term="total"), total)
        yield band("composition, band", result.select(term="composition"), composition)


def individuals(sample: Sample, truth: Truth) -> Scores:
    result = hl.individual_intervals(sample.study(), **SEEDED)
    yield intervals("each row", result, sample.frame["tau"])


def marginal(method: str, sample: Sample, truth: Truth) -> Scores:
    result = hl.marginal_effects(sample.with_choice(), "nudge", method=method, random_state=0)
    if sample.has_effect:
        yield band("band", result, truth.ate - special.ndtri(result.labels["resistance"]) / 2)
        # The mean of Φ⁻¹ over a range is the fall in the normal density, over the range's length.
        ends = np.array(result.support if method == "local_iv" else (0, 1))
        density = np.exp(-(special.ndtri(ends) ** 2) / 2) / np.sqrt(2 * np.pi)
        ate = result.averages.select(term=result.averages.labels["term"][0])
        yield intervals("ATE", ate, truth.ate + np.diff(density) / np.diff(ends) / 2)
    yield test("flat", result.p_constant, result)


def rate_of_column(sample: Sample, truth: Truth) -> Scores:
    result = hl.rate(sample.study(knows_propensity=True), "x1", **SEEDED)
    yield intervals("AUTOC and Qini", result, truth.areas)
    yield band(
        "TOC band",
        result.toc,
        truth.toc[len(truth.toc) * np.arange(1, 21) // 20 - 1] * (np.arange(20) < 19),
    )


def rate_of_model(sample: Sample, truth: Truth) -> Scores:
    result = hl.rate(sample.study(knows_propensity=True), hl.TLearner(n_jobs=1), **SEEDED)
    yield test("AUTOC", result["autoc"].p_value, result)


def policy(rule: Any, sample: Sample, truth: Truth) -> Scores:
    value = rule(**SEEDED).fit(sample.study(knows_propensity=True)).value()
    yield intervals("value, with no effect", value, 0)


def generic_ml(sample: Sample, truth: Truth) -> Scores:
    study = sample.study(knows_propensity=True)
    result = hl.generic_ml(study, n_splits=6, clan=["unrelated"], **SEEDED)
    if sample.has_effect:
        yield intervals("ATE", result.blp.select(term="ate"), truth.ate)
    else:
        yield intervals("GATES, with no effect", result.gates, 0)
        yield test("CLAN of an unrelated trait", result.clan["G5-G1"].p_value, result)
    yield test("heterogeneity", result.blp["heterogeneity"].p_value, result)
    yield test("top less bottom group", result.gates["G5-G1"].p_value, result)


def causal_tree(sample: Sample, truth: Truth) -> Scores:
    tree = hl.CausalTree(**SEEDED).fit(sample.study(knows_propensity=True))
    people = truth.people.head(100_000)
    yield intervals("leaves", tree.leaves_, people["tau"].groupby(tree.apply(people)).mean())


def causal_forest(sample: Sample, truth: Truth) -> Scores:
    forest = hl.CausalForest(**SEEDED).fit(sample.study())
    if sample.has_effect:
        yield intervals("ATE", forest.ate(), truth.ate)
        yield intervals("projection", forest.best_linear_projection(), truth.projection)
        yield intervals("each row*", forest.predict_interval(), sample.frame["tau"])
    calibration = forest.calibration_test()
    yield test("heterogeneity", calibration["differential"].p_value, calibration)


def instrumental_forest(sample: Sample, truth: Truth) -> Scores:
    # Compliance is hidden from the forest, which needs some compliers at every covariate value.
    study = sample.with_noncompliance(covariates=["x1", "x2"])
    forest = hl.InstrumentalForest(**SEEDED).fit(study)
    yield intervals("LATE", forest.late(), truth.late)
    yield intervals("ATE", forest.ate(), truth.late)
    yield intervals("each row*", forest.predict_interval(), sample.frame["tau"])


def learner(model: Any, sample: Sample, truth: Truth) -> Scores:
    yield intervals(
        "coefficients", model(**SEEDED).fit(sample.study()).coefficients(), truth.projection
    )


def comparison(sample: Sample, truth: Truth) -> Scores:
    result = hl.compare_models(
        sample.study(knows_propensity=True), {"T": hl.TLearner(n_jobs=1)}, n_splits=2, **SEEDED
    )
    gain = result["T"]
    yield test("beats a constant", gain.p_value if gain.estimate > 0 else 1.0, result)


def bart(sample: Sample, truth: Truth) -> Scores:
    model = hl.BARTLearner(**SEEDED).fit(sample.study())
    yield intervals("ATE of the sample", model.ate(), sample.frame["tau"].mean())
    yield intervals("each row*", model.predict_interval(), sample.frame["tau"])


BOTH, NULL = (True, False), (False,)
PROBES = {
    **{
        name: Probe(partial(average, getattr(hl, name), True, {}))
        for name in ("difference_in_means", "regression_adjustment", "horvitz_thompson", "hajek")
    },
    "randomization_inference": Probe(randomization, NULL),
    "check_design": Probe(design_check, NULL),
    "wald": Probe(wald, designs=RANDOMIZED),
    "matching": Probe(partial(average, hl.matching, False, {"n_jobs": 1})),
    "matching, on the treated": Probe(
        partial(average, hl.matching, False, {"n_jobs": 1} | TREATED)
    ),
    "aipw": Probe(partial(average, hl.aipw, False, SEEDED)),
    "aipw, on the treated": Probe(partial(average, hl.aipw, False, SEEDED | TREATED), count=SLOW),
    "dml": Probe(partial(average, hl.dml, False, SEEDED)),
    "tmle": Probe(partial(average, hl.tmle, False, SEEDED)),
    "subgroup_effects": Probe(partial(subgroups, True), BOTH, more=FOR_BANDS),
    "subgroup_effects, adjusted": Probe(partial(subgroups, False), count=SLOW),
    "generic_ml": Probe(generic_ml, BOTH, SLOW, THREE),
    "CausalTree": Probe(causal_tree),
    "CausalForest": Probe(causal_forest, BOTH, SLOW, THREE),
    "InstrumentalForest": Probe(instrumental_forest, count=SLOW, designs=THREE),
    "RLearner": Probe(partial(learner, hl.RLearner), count=SLOW),
    "DRLearner": Probe(partial(learner, hl.DRLearner), count=SLOW),
    "compare_models": Probe(comparison, NULL, SLOW, THREE),
    "BARTLearner": Probe(bart, count=SLOW, designs=THREE, more={"100 clusters": FAST}),
    "marginal_effects, local IV": Probe(partial(marginal, "local_iv"), BOTH, designs=CHOSEN),
    "marginal_effects, normal": Probe(partial(marginal, "normal"), BOTH, designs=CHOSEN),
    "rate, of a column": Probe(rate_of_column, count=SLOW),
    "rate, of a model": Probe(rate_of_model, NULL, SLOW, more=FOR_BANDS),
    "PolicyTree": Probe(partial(policy, hl.PolicyTree), NULL, SLOW),
    "BudgetRule": Probe(partial(policy, hl.BudgetRule), NULL, SLOW, THREE),
    "quantile_regression": Probe(quantile_regression, BOTH, FAST, CONTINUOUS, more=FOR_BANDS),
    "quantile_effects": Probe(
        partial(quantile_effects, True), BOTH, FAST, CONTINUOUS, more=FOR_BANDS
    ),
    "quantile_effects, mass point": Probe(mass_point, designs=CONTINUOUS, more=FOR_BANDS),
    "quantile_effects, weighted": Probe(
        partial(quantile_effects, False), count=SLOW, designs=CONTINUOUS
    ),
    "individual_intervals": Probe(individuals, count=SLOW),
    "oaxaca_blinder": Probe(oaxaca),
    "decompose_distribution, logit": Probe(
        partial(decomposition, "logit"), BOTH, FAST, CONTINUOUS, more=FOR_BANDS
    ),
    "decompose_distribution, quantile": Probe(
        partial(decomposition, "quantile"), BOTH, SLOW, THREE
    ),
    "DoubleML, IRM": Probe(partial(peers.doubleml, "DoubleMLIRM"), count=SLOW, designs=THREE),
    "DoubleML, PLR": Probe(partial(peers.doubleml, "DoubleMLPLR"), count=SLOW, designs=THREE),
    "EconML, LinearDRLearner": Probe(peers.econml_linear, count=SLOW, designs=THREE),
    "EconML, CausalForestDML": Probe(peers.econml_forest, count=SLOW, designs=THREE),
}
