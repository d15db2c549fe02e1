"""Each command: it converts its arguments, calls the library and writes the result."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from TumorForecastLib.cli import fractions, live, options, planning, text
from TumorForecastLib.cli.output import Output
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.settings import (
    Evaluation,
    Gtv,
    Scan,
    Simulation,
    Training,
)
from TumorForecastLib.reporting.planning_text import format_margins
from TumorForecastLib.reporting.summaries import format_model_summary
from TumorForecastLib.storage import results
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.history import list_legacy_files

if TYPE_CHECKING:
    from TumorForecastLib.case import Case


def _format_lesions(case: "Case", format_lesion: Callable[[CaseDirectory], str]) -> str:
    """Return the text of each lesion, or of the selected one, under its name if it has others."""
    directories = case.folder.split_by_lesion()
    if len(directories) == 1:
        return format_lesion(case.folder)
    names = list(directories) if case.lesion_name is None else [case.lesion_name]
    return "\n\n".join(f"{name}:\n{format_lesion(directories[name])}" for name in names)


def _format_evaluation(case: "Case") -> str:
    return _format_lesions(case, lambda item: text.format_metrics(results.read_metrics(item)))


def _write_run_summary(case: "Case", output: Output, *more_sections: str) -> None:
    sections = (
        format_model_summary(case.folder),
        _format_evaluation(case),
        format_margins(case.get_margins()),
        f"Report: {case.folder / results.REPORT}",
    )
    output.write_result("\n\n".join([*sections, *more_sections]))


def _run_demo(arguments: Namespace, output: Output) -> None:
    from TumorForecastLib.steps.demo import EVALUATION

    evaluation = EVALUATION if arguments.sequences is None else Evaluation(arguments.sequences)
    case = options.open_case(arguments, output)
    case.demo(Training(steps=arguments.steps), evaluation, arguments.load_only)
    if not arguments.load_only:
        _write_run_summary(case, output, *fractions.format_report_paths(case.folder))


def _run_pipeline(arguments: Namespace, output: Output) -> None:
    gtv = options.create_gtvs(arguments) or Gtv()
    imager = options.create_imager_choice(arguments)
    training = options.create_training(arguments)
    evaluation = options.create_evaluation(arguments)
    scan = options.create_scan(arguments)
    case = options.open_case(arguments, output)
    report_settings = (arguments.latency, planning.parse_planning(arguments, case.folder))
    case.run(scan, gtv, imager, training, arguments.checkpoint, evaluation, *report_settings)
    _write_run_summary(case, output)


def _inspect_scan(arguments: Namespace, output: Output) -> None:
    from TumorForecastLib.io.inventory import build_inventory

    scan = options.create_scan(arguments)
    inventory = build_inventory(
        list(map(Path, scan.paths)), scan.phase_order, scan.series_set, scan.breath_hold
    )
    if arguments.json:
        output.write_json(inventory)
    else:
        output.write_result(text.format_inventory(inventory), inventory)


def _load_scan(arguments: Namespace, output: Output) -> None:
    case = options.open_case(arguments, output)
    case.load(options.create_scan(arguments))
    labels = ", ".join(phase.label for phase in case.folder.read_phases())
    output.write_result(f"Loaded the phases {labels}.")


def _set_contours(arguments: Namespace, output: Output) -> None:
    if arguments.rename is not None and (arguments.gtv or len(arguments.lesion_name) != 1):
        raise InputError("--rename takes one --lesion-name, and no GTV.")
    gtvs = options.create_gtvs(arguments) if arguments.rename is None else []
    case = options.open_case(arguments, output)
    if arguments.rename is not None:
        case.rename_lesion(arguments.rename, arguments.lesion_name[0])
    elif arguments.remove is None:
        case.contour(gtvs or Gtv(), add=arguments.add, replace=arguments.replace)
    elif gtvs:
        raise InputError("--remove takes no GTV. Run `contour` once for each change.")
    else:
        case.remove_lesion(arguments.remove)
    output.write_result(text.format_contours(case.folder))


def _build_model(arguments: Namespace, output: Output) -> None:
    gtv = options.create_gtvs(arguments) or None
    case = options.open_case(arguments, output)
    case.model(options.create_scan(arguments) if arguments.ct4d else None, gtv)
    output.write_result(format_model_summary(case.folder))


def _rank_angles(arguments: Namespace, output: Output) -> None:
    angles = options.open_case(arguments, output).rank_angles()
    output.write_result(planning.format_angles(angles), angles)


def _rank_proton_angles(arguments: Namespace, output: Output) -> None:
    angles = options.open_case(arguments, output).rank_proton_angles(arguments.stopping_power)
    output.write_result(planning.format_proton_angles(angles), angles)


def _simulate_drrs(arguments: Namespace, output: Output) -> None:
    settings = Simulation(
        arguments.frames,
        arguments.breathing,
        options.create_trace_file(arguments),
        arguments.treatment_day,
        arguments.detector,
    )
    imager = options.create_imager_choice(arguments)
    case = options.open_case(arguments, output)
    stacks = case.simulate(imager, settings)
    truths = [
        item.get_lesion_path(results.TRUTH) for item in case.folder.split_by_lesion().values()
    ]
    output.write_result(
        f"DRRs: {', '.join(map(str, stacks))}\nTruth: {', '.join(map(str, truths))}"
    )


def _train_network(arguments: Namespace, output: Output) -> None:
    from TumorForecastLib.io.checkpoints import read_checkpoint_metadata

    def format_checkpoint(path: Path) -> str:
        return f"{read_checkpoint_metadata(path).format_description()}\nCheckpoint: {path}"

    settings = options.create_training(arguments)
    case, *others = [
        options.open_case(arguments, output, directory) for directory in arguments.cases
    ]
    path = case.train(settings, arguments.checkpoint, others, arguments.out)
    output.write_result(
        format_checkpoint(path)
        if arguments.out
        else _format_lesions(
            case, lambda item: format_checkpoint(item.get_lesion_path(results.NETWORK))
        )
    )


def _forecast_frames(arguments: Namespace, output: Output) -> None:
    if arguments.frames and not arguments.out:
        raise InputError("A recording's forecasts need an output file. Give --out FILE.csv.")
    case = options.open_case(arguments, output)
    by_lesion, metrics = case.forecast_lesions(
        arguments.frames,
        arguments.out,
        arguments.checkpoint,
        arguments.line_integrals,
        arguments.times,
        arguments.frame_rate,
        arguments.geometry,
        arguments.truth,
    )
    path = arguments.out or case.folder / results.FORECAST
    lines = [text.format_forecast_summary(by_lesion, path)]
    if metrics is not None:
        name = case.folder.read_lesion_name()
        prefix = f"{name}: " if len(by_lesion) > 1 else ""
        lines.append(prefix + text.format_recording_metrics(metrics, len(by_lesion[name])))
    output.write_result("\n".join(lines), metrics)


def _evaluate_network(arguments: Namespace, output: Output) -> None:
    treatment = None
    if arguments.treatment:
        phase_order = options.parse_phase_order(arguments.treatment_phase_order)
        treatment = Scan(arguments.treatment, phase_order, arguments.treatment_set)
    case = options.open_case(arguments, output)
    case.evaluate(
        options.create_evaluation(arguments),
        arguments.checkpoint,
        treatment,
        options.create_gtvs(arguments, "treatment_") or None,
    )
    output.write_result(_format_evaluation(case))


def _write_report(arguments: Namespace, output: Output) -> None:
    case = options.open_case(arguments, output)
    path = case.report(arguments.latency, planning.parse_planning(arguments, case.folder))
    output.write_result(f"{format_margins(case.get_margins())}\nReport: {path}")


def _manage_history(arguments: Namespace, output: Output) -> None:
    case = options.open_case(arguments, output)
    if arguments.restore is not None:
        case.restore(arguments.restore)
    if arguments.clear:
        case.clear_history()
    entries = case.history()
    data = [asdict(entry) for entry in entries]
    if arguments.json:
        output.write_json(data)
    else:
        output.write_result(text.format_history(entries, list_legacy_files(case.folder)), data)


def _run_study(arguments: Namespace, output: Output) -> None:
    from TumorForecastLib.study.experiment import Study

    if arguments.seed:
        raise InputError("A study takes its seeds from its file. Set 'seeds' there.")
    study = Study(arguments.file, arguments.device, output.write_event)
    if arguments.dry_run:
        output.write_result(study.dry_run())
        return
    path = study.run(arguments.scheduler)
    lines = [f"Left out, {label}: {reason}" for label, reason in study.failures.items()]
    output.write_result("\n".join([*lines, f"Results: {path}, with CSV files beside it."]))


def _export_dicom(arguments: Namespace, output: Output) -> None:
    options.open_case(arguments, output).export(arguments.out, arguments.reference)
    output.write_result(f"DICOM CT and RTSTRUCT: {arguments.out}", arguments.out)


COMMANDS: dict[str, Callable[[Namespace, Output], None]] = {
    "demo": _run_demo,
    "run": _run_pipeline,
    "inspect": _inspect_scan,
    "load": _load_scan,
    "contour": _set_contours,
    "model": _build_model,
    "angles": _rank_angles,
    "protons": _rank_proton_angles,
    "simulate": _simulate_drrs,
    "train": _train_network,
    "forecast": _forecast_frames,
    "serve": live.run_serve,
    "replay": live.run_replay,
    "evaluate": _evaluate_network,
    "report": _write_report,
    "fraction": fractions.run_fraction,
    "course": fractions.run_course,
    "locate": fractions.run_locate,
    "history": _manage_history,
    "study": _run_study,
    "export": _export_dicom,
}
