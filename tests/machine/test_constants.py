from dataclasses import replace

import pytest

import einloom as el


def test_a_machine_survives_its_file(tmp_path):
    machine = el.Machine(flop_rate=1.25e12, memory=2**34, network="torus", dimensions=5)
    machine.save(tmp_path / "m.toml")
    assert el.Machine.load(tmp_path / "m.toml") == machine


def test_a_file_as_people_write_it(tmp_path):
    text = '\ufeff# ours\r\nmemory = 4e9\r\nflop_rate = 50_000_000_000\r\n\r\nnetwork = "fat-tree"  # 2:1\r\n'
    (tmp_path / "m.toml").write_bytes(text.encode())
    assert el.Machine.load(tmp_path / "m.toml") == el.Machine(flop_rate=5e10, memory=4 * 10**9, network="fat-tree")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "sets no constant"),
        ("latency = ", "Invalid value"),
        ("latancy = 1", "'latancy' is no constant"),
        ('bandwidth = "10 GB/s"', "bandwidth must be a number above 0"),
        ("latency = -1", "latency must be"),
        ("flop_rate = nan", "flop_rate must be"),
        ("ranks_per_node = 2.5", "ranks_per_node must be a whole number"),
        ("taper = 0.5", "taper must be a number from 1"),
        ('network = "mesh"', "one of flat, fat-tree, dragonfly, torus"),
        ("version = 2", "version 2"),
    ],
)
def test_a_bad_file_names_its_fault(text, message, tmp_path):
    (tmp_path / "m.toml").write_text(text)
    with pytest.raises(ValueError, match=f"m.toml: .*{message}"):
        el.Machine.load(tmp_path / "m.toml")


def seconds(ranks, **constants):
    square = el.spec((2**15, 2**15))
    return el.einsum_plan("ij,jk->ik", square, square, ranks=ranks, machine=el.Machine(**constants)).seconds


@pytest.mark.parametrize("network", ["fat-tree", "dragonfly", "torus"])
def test_a_network_matters_only_to_jobs_that_span_it(network):
    assert seconds(32, network=network) == seconds(32)
    assert seconds(2**16, network=network) > 1.05 * seconds(2**16)


def test_each_level_of_a_fat_tree_tapers():
    flat = el.Machine(group_nodes=4, taper=3)
    tree = replace(flat, network="fat-tree")
    assert [flat.between(nodes)[1] / tree.between(nodes)[1] for nodes in (4, 5, 16, 17)] == pytest.approx([1, 3, 3, 9])


def test_the_environment_names_the_machine(tmp_path, monkeypatch):
    (tmp_path / "m.toml").write_text("flop_rate = 1e3")
    monkeypatch.setenv("EINLOOM_MACHINE", str(tmp_path / "m.toml"))
    assert el.einsum_plan("ij,jk->ik", el.spec((10, 10)), el.spec((10, 10))).seconds == pytest.approx(2, rel=1e-3)
