"""greedy's fields from one phase to all: PHASES REFERENCE OUT. It builds no MidP."""

import sys
from pathlib import Path

import SimpleITK as sitk
from picsl_greedy import Greedy3D

OPTIONS = "-m NCC 2x2x2 -n 100x50x10 -wp 0 -V 0"

if __name__ == "__main__":
    phase_directory = Path(sys.argv[1])
    reference_index = int(sys.argv[2])
    output_directory = Path(sys.argv[3])
    paths = sorted(phase_directory.glob("*.nrrd"))
    for index, path in enumerate(paths):
        if index != reference_index:
            field_path = output_directory / f"fields/{index:02d}.nrrd"
            Greedy3D().execute(f"-i {paths[reference_index]} {path} -o {field_path} {OPTIONS}")
    field = sitk.ReadImage(field_path)
    identity = sitk.Image(field.GetSize(), field.GetPixelID())
    identity.CopyInformation(field)
    sitk.WriteImage(identity, output_directory / f"fields/{reference_index:02d}.nrrd")
