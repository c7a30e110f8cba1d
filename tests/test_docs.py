"""The manual's examples, which `make docs` runs.

Python blocks run as they stand, in one namespace for each page. Each `dynax` command of a shell
block runs on small inputs from `example_files`, with the options of `SHORTENED` added. Studies and
benchmarks take minutes, so those that the text names are only parsed and looked up.
"""

import itertools
import re
import shlex
from pathlib import Path

import jax
import numpy as np
import pytest

from benchmarks._growth.sweep import ROWS
from benchmarks._measure import catalogue
from dynax.cli import main
from dynax.cli._parser import build_parser
from tests.example_files import WRITERS

pytestmark = pytest.mark.optimised

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: page.read_text("utf-8")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
SHORTENED = {
    "train": "--scale smoke --steps 2",
    "fit": "--iterations 2",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    parts = [part for line in lines for part in line.split("&&")]
    return [shlex.split(part, comments=True)[1:] for part in parts if part.split()[:1] == ["dynax"]]


def run_python(page):
    names = {"__name__": "example"}
    exec(compile("\n".join(blocks(page, "python")), page, "exec"), names)
    return names


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python") and p != "tutorial.md"])
def test_python_examples_run(page):
    run_python(page)


def test_the_tutorial_runs_and_its_gradient_matches_differences():
    names = run_python("tutorial.md")
    if jax.default_backend() == "gpu":
        pytest.skip("on a GPU the network computes in bfloat16, which is too coarse to difference")
    mean_miss, step = names["mean_miss"], 0.01  # the network is float32, which rules out less
    point = np.array([12, 1], "f4")
    for shift, slope in zip(step * np.eye(2, dtype="f4"), mean_miss(point)[1], strict=True):
        change = mean_miss(point + shift)[0] - mean_miss(point - shift)[0]
        np.testing.assert_allclose(slope, change / (2 * step), rtol=2e-3)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_shell_examples_run(page, capsys):
    for words in commands(page):
        inputs = [word for before, word in itertools.pairwise(words) if before != "--out"]
        for path in (Path(word.rpartition("=")[2]) for word in inputs):
            if path.name in WRITERS and not path.exists():
                WRITERS[path.name](path)
        assert main([*words, *SHORTENED.get(words[0], "").split()]) == 0, capsys.readouterr().err


def test_the_studies_and_benchmarks_in_the_text_exist():
    text = " ".join(" ".join(PAGES.values()).split())
    studies = re.findall(r"`dynax (study [a-z][^`]*)`", text)
    benchmarks = re.findall(r"`python -m benchmarks ([a-z][\w-]*)", text)
    assert studies and benchmarks
    for study in studies:
        build_parser().parse_args(study.split())
    cases = [*catalogue()[1], *ROWS]
    assert [name for name in benchmarks if not any(case.startswith(name) for case in cases)] == []


def test_every_block_is_of_a_kind_that_runs_or_is_no_code():
    openings = [re.findall(r"```(\w*)\n.*?```", text, re.DOTALL) for text in PAGES.values()]
    assert {language for page in openings for language in page} <= {"python", "sh", "text"}
