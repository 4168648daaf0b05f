import cv2
import numpy as np

from gpu_lpd import Plate
from gpu_lpd.jobs.batch import Record
from gpu_lpd.jobs.redact.report import images
from gpu_lpd.jobs.redact.report.views import build_views


def make_video_records(source, frame_count):
    return [Record(source, 64, 48, frame=i, time=i / 25) for i in range(frame_count)]


def test_build_views_limits_displayed_frames():
    (view,) = build_views(make_video_records("long.mp4", 25 * 300))
    assert len(view.displayed_frames) == 600 + 1  # and the last frame
    records = [record for i in range(10) for record in make_video_records(f"{i}.mp4", 25 * 60)]
    assert [len(view.displayed_frames) for view in build_views(records)] == [150 + 1] * 10


def test_embedder_prefers_previews_then_formats_that_browsers_cannot_open(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_EMBEDDED_BYTES", 1_000_000)
    monkeypatch.setattr(images, "_MAX_PREVIEW_PIXELS", 200_000)
    noise = np.random.default_rng(0).integers(0, 256, (256, 384, 3), np.uint8)
    image = cv2.resize(noise, (1536, 1024), interpolation=cv2.INTER_CUBIC) // 2
    records = []
    for name in ("a.jpg", "b.jpg", "c.tif"):
        cv2.imwrite(str(tmp_path / name), image)
        records.append(Record(str(tmp_path / name), 1536, 1024, (Plate((600, 20, 80, 20), 0.9),)))

    urls = dict(images.ImageEmbedder(build_views(records)).encode_images())
    assert sum(map(len, urls.values())) <= images.MAX_EMBEDDED_BYTES
    names = [{key[4:] for key in urls if key.startswith(f"{index}/0/")} for index in range(3)]
    assert names[0] == {"thumbnail", "preview", "512,0"}
    assert len(names[2]) == 2 + 6
    assert {"thumbnail", "preview"} <= names[1]
