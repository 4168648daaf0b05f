// A video's frame slider, and a lane for each track that shows where it is masked.

import { createElement, createSvgElement, getElement, memoize, setChildren } from "dom.js";
import { getTrackLabel } from "edits.js";
import { seekFrame } from "navigation.js";
import { formatTime } from "report.js";
import { getMaskClass } from "scene.js";
import { getAnnotation, getSelectedTrack, getView, state, updateState } from "state.js";
import { extrapolateKeyframes, findNearestFrame } from "tracks.js";

const timeline = getElement("timeline");
const slider = getElement("frame");
const lanes = getElement("lanes");

const formatOffset = (view, frames) => `${(100 * frames) / Math.max(view.records.length - 1, 1)}%`;

const getLane = memoize((track, view) => {
  const keyframes = extrapolateKeyframes(view, track);
  const [first, last] = [keyframes[0].frame, keyframes.at(-1).frame];
  const range = createSvgElement(
    "rect",
    { x: formatOffset(view, first), width: formatOffset(view, last - first), y: 4, height: 10 },
    createSvgElement("title", {}, `frames ${first} to ${last}`),
  );
  // Detected keyframes are marked only where a run of consecutive frames starts or ends.
  const markers = track.keyframes
    .filter(
      ({ frame, plate }, index, all) =>
        plate.manual || all[index - 1]?.frame !== frame - 1 || all[index + 1]?.frame !== frame + 1,
    )
    .map(({ frame }) =>
      createSvgElement("circle", { cx: formatOffset(view, frame), cy: 9, r: 3.5 }),
    );
  const playhead = createSvgElement("line", { class: "playhead", y2: "100%" });
  const svg = createSvgElement("svg", {}, range, ...markers, playhead);
  const onclick = ({ clientX }) => {
    const { left, width } = svg.getBoundingClientRect();
    const clickedFrame = ((clientX - left) / width) * (view.records.length - 1);
    const frame = clientX < left ? state.frame : findNearestFrame(view, clickedFrame);
    updateState({ selectedId: track.id, frame, tool: "select" });
  };
  const className = `lane ${getMaskClass(track)}`;
  return createElement("div", { className, onclick }, getTrackLabel(track), svg);
});

/** Scroll the timeline only: `scrollIntoView` would also scroll a narrow page off the canvas. */
function scrollToLane(lane) {
  const { top, bottom } = lane.getBoundingClientRect();
  const minTop = getElement("transport").getBoundingClientRect().bottom;
  const maxBottom = timeline.getBoundingClientRect().bottom;
  timeline.scrollTop += Math.min(top - minTop, 0) + Math.max(bottom - maxBottom, 0);
}

export function renderTimeline() {
  const view = getView();
  timeline.hidden = !view.isVideo;
  if (!view.isVideo) return;
  Object.assign(slider, { max: view.records.length - 1, value: state.frame });
  getElement("time").textContent =
    `${formatTime(view, state.frame)}, frame ${state.frame}; ` +
    `${view.displayedFrames.length} of ${view.records.length} frames shown`;
  lanes.style.setProperty("--playhead", formatOffset(view, state.frame));
  setChildren(
    lanes,
    getAnnotation().tracks.map(track => getLane(track, view)),
  );
  const selectedLane = getSelectedTrack() && getLane(getSelectedTrack(), view);
  if (selectedLane && !selectedLane.classList.contains("selected")) scrollToLane(selectedLane);
  for (const lane of lanes.children) lane.classList.toggle("selected", lane === selectedLane);
}

slider.addEventListener("input", () =>
  seekFrame(findNearestFrame(getView(), slider.valueAsNumber)),
);
