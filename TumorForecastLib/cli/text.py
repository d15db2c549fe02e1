"""Formatting of results for a terminal."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from TumorForecastLib.core.forecast import LOST, Forecast
from TumorForecastLib.core.metrics import CaseMetrics, RecordingMetrics
from TumorForecastLib.reporting.summaries import ADE_CAPTION, format_ade_headings, format_ade_rows
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.history import LEGACY_DIRECTORY, HistoryEntry
from TumorForecastLib.storage.schemas import ContourSummary


def format_table(rows: Sequence[Sequence[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in rows
    )


def format_inventory(inventory: Mapping[str, Any]) -> str:
    phase_rows = [
        (
            number,
            phase["label"] or "?",
            " x ".join(map(str, phase["size"])),
            phase["source"],
            phase["place"],
        )
        for number, phase in enumerate(inventory["phases"], 1)
    ]
    structure_rows = [
        (structure["name"], f"{structure['volume_ml']:.1f}", structure["phase"] or "")
        for structure in inventory["structures"]
    ]
    recording_rows = [
        (
            item["path"],
            item["format"],
            " x ".join(map(str, item["size"])),
            item["frame_count"],
            item["skipped_frame_count"],
        )
        for item in inventory["recordings"]
    ]
    plan_rows = [
        (plan["path"], ",".join(f"{value:g}" for value in point_mm), description)
        for plan in inventory["plans"]
        for point_mm, description in zip(plan["isocentres_mm"], plan["descriptions"], strict=True)
    ]
    skipped_rows = [(item["name"], item["reason"]) for item in inventory["skipped"]]
    tables: dict[tuple[str, ...], Sequence[Sequence[object]]] = {
        ("Row", "Phase", "Size", "Source", "In"): phase_rows,
        ("Structure", "mL", "Phase"): structure_rows,
        ("Recording", "Format", "Size", "Frames", "Skipped"): recording_rows,
        ("Plan", "Isocentre (LPS mm)", "Position and beams (degrees)"): plan_rows,
        ("Skipped", "Because it is"): skipped_rows,
    }
    sections = [format_table([headings, *rows]) for headings, rows in tables.items() if rows]
    return "\n\n".join([*sections, *inventory["notes"], *inventory["problems"]])


def format_metrics(metrics: CaseMetrics) -> str:
    table = format_table([format_ade_headings(metrics), *format_ade_rows(metrics)])
    return f"{ADE_CAPTION}\n{table}"


def format_contours(case: CaseDirectory) -> str:
    volumes_ml = {
        name: directory.read_summary("contour", ContourSummary)["volume_ml"]
        for name, directory in case.split_by_lesion().items()
    }
    return "\n".join(
        f"{name if len(volumes_ml) > 1 else 'The GTV'} is {volume_ml:.1f} mL."
        for name, volume_ml in volumes_ml.items()
    )


def format_forecast_summary(forecasts: Mapping[str, Sequence[Forecast]], path: Path) -> str:
    counts = {name: format_status_counts(items) for name, items in forecasts.items()}
    if len(counts) == 1:
        return f"{next(iter(counts.values()))}: {path}"
    return "\n".join([*(f"{name}: {text}" for name, text in counts.items()), f"Forecasts: {path}"])


def format_status_counts(forecasts: Sequence[Forecast]) -> str:
    """Return, for example, "90 frames (15 warming, 70 ok, 5 lost: 3 blank, 2 outlier)"."""
    status_counts = Counter(forecast.status for forecast in forecasts)
    reason_counts = Counter(forecast.reason for forecast in forecasts if forecast.reason)
    statuses = sorted(status_counts, key=lambda status: status == LOST)
    text = ", ".join(f"{status_counts[status]} {status}" for status in statuses)
    if reason_counts:
        text += ": " + ", ".join(f"{count} {name}" for name, count in reason_counts.most_common())
    return f"{len(forecasts)} frames ({text})"


def format_recording_metrics(metrics: RecordingMetrics, frame_count: int) -> str:
    return (
        f"Against the truth, over {metrics['frames']} frames of {frame_count}: ADE "
        f"{metrics['ade_mm']:.2f} mm ({metrics['ade_in_plane_mm']:.2f} in plane), FDE "
        f"{metrics['fde_mm']:.2f} mm, present position {metrics['in_plane_by_horizon_mm'][0]:.2f} "
        f"mm in plane, {metrics['within_2mm_percent']:.0f} % within 2 mm.\n"
        "ADE is the average displacement error from 0.2 to 1 s ahead, and FDE the final one, at 1 s."
    )


def format_history(entries: Sequence[HistoryEntry], legacy_files: Sequence[Path]) -> str:
    rows = [
        (entry.id, entry.step, f"{entry.size_bytes / 1e6:.1f}", entry.description)
        for entry in entries
    ]
    lines = [
        format_table([("ID", "Step", "MB", "Result"), *rows]) if rows else "The history is empty."
    ]
    if legacy_files:
        names = ", ".join(path.name for path in legacy_files)
        lines.append(
            f"{LEGACY_DIRECTORY}/ holds files from an earlier release, which are never changed or "
            f"cleared: {names}."
        )
    return "\n".join(lines)
