// The editor's canvas: rendering, zoom, and the pointer gestures that pan, draw, move and resize.

import { createSvgElement, getElement } from "dom.js";
import { addTrack, setKeyframe } from "edits.js";
import {
  clamp,
  computeBounds,
  computeCenter,
  computeDistance,
  convertToCorners,
  fitCorners,
  translateCorners,
} from "geometry.js";
import { selectTrack } from "navigation.js";
import { Scene, getBoxes } from "scene.js";
import { getAnnotation, getSelectedTrack, getView, state, updateState } from "state.js";
import { findBestFrame, getCorners, getNearestCorners } from "tracks.js";
import { computeMatrix, fitBox, fitImage, moveViewport, transformPoint } from "viewport.js";

// In screen pixels. Moving needs a longer drag than drawing, so that a click moves no mask.
const MIN_DRAW_DISTANCE = 3;
const MIN_MOVE_DISTANCE = 5;
const HANDLE_SIZE = matchMedia("(pointer: coarse)").matches ? 16 : 8;

const HANDLE_NAMES = ["nw", "n", "ne", "e", "se", "s", "sw", "w"]; // as in CSS resize cursors
const IMAGE_WARNINGS = {
  full: "",
  reduced: "Reduced resolution: this region is not embedded, and the original cannot be loaded.",
  missing: "This image is not embedded, and the original cannot be loaded.",
};

const canvas = getElement("canvas");
const scene = new Scene(() => getView() && renderCanvas());
const overlay = createSvgElement("g", {}); // in screen coordinates
canvas.append(scene.element, overlay);

function getSize() {
  const { width, height } = canvas.getBoundingClientRect();
  return [width, height];
}

const getViewport = () => state.viewport ?? fitImage(getView(), getSize());
const getMatrix = () => computeMatrix(getView(), getSize(), getViewport());

// Rendering

/** The boxes on the current frame. A selected track that has none shows a ghost to drag. */
function getCanvasBoxes() {
  const { frame, draft } = state;
  const boxes = getBoxes(getAnnotation().tracks, frame);
  if (draft) {
    const others = boxes.filter(box => box.id !== draft.trackId);
    return [
      ...others,
      { id: draft.trackId, isMasked: true, isExplicit: true, corners: draft.corners },
    ];
  }
  const track = getSelectedTrack();
  if (!track || getCorners(track, frame)) return boxes;
  return [...boxes, { id: track.id, isGhost: true, corners: getNearestCorners(track, frame) }];
}

export function renderCanvas() {
  const [view, size, viewport, boxes] = [getView(), getSize(), getViewport(), getCanvasBoxes()];
  const warning = IMAGE_WARNINGS[scene.render({ view, frame: state.frame, size, viewport, boxes })];
  const matrix = computeMatrix(view, size, viewport);
  overlay.replaceChildren(
    ...boxes
      .filter(box => box.id !== null)
      .flatMap(box => {
        const bounds = computeBounds(box.corners.map(point => transformPoint(matrix, point)));
        const position = { x: bounds[0], y: bounds[1] - HANDLE_SIZE - 2 };
        const label = createSvgElement("text", position, String(box.id));
        return box.id === state.selectedId ? [label, ...createHandles(bounds)] : [label];
      }),
  );
  canvas.dataset.tool = state.tool;
  canvas.classList.toggle("opaque", state.hasOpaqueMasks);
  Object.assign(getElement("image-warning"), { textContent: warning, hidden: !warning });
  getElement("zoom").textContent = `${Math.round(100 * viewport.scale)}%`;
}

/** The handles lie outside `bounds`, so that the inside of a small box can still be dragged. */
function createHandles([left, top, right, bottom]) {
  const getOffset = (name, [minName, maxName], min, max) => {
    if (name.includes(minName)) return min - HANDLE_SIZE;
    return name.includes(maxName) ? max : (min + max - HANDLE_SIZE) / 2;
  };
  const edgeLengths = { n: right - left, s: right - left, e: bottom - top, w: bottom - top };
  const names = HANDLE_NAMES.filter(name => (edgeLengths[name] ?? Infinity) > 2 * HANDLE_SIZE);
  return names.map(name =>
    createSvgElement("rect", {
      class: "handle",
      "data-handle": name,
      cursor: `${name}-resize`,
      x: getOffset(name, "we", left, right),
      y: getOffset(name, "ns", top, bottom),
      width: HANDLE_SIZE,
      height: HANDLE_SIZE,
    }),
  );
}

// Zoom

function moveCanvas(factor, from, to) {
  updateState({ viewport: moveViewport(getView(), getSize(), getViewport(), factor, from, to) });
}

export const zoomBy = factor =>
  moveCanvas(
    factor,
    getSize().map(length => length / 2),
  );
export const zoomToActualSize = () => zoomBy(1 / getViewport().scale);

/** Select `track`, and zoom in on it. */
export function zoomToTrack(track) {
  const corners = getNearestCorners(track, findBestFrame(track, getView()));
  selectTrack(track, { viewport: fitBox(getView(), getSize(), corners, 0.25, 3) });
}

// Gestures. A drag is { start, minDistance, move(point), finish() }, with points on the screen.

const pointers = new Map(); // the screen point of each pressed pointer, by ID
let drag = null;

function getScreenPoint({ clientX, clientY }) {
  const { left, top } = canvas.getBoundingClientRect();
  return [clientX - left, clientY - top];
}

