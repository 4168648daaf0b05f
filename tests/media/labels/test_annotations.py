"""Rotated boxes, polygons and text attributes in each label format."""

import json

import numpy as np
import pytest
from support.labels import (
    HEIGHT,
    WIDTH,
    format_coco,
    format_labelme,
    format_voc,
    get_boxes_by_stem,
    make_label_studio_region,
    make_upload_url,
    write_dataset,
)

from gpu_lpd.media.labels import load_dataset, read_dataset

# The box (40, 30, 40, 10), rotated 90° clockwise about its center.
CORNERS = [[65, 15], [65, 55], [55, 55], [55, 15]]
NORMALIZED_CORNERS = np.divide(CORNERS, (WIDTH, HEIGHT))
SIZE = {"original_width": WIDTH, "original_height": HEIGHT}
TEXT_ATTRIBUTE = '<attribute name="plate number">007</attribute>'
ROTATION = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"


def wrap_cvat_shape(shape):
    return f'<annotations><image name="a.jpg">{shape}</image></annotations>'


def make_task(name, *results, **extra):
    return {"data": {"image": make_upload_url(name)}, "annotations": [{"result": results, **extra}]}


def format_yolo_line(values):
    return "0 " + " ".join(map(str, np.ravel(values)))


QUADRILATERALS = {
    "cvat box": {
        "x.xml": wrap_cvat_shape(
            '<box label="p" xtl="40" ytl="30" xbr="80" ybr="40" rotation="90"/>'
        )
    },
    "cvat polygon": {
        "x.xml": wrap_cvat_shape('<polygon label="p" points="65,15;65,55;55,55;55,15"/>')
    },
    "cvat coco": {"x.json": format_coco({"a": [[40, 30, 40, 10]]}, attributes={"rotation": 90})},
    "cvat voc": {
        "a.xml": format_voc("a", [[40, 30, 40, 10]]).replace("</object>", ROTATION + "</object>")
    },
    "label studio box": {
        "x.json": json.dumps(
            [
                make_task(
                    "a", {"value": make_label_studio_region(65, 15, 40, 10, rotation=90), **SIZE}
                )
            ]
        )
    },
    "label studio polygon": {
        "x.json": json.dumps(
            [make_task("a", {"value": {"points": (NORMALIZED_CORNERS * 100).tolist()}})]
        )
    },
    "labelme": {"a.json": format_labelme("a", [], [{"label": "p", "points": CORNERS}])},
    "yolo closed polygon": {
        "a.txt": format_yolo_line([*NORMALIZED_CORNERS, NORMALIZED_CORNERS[0]])
    },
    "yolo pose": {
        "a.txt": format_yolo_line(
            [6 / 13, 0.5, 1 / 13, 4 / 7, *np.c_[NORMALIZED_CORNERS, [2] * 4].ravel()]
        ),
        "data.yaml": "names: [plate]\nkpt_shape: [4, 3]",
    },
}


@pytest.mark.parametrize("tool", QUADRILATERALS)
def test_read_dataset_keeps_quad_corners(tmp_path, tool):
    (sample,) = read_dataset(write_dataset(tmp_path, ".", QUADRILATERALS[tool], names="a"))
    assert (sample.boxes.tolist(), sample.corners.tolist()) == ([[55, 15, 10, 40]], [CORNERS])


@pytest.mark.parametrize(
    "files",
    [
        {"x.xml": wrap_cvat_shape('<ellipse label="face" cx="30" cy="20" rx="5" ry="5"/>')},
        {
            "x.xml": wrap_cvat_shape(
                '<mask label="face" rle="0" left="25" top="15" width="10" height="10"/>'
            )
        },
        {"x.xml": wrap_cvat_shape('<polygon label="face" points="25,15;35,15;30,25"/>')},
        {
            "a.json": format_labelme(
                "a", [], [{"label": "face", "shape_type": "circle", "points": [[30, 20], [33, 24]]}]
            )
        },
    ],
)
def test_read_dataset_converts_other_shapes_to_bounding_box(tmp_path, files):
    (sample,) = read_dataset(write_dataset(tmp_path, ".", files, names="a"))
    assert sample.boxes.tolist() == [[25, 15, 10, 10]]
    assert np.isnan(sample.corners).all()


@pytest.mark.parametrize(
    "files",
    [
        {
            "x.xml": wrap_cvat_shape(
                f'<box label="p" xtl="1" ytl="1" xbr="9" ybr="5">{TEXT_ATTRIBUTE}</box>'
            )
        },
        {"x.json": format_coco({"a": [[1, 1, 8, 4]]}, attributes={"Text": "007"})},
        {"a.txt": "a.jpg 1 1 8 4 007"},
        {
            "x.json": json.dumps(
                [
                    make_task(
                        "a",
                        {"id": 1, "value": make_label_studio_region(1, 1, 8, 4)},
                        {"id": 1, "value": {"text": ["007"]}},
                    )
                ]
            )
        },
    ],
)
def test_read_dataset_keeps_plate_text(tmp_path, files):
    (sample,) = read_dataset(write_dataset(tmp_path, ".", files, names="a"))
    assert (sample.boxes.tolist(), sample.texts) == ([[1, 1, 8, 4]], ("007",))


def test_label_studio_uses_latest_completed_annotation(tmp_path):
    revised = make_task(
        "a", {"value": make_label_studio_region(1, 1, 8, 4)}, updated_at="2025-01-01"
    )
    revised["annotations"] += make_task(
        "a", {"value": make_label_studio_region(2, 2, 8, 4)}, updated_at="2025-02-01"
    )["annotations"]
    unannotated = {"data": {"image": "/data/local-files/?d=set/c.jpg"}, "annotations": []}
    tasks = [revised, make_task("b", was_cancelled=True), unannotated]
    dataset = load_dataset(write_dataset(tmp_path, ".", {"x.json": json.dumps(tasks)}, names="abc"))
    assert get_boxes_by_stem(dataset.photos) == {"a": [[2, 2, 8, 4]]}
    assert [path.stem for path in dataset.unlabelled] == ["b", "c"]


def test_cvat_maps_tracks_to_exported_frames(tmp_path):
    box = '<box frame="{}" outside="{}" xtl="1" ytl="1" xbr="9" ybr="5"/>'
    track = (
        f'<annotations><track label="p">{box.format(0, 0)}{box.format(1, 1)}</track></annotations>'
    )
    write_dataset(
        tmp_path, "images", {"annotations.xml": track}, names=["frame_000000", "frame_000001"]
    )
    assert get_boxes_by_stem(read_dataset(tmp_path)) == {
        "frame_000000": [[1, 1, 8, 4]],
        "frame_000001": [],
    }


def test_cvat_separates_project_subsets(tmp_path):
    image = (
        '<image name="a.jpg" subset="{}"><box label="p" xtl="0" ytl="0" xbr="{}" ybr="5"/></image>'
    )
    project = f"<annotations>{image.format('Train', 9)}{image.format('Test', 7)}</annotations>"
    for subset in ("Train", "Test"):
        write_dataset(tmp_path, f"images/{subset}", {"annotations.xml": project}, names="a")
    widths = {p.path.parent.name: p.boxes[0, 2] for p in read_dataset(tmp_path / "annotations.xml")}
    assert widths == {"Train": 9, "Test": 7}
