// Annotations in `localStorage`, which is written synchronously and so survives a crash.
//
// Each view has its own key, so that two tabs do not overwrite each other's work. A value holds
// only the differences from the detected tracks: a long video's keyframes exceed the 5 MB quota.

import { sortKeyframes } from "tracks.js";

export const getStorageKey = view => `gpu-lpd-review-1:${view.storageKey}`;

function getDetectedKeyframes(view, trackId) {
  return view.detectedTracks.find(track => track.id === trackId)?.keyframes ?? [];
}

function encodeTrack(view, { id, isMasked, keyframes }) {
  const detected = getDetectedKeyframes(view, id);
  if (keyframes === detected) return { id, isMasked };
  const plates = new Map(detected.map(key => [key.frame, key.plate]));
  const isUnchanged = ({ frame, plate }) =>
    plate === plates.get(frame) || JSON.stringify(plate) === JSON.stringify(plates.get(frame));
  const frames = new Set(keyframes.map(key => key.frame));
  return {
    id,
    isMasked,
    changedKeyframes: keyframes.filter(key => !isUnchanged(key)),
    deletedFrames: [...plates.keys()].filter(frame => !frames.has(frame)),
  };
}

function decodeTrack(view, { id, isMasked, changedKeyframes, deletedFrames }) {
  const detected = getDetectedKeyframes(view, id);
  if (!changedKeyframes) return { id, isMasked, keyframes: detected };
  const replacedFrames = new Set([...deletedFrames, ...changedKeyframes.map(key => key.frame)]);
  const retained = detected.filter(key => !replacedFrames.has(key.frame));
  return { id, isMasked, keyframes: sortKeyframes([...retained, ...changedKeyframes]) };
}

/** Return the stored annotation or the job's own. Throws if the browser blocks storage. */
export function readAnnotation(view) {
  const { isReviewed = false, tracks } =
    JSON.parse(localStorage.getItem(getStorageKey(view))) ?? {};
  return { isReviewed, tracks: tracks?.map(t => decodeTrack(view, t)) ?? view.detectedTracks };
}

/** Store an annotation. Throws if the browser blocks storage or the quota is exceeded. */
export function writeAnnotation(view, { isReviewed, tracks }) {
  const encoded =
    tracks === view.detectedTracks ? undefined : tracks.map(t => encodeTrack(view, t));
  if (!isReviewed && !encoded) localStorage.removeItem(getStorageKey(view));
  else localStorage.setItem(getStorageKey(view), JSON.stringify({ isReviewed, tracks: encoded }));
}
