"""Numbers in the XML files that accompany a stack."""

import math
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io.tables import validate_file_size


def read_xml(path: Path) -> Element:
    validate_file_size(path)
    try:
        return ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path.name} is not valid XML: {error}. Copy it again.") from error


def get_number(element: Element, tag: str, path: Path) -> float | None:
    """Return the value of the child `tag` of `element`, or None if it is absent or empty."""
    text = (element.findtext(tag) or "").strip()
    if not text:
        return None
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{tag} in {path.name} is '{text[:30]}'. Expected a number.")
    return value
