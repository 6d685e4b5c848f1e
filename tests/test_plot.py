from xml.etree import ElementTree

from benchmarks import plot


def texts(path):
    return {own.text for own in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")}


def test_the_plot_in_the_docs_shows_the_table(tmp_path):
    ratios = plot.ratios()
    plot.draw(ratios, tmp_path / "new.svg")
    wanted = {text for own in ratios for text in (own.job, own.mean)}
    assert wanted and wanted <= texts(tmp_path / "new.svg")
    assert wanted <= texts(plot.DOCS / "speed.svg"), "run python -m benchmarks.plot"
