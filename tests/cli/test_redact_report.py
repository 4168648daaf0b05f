"""The review page in Chromium, from a user's gestures to the pixels of the new copies."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from support.browser import launch_browser, open_page
from support.commands import CLI_COMMAND, read_directory_tree, run_cli, write_test_image
from support.review_page import (
    GRAY_IMAGE,
    REPORT_PATH,
    ReviewPage,
    find_black_boxes,
    make_image_record,
    read_image_masks,
    read_video_masks,
    run_redact,
    write_records,
)
from support.videos import write_multi_stream_video, write_video

from gpu_lpd import read_pages, redact_folder
from gpu_lpd.jobs.redact.report import images
from gpu_lpd.media.video.reader import read_frames

BOX_A, BOX_B, BOX_C = (20, 20, 60, 20), (130, 110, 60, 20), (220, 180, 60, 20)
MARKUP_NAME = "<img src=x onerror=alert(1)>'\"&amp; <!--<script>ü.png"
FRAME_COUNT = 41  # at 25 frames per second, the page displays every fifth


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


@pytest.fixture(scope="module")
def review(browser):
    """One page for all tests. Its storage is keyed by path, so that they do not interact."""
    with open_page(browser, viewport={"width": 1280, "height": 800}) as page:
        yield ReviewPage(page)


def make_video_records(boxes_by_frame=None, key="plates", **video_options):
    """Write in/a.mp4, and return a record for each frame, with one track of (box, score)."""
    write_video("in/a.mp4", [GRAY_IMAGE] * FRAME_COUNT, **video_options)
    records = [{"source": "in/a.mp4", "frame": i, "plates": []} for i in range(FRAME_COUNT)]
    for frame, (box, score) in (boxes_by_frame or {}).items():
        records[frame][key] = [{"box": box, "score": score, "track": 1}]
    return records


def is_unload_guarded(review):
    return review.page.evaluate("!dispatchEvent(new Event('beforeunload', {cancelable: true}))")


def run_in_shell(command):
    """Run the page's command from another directory, and return its exit code."""
    script = f'gpu-lpd() {{ {shlex.join(CLI_COMMAND)} "$@"; }}; {command}'
    return subprocess.run(["bash", "-c", script], cwd="/", capture_output=True).returncode


# Corrections are not lost


def test_corrections_survive_reload_between_saves(review):
    review.generate(
        [make_image_record("a.png", unmasked=[(BOX_A, 0.1)]), make_image_record("b.png")]
    )
    review.open_card("a.png")
    review.page.get_by_label("Mask box 1").check()
    review.draw(BOX_B)
    review.press("r")
    first_path, _ = review.save()

    review.page.reload()
    assert review.get_text("#progress-text") == "1 of 2 reviewed, 1 corrected"
    review.open_card("b.png")
    review.draw(BOX_C)
    assert review.apply().exit_code == 0
    assert (read_image_masks("a.png"), read_image_masks("b.png")) == ([BOX_A, BOX_B], [BOX_C])
    assert review.save()[0] != first_path  # a browser would rename a download of the same name


def test_saved_file_loads_without_browser_storage(review):
    review.generate([make_image_record("a.png", [(BOX_A, 0.9)]), *make_video_records()])
    review.press("Enter")
    review.seek(10)
    review.draw(BOX_B)
    review.press("Enter", "ArrowDown", "m")
    path, _ = review.save()
    review.page.evaluate("localStorage.clear()")
    review.page.reload()
    assert review.get_text("#progress-text") == "0 of 2 reviewed, 0 corrected"

    assert review.load(path) == f"Loaded 2 files from {path}."
    assert review.get_text("#progress-text") == "1 of 2 reviewed, 2 corrected"
    saved_text = path.read_text()
    assert review.save()[0].read_text() == saved_text
    review.open_card("a.png")
    review.draw(BOX_C)
    assert "replaced your corrections to 1 file" in review.load(path)
    review.press("Control+z")
    assert review.apply().exit_code == 0
    assert read_image_masks("a.png") == [BOX_C]
    assert read_video_masks("a.mp4") == [[]] * 6 + [[BOX_B]] * 9 + [[]] * 26


