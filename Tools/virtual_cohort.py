"""Write a virtual cohort and its study file: one patient from each static chest CT.

    python Tools/virtual_cohort.py ANATOMIES OUT
    tumorforecast study OUT/study.toml

Each gets an inserted tumour, a planning 4DCT with simulated breathing, and a treatment 4DCT with
the changes of the `treatment` scenario. Like the paper's, the groups are small motion and small volume.
"""

import argparse
from pathlib import Path

import numpy as np
from anatomies import read_people

from TumorForecastLib.cli.output import Terminal
from TumorForecastLib.core.progress import Progress
from TumorForecastLib.io import images
from TumorForecastLib.simulation.virtual_patient import VirtualPatient

GROUP_RANGES = {"Small motion": ((15, 150), (2, 5)), "Small volume": ((1, 10), (6, 20))}
"""The ranges of the GTV in mL, and of its motion in mm."""
STUDY_SETTINGS = """\
seeds = 1
frames = [10000]
steps = 1200
folds = 3
sequences = 5
gtv = "gtv.nrrd"
gtv_phase = "midp"
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("anatomies", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    if args.out.exists():
        parser.error(f"{args.out} exists. Give a new directory.")

    people = list(enumerate(read_people(args.anatomies), 1))
    study_text = STUDY_SETTINGS
    for number, person in Progress(Terminal().write_event).iterate(
        people, "Generating virtual patients"
    ):
        rng = np.random.default_rng([5, number])
        group = list(GROUP_RANGES)[number % len(GROUP_RANGES)]
        volume_ml, amplitude_mm = (
            np.exp(rng.uniform(*np.log(bounds))) for bounds in GROUP_RANGES[group]
        )
        patient = VirtualPatient.create(person.chest, rng, volume_ml, amplitude_mm)
        study_text += f'\n[[patients]]\ngroup = "{group}"\n'
        for visit, anatomy in (
            ("planning", patient),
            ("treatment", patient.simulate_treatment_day(rng)),
        ):
            directory = f"{number:02d}/{visit}"
            for index, phase in enumerate(anatomy.simulate_scan(rng)):
                images.write_volume(phase, args.out / directory / f"CT_{10 * index}.nrrd")
            images.write_volume(anatomy.gtv, args.out / directory / "gtv.nrrd", compress=True)
            study_text += f'{visit} = "{directory}"\n'
    (args.out / "study.toml").write_text(study_text, encoding="utf-8")


if __name__ == "__main__":
    main()
