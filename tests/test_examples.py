import re

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from tests.launch import ROOT, launch


def run(name, *arguments):
    done = launch(str(ROOT / "examples" / name), *map(str, arguments))
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_graph_challenge_inference_equals_scipys(data):
    images, layer = (data / "matrices" / name for name in ("sparse-images-1024_subset.mtx.gz", "n1024-l1.mtx.gz"))
    activations, weights = (sp.csr_array(scipy.io.mmread(path)) for path in (images, layer))
    for _ in range(3):
        activations = activations @ weights
        activations.data = np.clip(activations.data - 0.3, 0, 32)
    said = run("graph_challenge.py", images, layer, "--repeat", 3)
    active, total = re.search(r"(\d+) of 1200 images stay active; the sum is (\S+)", said).groups()
    assert 0 < int(active) == np.count_nonzero(activations.sum(axis=1))
    assert float(total) == pytest.approx(activations.sum(), rel=1e-4)


def test_the_pruned_layer_checks_itself_against_numpy():
    assert "dense NumPy:" in run("pruned_transformer.py")


def test_the_pruned_layer_takes_a_real_pattern(data):
    assert "float32[2048, 512] ~" in run("pruned_transformer.py", data / "matrices/dlmc_magnitude_0.9_ffn.mtx.gz")


def test_triangles_of_a_complete_graph_and_of_enron(data, tmp_path):
    scipy.io.mmwrite(tmp_path / "complete.mtx", sp.coo_array(np.ones((9, 9))))
    assert run("triangles.py", tmp_path / "complete.mtx") == "84 triangles\n"
    assert run("triangles.py", data / "matrices/email-Enron.txt.gz") == "727,044 triangles\n"
