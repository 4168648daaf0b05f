"""Every label format and export layout gives the same boxes, or a precise error."""

import json

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.labels import (
    HEIGHT,
    OUT_OF_BOUNDS_PLATES,
    PLATES,
    WIDTH,
    format_coco,
    format_labelme,
    format_voc,
    format_yolo,
    get_boxes_by_stem,
    make_tool_exports,
    write_dataset,
)

from gpu_lpd.errors import LabelError
from gpu_lpd.media.labels import Photo, read_dataset, read_datasets


@pytest.mark.parametrize("tool", make_tool_exports(PLATES))
def test_read_dataset_gives_same_boxes_for_every_tool(tmp_path, tool):
    samples = read_dataset(write_dataset(tmp_path, *make_tool_exports(PLATES)[tool]))
    assert get_boxes_by_stem(samples) == PLATES
    assert {(sample.width, sample.height) for sample in samples} == {(WIDTH, HEIGHT)}


@pytest.mark.parametrize("tool", make_tool_exports(PLATES))
def test_read_dataset_handles_bom_crlf_and_out_of_bounds_boxes(tmp_path, tool):
    image_directory, files = make_tool_exports(OUT_OF_BOUNDS_PLATES)[tool]
    write_dataset(tmp_path, image_directory, files, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / image_directory / "._a.jpg").write_bytes(b"\0\5")
    assert get_boxes_by_stem(read_dataset(tmp_path, classes=["Plate"])) == PLATES


@pytest.mark.parametrize("tool", make_tool_exports(PLATES))
def test_read_dataset_reports_missing_image_and_label_file(tmp_path, tool):
    write_dataset(tmp_path, *make_tool_exports(PLATES)[tool], names=["b é 1", "c"])
    with pytest.raises(LabelError, match=r"\.(json|txt|xml): its image .*a(\.jpg)? is missing"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("tool", "part"),
    [
        ("cvat coco", "annotations/instances_default.json"),
        ("cvat coco", "annotations"),
        ("cvat ultralytics", "data.yaml"),
        ("cvat ultralytics", "images/train"),
        ("roboflow polygons", "valid"),
    ],
)
def test_read_dataset_accepts_path_inside_export(tmp_path, tool, part):
    write_dataset(tmp_path, *make_tool_exports(PLATES)[tool])
    assert get_boxes_by_stem(read_dataset(tmp_path / part, classes=["plate"])) == PLATES


@pytest.mark.parametrize(
    ("image_directory", "label_directory"),
    [("images/{}", "labels/{}"), ("{}/images", "{}/labels"), ("{}", "labels/{}")],
)
def test_yolo_resolves_duplicate_image_names(tmp_path, image_directory, label_directory):
    for split, boxes in zip(("train", "val"), PLATES["a"], strict=True):
        files = {label_directory.format(split) + "/a.txt": format_yolo("a", [boxes])}
        write_dataset(tmp_path, image_directory.format(split), files, names="a")
    assert [sample.boxes[0].tolist() for sample in read_dataset(tmp_path)] == PLATES["a"]


def test_coco_resolves_duplicate_image_names_by_subset(tmp_path):
    for split, box in zip(("train", "val"), PLATES["a"], strict=True):
        files = {f"annotations/instances_{split}.json": format_coco({"a": [box]})}
        write_dataset(tmp_path, f"images/{split}", files, names="a")
    assert [sample.boxes[0].tolist() for sample in read_dataset(tmp_path)] == PLATES["a"]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("is_labeled_upright", [True, False])
def test_read_dataset_applies_exif_orientation(tmp_path, orientation, is_labeled_upright):
    stored = Image.new("L", (WIDTH, HEIGHT))
    stored.paste(255, (8, 16, 56, 32))
    stored.getexif()[274] = orientation
    stored.save(tmp_path / "a.jpg", exif=stored.getexif())
    left, top, right, bottom = ImageOps.exif_transpose(stored).getbbox()
    upright = [left, top, right - left, bottom - top]
    box, size = (upright, (HEIGHT, WIDTH)) if is_labeled_upright else ([8, 16, 48, 16], stored.size)
    (tmp_path / "annotations.json").write_text(format_coco({"a": [box]}, size=size))
    (sample,) = read_dataset(tmp_path)
    assert (sample.width, sample.height, sample.boxes.tolist()) == (HEIGHT, WIDTH, [upright])


@pytest.mark.parametrize(
    "files",
    [
        {"annotations.json": format_coco({"a": PLATES["a"]}, iscrowd=1)},
        {"a.xml": format_voc("a", PLATES["a"], difficult=1)},
    ],
)
def test_read_dataset_separates_crowd_and_difficult_boxes(tmp_path, files):
    (sample,) = read_dataset(write_dataset(tmp_path, ".", files, names="a"))
    assert (sample.boxes.shape, sample.crowd.tolist()) == ((0, 4), PLATES["a"])


