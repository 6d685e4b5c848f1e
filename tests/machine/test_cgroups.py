"""On folders laid out as in Linux's documentation of control groups."""

import math

import numpy as np
import pytest

import einloom as el
from einloom.machine import cgroups, memory

MB = 10**6
NONE_IN_VERSION_1 = 9223372036854771712


@pytest.fixture
def system(tmp_path, monkeypatch):
    def forget():
        cgroups._memory_limits.cache_clear()
        memory.total_memory.cache_clear()

    def lay_out(memberships, mounts, files):
        """A mount is the group at its root, its folder, and its type and options."""
        top = (tmp_path / "sys fs").as_posix().replace(" ", r"\040")
        lines = [f"40 32 0:37 {root} {top}/{folder} rw shared:9 - {kind}" for root, folder, kind in mounts]
        (tmp_path / "mountinfo").write_text("\n".join(["23 1 254:0 / / rw - ext4 /dev/vda rw", *lines]))
        (tmp_path / "cgroup").write_text(memberships)
        for name, text in files.items():
            (path := tmp_path / "sys fs" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")

    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    forget()
    yield lay_out
    forget()


def limits():
    return cgroups.memory_limit(), cgroups.memory_left(), cgroups.cpu_quota()


def test_a_system_without_groups_has_no_limits(system):
    assert limits() == (math.inf,) * 3


def test_the_tightest_of_nested_groups_counts(system):
    files = {
        "all/jobs/memory.max": 900 * MB,
        "all/jobs/memory.current": 850 * MB,
        "all/jobs/memory.stat": f"anon {750 * MB}\ninactive_file {70 * MB}\nactive_file {30 * MB}",
        "all/jobs/cpu.max": "150000 100000",
        "all/jobs/7/memory.max": 400 * MB,
        "all/jobs/7/memory.current": 50 * MB,
        "all/jobs/7/task/memory.max": "max",
        "all/jobs/7/task/cpu.max": "max 100000",
        "all/jobs/8/memory.max": 1 * MB,
    }
    system("0::/jobs/7/task", [("/", "all", "cgroup2 cgroup2 rw")], files)
    assert limits() == (400 * MB, 150 * MB, 1.5)


def test_version_1_in_a_container_that_sees_only_its_own_group(system):
    mounts = [("/pods/a", name, f"cgroup cgroup rw,{name}") for name in ("memory", "cpu,cpuacct")]
    files = {
        "memory/memory.limit_in_bytes": NONE_IN_VERSION_1,
        "memory/memory.usage_in_bytes": 200 * MB,
        "memory/memory.stat": f"hierarchical_memory_limit {300 * MB}\ntotal_inactive_file {20 * MB}",
        "cpu,cpuacct/cpu.cfs_quota_us": 50000,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
    }
    system("4:memory:/pods/a\n2:cpu,cpuacct:/pods/a\n0::/", mounts, files)
    assert limits() == (300 * MB, 120 * MB, 0.5)


def test_version_1_without_limits(system):
    files = {"v1/a/memory.limit_in_bytes": NONE_IN_VERSION_1, "v1/a/cpu.cfs_quota_us": -1, "v1/a/cpu.cfs_period_us": 9}
    system("1:cpu,memory:/a", [("/", "v1", "cgroup cgroup rw,cpu,memory")], files)
    assert limits() == (math.inf,) * 3


@pytest.mark.parametrize(
    ("rows", "used", "message"), [(9000, 0, "there are 381 MiB"), (4000, 350, "47.7 MiB are free")]
)
def test_what_the_container_cannot_hold_is_refused(system, rows, used, message):
    system("0::/", [("/", "all", "cgroup2 none rw")], {"all/memory.max": 400 * MB, "all/memory.current": used * MB})
    with pytest.raises(MemoryError, match=message):
        el.program(lambda x: x[:, None] * x)(np.ones(rows))
