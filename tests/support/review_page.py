"""Driving the redaction review page as a user does, in the current working directory."""

import json
import shlex
from pathlib import Path

import cv2
import numpy as np
from support.commands import run_cli

from gpu_lpd.media.image_decoding import read_gray
from gpu_lpd.media.video.reader import read_frames

GRAY_IMAGE = np.full((240, 320, 3), 150, np.uint8)
REPORT_PATH = Path("review.html")


def run_redact(*options):
    return run_cli("redact", "in", "-o", "public", "--device", "cpu", "--workers", 1, *options)


def write_records(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def make_image_record(name, masked=(), unmasked=(), image=GRAY_IMAGE):
    """Write `image` to in/`name`, and return its record for two lists of (box, score)."""
    Path("in", name).write_bytes(cv2.imencode(".png", image)[1].tobytes())
    plates, uncovered = (
        [{"box": list(box), "score": score} for box, score in boxes] for boxes in (masked, unmasked)
    )
    return {"source": f"in/{name}", "plates": plates, "uncovered": uncovered}


def find_black_boxes(gray):
    """Return the sorted (x, y, width, height) of each black region."""
    _, _, statistics, _ = cv2.connectedComponentsWithStats((gray < 75).astype(np.uint8))
    return sorted(tuple(row[:4]) for row in statistics[1:].tolist())


def read_image_masks(name):
    return find_black_boxes(read_gray(Path("public", name)))


def read_video_masks(name):
    return [find_black_boxes(frame.to_gray()) for frame in read_frames(Path("public", name))]


class ReviewPage:
    """A Playwright `page` that shows `REPORT_PATH`. Points are in image pixels."""

    def __init__(self, page):
        self.page = page

    def generate(self, records, *options, margin=0):
        """Redact with `records` in place of detection, and open the report."""
        write_records("detected.jsonl", records)
        options += "--margin", margin, "--report", REPORT_PATH
        result = run_redact("--from", "detected.jsonl", *options)
        assert REPORT_PATH.exists(), result.stderr
        self.open()

    def open(self):
        self.page.goto(REPORT_PATH.absolute().as_uri())

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def click_button(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def get_text(self, selector):
        return self.page.locator(selector).text_content()

    def get_texts(self, selector):
        return self.page.locator(selector).all_text_contents()

    def count(self, selector):
        return self.page.locator(selector).count()

    def open_card(self, name):
        self.page.locator(".card", has_text=name).click()

    def seek(self, frame):
        self.page.locator("#frame").fill(str(frame))
        self.page.locator("#frame").blur()

    def convert_to_screen(self, x, y, selector="#canvas"):
        return self.page.locator(f"{selector} > g").first.evaluate(
            """(group, [x, y]) => {
                const point = new DOMPoint(x, y).matrixTransform(group.getScreenCTM());
                return [point.x, point.y];
            }""",
            [x, y],
        )

    def drag_on_screen(self, start, end, button="left"):
        self.page.mouse.move(*start)
        self.page.mouse.down(button=button)
        self.page.mouse.move(*end)
        self.page.mouse.up(button=button)

    def drag(self, start, end):
        self.drag_on_screen(self.convert_to_screen(*start), self.convert_to_screen(*end))

    def draw(self, box):
        x, y, width, height = box
        self.drag((x, y), (x + width, y + height))

    def drag_handle(self, name, dx, dy):
        handle = self.page.locator(f"[data-handle={name}]").bounding_box()
        start = np.array([handle["x"] + handle["width"] / 2, handle["y"] + handle["height"] / 2])
        offset = np.subtract(self.convert_to_screen(dx, dy), self.convert_to_screen(0, 0))
        self.drag_on_screen(start.tolist(), (start + offset).tolist())

    def capture_gray(self, x, y):
        """Return the gray level that the canvas displays at an image point."""
        left, top = self.convert_to_screen(x, y)
        png = self.page.screenshot(clip={"x": left, "y": top, "width": 1, "height": 1})
        return read_gray(png).item()

    def save(self):
        """Download the corrections to the current directory; return their path and the command."""
        with self.page.expect_download() as download:
            self.press("Control+s")
        path = Path(download.value.suggested_filename)
        download.value.save_as(path)
        command = self.get_text("#command")
        self.press("Escape")
        return path, command

    def load(self, path):
        """Load a corrections file, and return the page's message about it."""
        self.page.locator("#file-input").set_input_files(path)
        return self.page.locator("#message", has_text=Path(path).name).text_content()

    def apply(self):
        """Save, and run the displayed command in this process."""
        words = shlex.split(self.save()[1])
        assert words[:4] == ["cd", str(Path.cwd()), "&&", "gpu-lpd"]
        return run_cli(*words[4:])
