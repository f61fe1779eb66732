"""The figures of effects, where a parameter changes their text."""

import matplotlib.pyplot as plt
import pandas as pd

from gnnstudy.report import style
from gnnstudy.report.effect_plots import leads_figure


def test_a_long_metric_name_stays_inside_the_figure():
    style.use()
    row = {
        "model_rival": "gcn",
        "dataset": "wisconsin",
        "runs": 10,
        "difference": 1.0,
        "low": 0.0,
        "high": 2.0,
    }
    rows = pd.DataFrame([row]).assign(paper_low=float("nan"), paper_high=float("nan"))
    gains = {"gapformer": rows, "gapformer-local": rows}
    figure, _ = leads_figure("", "Difference in test balanced accuracy (points)", "", rows, gains)
    figure.draw_without_rendering()
    assert all(ax.xaxis.label.get_window_extent().x1 <= figure.bbox.x1 for ax in figure.axes)
    plt.close(figure)
