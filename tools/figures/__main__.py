"""Render the manual's figures into docs/pictures.

    python tools/figures

Requires the `report` extra and the Roboto fonts. All annotations are real model output.
"""

from pathlib import Path

import chart
import cv2
import method
import numpy as np
from street import render_street

from gpu_lpd import Detector, PlateReader, cover, draw, load_model

DOCS = Path(__file__).parents[2] / "docs"


def main() -> None:
    image, model, directory = render_street(), load_model("default"), DOCS / "pictures"
    plates = PlateReader().annotate(image, Detector(model).detect(image))
    annotated, redacted = draw(image, plates), cover(image, plates, style="pixelate")
    cv2.imwrite(str(directory / "found.png"), annotated, [cv2.IMWRITE_PNG_COMPRESSION, 9])
    strip = np.ascontiguousarray(redacted[230:430])
    cv2.imwrite(str(directory / "hidden.png"), strip, [cv2.IMWRITE_PNG_COMPRESSION, 9])
    for name, figure in method.draw_method_figures(image, model):
        figure.savefig(directory / f"{name}.png", dpi=90)
    chart.draw_accuracy_chart(DOCS / "performance.md").savefig(directory / "peers.png", dpi=110)


if __name__ == "__main__":
    main()
