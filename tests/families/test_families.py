import json
import math
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special

import einloom as el
from einloom.api.tracing import trace
from einloom.families import builder
from einloom.mapping import mapper
from einloom.mapping.placement import default_layout
from einloom.optimize.passes import candidates
from einloom.runtime import planner
from tests.launch import launch
from tests.oracle import assert_matches

STORED = Path(__file__).with_name("version-1.json")  # of `stored_program`; every later release must open it
SPECS = el.spec(("m", "k")), el.spec(("k", "n")), el.spec(("n", 8))


@el.program
def stored_program(a, b, c):
    return {"chain": a @ b @ c, "rest": (np.maximum(a, 0.5).sum(axis=1),)}


@pytest.fixture
def quickly(monkeypatch):
    for name, count in {"FIRST_SOLVES": 8, "SAMPLES": 100, "ROUNDS": 1}.items():
        monkeypatch.setattr(builder, name, count)


@pytest.fixture(scope="module")
def product():
    program = el.program(lambda a, b: a @ b)
    return program, program.family(*SPECS[:2], max_classes=8, sizes={"n": (4000, 4100)}, ranks=(2, 512))


def draws(count, names, most_ranks):
    rng = np.random.default_rng(7)
    for _ in range(count):
        yield round(most_ranks ** rng.random()), {name: round(2 ** rng.uniform(6, 16)) for name in names}


def test_a_few_classes_come_near_the_optimum_on_unseen_sizes(product):
    program, family = product
    ratios = []
    for ranks, sizes in draws(60, "mk", 512):
        exact = program.plan(*SPECS[:2], ranks=ranks, sizes=sizes | {"n": 4050})
        ratios.append(family.select(ranks=ranks, n=4050, **sizes).seconds / exact.seconds)
    assert len(family) <= 8
    assert min(ratios) > 1 - 1e-8
    assert math.prod(ratios) ** (1 / len(ratios)) < 1.02
    assert max(ratios) < 1.25


def test_a_size_that_hardly_varies_has_the_least_sway(product):
    sway = product[1].sway
    assert list(sway)[-1] == "n"
    assert sway["n"] < 0.01 < sway["m"]
    assert f"m {sway['m']:6.1%}" in str(product[1])


def test_selection_calls_no_solver_and_its_formulas_give_the_models_time(monkeypatch):
    for module in (mapper, planner, builder):
        monkeypatch.delattr(module, "best_mapping")
    family = el.load_family(STORED)
    for ranks, sizes in [*draws(40, "mkn", 100_000), (1, {"m": 1, "k": 2, "n": 3}), (5040, {"m": 1, "k": 2, "n": 3})]:
        plan = family.select(ranks=ranks, **sizes)
        assert math.prod(plan.grid) == ranks
        assert plan.seconds == pytest.approx(plan.mapping.seconds(family.machine), rel=1e-9)


