import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.recordings import create_imager, write_dicom_stack

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io.imagers import read_imager, read_stated_frame_rate_hz, write_imager


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("imagers") / "room.json"


def create_document():
    return create_imager(0, 90).to_json()


def list_locations(value, prefix=()):
    """Return the key path of every value that is nested in `value`."""
    if not isinstance(value, dict | list):
        return []
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return [
        location
        for key, item in items
        for location in [(*prefix, key), *list_locations(item, (*prefix, key))]
    ]


def get_parent(document, location):
    for key in location[:-1]:
        document = document[key]
    return document


LOCATIONS = list_locations(create_document())


@given(
    st.lists(st.floats(-360, 360), min_size=1, max_size=4),
    st.floats(3, 30),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.sampled_from([int, float]),
)
def test_valid_file_round_trips(path, angles_deg, frame_rate_hz, encoding, size_type):
    expected = create_imager(*angles_deg).to_json() | {"frame_rate_hz": frame_rate_hz}
    views = [view | {"size": list(map(size_type, view["size"]))} for view in expected["views"]]
    path.write_text(json.dumps(expected | {"views": views}), encoding=encoding)
    assert read_imager(path).to_json() == expected
    assert read_stated_frame_rate_hz(path) == frame_rate_hz


@given(
    st.sampled_from([location for location in LOCATIONS if location[-1] != "name"]),
    st.sampled_from([[], {}, "text", [None], float("nan"), float("inf"), -1e300, 10**400]),
)
def test_invalid_value_raises_input_error(path, location, value):
    document = create_document()
    get_parent(document, location)[location[-1]] = value
    path.write_text(json.dumps(document))
    with pytest.raises(
        InputError, match=rf"room\.json.*{location[0]}|{location[0]}.*room\.json|size of view"
    ):
        read_imager(path)


@given(st.sampled_from([item for item in LOCATIONS if {"size", "matrix"} & set(item)]))
def test_deleted_value_raises_input_error(path, location):
    document = create_document()
    del get_parent(document, location)[location[-1]]
    path.write_text(json.dumps(document))
    with pytest.raises(
        InputError, match=rf"views\[{location[1]}\]|no geometry for view {location[1] + 1}"
    ):
        read_imager(path)


def test_omitted_frame_rate_is_not_stated(path):
    path.write_text(json.dumps({"views": create_document()["views"]}))
    assert read_imager(path).frame_rate_hz == 5
    assert read_stated_frame_rate_hz(path) is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"frame_rate": 5}, "Did you mean 'frame_rate_hz'"),
        ({"search_mm": 5}, "Unknown key in room.json: 'search_mm'"),
        ({"frames_per_second": 5}, "Unknown key in room.json: 'frames_per_second'"),
        ({"frame_rate_hz": 60}, "between 3 and 30"),
        ({"rotation_deg_per_s": 6}, "rotating gantry"),
        ({"arc_deg": 200}, "rotating gantry"),
        ({"views": [{"size": [64, 64], "matrix": np.ones((9, 3, 4)).tolist()}]}, "rotating gantry"),
        ({"views": [{"size": [64, 64], "matrix": np.ones((3, 4)).tolist()}]}, "singular"),
        ({"views": [{"size": [64, 5000], "matrix": np.eye(3, 4).tolist()}]}, "is 64 x 5000"),
    ],
)
def test_unsupported_file_raises_input_error(path, change, message):
    path.write_text(json.dumps(create_document() | change))
    with pytest.raises(InputError, match=message):
        read_imager(path)


def test_dicom_file_raises_input_error(tmp_path):
    with pytest.raises(InputError, match=r"is a DICOM file\. Expected an imager file"):
        read_imager(write_dicom_stack(tmp_path / "a.dcm"))


PHYSICAL_VIEW = {"name": "kV", "size": [64, 48], "pixel_mm": 2, "sad_mm": 1000, "sid_mm": 1500}


@pytest.mark.parametrize("angle", [90, "rotating"])
def test_physical_view_projects_by_iec_61217_and_round_trips(path, angle):
    view = PHYSICAL_VIEW | {"source_angle_deg": angle, "offset_mm": -20}
    path.write_text(json.dumps({"isocentre_mm": [1, 2, 3], "views": [view]}))
    write_imager(read_imager(path), path)
    imager = read_imager(path)
    assert imager.is_rotating == (angle == "rotating")
    lateral = imager.rotating_view.create_view(90) if imager.is_rotating else imager.views[0]
    # From the patient's left, 4 mm posterior and 8 mm superior are 3 and 6 pixels.
    assert lateral.project([1, 6, 11]) == pytest.approx([31.5 + 10 + 3, 23.5 - 6])


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ([{}], "add: source_angle_deg"),
        ([{"source_angle_deg": "turning"}], "source_angle_deg"),
        ([{"source_angle_deg": 0, "sid_mm": 500}], "less than 'sad_mm'"),
        ([{"source_angle_deg": 0, "sad_mm": 100}], "sad_mm"),
        ([{"matrix": np.eye(3, 4).tolist()}], "Both 'matrix' and 'pixel_mm'"),
        ([{"source_angle_deg": 0}, {"source_angle_deg": "rotating"}], "must be the only one"),
    ],
)
def test_invalid_physical_view_raises_input_error(path, views, message):
    document = {"isocentre_mm": [0, 0, 0], "views": [PHYSICAL_VIEW | view for view in views]}
    path.write_text(json.dumps(document))
    with pytest.raises(InputError, match=message):
        read_imager(path)
