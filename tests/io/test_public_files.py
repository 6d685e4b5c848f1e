import numpy as np
import pytest
import scipy.io
import scipy.sparse

from einloom.io import read


def dense(tensor):
    return tensor if isinstance(tensor, np.ndarray) else tensor.to_dense()


def test_matrix_market_samples_agree_with_scipy_and_their_expansions(data):
    paths = sorted((data / "formats/fmm").rglob("*.mtx"))
    assert len(paths) > 40
    for path in paths:
        twin = path.with_stem(f"{path.stem}_general")
        expected, tensor = scipy.io.mmread(twin if twin.exists() else path, spmatrix=False), read(path)
        assert isinstance(tensor, np.ndarray) == isinstance(expected, np.ndarray), path
        assert np.array_equal(dense(tensor), scipy.sparse.coo_array(expected).toarray()), path


def test_tns_samples_agree_with_their_lines(data):
    paths = sorted((data / "formats").rglob("*.tns"))
    assert len(paths) > 10
    for path in paths:
        rows = [line.split() for line in path.read_text().splitlines() if line and line[0] != "#"]
        table = np.array([row for row in rows if len(row) == len(rows[-1])], float)
        coords = table[:, :-1].astype(int) - (path.stem not in ("small4_zeroidx", "sptensor_0_based"))
        expected = np.zeros(coords.max(axis=0) + 1)
        np.add.at(expected, tuple(coords.T), table[:, -1])
        assert np.array_equal(read(path).to_dense(), expected), path


@pytest.mark.parametrize(
    ("name", "shape", "nnz", "zeros"),
    [
        ("matrices/s3rmt3m3.mtx.gz", (5357, 5357), 207695, 572),
        ("matrices/bcsstk13.mtx.gz", (2003, 2003), 83883, 0),
        ("matrices/bcsstk16.mtx.gz", (4884, 4884), 290378, 0),
        ("matrices/bayer10.mtx.gz", (13436, 13436), 94926, 23332),
        ("matrices/add32.rua.gz", (4960, 4960), 23884, 4036),
        ("matrices/facebook_combined.txt.gz", (4039, 4039), 88234, 0),
        ("matrices/email-Enron.txt.gz", (36692, 36692), 367662, 0),
        ("matrices/ca-CondMat.txt.gz", (108300, 108300), 186936, 0),
        ("matrices/dlmc_magnitude_0.7_ffn.mtx.gz", (2048, 512), 314572, 0),
        ("matrices/dlmc_magnitude_0.9_ffn.mtx.gz", (2048, 512), 104857, 0),
        ("matrices/dlmc_magnitude_0.95_embedding.mtx.gz", (33288, 512), 852171, 0),
        ("matrices/n1024-l1.mtx.gz", (1024, 1024), 32768, 0),
        ("matrices/sparse-images-1024_subset.mtx.gz", (1200, 1024), 122713, 0),
        ("tensors/FB15k-237.tns.gz", (14541, 237, 14541), 310116, 0),
        ("tensors/umls.tns.gz", (135, 46, 135), 6529, 0),
        ("tensors/JF17K-4.tns.gz", (23, 6536, 6519, 6523, 6533), 9509, 0),
        ("tensors/nycflights13.tns.gz", (365, 24, 3, 105, 16), 330813, 0),
        ("tensors/movielens-small.tns.gz", (610, 9724, 271), 100836, 0),
    ],
)
def test_published_sizes(data, name, shape, nnz, zeros):
    tensor = read(data / name)
    assert (tensor.shape, tensor.nnz, np.sum(tensor.values == 0)) == (shape, nnz, zeros)