def test_a_saved_family_runs_in_a_new_process(product, tmp_path):
    product[1].save(tmp_path / "f.json")
    script = (
        "import numpy as np, einloom as el\n"
        "a, b = el.random((31, 17), seed=1), el.random((17, 5), seed=2)\n"
        "c = el.load_family('f.json').select(ranks=3, m=31, k=17, n=5)(a, b)\n"
        "np.testing.assert_allclose(el.gather(c), el.gather(a) @ el.gather(b))"
    )
    done = launch("-c", script, ranks=3, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert str(el.load_family(tmp_path / "f.json")) == str(product[1])


def test_every_dense_operation_survives_the_file(quickly, tmp_path):
    def function(a, x, picks):
        solved = np.linalg.solve(a, x[:, :, None])[:, :, 0]
        values, _ = el.topk(np.where(solved > 0, solved, -np.inf), 2, axis=1)
        return [np.einsum("bii->bi", a).astype(np.float32), values, np.take(x, picks, axis=1)[:, 1:], x.max() + 1j]

    specs = el.spec(("b", 4, 4)), el.spec(("b", 4)), el.spec((3,), np.int32)
    el.program(function).family(*specs, ranks=(2, 16)).save(tmp_path / "f.json")
    rng = np.random.default_rng(0)
    operands = rng.random((5, 4, 4)), rng.random((5, 4)), np.array([3, 0, 1], np.int32)
    plan = el.load_family(tmp_path / "f.json").select(ranks=1, b=5)
    for result, expected in zip(plan(*operands), function(*operands), strict=True):
        assert_matches(result, expected)
    wide = el.load_family(tmp_path / "f.json").select(ranks=12, b=999)
    assert wide.seconds == pytest.approx(wide.mapping.seconds(el.Machine()))


def attend(a, u, v):
    return (a * (u @ v.T)) @ v


def test_the_number_of_entries_is_a_size_of_a_sparse_family(quickly, tmp_path):
    specs, program = (el.spec(("m", "n"), nnz="z"), el.spec(("m", "k")), el.spec(("n", "k"))), el.program(attend)
    sizes = {"m": (10**4, 10**7), "n": (10**4, 10**7), "k": (8, 512)}
    program.family(*specs, sizes=sizes, ranks=(2, 256)).save(tmp_path / "f.json")
    family, rng, grids = el.load_family(tmp_path / "f.json", program), np.random.default_rng(0), set()
    for entries in (10**4, 10**6, 10**9):
        sizes = {"m": 10**6, "n": 3 * 10**5, "k": 128, "z": entries}
        plan = family.select(ranks=64, **sizes)
        graph = trace(attend, specs, {}).graph.with_sizes(sizes)
        present = [default_layout(spec.with_sizes(sizes).shape, 64) for spec in specs]
        best = mapper.best_mapping(next(candidates(graph)), 64, present, family.machine)
        assert plan.seconds == pytest.approx(plan.mapping.seconds(family.machine), rel=1e-9)
        assert plan.seconds < 1.25 * best.seconds(family.machine)
        grids.add((plan.grid, *plan.mapping.assignments.values()))
    assert len(grids) > 1
    a, u, v = sp.random_array((30, 20), density=0.1, format="csc", rng=0), rng.random((30, 4)), rng.random((20, 4))
    assert_matches(family.select(ranks=1, m=30, n=20, k=4, z=a.nnz)(a, u, v), attend(a.toarray(), u, v))


def test_a_stored_sparse_family_runs_on_ranks():
    script = (
        "import numpy as np, scipy.sparse as sp, einloom as el\n"
        "a, b = sp.random_array((900, 700), density=0.01, format='csr', rng=0), np.ones((700, 8))\n"
        f"plan = el.load_family({str(STORED.with_name('version-2.json'))!r}).select(ranks=3, m=900, n=700, z=a.nnz)\n"
        "np.testing.assert_allclose(el.gather(plan(el.distribute(a), el.distribute(b))), a @ b)"
    )
    done = launch("-c", script, ranks=3)
    assert done.returncode == 0, done.stderr


def test_the_same_seed_gives_the_same_file(quickly, tmp_path):
    for name in "ab":
        stored_program.family(*SPECS, ranks=(2, 64)).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_family_refuses_another_program_and_other_operands():
    family = el.load_family(STORED, stored_program)
    edited = el.program(lambda a, b, c: {"chain": a @ b @ c, "rest": (np.maximum(a, 0.25).sum(axis=1),)})
    for other in (edited, el.program(lambda a: a), el.program(stored_program.__wrapped__, reorder=False)):
        with pytest.raises(ValueError, match="belongs to another program, stored_program"):
            el.load_family(STORED, other)
    plan, operands = family.select(ranks=1, m=2, k=3, n=4), (np.ones((2, 3)), np.ones((3, 4)), np.ones((4, 8)))
    assert_matches(plan(*operands)["chain"], np.full((2, 8), 12.0))
    with pytest.raises(ValueError, match=r"operand 0 is float32\[2, 3\], but the plan is for float64"):
        plan(operands[0].astype(np.float32), *operands[1:])
    with pytest.raises(TypeError, match="for 3 operands, not 2"):
        plan(*operands[:2])
    with pytest.raises(TypeError, match="needs the sizes m, k, n"):
        family.select(ranks=4, m=1, k=1, x=1)
    with pytest.raises(ValueError, match="the size k must be"):
        family.select(ranks=4, m=1, k=0, n=1)


def test_selection_keeps_to_the_programs_memory_limit(quickly):
    sizes = {"ranks": 64, "m": 8192, "k": 8192, "n": 8192}
    free = el.program(lambda a, b: a @ b).family(*SPECS[:2], ranks=(64, 64)).select(**sizes)
    family = el.program(lambda a, b: a @ b, memory_limit=free.peak_bytes - 1).family(*SPECS[:2], ranks=(64, 64))
    assert family.select(**sizes).peak_bytes < free.peak_bytes
    with pytest.raises(MemoryError, match="at least"):
        family.select(**sizes | {"m": 10**6})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: "{}", "no family file"),
        (lambda text: text.replace("maximum", "minimum"), "checksum"),
        (lambda text: text.replace('"sha256"', '"other"'), "lacks 'sha256'"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "has version 3"),
    ],
)
def test_a_damaged_file_is_refused(damage, message, tmp_path):
    (tmp_path / "f.json").write_text(damage(STORED.read_text()))
    with pytest.raises(ValueError, match=f"f.json: .*{message}"):
        el.load_family(tmp_path / "f.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_reformatted_file_opens(encoding, tmp_path):
    text = json.dumps(json.loads(STORED.read_text()), indent=2, sort_keys=True).replace("\n", "\r\n")
    text = text.replace('"taper": 2.0', '"taper": 2')
    (tmp_path / "f.json").write_bytes(text.encode(encoding))
    assert str(el.load_family(tmp_path / "f.json")) == str(el.load_family(STORED))


@pytest.mark.parametrize(
    ("function", "specs", "options", "message"),
    [
        (np.tanh, [np.ones(3)], {}, "specs of tensors"),
        (np.tanh, [el.spec((3,))], {}, "needs symbolic extents"),
        (lambda a: a @ np.ones(8), SPECS[2:], {}, "all of its tensors as arguments"),
        (lambda a: a / np.sqrt(a.shape[0]), SPECS[2:], {}, "computes with a symbolic extent"),
        (lambda a: [a * n for n in range(a.shape[0])], SPECS[2:], {}, "computes with a symbolic extent"),
        (lambda a: a, SPECS[2:], {}, "computes nothing"),
        (scipy.special.erf, SPECS[2:], {}, "erf cannot be stored"),
        (np.tanh, SPECS[2:], {"max_classes": 0}, "max_classes"),
        (np.tanh, SPECS[2:], {"sizes": {"q": (1, 2)}}, "'q' is no symbolic extent"),
        (np.tanh, SPECS[2:], {"ranks": 64}, "a least and a greatest"),
    ],
)
def test_what_a_family_cannot_be_built_for(function, specs, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        el.program(function).family(*specs, **options)