const convertToImagePoint = point => transformPoint(getMatrix().inverse(), point);

/** Translate `corners`, keeping their center inside the image. */
function moveCorners(corners, dx, dy) {
  const { width, height } = getView();
  const [x, y] = computeCenter(corners);
  return translateCorners(corners, clamp(dx, -x, width - x), clamp(dy, -y, height - y));
}

export function nudgeSelectedTrack(dx, dy) {
  setKeyframe(moveCorners(getNearestCorners(getSelectedTrack(), state.frame), dx, dy));
}

function startPan(start) {
  let previous = start;
  const move = point => {
    moveCanvas(1, previous, point);
    previous = point;
  };
  return { start, minDistance: 0, move, finish() {} };
}

/** Draw a new track, or a keyframe of the track with `trackId`. A click clears the selection. */
function startDraw(start, trackId) {
  const { width, height } = getView();
  const anchor = convertToImagePoint(start);
  const move = point => {
    const [left, top, right, bottom] = computeBounds([anchor, convertToImagePoint(point)]);
    const minLength = Math.max(1 / getViewport().scale, 1); // a flat drag draws a visible box
    const snapRange = (min, max, limit) => {
      const padding = Math.max(minLength - (max - min), 0) / 2;
      return [min - padding, max + padding].map(value => clamp(Math.round(value), 0, limit));
    };
    const [[x0, x1], [y0, y1]] = [snapRange(left, right, width), snapRange(top, bottom, height)];
    const corners = convertToCorners([x0, y0, x1, y1]);
    updateState({ draft: x0 < x1 && y0 < y1 ? { trackId, corners } : null });
  };
  const finish = () => {
    if (state.draft) (trackId === null ? addTrack : setKeyframe)(state.draft.corners);
    else if (state.tool === "select") updateState({ selectedId: null });
  };
  return { start, minDistance: MIN_DRAW_DISTANCE, move, finish };
}

/** Move the selected track's box, or resize it by the handle with `handleName`. */
function startTransform(start, handleName) {
  const track = getSelectedTrack();
  const corners = getNearestCorners(track, state.frame);
  const anchor = convertToImagePoint(start);
  const resize = (dx, dy) => {
    const [left, top, right, bottom] = computeBounds(corners);
    return fitCorners(corners, [
      handleName.includes("w") ? Math.min(left + dx, right - 1) : left,
      handleName.includes("n") ? Math.min(top + dy, bottom - 1) : top,
      handleName.includes("e") ? Math.max(right + dx, left + 1) : right,
      handleName.includes("s") ? Math.max(bottom + dy, top + 1) : bottom,
    ]);
  };
  const move = point => {
    const [dx, dy] = convertToImagePoint(point).map((value, i) => Math.round(value - anchor[i]));
    const moved = handleName ? resize(dx, dy) : moveCorners(corners, dx, dy);
    updateState({ draft: { trackId: track.id, corners: moved } });
  };
  const finish = () => state.draft && setKeyframe(state.draft.corners);
  return { start, minDistance: handleName ? 1 : MIN_MOVE_DISTANCE, move, finish };
}

function startDrag(event, point) {
  const { id, handle } = event.target.dataset;
  if (event.button !== 0 || state.tool === "pan") return startPan(point);
  if (state.tool === "keyframe") return startDraw(point, state.selectedId);
  if (state.tool === "draw" || !(id || handle)) return startDraw(point, null);
  if (id) updateState({ selectedId: Number(id) });
  return startTransform(point, handle);
}

export const isDragging = () => drag !== null;

export function cancelDrag() {
  drag = null;
  updateState({ draft: null });
}

function pinch(previous, current, other) {
  const factor = computeDistance(current, other) / Math.max(computeDistance(previous, other), 1);
  moveCanvas(factor, computeCenter([previous, other]), computeCenter([current, other]));
}

canvas.addEventListener("pointerdown", event => {
  const point = getScreenPoint(event);
  canvas.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, point);
  if (pointers.size === 1) drag = startDrag(event, point);
  else cancelDrag();
});

canvas.addEventListener("pointermove", event => {
  const [previous, point] = [pointers.get(event.pointerId), getScreenPoint(event)];
  if (!previous || !getView()) return;
  pointers.set(event.pointerId, point);
  if (pointers.size === 2) {
    pinch(
      previous,
      point,
      [...pointers.values()].find(other => other !== point),
    );
  } else if (drag && computeDistance(drag.start, point) >= drag.minDistance) {
    drag.minDistance = 0;
    drag.move(point);
  }
});

canvas.addEventListener("pointerup", event => {
  const finished = drag;
  pointers.delete(event.pointerId);
  drag = null;
  finished?.finish();
});

canvas.addEventListener("pointercancel", event => {
  pointers.delete(event.pointerId);
  cancelDrag();
});

canvas.addEventListener(
  "wheel",
  event => {
    event.preventDefault();
    // A touchpad's pinch arrives as a wheel event with `ctrlKey` and a small delta.
    const deltaPixels = event.deltaY * (event.deltaMode ? 40 : event.ctrlKey ? 5 : 1);
    moveCanvas(2 ** clamp(-deltaPixels / 200, -1, 1), getScreenPoint(event));
  },
  { passive: false },
);

canvas.addEventListener("contextmenu", event => event.preventDefault());
new ResizeObserver(() => getView() && renderCanvas()).observe(getElement("stage"));
