"""Plots and template rendering shared by the reports."""

import io
from pathlib import Path
from typing import Any, NamedTuple, cast

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpu_lpd.media.data_urls import encode_data_url
from gpu_lpd.utils.atomic_write import replacing

COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
"""The Okabe-Ito palette, which is distinguishable with a color vision deficiency."""

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class CaptionedImage(NamedTuple):
    """A caption, and the `data:` URL of its image."""

    caption: str
    url: str


def create_axes(x_label: str, y_label: str) -> Axes:
    """Create the axes of a new figure in the reports' style."""
    axes = Figure(figsize=(4.6, 3.2), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.set_prop_cycle(color=COLORS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e6e6")
    return axes


def render_plot(axes: Axes, caption: str) -> CaptionedImage:
    """Render the figure that contains `axes` as SVG."""
    svg = io.BytesIO()
    cast(Figure, axes.figure).savefig(svg, format="svg", metadata={"Date": None})
    return CaptionedImage(caption, encode_data_url(svg.getvalue(), "image/svg+xml"))


def write_html(path: str | Path, template_name: str, **context: Any) -> None:
    """Render a template with HTML escaping of `context`, and write it to `path` atomically."""
    html = _TEMPLATES.get_template(template_name).render(**context)
    with replacing(Path(path)) as temporary_path:
        # A file name that is not valid UTF-8 contains surrogates.
        temporary_path.write_text(html, "utf-8", errors="replace")
