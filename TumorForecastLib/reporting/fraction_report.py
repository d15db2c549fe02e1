"""The reports of a delivered fraction and of a course."""

from collections.abc import Sequence
from functools import partial

import matplotlib

from TumorForecastLib.core.fraction import CourseSummary, FractionSummary, LesionSummary
from TumorForecastLib.evaluation.fractions.summary import LesionAnalysis
from TumorForecastLib.reporting import fraction_figures, fraction_summaries
from TumorForecastLib.reporting.figures import STYLE, encode_data_uri
from TumorForecastLib.reporting.pages import render_page

_render_page = partial(
    render_page, text=fraction_summaries, vector=fraction_summaries.format_vector
)


@matplotlib.rc_context(STYLE)
def render_fraction_report(fraction: FractionSummary, analyses: Sequence[LesionAnalysis]) -> str:
    figures = list(map(_draw_lesion, analyses, fraction.lesions))
    return _render_page(
        "fraction.html", footer=f"Fraction {fraction.name}", fraction=fraction, figures=figures
    )


@matplotlib.rc_context(STYLE)
def render_course_report(course: CourseSummary, fractions: Sequence[FractionSummary]) -> str:
    figures = [
        encode_data_uri(fraction_figures.plot_course(lesion, course.tolerance_mm))
        for lesion in course.lesions
    ]
    return _render_page(
        "course.html", footer="Course", course=course, fractions=fractions, figures=figures
    )


def _draw_lesion(analysis: LesionAnalysis, lesion: LesionSummary) -> dict[str, str]:
    figures = {
        "track": fraction_figures.plot_track(analysis, lesion),
        "frames": fraction_figures.plot_frames(analysis),
    }
    if any(sector.lost_s for sector in lesion.lost_by_angle):
        figures["angles"] = fraction_figures.plot_lost_by_angle(lesion)
    return {name: encode_data_uri(figure) for name, figure in figures.items()}
