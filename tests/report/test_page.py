import html
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import einloom as el

FAMILY = Path(__file__).parents[1] / "families" / "version-1.json"


def function(a, b):
    hidden = np.tanh(a @ b)
    return hidden @ b.T, hidden.sum(axis=0), a, 2 * b.max()


PLANS = {
    "one rank": lambda: el.program(function).plan(np.ones((3, 4)), np.ones((4, 5))),
    "no operations": lambda: el.program(lambda a: a).plan(el.spec((9,)), ranks=4),
    "no results": lambda: el.program(lambda a: None).plan(el.spec((9,)), ranks=4),
    "sparse": lambda: el.einsum_plan("ij,jk->ik", el.spec((10**6, 10**6), nnz=10**8), el.spec((10**6, 64)), ranks=97),
    "symbolic": lambda: el.program(function).plan(el.spec(("m", 900)), el.spec((900, 80)), sizes={"m": 7000}, ranks=12),
    "family": lambda: el.load_family(FAMILY).select(ranks=4096, m=50_000, k=300, n=7000),
}


@pytest.mark.parametrize("name", PLANS)
def test_a_page_stands_alone_and_shows_its_plan(name):
    plan = PLANS[name]()
    page = plan.to_html()
    assert not re.search(r"<script|<link|<img|http|url\(", page)
    graph, *_, scaling = (ElementTree.fromstring(svg) for svg in re.findall(r"<svg.*?</svg>", page))
    assert len(graph.findall("rect[@class='operation']")) == sum(bool(n.operands) for n in plan.mapping.graph.nodes)
    assert bool(graph.findall("path[@class='moved']")) == bool(plan.comm_bytes)
    assert len(scaling.findall("circle")) >= 4
    (own,) = re.findall(r'class="own">(.*?)</td>', page)
    assert " x ".join(map(str, plan.grid)) in own
    assert html.escape(str(plan)) in page


def test_users_text_stays_text():
    def named(a):
        return a @ a

    named.__name__ = "<script>&"
    plan = el.program(named).plan(el.spec(("<b>n", "<b>n")), sizes={"<b>n": 500}, ranks=4)
    page = plan.to_html()
    assert "<script>" not in page
    assert "<b>n" not in page
    assert "&lt;script&gt;&amp; on 4 ranks" in page
    assert html.unescape(re.fullmatch(r'<iframe sandbox srcdoc="([^"<>]*)".*', plan._repr_html_())[1]) == page
