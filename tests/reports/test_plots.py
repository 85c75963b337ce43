import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest

from sroml.reports import backtest_plots, solution_plots, style

RADII = [0, 0.01, 0.1, 1]


def drawn(draw, *tables, **options):
    return style.draw_panels({"panel": lambda axes: draw(axes, *tables, **options)}).axes[0]


def weights(labels):
    return pd.DataFrame(np.random.default_rng(0).dirichlet(np.ones(len(labels)), 4), RADII, labels)


@pytest.mark.parametrize(
    "draw",
    [
        backtest_plots.draw_weights,
        solution_plots.draw_decision_path,
        lambda axes, table: solution_plots.draw_decisions(axes, table.T),
    ],
)
def test_labels_are_drawn_as_typed(draw):
    labels, svg = ["<b>A&B</b>", "$x_1$", r"$\oops{$", r"a\$b", "_hidden"], io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        drawn(draw, weights(labels)).figure.savefig(svg, format="svg")
    assert set(labels) <= set(ElementTree.fromstring(svg.getvalue()).itertext())


@pytest.mark.parametrize("count", [1, 10, 500])
def test_any_number_of_assets_stays_readable(count):
    path = weights([f"A company with a long name {number}" for number in range(count)])
    bars = drawn(solution_plots.draw_decisions, path.iloc[[0, -1]].T)
    stacked = drawn(solution_plots.draw_decision_path, path, rho=0.1)
    assert len({label.get_text() for label in bars.get_xticklabels()}) == min(count, 20)
    assert ("480 smaller" in bars.get_xlabel()) == (count == 500)
    assert len(stacked.get_legend().texts) == min(count, 10)
    assert stacked.dataLim.y1 == pytest.approx(1)
    for axes in (bars, stacked):
        axes.figure.draw_without_rendering()
        assert axes.get_position().height > 0.4 and axes.get_position().width > 0.6


def test_shorts_stack_below_zero_and_do_not_cancel():
    table = pd.DataFrame([np.tile([0.1, -0.05], 15)] * 3)
    assert drawn(backtest_plots.draw_weights, table).dataLim.intervaly == pytest.approx([-0.75, 1.5])


@pytest.mark.parametrize("losses", [np.zeros(5), np.full(5, 1e9), np.append(np.linspace(0, 1, 5000), 1e6)])
def test_histograms_hold_every_draw(losses):
    shares = drawn(solution_plots.draw_loss_distributions, {"nominal": losses}).patches[0].get_data().values
    assert shares.sum() == pytest.approx(1)
    assert np.ptp(losses) == 0 or shares.max() < 0.1


def test_a_loss_path_leaves_out_a_bound_that_does_not_exist():
    losses = pd.DataFrame({"worst": [4, 3, 2, 1], "bound": -np.inf}, RADII[::-1])
    (line,) = drawn(solution_plots.draw_loss_path, losses).lines
    assert list(line.get_ydata()) == [1, 2, 3, 4]


def test_figures_show_in_notebooks_and_leave_settings_alone():
    before = dict(matplotlib.rcParams.copy())
    figure = drawn(backtest_plots.draw_wealth, pd.Series([1.0, 30.0])).figure
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.canvas.manager is None
    assert dict(matplotlib.rcParams.copy()) == before