def test_load_rejects_invalid_file_and_changes_nothing(review):
    record = make_image_record("a.png")
    review.generate([record])
    review.press("Enter")
    review.draw(BOX_A)
    invalid_records = {
        "no record for a file on this page": [record | {"source": "other.png"}],
        "line 2: expected an object": [record, []],
        "is 640×480, but in/a.png is 320×240": [record | {"width": 640, "height": 480}],
        "no area inside the image": [record | {"plates": [{"box": [400, 0, 9, 9]}]}],
        '"box" must be': [record | {"plates": [{"box": "1,2,3,4"}]}],
    }
    for index, (cause, records) in enumerate(invalid_records.items()):
        write_records(f"invalid-{index}.jsonl", records)
        assert cause in review.load(f"invalid-{index}.jsonl")
    review.apply()
    assert read_image_masks("a.png") == [BOX_A]


def test_corrections_from_0_2_0_load_in_command_and_page(review):
    review.generate(make_video_records())
    # The 0.2.0 page saved every frame, with a drawn track's boxes on the displayed frames only.
    size = {"width": 320, "height": 240}
    records = [
        {"source": "in/a.mp4", "frame": frame, "time": frame / 25, **size, "plates": []}
        for frame in range(FRAME_COUNT)
    ]
    for frame, x in ((5, 20), (10, 20), (20, 120), (25, 120)):
        corners = [[x, 100], [x + 60, 100], [x + 60, 120], [x, 120]]
        plate = {"box": [x, 100, 60, 20], "score": 1, "corners": corners, "track": 1}
        records[frame]["plates"] = [plate]
    write_records("corrected.jsonl", records)
    lefts = [20] * 5 + list(range(20, 121, 10)) + [120] * 5
    expected = [[]] * 5 + [[(x, 100, 60, 20)] for x in lefts] + [[]] * 15

    assert run_redact("--from", "corrected.jsonl", "--margin", 0, "--overwrite").exit_code == 0
    assert read_video_masks("a.mp4") == expected
    review.load("corrected.jsonl")
    assert review.apply().exit_code == 0
    assert read_video_masks("a.mp4") == expected


def test_mask_checkbox_is_saved_after_back_navigation(review):
    review.generate([make_image_record("a.png", unmasked=[(BOX_A, 0.1)])])
    review.press("Enter")
    review.page.get_by_label("Mask box 1").check()
    review.page.goto("about:blank")
    review.page.go_back()
    review.open_card("a.png")
    assert review.page.get_by_label("Mask box 1").is_checked()
    review.apply()
    assert read_image_masks("a.png") == [BOX_A]


def test_corrections_survive_refused_download(browser):
    permissions = ["clipboard-read", "clipboard-write"]
    with open_page(browser, accept_downloads=False, permissions=permissions) as page:
        review = ReviewPage(page)
        review.generate([make_image_record("a.png")])
        assert not is_unload_guarded(review)
        review.press("Enter")
        review.draw(BOX_A)
        with page.expect_download() as download:
            review.click_button("Save corrections")
        assert download.value.failure()
        assert "Saved" not in page.locator("body").inner_text()
        assert is_unload_guarded(review)

        page.reload()
        review.click_button("Save corrections")
        review.click_button("Copy corrections")
        page.get_by_text("Copied.").wait_for()
        Path(review.get_text("#saved-name")).write_text(
            page.evaluate("navigator.clipboard.readText()")
        )
        assert run_cli(*shlex.split(review.get_text("#command"))[4:]).exit_code == 0
    assert read_image_masks("a.png") == [BOX_A]


def test_page_warns_and_still_saves_when_storage_is_blocked(review):
    review = ReviewPage(review.page.context.new_page())
    review.page.add_init_script(
        "Object.defineProperty(window, 'localStorage', {get() { throw new DOMException(); }})"
    )
    review.generate([make_image_record("a.png")])
    review.press("Enter")
    review.draw(BOX_A)
    assert review.page.get_by_text("not storing your corrections").is_visible()
    review.apply()
    assert is_unload_guarded(review)
    review.page.close()
    assert read_image_masks("a.png") == [BOX_A]


def test_two_tabs_share_corrections(review):
    review.generate([make_image_record("a.png")])
    other_tab = ReviewPage(review.page.context.new_page())
    other_tab.open()
    other_tab.press("Enter")
    other_tab.draw(BOX_A)
    review.page.get_by_text("1 corrected").wait_for()
    review.press("Enter")
    review.draw(BOX_B)
    other_tab.page.get_by_label("Mask box 2").wait_for()
    other_tab.press("Control+z")  # must not revert the first tab's later edit
    other_tab.apply()
    other_tab.page.close()
    assert read_image_masks("a.png") == [BOX_A, BOX_B]


