"""The keys of `eval --json`, in the order of 0.2.0."""

from gpu_lpd.jobs.evaluation import DetectionMetrics, Evaluation
from gpu_lpd.jobs.evaluation.text_metrics import TextMetrics

RELEASED_KEYS = [
    *("dataset", "model", "photos", "plates", "recall_at_1_fppi", "ap50", "threshold"),
    *("precision", "recall", "f", "mean_iou", "false_alarms_per_photo"),
    *("texts", "read_right", "read_to_the_letter", "confident", "confident_right"),
]


def test_evaluation_to_dict_uses_released_keys():
    evaluation = Evaluation(
        "set", "paper", DetectionMetrics(*range(10)), [], TextMetrics(*range(10, 15))
    )
    expected = zip(RELEASED_KEYS, ["set", "paper", *range(15)], strict=True)
    assert list(evaluation.to_dict().items()) == list(expected)
