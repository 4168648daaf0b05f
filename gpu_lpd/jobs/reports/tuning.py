"""The report written by `gpu-lpd tune --report`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator

from gpu_lpd.jobs.reports.html import CaptionedImage, create_axes, render_plot, write_html
from gpu_lpd.jobs.training.tune import Trial, TuningResult

# For each tuning stage, the `TemplateGeometry` field on the x axis and the axis label.
_X_AXES = {
    "padding": ("padding", "padding, as a fraction of the plate"),
    "cell and block": ("cell_size", "cell size in pixels"),
    "scales": ("scale_count", "number of scales"),
    "stride": ("stride", "stride in pixels"),
}
_LATENCY_LABEL = "milliseconds per image"


def write_tuning_report(study: TuningResult, path: str | Path) -> None:
    """Write a self-contained HTML report: plate sizes, plots for each parameter, and all trials.

    Args:
        study: The result of `tune`.
        path: The output file. An existing file is replaced.

    Raises:
        OSError: `path` is not writable.
    """
    widths, heights = study.plate_sizes.T
    write_html(
        path,
        "tuning.html",
        geometry=study.best_trial.geometry,
        recall=study.best_trial.recall,
        seconds=study.best_trial.seconds,
        plate_statistics=study.describe_plates(),
        histograms=[
            _plot_histogram("width in pixels", widths),
            _plot_histogram("height in pixels", heights),
            _plot_histogram("aspect ratio", widths / heights),
        ],
        plots_by_stage={
            stage: _plot_stage(stage, trials) for stage, trials in study.stages.items()
        },
        rows=study.format_rows(),
    )


def _plot_histogram(x_label: str, values: np.ndarray) -> CaptionedImage:
    axes = create_axes(x_label, "plates")
    axes.hist(values.round(3), bins=20)
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return render_plot(axes, f"Plate {x_label}.")


def _plot_stage(stage: str, trials: Sequence[Trial]) -> list[CaptionedImage]:
    """Plot each metric against the parameter that `stage` varies, with a line per block size."""
    field_name, x_label = _X_AXES[stage]
    parameter_values = np.array([getattr(trial.geometry, field_name) for trial in trials])
    block_sizes = np.array([trial.geometry.cells_per_block for trial in trials])
    metrics = {
        "recall at 1 FPPI": [trial.recall for trial in trials],
        "mean IoU": [trial.metrics.mean_iou for trial in trials],
        _LATENCY_LABEL: [1000 * trial.seconds for trial in trials],
    }
    plots = []
    for y_label, metric_values in metrics.items():
        axes = create_axes(x_label, y_label)
        for block_size in np.unique(block_sizes):
            is_selected = block_sizes == block_size
            axes.plot(
                parameter_values[is_selected],
                np.array(metric_values, float)[is_selected],
                "o-",
                label=f"{block_size}×{block_size} blocks",
            )
        axes.set_xticks(np.unique(parameter_values))
        if y_label == _LATENCY_LABEL:
            axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        if len(set(block_sizes)) > 1:
            axes.legend(frameon=False)
        plots.append(render_plot(axes, f"{y_label[0].upper()}{y_label[1:]} against {stage}."))
    return plots
