import numpy as np
import pytest
import torch
from support import TINY_GTV
from support.scans import FOUR_PHASES, write_scan

from TumorForecastLib import Case, Gtv, InputError, Scan
from TumorForecastLib.core.volume import Grid, Volume
from TumorForecastLib.geometry.expansion import compute_voxel_centres_mm
from TumorForecastLib.io import images
from TumorForecastLib.io.ct4d.scan import find_scan
from TumorForecastLib.motion import breath_hold
from TumorForecastLib.simulation import breathing


def test_phantom_without_lungs_moves_rigidly():
    grid = Grid.from_bounds([-40] * 3, [40] * 3, 2)
    is_inside = np.linalg.norm(compute_voxel_centres_mm(grid), axis=-1) < 20
    ct = Volume((1000 * is_inside - 1000).astype(np.int16), grid)
    centres_mm = [
        np.average(compute_voxel_centres_mm(grid).reshape(-1, 3), 0, item.array.ravel() + 1000.0)
        for item in breath_hold.create_hold_volumes(ct)
    ]
    assert np.array(centres_mm) == pytest.approx(np.outer([0, -1, 1], (0, 1.5, 5)), abs=0.02)


def test_residual_motion_grows_towards_the_diaphragm(true_model):
    fields = breath_hold.create_residual_fields(true_model.midp, torch.device("cpu"))
    apex, base, spine = np.array([(-70, 20, 70), (-70, 20, -30), (0, 110, 0)])
    descents_mm = -fields.sample_displacements_mm(np.array([spine, apex, base]))[1, :, 2]
    assert np.all(np.diff(descents_mm) > 0.8) and descents_mm[-1] <= 5


def test_single_ct_needs_the_flag_and_is_simulated_with_holds(tiny_phases, tmp_path):
    images.write_volume(tiny_phases[0], tmp_path / "ct.nrrd")
    case = Case(tmp_path / "case", "cpu")
    with pytest.raises(InputError, match=r"single 3D CT.*`Scan.breath_hold`"):
        case.load(tmp_path / "ct.nrrd")
    case.model(Scan(tmp_path / "ct.nrrd", breath_hold=True), Gtv(point_mm=TINY_GTV.point_mm))
    assert np.array_equal(case.get_midp().array, tiny_phases[0].array.clip(-1024))
    assert case.get_trajectory_mm()[0] == pytest.approx(
        case.list_lesions()[0].centroid_mm, abs=1e-3
    )
    assert case.folder.read_notes() == [breath_hold.NOTE]
    cycle = case.tracker("starter").context.model.cycle
    assert breathing.select_generator("natural", cycle) is breathing.generate_hold_signal


def test_several_cts_must_be_chosen_from(tmp_path):
    write_scan(tmp_path, FOUR_PHASES)
    with pytest.raises(InputError, match="takes one CT, and there are 4"):
        find_scan([tmp_path], breath_hold=True).validate()
    listing = find_scan([tmp_path], series_set=2, breath_hold=True)
    assert not listing.problems
    assert [phase.name for phase in listing.phases] == [f"{FOUR_PHASES[1]}%"]


def test_holds_vary_in_level_and_are_steady():
    level = breathing.generate_hold_signal(np.random.default_rng(0), 100, np.arange(600) / 5)
    assert level.std(1).mean() == pytest.approx(0.17, abs=0.04)
    assert np.median(np.abs(level[:, 10:] - level[:, :-10])) < 0.04
    assert np.abs(np.diff(level)).max() < 0.25
