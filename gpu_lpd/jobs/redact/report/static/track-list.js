// The editor's side panel: a magnified crop and a mask checkbox for each track.

import { zoomToTrack } from "canvas.js";
import { createElement, createSvgElement, getElement, setChildren } from "dom.js";
import { getTrackLabel, joinWithSelected, toggleMask } from "edits.js";
import { formatTime } from "report.js";
import { Scene, getBoxes } from "scene.js";
import { getAnnotation, getSelectedTrack, getView } from "state.js";
import {
  canJoinTracks,
  findBestFrame,
  getFirstFrame,
  getLastFrame,
  getNearestCorners,
  getScore,
  isDrawn,
} from "tracks.js";
import { fitBox } from "viewport.js";

const CROP_SIZE = [200, 90];

const list = getElement("tracks");
let rows = new Map(); // by track, for the open view only

// A video may have hundreds of tracks, each on another frame, so a crop is rendered once visible.
const cropObserver = new IntersectionObserver(entries => {
  for (const { target } of entries.filter(entry => entry.isIntersecting)) {
    cropObserver.unobserve(target);
    target.dispatchEvent(new Event("reveal"));
  }
});

function createCrop(view, track) {
  const scene = new Scene();
  const svg = createSvgElement("svg", { viewBox: `0 0 ${CROP_SIZE.join(" ")}` }, scene.element);
  svg.addEventListener("reveal", () => {
    const frame = findBestFrame(track, view);
    const viewport = fitBox(view, CROP_SIZE, getNearestCorners(track, frame), 0.6, 4);
    scene.render({ view, frame, size: CROP_SIZE, viewport, boxes: getBoxes([track], frame) });
  });
  cropObserver.observe(svg);
  return svg;
}

function describeTrack(track, view) {
  const origin = isDrawn(track) ? "manual" : `score ${getScore(track).toFixed(2)}`;
  const times = () => [getFirstFrame(track), getLastFrame(track)].map(f => formatTime(view, f));
  return view.isVideo ? `${origin}, ${times().join(" to ")}` : origin;
}

function createRow(view, track) {
  const label = getTrackLabel(track);
  const crop = createCrop(view, track);
  const cropButton = createElement(
    "button",
    { className: "crop", ariaLabel: `Zoom to ${label}`, onclick: () => zoomToTrack(track) },
    crop,
  );
  const checkbox = createElement("input", {
    id: `mask-${track.id}`,
    type: "checkbox",
    autocomplete: "off",
    onchange: () => toggleMask(track),
  });
  const joinButton = createElement("button", { onclick: () => joinWithSelected(track) });
  const element = createElement(
    "li",
    {},
    cropButton,
    createElement("label", {}, checkbox, ` Mask ${label.toLowerCase()}`),
    createElement("span", { className: "note" }, describeTrack(track, view)),
    joinButton,
  );
  return { element, crop, checkbox, joinButton };
}

export function renderTrackList() {
  const [view, selectedTrack, focusedId] = [
    getView(),
    getSelectedTrack(),
    document.activeElement.id,
  ];
  const oldRows = rows;
  rows = new Map(getAnnotation().tracks.map(t => [t, oldRows.get(t) ?? createRow(view, t)]));
  for (const [track, { crop }] of oldRows) if (!rows.has(track)) cropObserver.unobserve(crop);
  setChildren(
    list,
    [...rows.values()].map(row => row.element),
  );
  for (const [track, { element, checkbox, joinButton }] of rows) {
    const isNewlySelected = track === selectedTrack && !element.classList.contains("selected");
    element.classList.toggle("selected", track === selectedTrack);
    checkbox.checked = track.isMasked;
    joinButton.hidden = !selectedTrack || !canJoinTracks(track, selectedTrack);
    if (!joinButton.hidden) joinButton.textContent = `Join with track ${selectedTrack.id}`;
    if (checkbox.id === focusedId) checkbox.focus();
    // On a narrow screen the panel does not scroll, and the page would scroll the canvas away.
    const panel = list.parentElement;
    if (isNewlySelected && panel.scrollHeight > panel.clientHeight) {
      element.scrollIntoView({ block: "nearest" });
    }
  }
}
