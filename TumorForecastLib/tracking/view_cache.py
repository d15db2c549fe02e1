"""Values that are computed once for each reference view."""

from collections.abc import Callable

from TumorForecastLib.geometry.view import View
from TumorForecastLib.tracking.context import TrackingContext


class ViewCache[Value]:
    """A fixed imager's values are computed at once, and those of other views when first used."""

    def __init__(self, context: TrackingContext, compute: Callable[[View], Value]) -> None:
        self._context = context
        self._compute = compute
        fixed_views = () if context.imager.is_rotating else context.crop_views
        self._values = {view: compute(view) for view in fixed_views}

    def get_value(self, view: View) -> Value:
        reference = self._context.get_reference_view(view)
        if reference not in self._values:
            self._values[reference] = self._compute(reference)
        return self._values[reference]