def test_double_click_on_card_changes_no_mask(review):
    whole_image = (0, 0, 320, 240)
    records = [make_image_record(f"{index}.png", [(whole_image, 0.9)]) for index in range(6)]
    review.generate(records)
    review.open_card("5.png")
    control = review.page.get_by_label("Mask box 1").bounding_box()
    review.press("Escape")
    over_checkbox = control["x"] + 5, control["y"] + 5
    assert review.page.evaluate(
        "p => !!document.elementFromPoint(...p).closest('.card')", over_checkbox
    )
    review.page.mouse.dblclick(*over_checkbox)
    assert review.get_text("#title") == "in/5.png"
    review.press("Escape")

    x, y = review.convert_to_screen(160, 200, ".card:nth-child(3) svg")
    review.page.mouse.click(x, y)
    review.page.mouse.down(click_count=2)
    review.page.mouse.move(x + 9, y + 9)  # the hand slips during the second click
    review.page.mouse.up(click_count=2)
    review.page.mouse.click(x, y)
    assert review.get_text("#progress-text") == "0 of 6 reviewed, 0 corrected"
    review.apply()
    assert [read_image_masks(f"{index}.png") for index in range(6)] == [[whole_image]] * 6


def test_all_views_agree_after_unmasking_and_undo(review):
    review.generate([make_image_record("a.png", [(BOX_A, 0.9)])])
    review.press("Enter")
    review.page.get_by_label("Mask box 1").uncheck()
    review.page.locator("#tracks .outline.unmasked").wait_for()
    assert review.count("#editor .outline.masked, #editor .margin") == 0
    review.click_button("Overview")
    assert review.count(".card .outline.masked, .card .margin") == 0
    assert review.get_text(".card .note") == "0 masked, 1 not masked, corrected"
    assert "With no mask (1)" in review.get_texts("#filter option")
    review.apply()
    assert read_image_masks("a.png") == []

    review.click_button("Undo")
    assert review.page.get_by_label("Mask box 1").is_checked()
    review.click_button("Overview")
    assert review.get_text(".card .note") == "1 masked"
    review.apply()
    assert read_image_masks("a.png") == [BOX_A]


# The command


def test_command_repeats_every_option(review):
    mask = np.zeros((24, 32), np.uint8)
    mask[:, 28:] = 255
    cv2.imwrite("it's $HOME.png", mask)
    noise = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
    record = make_image_record("a.png", [((230, 100, 60, 20), 0.9)], image=noise)
    exif = Image.Exif()
    exif[271] = "Camera maker"
    Image.fromarray(noise).save("in/a.png", exif=exif)
    options = "--always", "0,0,100,12", "--always", "0,200,9,9", "--never", "it's $HOME.png"
    review.generate([record], *options, "--style", "pixelate", "--keep-metadata", margin=0.25)
    first_copy = Path("public/a.png").read_bytes()
    Path("public/a.png").write_bytes(b"")
    assert run_in_shell(review.save()[1]) == 0
    assert Path("public/a.png").read_bytes() == first_copy


def test_command_names_iterated_paths_and_array_mask(review):
    names = ["-a b.png", os.fsdecode(b"\xff\r'.png"), MARKUP_NAME]
    write_records("detected.jsonl", [make_image_record(name) for name in names])
    make_image_record("not listed.png")
    mask = np.zeros((24, 32), bool)
    mask[:2, :10] = True
    paths = (f"in/{name}" for name in names)
    redact_folder(paths, "public", from_records="detected.jsonl", always=mask, report=REPORT_PATH)
    first_copies = read_directory_tree("public")
    for name in names:
        Path("public", name).write_bytes(b"")
    review.open()
    assert MARKUP_NAME in review.get_texts(".card .name")
    assert review.count("img") == 0
    assert run_in_shell(review.save()[1]) == 0
    assert read_directory_tree("public") == first_copies
    assert read_image_masks(MARKUP_NAME) == [(0, 0, 100, 20)]


