// Edits to the view that is open in the editor. Each is one undoable step.

import { commitAnnotations, getAnnotation, getSelectedTrack, getView, state } from "state.js";
import * as tracks from "tracks.js";

export const getTrackNoun = () => (getView()?.isVideo ? "track" : "box");
export const getTrackLabel = ({ id }) => `${getView().isVideo ? "Track" : "Box"} ${id}`;

function commitAnnotation(fields, changes) {
  commitAnnotations(new Map([[state.viewIndex, { ...getAnnotation(), ...fields }]]), changes);
}

/** Replace the tracks in `removed` with `added`, which is dropped if it has no keyframes. */
function replaceTracks(removed, added, changes) {
  const retained = getAnnotation().tracks.filter(track => !removed.includes(track));
  const updated = added?.keyframes.length ? [...retained, added] : retained;
  commitAnnotation({ tracks: updated.sort((a, b) => a.id - b.id) }, { tool: "select", ...changes });
}

export function setReviewed(isReviewed, changes) {
  commitAnnotation({ isReviewed }, changes);
}

export function resetView() {
  const message = "Corrections discarded. Undo restores them.";
  commitAnnotation({ tracks: getView().detectedTracks }, { selectedId: null, message });
}

export function toggleMask(track) {
  const message = track.isMasked
    ? `${getTrackLabel(track)} is no longer masked. Undo masks it.`
    : "";
  replaceTracks(
    [track],
    { ...track, isMasked: !track.isMasked },
    { selectedId: track.id, message },
  );
}

export function addTrack(corners) {
  const existing = [...getAnnotation().tracks, ...getView().detectedTracks];
  const id = existing.reduce((max, track) => Math.max(max, track.id), 0) + 1;
  const empty = { id, isMasked: true, keyframes: [] };
  replaceTracks([], tracks.setKeyframe(getView(), empty, state.frame, corners), { selectedId: id });
}

/** Place the selected track on the current frame. Placing a box implies that it is to be masked. */
export function setKeyframe(corners) {
  const track = getSelectedTrack();
  const updated = tracks.setKeyframe(getView(), track, state.frame, corners);
  replaceTracks([track], { ...updated, isMasked: true });
}

export function deleteKeyframe() {
  const track = getSelectedTrack();
  replaceTracks([track], tracks.deleteKeyframe(getView(), track, state.frame));
}

export function deleteTrack() {
  const track = getSelectedTrack();
  const message = `${getTrackLabel(track)} deleted. Undo restores it.`;
  replaceTracks([track], null, { selectedId: null, message });
}

export function joinWithSelected(track) {
  const selected = getSelectedTrack();
  const joined = tracks.joinTracks(selected, track);
  replaceTracks([selected, track], joined, { selectedId: joined.id });
}
