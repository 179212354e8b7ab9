"""Figures stay readable whatever the formats are called, and however many there are."""

import warnings
from io import BytesIO

import pytest

from interp.report.rows import Row, Rows
from interp.report.views import label, lines
from interp.stats.estimate import Estimate

FOREIGN = ["中文", "العربية", "🙂 $x^$", "_hidden", "हिन्दी", "Ελληνικά"]


@pytest.mark.parametrize("formats", [FOREIGN[:2], FOREIGN, [f"topic {n}" for n in range(30)]])
def test_every_letter_is_drawn_and_the_legend_covers_no_curve(formats):
    auc = Estimate(0.6, 0.5, 0.7, 20)
    rows = Rows(Row("", one, other, x, auc) for one in formats for other in formats for x in (0, 1))
    figure = lines("layers", "", rows, "Layer").figure
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # matplotlib warns of a missing glyph or a collapsed layout
        figure.savefig(BytesIO(), format="png", dpi=figure.dpi)
    (legend,) = figure.legends
    box = legend.get_window_extent()
    assert figure.bbox.x0 <= box.x0 and box.x1 <= figure.bbox.x1
    assert not any(box.overlaps(axes.bbox) for axes in figure.axes if axes.get_visible())


def test_labels_keep_what_the_font_has_and_stay_distinct():
    assert [label(name) for name in ("Curaçao", "Ελληνικά", "中文")] == [
        "Curaçao",
        "Ελληνικά",
        "ZhongWen",
    ]
    assert label("a" * 60 + "1") != label("a" * 60 + "2")


def test_a_score_with_too_few_trials_leaves_no_gap_in_anothers_curve():
    rows = Rows([Row("auc", "few", "", 0, 0.6), Row("auc", "many", "", 0, 0.7)])
    counts = [Row("n", "few", "", 0, 3), Row("n", "many", "", 0, 30)]
    assert [row.value for row in rows.without_few(counts, 10)] == [None, 0.7]
