"""The examples of each page run in order, in an empty folder: Python in one namespace, and einloom's commands."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import einloom as el
from tests.launch import ROOT, launch

PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    commands = [shlex.split(line) for block in blocks(page, "sh") for line in block.splitlines()]
    for arguments in [["example.py"], *(["-m", *command] for command in commands if command[0] == "einloom")]:
        done = launch(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr


def test_the_examples_for_ranks_run_on_several(tmp_path):
    done = launch("-c", "\n".join(blocks(ROOT / "docs/ranks.md", "python")), ranks=3, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def anchors(page):
    """As GitHub names a page's headings."""
    prose, seen = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE), Counter()
    for heading in re.findall(r"^#+ (.*)", prose, re.MULTILINE):
        name = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        yield f"{name}-{seen[name]}" if seen[name] else name
        seen[name] += 1


def test_links_lead_to_pages_and_headings():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {path}#{anchor}"


def test_the_files_that_the_architecture_names_exist():
    for name in re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/architecture.md").read_text()):
        assert (ROOT / "src/einloom" / name).exists() or (ROOT / name).exists(), name


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/make_api.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run ./dev docs"


def test_the_slurm_example_runs_with_mpiexec_in_place_of_srun(tmp_path):
    shutil.copytree(ROOT / "examples/slurm", tmp_path, dirs_exist_ok=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = 'srun() { mpiexec -n 2 "$@"; }; source job.sbatch'
    subprocess.run(
        ["bash", "-c", script], cwd=tmp_path, env=os.environ | {"PATH": path, "SIDE": "96"}, check=True, timeout=240
    )
    matrix, basis = np.random.default_rng(0).random((96, 96)), np.random.default_rng(1).random((96, 12))
    np.testing.assert_allclose(np.load(tmp_path / "projected.npy"), basis.T @ matrix @ basis)
    assert el.Machine.load(tmp_path / "machine.toml").ranks_per_node == 2
