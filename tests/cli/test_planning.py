import pytest

import einloom as el

PROGRAMS = """
import einloom as el
from helper import SIDE

@el.program
def chain(a=el.spec((SIDE, "k")), b=el.spec(("k", 9000))):
    return a @ b

def plain(a, x):
    return a @ x
"""


@pytest.fixture
def einloom(tmp_path, command):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/prog.py").write_text(PROGRAMS)
    (tmp_path / "code/helper.py").write_text("SIDE = 70_000")
    (tmp_path / "m.toml").write_text('network = "dragonfly"\nflop_rate = 1e10\n')
    (tmp_path / "cut.json").write_text('{"format": "einl')
    return lambda line: command(*line.split())


def test_what_if_planning_gives_the_librarys_plan(einloom, tmp_path):
    done = einloom("plan code/prog.py:chain --size k=5000 --ranks 4096 --machine m.toml --html report.html")
    machine = el.Machine.load(tmp_path / "m.toml")
    plan = el.einsum_plan("ij,jk->ik", el.spec((70_000, 5000)), el.spec((5000, 9000)), ranks=4096, machine=machine)
    assert done.stdout.strip() == str(plan), done.stderr
    assert all(word in done.stdout for word in ("time", "sent", "memory", "utilisation", "flop", "depth 1", "width 1"))
    assert "chain on 4,096 ranks" in (tmp_path / "report.html").read_text()


def test_a_family_is_built_shown_and_selected_from(einloom):
    built = einloom("family code/prog.py:plain m,x x:float32 --ranks 2:16 --size m=10:1000 --max-classes 3 -o f.json")
    assert "plain(float64[m, x], float32[x])" in built.stdout, built.stderr
    assert "from 10 to 1,000" in built.stdout
    assert einloom("family f.json").stdout == built.stdout
    assert "of a family of" in einloom("plan f.json --ranks 24 --size m=5000,x=70").stdout


def test_calibration_on_one_process_leaves_the_links_alone(einloom, tmp_path):
    assert einloom("calibrate -o out.toml").stdout.count("# measured") == 3
    machine = el.Machine.load(tmp_path / "out.toml")
    assert machine.bandwidth == el.Machine().bandwidth
    assert machine.memory > 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plan code/prog.py", "FILE.py:FUNCTION"),
        ("plan code/prog.py:absent 3x3", "defines no function absent"),
        ("plan absent.py:plain", "absent.py"),
        ("plan code/prog.py:plain", "plain needs operands"),
        ("plan code/prog.py:chain --ranks 4", "'k' needs a size"),
        ("plan code/prog.py:chain --size k=many", "whole number, not 'many'"),
        ("plan code/prog.py:chain --size k=9 --machine cut.json", "cut.json"),
        ("plan code/prog.py:chain --size k=9 --ranks 4 --memory-limit 1", "needs at least"),
        ("plan code/prog.py:chain --size k=9 --html absent/r.html", "no folder"),
        ("plan code/prog.py:chain --size k=9 --html code/prog.py", "different files"),
        ("family ij,jk->ik m,k k,n --machine m.toml -o m.toml", "different files"),
        ("plan ij,jk->ik A.mtx 3x3", "A.mtx"),
        ("family cut.json", "damaged"),
        ("family ij,jk->ik 3x3 3x3", "symbolic extents"),
    ],
)
def test_bad_input_gets_one_line(einloom, line, message):
    done = einloom(line)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    assert message in done.stderr
