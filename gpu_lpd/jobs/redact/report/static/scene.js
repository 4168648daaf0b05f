// SVG rendering of one frame with its areas and boxes. The overview's cards, the editor's canvas
// and the track list all use it, so they cannot disagree.

import { createSvgElement, getElement, setChildren } from "dom.js";
import { computePlateHeight } from "geometry.js";
import { findImageId, getImageUrl, report } from "report.js";
import { getCorners, isExplicit } from "tracks.js";
import { computeMatrix, transformPoint } from "viewport.js";

report.areas.forEach(({ maskUrl }, index) => {
  if (!maskUrl) return;
  const attributes = { id: `area-${index}`, maskContentUnits: "objectBoundingBox" };
  const image = createImage(maskUrl, [0, 0, 1, 1]);
  getElement("definitions").append(createSvgElement("mask", attributes, image));
});

export const getMaskClass = ({ isMasked }) => (isMasked ? "masked" : "unmasked");

/** The boxes { id, isMasked, isExplicit, corners } that `tracks` have on `frame`. */
export function getBoxes(tracks, frame) {
  return tracks.flatMap(track => {
    const { id, isMasked } = track;
    const corners = getCorners(track, frame);
    return corners ? [{ id, isMasked, isExplicit: isExplicit(track, frame), corners }] : [];
  });
}

export class Scene {
  #imageLayer = createSvgElement("g", {});
  #shapeLayer = createSvgElement("g", {});
  #imagesById = new Map();
  #originalImage = null;
  #onImageError;
  element = createSvgElement("g", {}, this.#imageLayer, this.#shapeLayer);

  /** `onImageError` is called when an original file fails to load. */
  constructor(onImageError = () => {}) {
    this.#onImageError = onImageError;
  }

  /**
   * Render `boxes` on a frame, and return the image quality: "full", "reduced" or "missing".
   *
   * `size` and `viewport` are as in viewport.js. `baseImage` is "preview" or "thumbnail".
   */
  render({ view, frame, size, viewport, boxes, baseImage = "preview" }) {
    const matrix = computeMatrix(view, size, viewport);
    this.element.setAttribute("transform", matrix);
    setChildren(this.#shapeLayer, [...createAreas(view), ...createBoxes(view, boxes)]);

    const baseId = findImageId(view, frame, baseImage);
    const needsTiles =
      baseImage === "preview" && view.previewScale < Math.min(viewport.scale * devicePixelRatio, 1);
    const tiles = needsTiles ? listVisibleTiles(view, frame, size, matrix) : [];
    const base = { id: baseId, box: [0, 0, view.width, view.height] };
    const embedded = [base, ...tiles].filter(({ id }) => id);
    const images = embedded.map(
      ({ id, box }) => this.#imagesById.get(id) ?? createImage(getImageUrl(id), box),
    );
    this.#imagesById = new Map(embedded.map(({ id }, index) => [id, images[index]]));

    const isComplete = embedded.length === tiles.length + 1;
    const original = isComplete ? null : this.#getOriginalImage(view);
    setChildren(this.#imageLayer, original ? [...images, original] : images);
    return isComplete || original ? "full" : baseId ? "reduced" : "missing";
  }

  /** An element that displays the view's original file, or null if the browser cannot load it. */
  #getOriginalImage(view) {
    if (!view.originalUrl || location.protocol !== "file:") return null;
    if (this.#originalImage?.getAttribute("href") !== view.originalUrl) {
      const image = createImage(view.originalUrl, [0, 0, view.width, view.height]);
      image.addEventListener("error", () => {
        image.dataset.error = "";
        image.remove();
        this.#onImageError();
      });
      this.#originalImage = image;
    }
    return "error" in this.#originalImage.dataset ? null : this.#originalImage;
  }
}

function listVisibleTiles(view, frame, size, matrix) {
  const { tileSize } = report;
  const [left, top] = transformPoint(matrix.inverse(), [0, 0]);
  const [right, bottom] = transformPoint(matrix.inverse(), size);
  const alignToGrid = value => Math.max(Math.floor(value / tileSize), 0) * tileSize;
  const tiles = [];
  for (let y = alignToGrid(top); y < Math.min(bottom, view.height); y += tileSize) {
    for (let x = alignToGrid(left); x < Math.min(right, view.width); x += tileSize) {
      const box = [x, y, Math.min(tileSize, view.width - x), Math.min(tileSize, view.height - y)];
      tiles.push({ id: findImageId(view, frame, `${x},${y}`), box });
    }
  }
  return tiles;
}

function createImage(href, [x, y, width, height]) {
  return createSvgElement("image", { href, x, y, width, height, preserveAspectRatio: "none" });
}

function createAreas(view) {
  return report.areas.map(({ kind, box }, index) => {
    const [x, y, width, height] = box ?? [0, 0, view.width, view.height];
    const mask = box ? "none" : `url(#area-${index})`;
    return createSvgElement("rect", { class: `area ${kind}`, x, y, width, height, mask });
  });
}

/** A reference to an SVG mask that cuts the `--never` areas out of a shape in `view`. */
function getNeverMask(view) {
  if (!report.areas.some(area => area.kind === "never")) return "none";
  const { width, height } = view;
  const id = `never-${width}x${height}`;
  if (!getElement(id)) {
    const background = createSvgElement("rect", { width, height, fill: "#fff" });
    const cutouts = createAreas(view).filter(area => area.matches(".never"));
    const attributes = { id, maskUnits: "userSpaceOnUse", x: 0, y: 0, width, height };
    getElement("definitions").append(createSvgElement("mask", attributes, background, ...cutouts));
  }
  return `url(#${id})`;
}

/** The margins, then the outlines from the largest to the smallest, so that each can be clicked. */
function createBoxes(view, boxes) {
  const sized = boxes
    .map(box => ({
      ...box,
      points: box.corners.join(" "),
      height: computePlateHeight(box.corners),
    }))
    .sort((a, b) => b.height - a.height);
  const margins = sized
    .filter(box => box.isMasked)
    .map(box =>
      createSvgElement("polygon", {
        class: "margin",
        points: box.points,
        "stroke-width": 2 * report.margin * box.height,
        mask: box.isExplicit ? "none" : getNeverMask(view),
      }),
    );
  const outlines = sized.map(box => {
    const className = `outline ${box.isGhost ? "ghost" : getMaskClass(box)}`;
    return createSvgElement("polygon", { class: className, points: box.points, "data-id": box.id });
  });
  return [...margins, ...outlines];
}
