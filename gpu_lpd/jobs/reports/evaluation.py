"""The report written by `gpu-lpd eval --report`."""

from collections.abc import Sequence
from itertools import cycle, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpu_lpd.jobs.evaluation import Evaluation, match_detections
from gpu_lpd.jobs.evaluation.detection_metrics import Matches
from gpu_lpd.jobs.reports.gallery import build_galleries
from gpu_lpd.jobs.reports.html import COLORS, CaptionedImage, create_axes, render_plot, write_html

_TARGET_RATES = (0.8, 0.9, 0.95, 0.99)  # of precision and of recall
_SCORE_THRESHOLDS = np.linspace(0.01, 1, 199)
_MIN_IOUS = np.linspace(0.1, 0.95, 18)
_WIDTH_BIN_EDGES = (0, 32, 48, 64, 96, 128, 192, 256, 384, 512, np.inf)  # pixels
_SCORE_THRESHOLD_LABEL = "score threshold (--threshold)"

_Runs = list[tuple[Evaluation, Matches]]
"""The detectors that were evaluated on one dataset."""


def write_evaluation_report(evaluations: Sequence[Evaluation], path: str | Path) -> None:
    """Write a self-contained HTML report that compares the detectors on each dataset.

    Args:
        evaluations: The result of `evaluate`.
        path: The output file. An existing file is replaced.

    Raises:
        ImageError: An image that contains a miss or a false positive is no longer readable.
        OSError: `path` is not writable.
    """
    runs_by_dataset: dict[str, _Runs] = {}
    for evaluation in evaluations:
        runs = runs_by_dataset.setdefault(evaluation.dataset, [])
        runs.append((evaluation, match_detections(evaluation.results)))
    write_html(
        path,
        "evaluation.html",
        rows=[_format_metrics_row(evaluation) for evaluation in evaluations],
        sections=[_build_section(dataset, runs) for dataset, runs in runs_by_dataset.items()],
    )


def _format_metrics_row(evaluation: Evaluation) -> dict[str, str]:
    """Format the metrics with the threshold unrounded, so that scores can be compared with it."""
    threshold = np.format_float_positional(float(evaluation.metrics.threshold), min_digits=3)
    return evaluation.format_row() | {"threshold": threshold}


def _build_section(dataset: str, runs: _Runs) -> dict[str, Any]:
    has_plates = runs[0][0].metrics.plates > 0
    plot_functions = (
        (_plot_precision_recall_by_score, _plot_miss_rate, _plot_recall_by_width, _plot_box_quality)
        if has_plates
        else (_plot_false_positive_rate,)
    )
    names = [evaluation.detector for evaluation, _ in runs]
    return {
        "dataset": dataset,
        # The legend is HTML, because Matplotlib's font lacks the glyphs of many scripts.
        "legend": list(zip(names, cycle(COLORS))),
        "plots": [plot(runs) for plot in plot_functions],
        "threshold_tables": [
            (name, _build_threshold_table(matches))
            for name, (_, matches) in zip(names, runs, strict=True)
            if has_plates
        ],
        "galleries": [(name, build_galleries(*run)) for name, run in zip(names, runs, strict=True)],
    }


def _plot_precision_recall_by_score(runs: _Runs) -> CaptionedImage:
    axes = create_axes(_SCORE_THRESHOLD_LABEL, "precision (dashed), recall (solid)")
    for (evaluation, matches), color in zip(runs, cycle(COLORS)):
        thresholds = np.union1d(_SCORE_THRESHOLDS, evaluation.metrics.threshold)
        curve = matches.compute_curve()
        # Index 0 stands for a threshold above every score, at which precision is undefined.
        indices = np.searchsorted(-curve.threshold, -thresholds, side="right")
        axes.plot(thresholds, np.r_[0, curve.recall][indices], color=color)
        axes.plot(thresholds, np.r_[np.nan, curve.precision][indices], "--", color=color)
        axes.axvline(evaluation.metrics.threshold, color=color, linestyle=":")
    axes.set(xlim=(0, 1), ylim=(0, 1.03))
    return render_plot(
        axes, "Precision and recall against the score threshold. The dotted line is the one in use."
    )