def test_read_dataset_requires_classes_if_several_exist(tmp_path):
    files = {"classes.txt": "car\nplate\n", "a.txt": "0 .5 .5 1 1\n1 .5 .5 .2 .2 0.93\n"}
    write_dataset(tmp_path, ".", files, names="a")
    with pytest.raises(LabelError, match=r"\(car, plate\).*--class"):
        read_dataset(tmp_path)
    with pytest.raises(LabelError, match="no box of class bus; it has car, plate"):
        read_dataset(tmp_path, classes=["bus"])
    for name in ("plate", "1"):
        assert get_boxes_by_stem(read_dataset(tmp_path, classes=[name])) == {
            "a": [[52, 28, 26, 14]]
        }


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "0 .5 .5 .2 .2\n\n0 .5 .5 .2\n"}, r"a\.txt, line 3"),
        ({"a.txt": "0 0,5 0,5 0,2 0,2\n"}, r"a\.txt, line 1"),
        ({"a.txt": "0 nan .5 .2 .2\n"}, r"a\.txt, line 1"),
        ({"a.txt": "0 50 30 40 12\n"}, r"a\.txt, line 1.*fractions"),
        ({"a.txt": "a.jpg 1 2 30 9 X\na.jpg 1 2\n"}, r"a\.txt, line 2"),
        ({"a.xml": "<annotation>\n<object>"}, r"a\.xml: not valid XML.*line 2"),
        ({"a.xml": format_voc("a", PLATES["a"]).replace("70<", "x<", 2)}, r"a\.xml: <size>"),
        ({"a.xml": format_voc("a", PLATES["a"]).replace(">100<", "><")}, r"a\.xml: .*object 2"),
        ({"annotations.json": '{"images": [\n{'}, r"annotations\.json: not valid JSON.*line 2"),
        (
            {"annotations.json": format_coco({"a": [[1, 2, 3]]})},
            r"json: annotations\[0\] is malformed",
        ),
        ({"annotations.json": '{"images": [{"id": 1}]}'}, r"images\[0\] has no 'file_name'"),
        (
            {"x.json": format_coco({"a": [[1, 2, 3, 4]]}, size=(65, 35))},
            "at 65×35 pixels, but is 130×70",
        ),
        (
            {"x.json": format_coco({"a": []}), "y.json": format_coco({"a": []})},
            r"x\.json and .*y\.json both",
        ),
        ({"a.txt": "", "b.txt": "", "b.jpg": "not an image"}, r"b\.jpg"),
        ({"a.json": '{"shapes": [{'}, r"a\.json: not valid JSON"),
        ({"a.json": '{"shapes": [{}], "imagePath": ""}'}, r"a\.json: shapes\[0\] has no 'label'"),
        ({"x.json": '[{"image": "a.jpg", "annotations": [{}]}]'}, "item 0 has no 'coordinates'"),
        ({"x.json": '{"images": 3}'}, r"x\.json: the document is malformed"),
        ({"x.xml": '<annotations><image name="a"><box/></image></annotations>'}, "no 'label'"),
        ({"a.json": format_labelme("a", PLATES["a"]).replace("rectangle", "box")}, "type 'box'"),
        ({"a.txt": "", "data.yaml": "names:\n\t0: a"}, r"data\.yaml: not valid YAML: [^\n]*$"),
        ({"notes.txt": "to do"}, "found no COCO, Pascal VOC, YOLO, .* or CreateML labels$"),
    ],
)
def test_read_dataset_reports_location_of_malformed_label(tmp_path, files, message):
    with pytest.raises(LabelError, match=message):
        read_dataset(write_dataset(tmp_path / "set", ".", files, names="a"))


def test_read_datasets_deduplicates_images(tmp_path):
    write_dataset(tmp_path, *make_tool_exports(PLATES)["coco"])
    samples = read_datasets([tmp_path, tmp_path / "annotations.json"])
    np.testing.assert_equal([len(sample.boxes) for sample in samples], [2, 1, 0])


def test_read_dataset_sorts_corners_and_texts_with_boxes(tmp_path):
    document = json.loads(format_coco({"a": PLATES["a"][::-1]}))
    polygon = [100, 49, 70, 47, 71, 40, 99, 42]
    document["annotations"][0] |= {"segmentation": [polygon], "text": "007123"}
    write_dataset(tmp_path, ".", {"annotations.json": json.dumps(document)}, names="a")
    (sample,) = read_dataset(tmp_path)
    assert (sample.boxes.tolist(), sample.texts) == (PLATES["a"], (None, "007123"))
    np.testing.assert_equal(sample.corners.reshape(2, 8), [[np.nan] * 8, polygon])


def test_photo_defaults_corners_and_texts():
    sample = Photo("a.jpg", WIDTH, HEIGHT, np.ones((2, 4)), np.empty((0, 4)))
    np.testing.assert_equal(sample.corners, np.full((2, 4, 2), np.nan))
    assert sample.texts == (None, None)
