"""The best short list of rules for whom to treat."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hetlab.conditional.partition import Node
from hetlab.conditional.rules import describe, paths
from hetlab.core.arrays import Floats, Integers, Mask
from hetlab.core.fitting import encoded, fitted_study
from hetlab.core.options import require_count
from hetlab.core.study import Study
from hetlab.core.tables import Table
from hetlab.targeting.policy import Policy
from hetlab.targeting.search import best_tree, require_feasible

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(kw_only=True, eq=False, repr=False)
class PolicyTree(Policy):
    r"""Find the best short list of rules for whom to treat (Athey and Wager 2021).

    Among all trees :math:`\pi` of the given depth, the target maximizes
    :math:`E[\pi(X_i) (\tau_i - c)]`, where :math:`c` is the cost. The estimate maximizes

    .. math:: \frac1n \sum_i \pi(X_i) (\Gamma_i - c)

    over doubly robust scores, exactly: every cut of every covariate is tried, with missing values
    on either side. It assumes what :func:`aipw` does, and that higher outcomes are better. That
    maximum flatters the tree, so judge it by :meth:`value`.
    Taught in :doc:`/lectures/14_targeting`.

    Parameters
    ----------
    max_depth
        1 or 2. At depth 2, rows times columns squared is limited to a billion.
    cost
        What it costs to treat one person, in the outcome's units.
    outcome_model, propensity_model, n_folds
        How the scores are cross-fitted, as in :func:`aipw`. :meth:`value` searches again for each
        fold.

    Attributes
    ----------
    leaves_ : pandas.DataFrame
        Each leaf's ``rule``, whether to ``treat`` it, and its number of ``rows``.
    scores_ : numpy.ndarray
        The training rows' doubly robust scores.

    Examples
    --------
    >>> import hetlab as hl
    >>> study = hl.simulate.experiment(4000, effect="step", random_state=0)  # 2 if x1 > 0, else 0.
    >>> policy = hl.PolicyTree(max_depth=1, cost=1, random_state=0).fit(study)
    >>> policy.predict(study.frame.head(2).assign(x1=[-0.2, 0.2]))
    array([0, 1])
    >>> print(f"{policy.value()['over treating all'].estimate:.1f}")
    0.5
    """

    max_depth: int = 2
    cost: float = 0.0
    outcome_model: Any = None
    propensity_model: Any = None
    n_folds: int = 5
    random_state: int | None = None
    n_jobs: int | None = None

    def predict(self, frame: pd.DataFrame) -> Integers:
        """Give 1 to each row that should be treated, else 0. Columns are matched by name."""
        x = encoded(self, frame).matrix
        return _decisions(self._root, x)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the rules from left to right, ending in each leaf's decision and size."""
        from hetlab.plots.trees import tree

        fitted_study(self)
        cells = self._table().cells
        leaves = pd.DataFrame(
            {
                "path": [
                    [rule.text() for rule in path] for path in paths(self._root, self.study_.x)
                ],
                # Negative leaves are drawn in orange, which is the colour of the treated.
                "estimate": 1 - 2 * self.leaves_["treat"],
                "label": cells["decision"].str.ljust(12) + "\n" + cells["rows"] + " rows",
            }
        )
        return tree(leaves, "Decision", ax)

    def __repr__(self) -> str:
        return self._table().to_text() if hasattr(self, "study_") else "PolicyTree, not yet fitted"

    def _repr_html_(self) -> str | None:
        return self._table().to_html() if hasattr(self, "study_") else None

    def _fit(self, study: Study) -> None:
        require_count("max_depth", self.max_depth, most=2)
        require_feasible(study.x.matrix, self.max_depth)
        self.scores_, x = self._scored.scores, study.x.matrix
        self._root = self._search(np.ones(study.n, dtype=bool))
        leaves = zip(
            paths(self._root, study.x), self._root.leaves(x, np.arange(study.n)), strict=True
        )
        self.leaves_ = pd.DataFrame(
            [(describe(path), bool(leaf.effect), len(rows)) for path, (leaf, rows) in leaves],
            columns=["rule", "treat", "rows"],
        )

    def _search(self, rows: Mask) -> Node:
        rewards = self.study_.weights * (self.scores_ - self.cost)
        return best_tree(self.study_.x.matrix[rows], rewards[rows], self.max_depth, self.n_jobs)

    def _refitted_chances(self, is_held_out: Mask) -> Floats:
        root = self._search(~is_held_out)
        return _decisions(root, self.study_.x.matrix[is_held_out]).astype(float)

    def _table(self) -> Table:
        decisions = self.leaves_["treat"].map({True: "treat", False: "do not treat"})
        rows = self.leaves_["rows"].map("{:,}".format)
        cells = pd.DataFrame({"rule": self.leaves_["rule"], "decision": decisions, "rows": rows})
        title = f"Policy tree for {self.study_.treatment}, at a cost of {self.cost:g}"
        return Table(title, cells, self._scored.describe(self._scored), n_labels=2)


def _decisions(root: Node, x: Floats) -> Integers:
    treats = np.zeros(len(x), dtype=int)
    for leaf, rows in root.leaves(x, np.arange(len(x))):
        treats[rows] = leaf.effect
    return treats
