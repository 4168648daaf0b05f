// The mapping between image pixels and screen pixels.
//
// A viewport is { center, scale }: the image point at the center of a `size` of [width, height]
// screen pixels, and the screen pixels per image row. Columns are scaled by the pixel aspect too.

import { clamp, computeBounds, computeCenter } from "geometry.js";

const MAX_SCALE = 16;

export function fitImage(view, [width, height]) {
  const scale = Math.min(width / (view.width * view.pixelAspect), height / view.height);
  return { center: [view.width / 2, view.height / 2], scale };
}

/** The viewport in which `corners` span `fraction` of the size, enlarged up to `maxScale`. */
export function fitBox(view, [width, height], corners, fraction, maxScale) {
  const [left, top, right, bottom] = computeBounds(corners);
  const scale = Math.min(width / ((right - left) * view.pixelAspect), height / (bottom - top));
  const viewport = { center: computeCenter(corners), scale: Math.min(fraction * scale, maxScale) };
  return constrainViewport(view, [width, height], viewport);
}

/** Limit the scale, and keep the image on the screen. */
function constrainViewport(view, size, { center, scale }) {
  const fitScale = fitImage(view, size).scale;
  scale = clamp(scale, Math.min(fitScale, 1), Math.max(fitScale, MAX_SCALE));
  const constrainAxis = (value, imageLength, visibleLength) => {
    const margin = Math.min(imageLength, visibleLength) / 2;
    return clamp(value, margin, imageLength - margin);
  };
  const x = constrainAxis(center[0], view.width, size[0] / (scale * view.pixelAspect));
  return { center: [x, constrainAxis(center[1], view.height, size[1] / scale)], scale };
}

/** The `DOMMatrix` from image to screen coordinates. */
export function computeMatrix(view, [width, height], { center: [x, y], scale }) {
  const scaleX = scale * view.pixelAspect;
  return new DOMMatrix([scaleX, 0, 0, scale, width / 2 - x * scaleX, height / 2 - y * scale]);
}

export function transformPoint({ a, d, e, f }, [x, y]) {
  return [a * x + e, d * y + f];
}

/** Zoom by `factor`, and pan so that what was at the screen point `from` is at `to`. */
export function moveViewport(view, size, viewport, factor, from, to = from) {
  const [x, y] = transformPoint(computeMatrix(view, size, viewport).inverse(), from);
  const { scale } = constrainViewport(view, size, { ...viewport, scale: viewport.scale * factor });
  const center = [
    x - (to[0] - size[0] / 2) / (scale * view.pixelAspect),
    y - (to[1] - size[1] / 2) / scale,
  ];
  return constrainViewport(view, size, { center, scale });
}
