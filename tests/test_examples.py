import gzip
import re
import runpy

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from pyscf import cc, gto, mp, scf

from tests.launch import ROOT, launch


def run(name, *arguments, ranks=None):
    done = launch(str(ROOT / "examples" / name), *map(str, arguments), ranks=ranks)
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


def test_kalman_filters_equal_numpys_and_beat_the_detections():
    detected, filtered, *_, difference = re.findall(r"\d[\d.e+-]+", run("kalman.py", "--objects", 1001, "--frames", 30))
    assert float(filtered) < float(detected) / 2
    assert float(difference) < 1e-9


@pytest.mark.parametrize(
    ("basis", "storage", "ranks"),
    [("cc-pvdz", "dense", None), ("cc-pvdz", "spin", 3), ("sto-3g", "symmetry", None), ("sto-3g", "dense", 3)],
)
def test_coupled_cluster_gives_pyscfs_energies(basis, storage, ranks):
    field = scf.RHF(gto.M(atom="O 0 0 0; H 0 0.757 0.587; H 0 -0.757 0.587", basis=basis, verbose=0)).run(
        conv_tol=1e-12
    )
    expected = {
        "MP2": mp.MP2(field).run().e_corr,
        "CCSD": {"sto-3g": -0.049467495794, "cc-pvdz": -0.213343234206}[basis],
        "(T)": cc.CCSD(field).run(conv_tol=1e-11, conv_tol_normt=1e-9).ccsd_t(),
    }
    options = "--storage", storage, "--triples-memory", 16, *["--ranks"] * bool(ranks)
    said = dict(
        line.split()[:2]
        for line in run("chemistry/coupled_cluster.py", "water", basis, *options, ranks=ranks).splitlines()
    )
    assert {name: float(said[name]) for name in expected} == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("model", ["poisson", "lda"])
def test_topics_explain_the_questions_better_than_word_frequencies(data, tmp_path, model):
    (corpus := tmp_path / "questions.txt").write_bytes(gzip.decompress((data / "text/trec-train.txt.gz").read_bytes()))
    *topics, last = run("poisson.py", corpus, "--model", model, "--encoding", "latin-1").splitlines()
    ours, alone = map(int, re.findall(r"\d+", last))
    assert len(set(topics)) == 12 and ours < alone / 2


def test_the_best_paths_are_those_of_a_dense_search(data):
    example = runpy.run_path(str(ROOT / "examples/paths.py"))
    scores = example["scored"](str(data / "tensors/umls-triples.tsv.gz"))[0]
    dense = np.where(scores.map(np.ones_like).to_dense(), scores.to_dense(), -np.inf)
    hop, paths = dense.max(axis=1), example["best_paths"](scores, 9)
    every = hop[9, :, None, None] + hop[:, :, None] + hop
    np.testing.assert_allclose([total for total, _ in paths], np.sort(every.max(axis=(0, 1)))[:-6:-1])
    for total, path in paths:
        assert path[0] == 9 and sum(dense[tuple(path[at : at + 3])] for at in (0, 2, 4)) == pytest.approx(total)
