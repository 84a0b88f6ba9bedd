"""Fixtures that build, once each, the site, a small book with one lecture, and the wheel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from tools.run_lectures import update

ROOT = Path(__file__).parents[2]
FORK = "OWNER/REPOSITORY"
FORK_SITE = "https://owner.github.io/REPOSITORY/"
SMALL_LECTURE = "03_averages"


def build(source, output, repository):
    """Build as `make book` does, and return the finished process."""
    command = [Path(sys.executable).with_name("jupyter-book"), "build", source]
    command += ["--config", ROOT / "_config.yml", "--path-output", output]
    return subprocess.run(
        [*command, "--warningiserror", "--keep-going", "--quiet"],
        env={**os.environ, "GITHUB_REPOSITORY": repository},
        capture_output=True,
        text=True,
    )


def built_site(source, output, repository):
    process = build(source, output, repository)
    assert process.returncode == 0, process.stderr
    return output / "_build" / "html"


@pytest.fixture(scope="session")
def site(tmp_path_factory, worker_id):
    """The course, as a fork would publish it. The first worker to ask builds it for them all."""
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent
    with FileLock(shared / "site.lock"):
        if not (shared / "site").exists():
            built_site(ROOT, own / "build", FORK).rename(shared / "site")
    return shared / "site"


@pytest.fixture(scope="session")
def small_book(tmp_path_factory):
    """The sources of the small book, with its lecture executed."""
    book = tmp_path_factory.mktemp("small") / "book"
    shutil.copytree(ROOT / "tests/tools/fixture_book", book)
    for folder in ("book/_static", "book/_templates"):
        shutil.copytree(ROOT / folder, book / folder)
    shutil.copy(ROOT / "book/bibliography.md", book / "book")
    update(book / f"lectures/{SMALL_LECTURE}.md")
    return book


@pytest.fixture(scope="session")
def small_site(small_book, tmp_path_factory):
    return built_site(small_book, tmp_path_factory.mktemp("small_site"), FORK)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "-d", folder]
    subprocess.run(command, cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))
