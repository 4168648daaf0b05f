"""Label discovery: splits, mixed formats and unlabeled images."""

import pytest
from support.commands import run_cli
from support.labels import (
    PLATES,
    format_coco,
    format_labelme,
    format_yolo,
    get_boxes_by_stem,
    make_tool_exports,
    write_dataset,
)

from gpu_lpd.errors import LabelError
from gpu_lpd.media.labels import ALL_CLASSES, load_dataset, read_dataset

BOX = [10, 20, 51, 13]


def write_yolo_dataset(root, config, image_directory="images/{}", label_directory="labels/{}"):
    for split, name in (("train", "t"), ("val", "v")):
        files = {
            f"{label_directory.format(split)}/{name}.txt": format_yolo(name, [BOX]),
            "data.yaml": config,
        }
        write_dataset(root, image_directory.format(split), files, names=name)
    return root / "data.yaml"


def read_image_stems(path, split):
    return "".join(get_boxes_by_stem(read_dataset(path, split=split)))


@pytest.mark.parametrize(
    ("config", "layout"),
    [
        ("train: images/train\nval: images/val\ntest:", ()),
        ("path: .\ntrain: [images/train]\nvalidation: images\\val", ()),
        ("path: cars\ntrain: images/train\nval: images/val", ()),
        ("train: ../train/images\nval: ../val/images", ("{}/images", "{}/labels")),
        ("train: train\nval: val", ("{}", "{}")),
        ("train: train.txt\nval: val.txt", ()),
    ],
)
def test_yaml_selects_requested_split(tmp_path, config, layout):
    config_path = write_yolo_dataset(tmp_path / "cars", config, *layout)
    config_path.with_name("train.txt").write_text("./images/train/t.jpg\n")
    config_path.with_name("val.txt").write_text("data/images/val/v.jpg\n")
    assert [read_image_stems(config_path, split) for split in ("train", "val", None)] == [
        "t",
        "v",
        "tv",
    ]
    assert read_image_stems(config_path.parent, "val") == "tv"


@pytest.mark.parametrize("splits", ["val: images/val", ""])
@pytest.mark.parametrize("path", ["{}/datasets/cars", "../datasets/cars", "datasets/cars", "cars"])
def test_yaml_path_key_overrides_adjacent_dataset(tmp_path, monkeypatch, path, splits):
    monkeypatch.chdir(tmp_path)
    write_dataset(tmp_path / "datasets/cars", "images/val", {"labels/val/x.txt": ""}, names="x")
    config_path = write_yolo_dataset(tmp_path / "other", f"path: {path.format(tmp_path)}\n{splits}")
    assert read_image_stems(config_path, "val") == "x"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("train: images/train", "has no 'val:', only train"),
        (
            "path: /content/cars\nval: images/val",
            "cars/images/val does not exist; correct or remove",
        ),
        ("path: .\nval: images/val", "could mean .*one.* or .*two"),
    ],
)
def test_yaml_rejects_missing_or_ambiguous_split(tmp_path, monkeypatch, config, message):
    monkeypatch.chdir(write_yolo_dataset(tmp_path / "two", "").parent)
    with pytest.raises(LabelError, match=message):
        read_dataset(write_yolo_dataset(tmp_path / "one", config), split="val")


def test_eval_uses_val_split_and_reports_skipped_images(tmp_path):
    config_path = write_yolo_dataset(tmp_path, "train: images/train\nval: images/val")
    write_dataset(tmp_path, "images/val", {}, names="xy")
    result = run_cli("eval", config_path, "--json", "--workers", 1)
    assert [record["photos"] for record in result.records] == [1]
    assert f"loaded val ({tmp_path / 'images/val'}), 1 image with YOLO labels" in result.stderr
    assert "skipped 2 images with no label file" in result.stderr


@pytest.mark.parametrize("tool", make_tool_exports(PLATES))
def test_load_dataset_lists_unlabeled_images(tmp_path, tool):
    dataset = load_dataset(
        write_dataset(tmp_path, *make_tool_exports(PLATES)[tool], names=[*PLATES, "new"])
    )
    assert get_boxes_by_stem(dataset.photos) == PLATES
    assert [path.name for path in dataset.unlabelled] == ["new.jpg"]


@pytest.mark.parametrize("classes", [[], ["plate"], ["0"]])
def test_load_dataset_merges_mixed_formats(tmp_path, classes):
    files = {"a.txt": format_yolo("a", [BOX]), "all.json": format_coco({"e": [BOX]})}
    files |= {f"{name}.json": format_labelme(name, [BOX]) for name in "abcd"}
    dataset = load_dataset(write_dataset(tmp_path, ".", files, names="abcde"), classes=classes)
    assert get_boxes_by_stem(dataset.photos) == {name: [BOX] for name in "abcde"}
    assert dataset.format_counts == {"LabelMe": 3, "YOLO": 1, "COCO": 1}


def test_read_dataset_rejects_conflicting_formats(tmp_path):
    write_dataset(tmp_path, ".", {"a.txt": "", "a.json": format_labelme("a", [BOX])}, names="a")
    with pytest.raises(LabelError, match=r"a\.txt and .*a\.json both label"):
        read_dataset(tmp_path)
    write_dataset(tmp_path, ".", {"a.json": "", "a.txt": "0 .5 .5 1 1\n1 .5 .5 .2 .2"}, names="b")
    (tmp_path / "b.json").write_text(format_labelme("b", [BOX]))
    with pytest.raises(LabelError, match="give --class for each kind"):
        read_dataset(tmp_path, classes=["plate"])
    assert [len(p.boxes) for p in read_dataset(tmp_path, classes=["plate", "1"])] == [1, 1]


def test_load_dataset_reads_all_classes_with_separate_image_directory(tmp_path):
    files = {"a.txt": "0 .5 .5 1 1\n1 .5 .5 .2 .2\n1 1.5 .5 .2 .2", "b.txt": ""}
    write_dataset(tmp_path / "export", ".", files, names="")
    image_directory = write_dataset(tmp_path / "external/images", ".", {}, names="abc")
    dataset = load_dataset(tmp_path / "export", classes=[ALL_CLASSES], photos=image_directory)
    assert [len(sample.boxes) for sample in dataset.photos] == [2, 0]
    assert dataset.unlabelled == [image_directory / "c.jpg"]
    assert dataset.invalid_box_counts == {image_directory / "a.jpg": 1}
