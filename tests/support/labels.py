"""Format the same boxes as each annotation tool exports them."""

import json
from urllib.parse import quote

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 130, 70
PLATES = {"a": [[10, 20, 51, 13], [70, 40, 30, 9]], "b é 1": [[100, 60, 30, 10]], "c": []}
OUT_OF_BOUNDS_PLATES = {**PLATES, "b é 1": [[100, 60, 45, 20], [140, 0, 20, 10]]}


def format_coco(plates, prefix="", size=(WIDTH, HEIGHT), **extra):
    images = [
        {"id": image_id, "file_name": f"{prefix}{name}.jpg", "width": size[0], "height": size[1]}
        for image_id, name in enumerate(plates)
    ]
    annotations = [
        {"image_id": image_id, "category_id": 1, "bbox": box, **extra}
        for image_id, boxes in enumerate(plates.values())
        for box in boxes
    ]
    categories = [{"id": 0, "name": "plates"}, {"id": 1, "name": "plate"}]
    document = {"images": images, "annotations": annotations, "categories": categories}
    return json.dumps(document, indent=1, ensure_ascii=False)


def format_yolo(name, boxes):
    return "".join(
        f"0 {(x + w / 2) / WIDTH:.6f} {(y + h / 2) / HEIGHT:.6f} {w / WIDTH:.6f} {h / HEIGHT:.6f}\n"
        for x, y, w, h in boxes
    )


def format_yolo_polygons(name, boxes):
    polygons = ([(x, y), (x + w, y), (x + w, y + h), (x, y + h)] for x, y, w, h in boxes)
    return "\n".join(
        "0 " + " ".join(f"{x / WIDTH} {y / HEIGHT}" for x, y in polygon) for polygon in polygons
    )


def format_voc(name, boxes, database="Unknown", origin=0, class_name="plate", difficult=0):
    objects = "".join(
        f"<object><name>{class_name}</name><difficult>{difficult}</difficult><bndbox>"
        f"<xmin>{x + origin}</xmin><ymin>{y + origin}.0</ymin>"
        f"<xmax>{x + w + origin}</xmax><ymax>{y + h + origin}</ymax></bndbox></object>\n"
        for x, y, w, h in boxes
    )
    return (
        f"<annotation>\n<filename>C:\\old\\{name}.jpg</filename>"
        f"<source><database>{database}</database></source>"
        f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>\n{objects}</annotation>"
    )


def format_roboflow_voc(name, boxes):
    return format_voc(name, boxes, "roboflow.ai", origin=1)


def format_openalpr(name, boxes):
    return "".join(f"{name}.jpg\t{x}\t{y}\t{w}\t{h}\tAB 123\n" for x, y, w, h in boxes)


def format_cvat(plates):
    images = "".join(
        f'<image id="0" name="{name}.jpg" width="{WIDTH}" height="{HEIGHT}">'
        + "".join(
            f'<box label="plate" xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"/>\n'
            for x, y, w, h in boxes
        )
        + "</image>"
        for name, boxes in plates.items()
    )
    return f"<annotations><version>1.1</version>{images}</annotations>"


def make_label_studio_region(x, y, w, h, **extra):
    percents = np.divide([x, y, w, h], [WIDTH, HEIGHT] * 2) * 100
    value = dict(zip(("x", "y", "width", "height"), percents.tolist(), strict=True))
    return value | {"rectanglelabels": ["plate"], **extra}


def make_upload_url(name):
    return quote(f"/data/upload/1/e97d4735-{name.replace(' ', '_')}.jpg")


def format_label_studio(plates):
    tasks = [
        {
            "data": {"image": make_upload_url(name)},
            "annotations": [
                {"result": [{"value": make_label_studio_region(*box)} for box in boxes]}
            ],
        }
        for name, boxes in plates.items()
    ]
    return json.dumps(tasks)


def format_label_studio_min(plates):
    tasks = [
        {
            "image": make_upload_url(name),
            "annotation_id": 7,
            "label": [make_label_studio_region(*box) for box in boxes],
        }
        for name, boxes in plates.items()
    ]
    return json.dumps(tasks)


