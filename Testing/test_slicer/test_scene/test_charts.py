import math

import pytest

from TumorForecastLib.scene import charts, layouts, views
from TumorForecastLib.scene.nodes import NodeRegistry

RANKING = [
    {"angle_deg": 90, "mean_mm": 1.0, "p95_mm": 3.0},
    {"angle_deg": 0, "mean_mm": None, "p95_mm": None},
]


def test_angle_chart_switches_to_a_layout_with_a_plot_view(slicer):
    layout = layouts.get_layout_node()
    layout.SetViewArrangement(layout.SlicerLayoutFourUpView)
    layout_plot_view = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLPlotViewNode")
    nodes = NodeRegistry()
    charts.show_angle_chart(nodes, RANKING)
    chart = nodes["trajectory/angles"]
    assert layout.GetViewArrangement() == layout.SlicerLayoutFourUpPlotView
    assert layout_plot_view.GetPlotChartNodeID() == chart.GetID()
    assert chart.GetYAxisRange() == pytest.approx((0.9, 3.1))
    assert chart.GetXAxisTitle().startswith("kV source angle, not the gantry's")
    table = nodes["trajectory/angles/table0"]
    assert slicer.util.arrayFromTableColumn(table, "y") == pytest.approx([math.nan, 3], nan_ok=True)


def test_loss_chart_keeps_the_forecast_layout_and_fits_every_stage(slicer):
    views.show_forecast_layout(2)
    nodes = NodeRegistry()
    loss_chart = charts.LossChart(nodes)
    loss_chart.add_point("Localizer", 0.5, 12.0)
    loss_chart.add_point("Predictor", 0.5, 2.0)
    assert layouts.get_layout_node().GetViewArrangement() == 7312
    assert views.get_plot_view().GetPlotChartNodeID() == nodes["trajectory/loss"].GetID()
    assert nodes["trajectory/loss"].GetYAxisRange() == pytest.approx((1.5, 12.5))
