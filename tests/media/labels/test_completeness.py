"""Label parsers either read a shape or reject it; none is dropped silently."""

import json

import pytest
from support.commands import write_test_image

from gpu_lpd import LabelError
from gpu_lpd.media.labels import read_dataset


def test_cvat_reads_cuboid_and_skeleton(tmp_path):
    write_test_image(tmp_path / "a.jpg")
    (tmp_path / "a.xml").write_text("""<annotations><image name="a.jpg">
        <cuboid label="plate" xtl1="10" ytl1="20" xbl1="10" ybl1="30" xtr1="50" ytr1="20" xbr1="50"
          ybr1="30" xtl2="15" ytl2="15" xbl2="15" ybl2="25"
          xtr2="55" ytr2="15" xbr2="55" ybr2="25"/>
        <skeleton label="plate"><points points="100,50"/><points points="140,50"/>
          <points points="140,60"/><points points="0,0" outside="1"/></skeleton>
        </image></annotations>""")
    assert read_dataset(tmp_path)[0].boxes.tolist() == [[10, 15, 45, 15], [100, 50, 40, 10]]


def write_label_studio_tasks(directory, *regions):
    write_test_image(directory / "a.jpg")
    tasks = [
        {"id": task_id, "annotation_id": task_id, "image": "a.jpg", "label": [region]}
        for task_id, region in enumerate(regions, 1)
    ]
    (directory / "project.json").write_text(json.dumps(tasks))


def test_label_studio_merges_tasks_of_one_image(tmp_path):
    write_label_studio_tasks(
        tmp_path, *({"x": x, "y": 0, "width": 10, "height": 5} for x in (0, 50))
    )
    assert read_dataset(tmp_path)[0].boxes.tolist() == [[0, 0, 32, 12], [160, 0, 32, 12]]


@pytest.mark.parametrize("key", ["rle", "imageDataURL", "vertices"])
def test_label_studio_rejects_unsupported_region(tmp_path, key):
    write_label_studio_tasks(tmp_path, {key: []})
    with pytest.raises(LabelError, match="not read"):
        read_dataset(tmp_path)
