"""Small labeled datasets of rendered images."""

import json

import cv2
import numpy as np
from support.scenes import render_scene

WIDTH, HEIGHT = 280, 180


def write_coco_dataset(directory, count, *, seed=0, with_plates=True, names=None):
    """Write a COCO dataset of `count` images, each with one plate 100 to 130 px wide."""
    rng = np.random.default_rng(seed)
    directory.mkdir(parents=True)
    images, annotations = [], []
    for index, name in enumerate(names or [f"{index:02}.jpg" for index in range(count)]):
        x, y, width = rng.integers((20, 50, 100), (130, 120, 130)).tolist()
        boxes = [(x, y, width, width // 3)] if with_plates else []
        image = render_scene(WIDTH, HEIGHT, boxes, seed=1000 * seed + index)
        (directory / name).write_bytes(cv2.imencode(".jpg", image)[1].tobytes())
        images.append({"id": index, "file_name": name, "width": WIDTH, "height": HEIGHT})
        annotations += [{"image_id": index, "category_id": 1, "bbox": box} for box in boxes]
    document = {"images": images, "annotations": annotations}
    (directory / "annotations.json").write_text(json.dumps(document))
    return directory
