"""Accuracy on the evaluation sets, if they are available. The minimums are the manual's figures."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
from support.videos import write_video

from gpu_lpd import Detector, PlateReader, redact_folder
from gpu_lpd.jobs.evaluation import evaluate
from gpu_lpd.media.masking import Masker
from gpu_lpd.media.video.reader import read_frames
from gpu_lpd.reading.texts import fold

BENCH = Path(__file__).parents[1] / "bench"
DATA = Path(os.environ.get("GPU_LPD_DATA", "unset"), "eval")

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="$GPU_LPD_DATA has no evaluation sets")

MIN_METRICS = {
    # AP50, precision, recall and mean IoU
    "india": (0.97, 0.89, 0.96, 0.83),
    "indonesia": (0.93, 0.98, 0.9, 0.75),
    "morocco": (0.99, 0.97, 0.98, 0.89),
    "open-images": (0.86, 0.88, 0.81, 0.84),
    "openalpr-br": (0.96, 0.94, 0.98, 0.83),
    "openalpr-eu": (0.99, 0.96, 1, 0.83),
    "openalpr-us": (0.99, 0.93, 0.99, 0.83),
    "tunisia": (0.97, 0.93, 0.98, 0.84),
    "vietnam": (0.94, 0.93, 0.82, 0.84),
}
MIN_HARD_CASE_RECALLS = {
    "sideways": 1,
    "tilted-50": 1,
    "side-view": 1,
    "cut-by-edge": 1,
    "low-light": 1,
    "motion-blur": 1,
    "black-on-red": 1,
    "infrared-glare": 0.98,
    "plate-alone": 0.94,
}


def compute_metrics(*datasets):
    return [evaluation.metrics for evaluation in evaluate(datasets, device="cpu", workers=1)]


@pytest.mark.parametrize("name", MIN_METRICS)
def test_accuracy_meets_minimum(name):
    (metrics,) = compute_metrics(DATA / name)
    values = metrics.ap50, metrics.precision, metrics.recall, metrics.mean_iou
    assert all(
        value >= minimum for value, minimum in zip(values, MIN_METRICS[name], strict=True)
    ), values


def test_false_positive_rate_on_signs_is_low():
    assert compute_metrics(DATA / "no-plates-signs")[0].false_alarms_per_photo <= 0.025


def test_recall_on_hard_cases_meets_minimum(tmp_path):
    command = sys.executable, BENCH / "hard_cases.py", DATA / "openalpr-eu", tmp_path
    subprocess.run(command, check=True)
    recalls = {case.name: compute_metrics(case)[0].recall for case in tmp_path.iterdir()}
    assert recalls.keys() == MIN_HARD_CASE_RECALLS.keys()
    assert all(recalls[case] >= minimum for case, minimum in MIN_HARD_CASE_RECALLS.items()), recalls


def test_paper_protocol_reaches_target():
    command = sys.executable, BENCH / "paper_protocol.py", DATA / "openalpr-br", "--device", "cpu"
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("names", "second_opinion", "min_right_count"),
    [
        (["openalpr-br", "openalpr-eu", "openalpr-us"], False, 202),
        (["india"], False, 37),
        (["vietnam-motorcycles"], False, 46),
        (["morocco"], False, 38),
        (["openalpr-br", "openalpr-eu", "openalpr-us"], True, 217),
        (["india"], True, 45),
        (["vietnam-motorcycles"], True, 53),
    ],
)
def test_reading_accuracy_meets_documented_figures(names, second_opinion, min_right_count):
    if second_opinion:
        pytest.importorskip("onnxruntime")
    reader = PlateReader(second_opinion=second_opinion)
    evaluations = evaluate([DATA / name for name in names], read=reader, device="cpu", workers=1)
    metrics = [evaluation.texts for evaluation in evaluations]
    assert round(sum(m.texts * m.read_right for m in metrics)) >= min_right_count
    confident_errors = sum(m.confident * (1 - m.confident_right) for m in metrics)
    assert round(confident_errors) <= 2


@pytest.mark.parametrize("name", ["indonesia", "tunisia", "open-images"])
def test_video_masks_what_each_frame_masks_as_image(name, tmp_path):
    """Each frame is a scene cut, so tracking cannot recover a plate from its neighbors."""
    size = 640, 480
    images = [cv2.imread(path) for path in sorted((DATA / name).rglob("*.jpg"))[::3]]
    video = write_video(tmp_path / "cuts.mp4", [cv2.resize(image, size) for image in images])
    stills = [tmp_path / f"{index:03}.png" for index in range(len(images))]
    for path, frame in zip(stills, read_frames(video), strict=True):
        cv2.imwrite(path, frame.to_gray())
    records = []
    redact_folder([*stills, video], tmp_path / "out", on_record=records.append, workers=1)
    still_records = sorted((r for r in records if r.frame is None), key=lambda r: r.source)
    assert sum(len(record.plates) for record in still_records) >= len(images)
    for record, frame in zip(still_records, read_frames(tmp_path / "out/cuts.mp4"), strict=True):
        for window, mask in Masker(margin=0).compute_patches(record.plates, size):
            assert (frame.to_gray()[window][mask] < 40).mean() >= 0.95, record.source


@pytest.mark.parametrize("name", ["openalpr-eu", "india"])
def test_no_labeled_text_is_readable_after_redaction(name, tmp_path):
    labels = json.loads((DATA / name / "annotations.json").read_text())["annotations"]
    labeled_texts = {fold(label["text"]) for label in labels if label.get("text")}
    redact_folder(DATA / name / "images", tmp_path, workers=1)
    detector, reader = Detector(threshold=0), PlateReader(second_opinion=False)

    def read_texts(paths):
        plates = (plate for path in paths for plate in reader.annotate(path, detector.detect(path)))
        return {fold(plate.text or "") for plate in plates}

    assert read_texts(sorted((DATA / name / "images").iterdir())[:5]) & labeled_texts
    assert not read_texts(tmp_path.iterdir()) & labeled_texts
