import ast
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import hetlab

PACKAGE = Path(hetlab.__file__).parent
LAYERS = [
    "plots",
    "core",
    "trees",
    "learners",
    "average",
    "conditional",
    "distributional",
    "targeting",
]


def test_heavy_libraries_load_only_when_needed():
    heavy = {"numba", "xgboost", "statsmodels", "pooch", "matplotlib", "seaborn", "stochtree"}
    code = "import sys, hetlab; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "pandas" in loaded.stdout.split()
    assert not heavy & set(loaded.stdout.split())


def imported_by(path):
    """Yield every dotted name that a file imports, at its top or inside a function."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_layers_import_one_way(layer):
    names = {name for path in (PACKAGE / layer).glob("*.py") for name in imported_by(path)}
    own = {name for name in names if name.split(".")[0] == "hetlab"}
    assert {name.split(".")[1] for name in own} <= set(LAYERS[: LAYERS.index(layer) + 1])
    assert not [name for name in own if "._" in name]
    draws = {name for name in names if name.startswith(("matplotlib", "seaborn"))}
    assert bool(draws - {"matplotlib.axes.Axes"}) == (layer == "plots")


def test_every_folder_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


def test_nothing_is_defined_and_never_used():
    """A name must appear a second time: in the package, or else in a lecture or a guide."""
    sources = [path.read_text() for path in PACKAGE.rglob("*.py")]
    pages = [path.read_text() for path in PACKAGE.parent.glob("[lb]*/*.md")]
    mentions = Counter(re.findall(r"\w+", "\n".join(sources + pages)))
    definitions = re.findall(r"(?m)^(?: *(?:def|class) (\w+)|([A-Z_]+) =)", "\n".join(sources))
    unused = {name for name in map("".join, definitions) if mentions[name] == 1}
    # Python, numba and xgboost call these by name.
    assert {name for name in unused if not name.startswith("__")} == {
        "after_iteration",
        "on_start",
        "on_end",
    }
