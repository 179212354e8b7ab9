import numpy as np

import interp
from interp.results import to_json
from tests.sections import plots_of


def test_no_curve_is_drawn_where_a_single_event_reaches():
    rng = np.random.default_rng(0)
    lengths = [30] + [8] * 29 + [30] * 30
    events = np.arange(60) < 30
    found = interp.audit([rng.normal(size=n) for n in lengths], lengths, events, resamples=50)
    assert found["pooled_auc"][0].value is not None
    lines = {
        line.get_label(): line
        for plot in plots_of("audit", to_json(found) | {"settings": {}})
        for line in plot.figure.axes[0].lines
    }

    def drawn(label):
        return [x for x, y in lines[label].get_xydata() if np.isfinite(y)]

    assert drawn("events") == list(range(-8, 0)) and drawn("holds") == list(range(-25, 0))
    assert "the score" not in lines  # no event is as long as a hold, so there is no AUC
