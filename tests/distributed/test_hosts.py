"""Each rank in a network namespace and under a host name of its own, so that the kernel counts what is sent."""

import json
import os
import shutil
import subprocess

import pytest

import einloom as el
from tests.launch import launch

HOSTS = 4
COUNTING = """
import json, pathlib, einloom as el
from mpi4py import MPI

def transmitted():
    MPI.COMM_WORLD.Barrier()
    return MPI.COMM_WORLD.allreduce(int(pathlib.Path("/sys/class/net/wire/statistics/tx_bytes").read_text()))

program = el.program(lambda a, b, c: (a @ b @ c, (a * a).sum(axis=0)))
for m, k, n in [(900, 900, 900), (60, 30000, 50)]:
    operands = [el.random(shape, seed=0) for shape in ((m, k), (k, n), (n, 700))]
    plan = program.plan(*operands)
    wires = []
    for _ in range(7):  # TCP now and then sends a segment twice
        wire, counted = transmitted(), el.bytes_sent()
        program(*operands)
        wires.append(transmitted() - wire)
        counted = MPI.COMM_WORLD.allreduce(el.bytes_sent() - counted)
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps([plan.comm_bytes, counted, min(wires)]))
"""


@pytest.fixture(scope="module")
def on_hosts():
    prefix = f"einloom-{os.getpid()}-"

    def ip(command):
        subprocess.run(["ip", *command.split()], check=True)

    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", f"{prefix}switch"]).returncode:
        pytest.skip("making network namespaces needs iproute2 and root")
    try:
        ip(f"-n {prefix}switch link add name hub up type bridge")
        for host in range(HOSTS):
            ip(f"netns add {prefix}{host}")
            ip(f"-n {prefix}switch link add name p{host} up master hub type veth peer name wire netns {prefix}{host}")
            ip(f"-n {prefix}{host} address add 192.0.2.{host + 1}/24 dev wire")
            ip(f"-n {prefix}{host} link set dev wire up")
            ip(f"-n {prefix}{host} link set dev lo up")
        enter = f'exec ip netns exec {prefix}$PMI_RANK unshare --uts sh -c \'hostname host$PMI_RANK; exec "$@"\' - "$@"'
        env = os.environ | {"MPIR_CVAR_NOLOCAL": "1", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "wire", "UCX_TLS": "tcp"}
        yield lambda *arguments, ranks: launch(*arguments, ranks=ranks, env=env, wrapper=["sh", "-c", enter, "-"])
    finally:
        for name in ["switch", *range(HOSTS)]:
            subprocess.run(["ip", "netns", "delete", f"{prefix}{name}"])


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_the_predicted_bytes_cross_the_network(on_hosts, ranks):
    done = on_hosts("-c", COUNTING, ranks=ranks)
    assert done.returncode == 0, done.stdout + done.stderr
    cases = list(map(json.loads, done.stdout.splitlines()))
    assert len(cases) == 2
    for predicted, counted, wire in cases:
        assert counted == predicted
        assert predicted <= wire <= 1.05 * predicted + 50_000  # headers, acknowledgements and the test's own messages


def test_calibration_measures_the_network(on_hosts, tmp_path):
    done = on_hosts("-m", "einloom", "calibrate", "-o", tmp_path / "m.toml", ranks=2)
    assert done.returncode == 0, done.stdout + done.stderr
    measured = {line.split()[0] for line in done.stdout.splitlines() if line.endswith("# measured")}
    assert {"network_latency", "network_bandwidth"} <= measured
    assert "bandwidth" not in measured
    assert el.Machine.load(tmp_path / "m.toml").ranks_per_node == 1