def test_preview_and_copy_agree_on_always_and_never_areas(review):
    never_mask = np.zeros((24, 32), np.uint8)
    never_mask[:, 17:] = 255
    cv2.imwrite("never.png", never_mask)
    record = make_image_record("a.png", [(BOX_B, 0.9)]) | {"width": 320, "height": 240}
    record["plates"][0]["corners"] = [[130, 110], [190, 110], [190, 130], [130, 130]]
    review.generate([record], "--always", "20,20,60,20", "--never", "never.png")
    assert (review.count(".card .area.always"), review.count(".card .area.never")) == (1, 1)
    review.press("Enter")
    review.draw(BOX_C)
    review.press("p")
    points = {"always": (50, 30), "detected": (150, 120), "never": (180, 120), "drawn": (250, 190)}
    black_points = [name for name, point in points.items() if review.capture_gray(*point) < 75]
    assert black_points == ["always", "detected", "drawn"]
    review.apply()
    assert read_image_masks("a.png") == [BOX_A, (130, 110, 40, 20), BOX_C]


# Working through a batch


def test_keyboard_visits_files_by_doubt_and_tracks_progress(review):
    Path("in/broken.png").touch()
    review.generate(
        [
            make_image_record("a.png", [(BOX_A, 0.9)]),
            make_image_record("b.png", [(BOX_A, 0.9), (BOX_B, 0.3)]),
            make_image_record("c.png"),
            make_image_record("d.png", unmasked=[(BOX_A, 0.05)]),
            make_image_record("e.png", [(BOX_B, 0.9)], unmasked=[(BOX_A, 0.15)]),
        ]
    )
    assert review.page.get_by_text("Shows readable plates").is_visible()
    assert review.get_text("#errors li").startswith("in/broken.png: ")
    assert review.get_texts(".card .name") == ["e.png", "d.png", "c.png", "b.png", "a.png"]
    titles = []
    for key in ("Enter", "ArrowRight", "Enter", "ArrowLeft", "ArrowLeft", "Enter"):
        review.press(key)
        titles.append(review.get_text("#title"))
    assert titles == [f"in/{name}.png" for name in "edcdec"]
    assert review.get_text("#progress-text") == "2 of 5 reviewed, 0 corrected"

    review.press("Escape")
    assert review.count(".card .badge:visible") == 2
    review.page.get_by_label("Filter").select_option("unreviewed")
    assert review.get_texts(".card .name") == ["c.png", "b.png", "a.png"]
    review.page.get_by_label("File name").fill("B.")
    assert review.get_texts(".card .name") == ["b.png"]
    review.press("Enter", "Enter")
    assert review.get_text("#message") == "Every file that passes the filter is reviewed."
    failed = [record["source"] for record in review.apply().records if "error" in record]
    assert failed == ["in/broken.png"]


def test_overview_is_paginated(review):
    review.generate([make_image_record(f"{i:02}.png", image=GRAY_IMAGE[:8, :8]) for i in range(26)])
    assert review.count(".card") == 24
    review.press("ArrowRight")
    assert review.get_texts(".card .name") == ["24.png", "25.png"]
    review.open_card("24.png")
    review.press("ArrowLeft", "Escape")
    assert review.get_text("#page-number") == "Page 1 of 2"


def test_boxes_move_resize_delete_undo_and_redo(review):
    review.generate([make_image_record("a.png", [(BOX_A, 0.9), (BOX_B, 0.8), (BOX_C, 0.7)])])
    review.press("Enter")
    review.drag((50, 30), (60, 70))
    review.press("Shift+ArrowRight")
    review.page.mouse.click(*review.convert_to_screen(160, 120))
    review.drag_handle("se", 20, 10)
    review.drag_handle("w", -30, 5)
    review.press("ArrowDown", "Delete")
    review.apply()
    edited_boxes = [(31, 60, 60, 20), (100, 110, 110, 30)]
    assert read_image_masks("a.png") == edited_boxes

    review.press(*["Control+z"] * 5)
    assert review.get_text("#progress-text") == "0 of 1 reviewed, 0 corrected"
    review.press(*["Control+Shift+z"] * 4)
    review.click_button("Reset this file")
    review.press("Control+z", "n")
    review.draw((230, 190, 70, 30))  # starts inside another box
    review.page.reload()
    review.apply()
    assert read_image_masks("a.png") == [*edited_boxes, (220, 180, 80, 40)]


def make_striped_record(width, height, box):
    """An image whose `box` has 1 px wide stripes, which any downscaling averages to gray."""
    image = np.full((height, width, 3), 150, np.uint8)
    x, y, box_width, box_height = box
    image[y : y + box_height, x : x + box_width : 2] = 80
    image[y : y + box_height, x + 1 : x + box_width : 2] = 255
    cv2.imwrite("in/a.jpg", image)
    return {"source": "in/a.jpg", "plates": []}


