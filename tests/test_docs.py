"""The examples of each page run in order, in an empty folder: Python in one namespace, and einloom's commands."""

import os
import re
import shlex
import shutil
import subprocess
import sys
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


def test_links_lead_to_pages():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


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
