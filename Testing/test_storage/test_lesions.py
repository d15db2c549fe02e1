from pathlib import PureWindowsPath

from hypothesis import example, given
from hypothesis import strategies as st

from TumorForecastLib.storage.lesions import create_lesion_entries
from TumorForecastLib.storage.manifest import StepKey


@given(st.lists(st.text(min_size=1, max_size=100), min_size=1, max_size=10, unique=True))
@example(["first", "a/b", "a\\b", "A_B", "a_b-2", "..", "CON", "nul.txt", "é" * 100, "肺" * 100])
def test_directory_names_are_unique_and_portable(names):
    entries = create_lesion_entries(names)
    assert [entry.name for entry in entries] == names
    assert len({entry.directory_name.casefold() for entry in entries}) == len(names)
    for entry in entries[1:]:
        name = entry.directory_name
        assert StepKey.parse(f"lesions/{name}/contour").lesion == name
        assert PureWindowsPath(name).parts == (name,)
        assert name.split(".")[0].upper() not in ("CON", "NUL", "")
        assert len(name.encode()) <= 255
