"""The ranking of a case's proton beam angles."""

from dataclasses import asdict

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.planning import StoppingPowerChoice
from TumorForecastLib.evaluation import protons
from TumorForecastLib.io import images
from TumorForecastLib.io.stopping_power import read_stopping_power
from TumorForecastLib.steps.context import StepContext
from TumorForecastLib.storage.planning import read_case_setup, read_planning


def rank_proton_angles(
    context: StepContext, stopping_power: StoppingPowerChoice
) -> list[dict[str, float]]:
    """Rank the angles with the table `stopping_power`, or with the report's if that is None."""
    if stopping_power is None:
        stopping_power = read_planning(context.directory)[1].stopping_power
    if angles := compute_proton_angles(context, stopping_power):
        return list(map(asdict, angles))
    raise InputError(
        "This case has one breath-hold CT. The change in depth over the breathing cycle needs a 4DCT."
    )


def compute_proton_angles(
    context: StepContext, stopping_power: StoppingPowerChoice
) -> list[protons.ProtonAngle]:
    """Return the angles with the best first, or none if the case has no breathing cycle."""
    table = read_stopping_power(stopping_power)
    if context.model.cycle.is_breath_hold:
        return []
    paths = context.directory.list_files("phases")
    phases = map(images.read_volume, context.progress.iterate(paths, "Tracing proton rays"))
    patient_position = read_case_setup(context.directory).patient_position
    return protons.rank_proton_angles(phases, context.lesion, table, patient_position)
