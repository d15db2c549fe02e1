import numpy as np
import pytest
from support import proton_phantom

from TumorForecastLib import InputError
from TumorForecastLib.evaluation.protons import rank_proton_angles
from TumorForecastLib.io.stopping_power import read_stopping_power

ROWS = [[-1000, 0.001], [0, 1], [1500, 1.85]]


@pytest.mark.parametrize(
    ("patient_position", "supine_angles_deg"),
    [("HFS", {0: 0, 90: 90, 180: 180}), ("FFS", {270: 90}), ("HFP", {180: 0, 270: 90})],
)
def test_depths_match_analytic_phantom(patient_position, supine_angles_deg):
    phases, lesion = proton_phantom.create_phases_and_lesion(1.0)
    table = proton_phantom.STOPPING_POWER
    rows = rank_proton_angles(phases, lesion, table, patient_position, list(supine_angles_deg))
    assert np.all(np.diff([row.fixed_mean_mm for row in rows]) >= 0)
    for row in rows:
        expected_mm = proton_phantom.compute_expected_mm(supine_angles_deg[row.gantry_angle_deg])
        assert (row.fixed_mean_mm, row.following_mean_mm) == pytest.approx(expected_mm[:2], abs=0.5)
        # The depth itself ends in a partial voxel, which the change largely cancels.
        assert row.depth_mm == pytest.approx(expected_mm[2], abs=1)


@pytest.mark.parametrize(
    "text",
    [
        "HU,RSP\n-1000,0.001\n0,1\n1500,1.85\n",
        "\ufeffCT number;SPR\r\n1500;1,85\r\n0;1\r\n-1000;0,001\r\n",
        "# calibration\n-1000\t0.001\n0\t1\n1500\t1.85\n",
        "Material,RSP,HU\nair,0.001,-1000\nwater,1,0\nbone,1.85,1500\n",
    ],
)
def test_table_is_read_as_saved(tmp_path, text):
    (tmp_path / "table.csv").write_text(text, encoding="utf-8")
    assert read_stopping_power(tmp_path / "table.csv").tolist() == ROWS


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[0, 0.001], [1000, 1], [2500, 1.85]], "0.001 at 0 HU"),
        ([[-1000, 0.1], [0, 100], [1500, 185]], "100 at 0 HU"),
        ([*ROWS, [0, 1.02]], "two stopping powers for 0 HU"),
        ([*ROWS, [2000, np.nan]], "rows of two numbers"),
        ([[-1000, 0, 0], [0, 1]], "rows of two numbers"),
    ],
)
def test_invalid_table_raises_input_error(rows, expected):
    with pytest.raises(InputError, match=expected):
        read_stopping_power(rows)