def zoom_to_point(review, x, y):
    review.page.mouse.move(*review.convert_to_screen(x, y))
    for _ in range(8):
        review.page.mouse.wheel(0, -200)
    review.page.locator("#zoom", has_text="1600%").wait_for()
    review.page.wait_for_load_state("networkidle")


def measure_stripe_contrast(review, x, y):
    return review.capture_gray(x + 1.5, y) - review.capture_gray(x + 0.5, y)


def test_small_plate_in_24_megapixel_image_is_drawn_at_full_resolution(review):
    box = 4000, 3000, 40, 10
    review.generate([make_striped_record(6000, 4000, box)])
    Path("in/a.jpg").rename("a.jpg")  # the pixels must come from the page
    review.press("Enter")
    review.draw((1000, 1000, 40, 10))  # 6×2 pixels on the screen
    zoom_to_point(review, 4020, 3005)
    assert measure_stripe_contrast(review, 4020, 3005) > 100
    x, y = review.convert_to_screen(4020, 3005)
    review.drag_on_screen((x, y), (500, 400), button="right")
    assert review.convert_to_screen(4020, 3005) == pytest.approx([500, 400], abs=0.1)
    review.draw(box)
    Path("a.jpg").rename("in/a.jpg")
    review.apply()
    assert read_image_masks("a.jpg") == [(1000, 1000, 40, 10), box]


@pytest.mark.parametrize("max_embedded_bytes", [0, 100_000])
def test_original_file_supplies_pixels_beyond_size_limit(review, monkeypatch, max_embedded_bytes):
    monkeypatch.setattr(images, "MAX_EMBEDDED_BYTES", max_embedded_bytes)
    review.generate([make_striped_record(1600, 1200, (800, 600, 40, 10))])
    assert "0/0/512,512" not in REPORT_PATH.read_text()
    review.press("Enter")
    zoom_to_point(review, 820, 605)
    assert measure_stripe_contrast(review, 820, 605) > 100
    assert review.page.locator("#image-warning").is_hidden()


def test_touch_draws_and_pinches_at_phone_width(browser):
    with open_page(browser, viewport={"width": 360, "height": 780}, has_touch=True) as page:
        review = ReviewPage(page)
        review.generate([make_image_record("a.png")])
        page.locator(".card").tap()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        session = page.context.new_cdp_session(page)

        def swipe(starts, ends):
            for kind, points in (("touchStart", starts), ("touchMove", ends), ("touchEnd", [])):
                touches = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(points)]
                session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})

        x, y = review.convert_to_screen(160, 120)
        swipe([(x - 30, y), (x + 30, y)], [(x - 60, y), (x + 60, y)])
        page.locator("#zoom", has_text="225%").wait_for()
        swipe([review.convert_to_screen(130, 110)], [review.convert_to_screen(190, 130)])
        review.apply()
    assert read_image_masks("a.png") == [BOX_B]


def test_pages_and_video_streams_are_corrected_separately(review):
    page_image = Image.fromarray(GRAY_IMAGE)
    page_image.save("in/a.tif", save_all=True, append_images=[page_image])
    write_multi_stream_video("in/b.mkv", [[GRAY_IMAGE] * 2] * 2)
    review.generate(
        [{"source": "in/a.tif", "page": number, "plates": []} for number in (1, 2)]
        + [{"source": "in/b.mkv", "video_track": n, "frame": 0, "plates": []} for n in (1, 2)]
    )
    review.open_card("page 2")
    review.draw(BOX_A)
    review.press("ArrowRight", "ArrowRight")
    review.draw(BOX_B)
    assert review.apply().exit_code == 0
    assert [find_black_boxes(page) for page in read_pages("public/a.tif")] == [[], [BOX_A]]
    first_frames = [next(read_frames("public/b.mkv", video_track=n)) for n in (1, 2)]
    assert [find_black_boxes(frame.to_gray()) for frame in first_frames] == [[], [BOX_B]]


# Video