def format_createml(name, boxes):
    center_boxes = [
        {"x": x + w / 2, "y": y + h / 2, "width": w, "height": h} for x, y, w, h in boxes
    ]
    annotations = [{"label": "plate", "coordinates": box} for box in center_boxes]
    return json.dumps([{"image": f"{name}.jpg", "verified": False, "annotations": annotations}])


def format_labelme(name, boxes, shapes=()):
    rectangles = [  # drawn from the bottom right
        {"label": "plate", "shape_type": "rectangle", "points": [[x + w, y + h], [x, y]]}
        for x, y, w, h in boxes
    ]
    size = {"imageWidth": WIDTH, "imageHeight": HEIGHT}
    return json.dumps({"shapes": [*rectangles, *shapes], "imagePath": f"{name}.jpg", **size})


def format_label_files(pattern, writer, plates):
    return {pattern.format(n): writer(n, boxes) for n, boxes in plates.items()}


def make_tool_exports(plates):
    """Return, for each tool, its image directory and a mapping of its other files to their text."""
    return {
        "coco": ("images", {"annotations.json": format_coco(plates, "images/")}),
        "cvat coco": (
            "images/default",
            {"annotations/instances_default.json": format_coco(plates)},
        ),
        "cvat yolo": (
            "obj_train_data",
            format_label_files("obj_train_data/{}.txt", format_yolo, plates)
            | {"obj.names": "plate\n", "train.txt": "data/obj_train_data/a.jpg\n"},
        ),
        "cvat ultralytics": (
            "images/train",
            format_label_files("labels/train/{}.txt", format_yolo, plates)
            | {"data.yaml": "names:\n  0: plate\n"},
        ),
        "cvat voc": (
            "JPEGImages",
            format_label_files("Annotations/{}.xml", format_voc, plates)
            | {"ImageSets/Main/default.txt": "a\nc\n", "labelmap.txt": "plate:1,2,3::\n"},
        ),
        "label studio coco": (
            "images",
            {"result.json": format_coco(plates, "..\\..\\media\\upload\\1\\", (None, None))},
        ),
        "label studio yolo": (
            "images",
            format_label_files("labels/{}.txt", format_yolo, plates)
            | {"classes.txt": "plate\n", "notes.json": '{"categories": []}'},
        ),
        "roboflow coco": ("train", {"train/_annotations.coco.json": format_coco(plates)}),
        "roboflow polygons": (
            "valid/images",
            format_label_files("valid/labels/{}.txt", format_yolo_polygons, plates)
            | {"data.yaml": "names: ['plate']\n", "README.roboflow.txt": "3 images\n"},
        ),
        "roboflow voc": ("test", format_label_files("test/{}.xml", format_roboflow_voc, plates)),
        "labelimg voc": (".", format_label_files("{}.xml", format_voc, plates) | {"c.xml": ""}),
        "labelimg yolo": (
            ".",
            format_label_files("{}.txt", format_yolo, plates) | {"classes.txt": "plate\n"},
        ),
        "openalpr": (".", format_label_files("{}.txt", format_openalpr, plates)),
        "cvat xml": ("images", {"annotations.xml": format_cvat(plates)}),
        "label studio json": ("uploads", {"project-1.json": format_label_studio(plates)}),
        "label studio json-min": ("uploads", {"project-1.json": format_label_studio_min(plates)}),
        "labelimg createml": (".", format_label_files("{}.json", format_createml, plates)),
        "labelme": (".", format_label_files("{}.json", format_labelme, plates)),
        "labelme voc": (
            "JPEGImages",
            format_label_files("Annotations/{}.xml", format_voc, plates)
            | {f"AnnotationsVisualization/{name}.jpg": "a preview" for name in plates},
        ),
    }


def write_dataset(root, image_directory, files, names=PLATES, **options):
    (root / image_directory).mkdir(parents=True, exist_ok=True)
    for name in names:
        Image.new("L", (WIDTH, HEIGHT)).save(root / image_directory / f"{name}.jpg")
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, **{"encoding": "utf-8", **options})
    return root


def get_boxes_by_stem(samples):
    return {sample.path.stem: sample.boxes.tolist() for sample in samples}
