"""The wheel holds hetlab alone, and is enough to run the README's example."""

import os
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.book.builds import ROOT
from tests.book.reading import readme_example


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    command = [Path(sys.executable).with_name("uv"), "pip", "install", "--python", sys.executable]
    subprocess.run([*command, "--offline", "--no-deps", "--target", folder, wheel], check=True)
    return folder


def test_wheel_holds_the_whole_package_and_nothing_else(wheel):
    files = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    sources = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("hetlab/**/*.py")}
    assert files >= sources | {"hetlab/py.typed"}
    assert {name.split("/")[0] for name in files} == {"hetlab"}


def test_metadata_is_complete_and_needs_none_of_the_book_tools(installed):
    distribution = PathDistribution(next(installed.glob("hetlab-*.dist-info")))
    assert distribution.metadata["Requires-Python"] == ">=3.13"
    assert distribution.metadata["License-Expression"] == "MIT"
    assert "Permission is hereby granted" in distribution.read_text("licenses/LICENSE")
    book_tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["dev"]
    required = {Requirement(line).name for line in distribution.requires}
    assert "scikit-learn" in required
    assert required.isdisjoint(Requirement(line).name for line in book_tools)


@pytest.mark.parametrize("python", ["3.13", "3.14", "3.15"])
def test_stochtree_is_required_only_where_it_has_a_wheel(installed, python):
    requires = PathDistribution(next(installed.glob("hetlab-*.dist-info"))).requires
    (stochtree,) = (Requirement(line) for line in requires if line.startswith("stochtree"))
    versions = {"python_version": python, "python_full_version": f"{python}.0"}
    assert stochtree.marker.evaluate(versions) == (python != "3.15")


def test_readme_example_runs_from_the_wheel(installed, tmp_path):
    printed = subprocess.check_output(
        [sys.executable, "-c", readme_example() + "import hetlab; print(hetlab.__file__)"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(installed), "MPLBACKEND": "agg"},
        text=True,
    )
    assert Path(printed.splitlines()[-1]).is_relative_to(installed)