def test_track_continues_after_closing_editor_and_redrawing(review):
    review.generate(make_video_records(aspect=2))
    review.press("Enter")
    displayed = review.page.locator("#canvas image").bounding_box()
    assert displayed["width"] / displayed["height"] == pytest.approx(640 / 240)
    review.seek(10)
    review.draw((60, 100, 60, 20))
    review.click_button("Overview")
    review.open_card("a.mp4")
    review.page.get_by_role("button", name="Zoom to Track 1").click()
    review.press("0", "f", "f", "k")
    review.draw((200, 20, 30, 30))
    review.click_button("Draw keyframe")
    review.draw((160, 100, 60, 20))  # replaces the keyframe on frame 20
    assert review.get_texts(".lane title") == ["frames 6 to 24"]
    review.apply()
    # Up to the adjacent displayed frames, a mask contains the plate whether it stops or moves on.
    assert read_video_masks("a.mp4") == (
        [[]] * 6
        + [[(x, 100, 120 - x, 20)] for x in range(20, 60, 10)]
        + [[(x, 100, 60, 20)] for x in range(60, 161, 10)]
        + [[(160, 100, width, 20)] for width in range(70, 101, 10)]
        + [[]] * 16
    )


def test_two_drawn_plates_keep_separate_tracks(review):
    review.generate(make_video_records())
    review.press("Enter")
    review.draw((20, 20, 60, 20))
    review.draw((200, 180, 60, 20))
    review.seek(40)
    review.drag((230, 190), (150, 190))  # the selected track's ghost
    review.draw((180, 20, 60, 20))  # a third track, although track 2 is selected
    review.page.locator("#tracks li", has_text="Mask track 1").get_by_text("Join with").click()
    assert review.get_texts(".lane title") == ["frames 0 to 40"] * 2
    review.page.reload()
    review.apply()
    assert read_video_masks("a.mp4") == [
        sorted([(20 + 4 * frame, 20, 60, 20), (200 - 2 * frame, 180, 60, 20)])
        for frame in range(FRAME_COUNT)
    ]


def test_keyframes_of_detected_track_move_and_delete(review):
    detections = {frame: ((20 + 2 * frame, 100, 60, 20), 0.6) for frame in range(FRAME_COUNT)}
    detections[30] = (20, 20, 60, 20), 0.6  # an outlier
    review.generate(make_video_records(detections))
    review.press("Enter")
    review.seek(10)
    review.drag((70, 110), (70, 130))
    review.seek(30)
    review.click_button("Delete keyframe")
    review.page.reload()
    review.apply()
    assert read_video_masks("a.mp4") == [
        [(20 + 2 * frame, 100 + max(20 - 4 * abs(frame - 10), 0), 60, 20)]
        for frame in range(FRAME_COUNT)
    ]


def test_short_track_opens_on_frame_where_it_is_visible(review):
    review.generate(make_video_records({12: (BOX_A, 0.05), 13: (BOX_A, 0.1)}, key="uncovered"))
    assert review.count(".card .outline") == 1
    review.press("Enter")
    assert (review.count("#canvas .outline.unmasked"), review.count(".lane.unmasked")) == (1, 1)
    review.seek(30)
    review.page.get_by_role("button", name="Zoom to Track 1").click()
    assert review.get_text("#time").startswith("0:00.52, frame 13;")
    review.press("m")
    assert review.get_texts(".lane.masked title") == ["frames 12 to 13"]
    review.apply()
    assert read_video_masks("a.mp4") == [[]] * 12 + [[BOX_A]] * 2 + [[]] * 27


# Resuming


def test_resume_replaces_generated_report_only():
    write_test_image("in/a.jpg")
    Path("other.html").write_text("<p>Not a report")
    Path("released.html").write_text("<title>Review of covers (private)</title>")
    options = "--records", "plates.jsonl", "--resume", "--report"
    assert run_redact(*options, "other.html").is_usage_error("other.html exists")
    assert [run_redact(*options, "released.html").exit_code for _ in range(2)] == [0, 0]


def test_resumed_report_keeps_earlier_files_and_corrections(review):
    options = "--records", "plates.jsonl", "--resume", "--report", REPORT_PATH
    write_test_image("in/a.jpg")
    assert run_redact(*options).exit_code == 0
    review.open()
    review.press("Enter", "Enter")
    write_test_image("in/b.jpg", boxes=())
    assert run_redact(*options).exit_code == 0
    review.open()
    assert review.get_text("#progress-text") == "1 of 2 reviewed, 0 corrected"
    first_copies = read_directory_tree("public")
    records = [json.loads(line) for line in Path("plates.jsonl").read_text().splitlines()]
    assert review.apply().records == records
    assert read_directory_tree("public") == first_copies