def _plot_miss_rate(runs: _Runs) -> CaptionedImage:
    axes = create_axes("false positives per image", "miss rate")
    fppi_values = np.geomspace(0.001, 10, 401)
    for _, matches in runs:
        curve = matches.compute_curve()
        axes.step(
            fppi_values, [1 - curve.get_recall_at_fppi(fppi) for fppi in fppi_values], where="post"
        )
    axes.axvline(1, color="gray", linestyle=":")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    _set_symlog_y_axis(axes)
    axes.set(
        xlim=fppi_values[[0, -1]], ylim=(-0.002, 1.1), yticks=(0, 0.02, 0.05, 0.1, 0.2, 0.5, 1)
    )
    return render_plot(axes, "Miss rate against false positives per image; lower is better.")


def _plot_box_quality(runs: _Runs) -> CaptionedImage:
    axes = create_axes("minimum IoU with the label", "precision (dashed), recall (solid)")
    for (evaluation, _), color in zip(runs, cycle(COLORS)):
        threshold = evaluation.metrics.threshold
        results = [
            (annotations, [detection for detection in detections if detection.score >= threshold])
            for annotations, detections in evaluation.results
        ]
        metrics = [
            match_detections(results, min_iou=min_iou).compute_metrics(threshold)
            for min_iou in _MIN_IOUS
        ]
        recall, precision = np.array(
            [(point.recall, point.precision) for point in metrics], float
        ).T
        axes.plot(_MIN_IOUS, recall, color=color)
        axes.plot(_MIN_IOUS, precision, "--", color=color)
    axes.set_ylim(0, 1.03)
    return render_plot(
        axes, "Box tightness: precision and recall if a match needed this overlap (IoU), not 0.5."
    )


def _plot_recall_by_width(runs: _Runs) -> CaptionedImage:
    axes = create_axes("plate width in pixels (number of plates)", "recall")
    label_bins = np.digitize(runs[0][1].labels["box"][:, 2], _WIDTH_BIN_EDGES) - 1
    occupied_bins, label_counts = np.unique(label_bins, return_counts=True)
    positions, bar_width = np.arange(len(occupied_bins)), 0.8 / len(runs)
    for run_index, (evaluation, matches) in enumerate(runs):
        is_detected = matches.labels["score"] >= evaluation.metrics.threshold
        recall = [is_detected[label_bins == bin_index].mean() for bin_index in occupied_bins]
        axes.bar(positions - 0.4 + run_index * bar_width, recall, bar_width, align="edge")
    bin_names = [
        f"{low}–\n{high}" if high < np.inf else f"{low}\nor more"
        for low, high in pairwise(_WIDTH_BIN_EDGES)
    ]
    tick_labels = [
        f"{bin_names[bin_index]}\n({label_count})"
        for bin_index, label_count in zip(occupied_bins, label_counts, strict=True)
    ]
    axes.set_xticks(positions, tick_labels, fontsize=8)
    axes.set_ylim(0, 1.03)
    axes.grid(False, axis="x")
    return render_plot(axes, "Recall by plate width.")


def _plot_false_positive_rate(runs: _Runs) -> CaptionedImage:
    axes = create_axes(_SCORE_THRESHOLD_LABEL, "false positives per image")
    for _, matches in runs:
        metrics = map(matches.compute_metrics, _SCORE_THRESHOLDS)
        axes.plot(_SCORE_THRESHOLDS, [point.false_alarms_per_photo for point in metrics])
    _set_symlog_y_axis(axes)
    return render_plot(
        axes, "False positives against the score threshold; these images contain no plate."
    )


def _set_symlog_y_axis(axes: Axes) -> None:
    """Make the y axis logarithmic above 0.01 and linear below it, so that it can show 0."""
    axes.set_yscale("symlog", linthresh=0.01, linscale=0.3)
    axes.yaxis.set_major_formatter("{x:g}")


def _build_threshold_table(matches: Matches) -> list[dict[str, str]]:
    """Tabulate the score threshold that achieves each target precision and recall."""
    curve = matches.compute_curve()
    indices = {f"precision {rate:.0%}": curve.find_precision_index(rate) for rate in _TARGET_RATES}
    indices |= {f"recall {rate:.0%}": curve.find_recall_index(rate) for rate in _TARGET_RATES}
    columns = {"precision": curve.precision, "recall": curve.recall, "FPPI": curve.fppi}
    return [
        {
            "target": target,
            "--threshold": "unreachable" if index is None else curve.format_threshold(index),
            **{
                heading: "" if index is None else f"{values[index]:.3f}"
                for heading, values in columns.items()
            },
        }
        for target, index in indices.items()
    ]
