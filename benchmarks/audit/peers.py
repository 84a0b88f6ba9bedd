"""The same jobs in DoubleML and EconML, told of the clusters wherever they accept them.

Their learners are a linear and a logistic regression, so they run on the linear designs alone.
"""

from collections.abc import Iterator
from typing import Any

from sklearn.linear_model import LinearRegression, LogisticRegression

from benchmarks.audit.designs import Design
from benchmarks.audit.samples import Sample
from benchmarks.audit.scoring import Score, score_bounds
from benchmarks.audit.truths import Truth


def accepts(design: Design) -> bool:
    return design.is_linear and not design.strata and not design.weights


def doubleml(model: str, sample: Sample, truth: Truth) -> Iterator[Score]:
    import doubleml

    clusters = sample.design.clusters and "cluster"
    frame = sample.frame[~sample.frame["is_lost"]]
    data = doubleml.DoubleMLData(frame, "y", "d", sample.covariates, cluster_cols=clusters)
    fit = getattr(doubleml, model)(data, LinearRegression(), _logit()).fit()
    target = truth.overlap_weighted if model == "DoubleMLPLR" else truth.ate
    low, high = fit.confint().iloc[0]
    yield score_bounds("average", fit.coef, low, high, target)


def econml_linear(sample: Sample, truth: Truth) -> Iterator[Score]:
    from econml.dr import LinearDRLearner

    model = LinearDRLearner(
        model_regression=LinearRegression(), model_propensity=_logit(), cv=5, random_state=0
    )
    _fit(model, sample, "W")
    low, high = model.ate_interval()
    yield score_bounds("average", model.ate(), low, high, truth.ate)


def econml_forest(sample: Sample, truth: Truth) -> Iterator[Score]:
    from econml.dml import CausalForestDML

    learners = {"model_y": LinearRegression(), "model_t": _logit()}
    model = CausalForestDML(**learners, discrete_treatment=True, n_jobs=1, random_state=0)
    _fit(model, sample, "X")
    low, high = model.ate__inference().conf_int()
    yield score_bounds("average", model.ate_, low, high, truth.ate)


def _logit() -> LogisticRegression:
    # This solver does not mind the covariates' units.
    return LogisticRegression(solver="newton-cholesky")


def _fit(model: Any, sample: Sample, role: str) -> None:
    frame = sample.frame[~sample.frame["is_lost"]]
    groups = frame["cluster"] if sample.design.clusters else None
    model.fit(frame["y"], frame["d"], groups=groups, **{role: frame[sample.covariates]})
