"""The page at `/`, in Chromium."""

import json
import os
import subprocess

import pytest
from support.api_server import PLATE_TEXT, SMALL_JPEG, TOKEN, run_fake_server
from support.browser import TIMEOUT_MILLISECONDS, launch_browser

DROP_FILE = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


@pytest.fixture(scope="module")
def page():
    with launch_browser() as browser:
        page = browser.new_page()
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        yield page


def run_curl_command(page, directory):
    command = page.locator("#curl").inner_text()
    environment = os.environ | {"GPU_LPD_TOKEN": TOKEN, "no_proxy": "127.0.0.1"}
    return json.loads(subprocess.check_output(command, shell=True, cwd=directory, env=environment))


def test_page_shows_plates_json_and_curl_for_dropped_image(page, real_client, car_jpeg, tmp_path):
    filename = "<b>Bob's car; $1, [ 2 ].jpg"
    (tmp_path / filename).write_bytes(car_jpeg)
    urls, errors = [], []
    page.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(real_client.url)
    page.evaluate(DROP_FILE, [filename, list(car_jpeg)])
    page.locator("#result").wait_for()

    record = json.loads(page.locator("#json").inner_text())
    assert record == run_curl_command(page, tmp_path)
    assert record["source"] == filename
    assert page.locator("#plates td").first.inner_text() == PLATE_TEXT
    points = page.locator("#preview polygon").evaluate("e => [...e.points].map(p => [p.x, p.y])")
    assert points == [pytest.approx(corner) for corner in record["plates"][0]["corners"]]
    assert all(url.startswith(real_client.url) for url in urls)
    assert errors == []

    page.evaluate(DROP_FILE, [filename, list(b"not an image")])
    assert page.locator("#status.error").inner_text().startswith(f"{filename}: ")
    assert not page.locator("#result").is_visible()


def test_page_asks_for_token_and_does_not_display_it(page, tmp_path):
    (tmp_path / "car.jpg").write_bytes(SMALL_JPEG)
    with run_fake_server(token=TOKEN) as client:
        page.goto(client.url)
        page.locator("#file").set_input_files(tmp_path / "car.jpg")
        page.locator("#token").fill(TOKEN)
        page.keyboard.press("Enter")
        page.locator("#result").wait_for()
        assert page.locator("#preview text").all_text_contents() == ["AB12", "(illegible)", "XY9"]
        assert TOKEN not in page.locator("body").inner_text()
        assert len(run_curl_command(page, tmp_path)["plates"]) == 3
