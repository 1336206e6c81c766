"""Draws each layer's ratio to the fastest peer."""

import io
from collections.abc import Mapping

_AHEAD, _BEHIND = "#2b6cb0", "#dd6b20"


def ratio_plot(ratios: Mapping[str, float], title: str) -> str:
    """Return an SVG bar chart."""
    # Imported here, so that a run that draws no plot does not need the `bench` extra.
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.2 + 0.26 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colours = [_AHEAD if ratio >= 1 else _BEHIND for ratio in ratios.values()]
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color=colours), fmt=" %.2f")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.1, y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set(title=title, xlabel="the fastest peer's time over opreg's")
    svg = io.StringIO()
    # Keep labels as SVG text, and fix the ids and the date, so that equal figures give equal files.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "opreg"}):
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
