import re
from unittest import mock

import cv2
import numpy as np
import pytest

from gpu_lpd import Plate
from gpu_lpd.jobs.evaluation import Evaluation, measure
from gpu_lpd.jobs.reports import evaluation as evaluation_report
from gpu_lpd.jobs.reports import gallery, write_evaluation_report
from gpu_lpd.media.labels import Photo

LABEL_BOX, BACKGROUND_BOX = (10, 10, 40, 12), (10, 40, 40, 12)


def make_evaluation(directory, detections_by_image, threshold):
    """Evaluate images `0/car.png`, `1/car.png`, ..., each labelled with `LABEL_BOX`."""
    results = []
    for index, detections in enumerate(detections_by_image):
        path = directory / str(index) / "car.png"
        path.parent.mkdir()
        cv2.imwrite(str(path), np.full((60, 80), 128, np.uint8))
        annotations = Photo(path, 80, 60, np.array([LABEL_BOX], float), np.empty((0, 4)))
        results.append((annotations, detections))
    return Evaluation("dataset", "model", measure(results, threshold=threshold), results)


@pytest.mark.parametrize(
    ("score", "threshold", "expected"),
    [
        (0.25, 0.3, "0.250"),
        (0.2996, 0.3, "0.2996"),
        (0.29999994, 0.3, "0.2999999"),
        (0.3, 0.3, "0.300"),
        (0.30044, 0.3004, "0.3004"),
    ],
)
def test_format_score_does_not_round_across_threshold(score, threshold, expected):
    assert gallery.format_score(score, threshold) == expected


def test_report_lists_every_miss_beyond_crop_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "MAX_CROP_COUNT", 14)
    evaluation = make_evaluation(tmp_path, [[Plate(LABEL_BOX, 0.30036)]] + [[]] * 19, 0.3004)
    write_evaluation_report([evaluation], tmp_path / "report.html")

    html = (tmp_path / "report.html").read_text()
    outcomes = dict(re.findall(r">(\d+)/car.png: 40 px wide at \(10, 10\), ([^<]+)<", html))
    assert outcomes == {"0": "score 0.300"} | {
        str(index): "no matching detection" for index in range(1, 20)
    }
    assert "<td>0.3004</td>" in html
    assert "Misses of model: 20" in html
    assert html.count("data:image/jpeg") == 14


def test_report_plots_precision_and_recall_against_score_threshold(tmp_path):
    detections = [[Plate(LABEL_BOX, 0.9), Plate(BACKGROUND_BOX, 0.5)], [Plate(LABEL_BOX, 0.2)]]
    evaluation = make_evaluation(tmp_path, detections, 0.5)
    with mock.patch.object(
        evaluation_report, "render_plot", wraps=evaluation_report.render_plot
    ) as render_plot:
        write_evaluation_report([evaluation], tmp_path / "report.html")

    plots = [call.args for call in render_plot.call_args_list]
    (axes,) = [axes for axes, caption in plots if "threshold" in caption]
    assert axes.get_xlabel() == "score threshold (--threshold)"
    recall, precision, threshold_line = (line.get_data() for line in axes.lines)
    thresholds = [0.1, 0.5, 0.7, 0.95]
    assert np.interp(thresholds, *recall) == pytest.approx([1, 0.5, 0.5, 0])
    assert np.interp(thresholds, *precision) == pytest.approx([2 / 3, 0.5, 1, np.nan], nan_ok=True)
    assert list(threshold_line[0]) == [0.5, 0.5]
