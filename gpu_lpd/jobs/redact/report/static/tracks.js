// Tracks and the operations on them. All are immutable: an operation returns a new track.
//
// A track is { id, isMasked, keyframes }. Its keyframes are { frame, plate } in ascending order of
// frame, where `plate` is as in a record. Once a person has placed it, it is `manual`, and also
// `explicit`, which overrides `--never`. Frames between two keyframes are interpolated. A detected
// track has a keyframe on every frame, and a box in an image is a track with one, on frame 0.

import { memoize } from "dom.js";
import {
  addDisplacement,
  alignCorners,
  computeBounds,
  convertToCorners,
  createShape,
  findMinimum,
  interpolateCorners,
} from "geometry.js";

export const getFirstFrame = track => track.keyframes[0].frame;
export const getLastFrame = track => track.keyframes.at(-1).frame;
export const hasKeyframe = (track, frame) => track.keyframes.some(key => key.frame === frame);
export const isDrawn = track => track.keyframes.every(key => key.plate.manual);
export const getScore = track => findMinimum(track.keyframes, key => -key.plate.score).plate.score;

/** The corners on `frame`, or null if it is outside the range of the keyframes. */
export function getCorners({ keyframes }, frame) {
  if (frame < keyframes[0].frame || frame > keyframes.at(-1).frame) return null;
  const nextIndex = keyframes.findIndex(key => key.frame >= frame);
  if (keyframes[nextIndex].frame === frame) return keyframes[nextIndex].plate.corners;
  return interpolateKeyframes(keyframes[nextIndex - 1], keyframes[nextIndex], frame);
}

/** Whether the box on `frame`, which is within the range of the keyframes, overrides `--never`. */
export function isExplicit({ keyframes }, frame) {
  const enclosing = [
    keyframes.findLast(k => k.frame <= frame),
    keyframes.find(k => k.frame >= frame),
  ];
  return enclosing.some(({ plate }) => plate.explicit || plate.score >= 1);
}

function interpolateKeyframes(start, end, frame) {
  const fraction = (frame - start.frame) / (end.frame - start.frame);
  return interpolateCorners(start.plate.corners, end.plate.corners, fraction);
}

/** The corners on `frame`, or on the nearest frame that is within the range of the keyframes. */
export function getNearestCorners(track, frame) {
  return getCorners(track, Math.min(Math.max(frame, getFirstFrame(track)), getLastFrame(track)));
}

/** The displayed frame on which the track scores highest, or else the one nearest to the track. */
export const findBestFrame = memoize((track, view) => {
  const displayedFrames = new Set(view.displayedFrames);
  const visible = track.keyframes.filter(key => displayedFrames.has(key.frame));
  if (visible.length) return findMinimum(visible, key => -key.plate.score).frame;
  return findNearestFrame(view, (getFirstFrame(track) + getLastFrame(track)) / 2);
});

export function findNearestFrame(view, frame) {
  return findMinimum(view.displayedFrames, displayed => Math.abs(displayed - frame));
}

/** The displayed frames before and after `frame`. Past either end, the index outside the video. */
export function getAdjacentFrames({ displayedFrames, records }, frame) {
  return [
    displayedFrames.findLast(displayed => displayed < frame) ?? -1,
    displayedFrames.find(displayed => displayed > frame) ?? records.length,
  ];
}

/**
 * Add the keyframe on `frame`, or move it, to `corners`.
 *
 * The adjacent frames that the page does not display move with it, by a weight that falls to 0 at
 * the next displayed frame on each side. This keeps the detected motion between them.
 */
export function setKeyframe(view, track, frame, corners) {
  const shape = createShape(corners, view);
  if (!shape) return track;
  const oldCorners = track.keyframes.length ? getNearestCorners(track, frame) : corners;
  const [previous, next] = getAdjacentFrames(view, frame);
  const isMove = hasKeyframe(track, frame);
  const keyframes = track.keyframes.flatMap(key => {
    if (key.frame === frame) return [];
    if (!isMove || key.frame <= previous || key.frame >= next) return [key];
    const boundary = key.frame < frame ? previous : next;
    const moved = addDisplacement(
      alignCorners(key.plate.corners, oldCorners),
      oldCorners,
      alignCorners(corners, oldCorners),
      (key.frame - boundary) / (frame - boundary),
    );
    return [
      { frame: key.frame, plate: { ...key.plate, ...createShape(moved, view), explicit: true } },
    ];
  });
  const oldPlate = track.keyframes.find(key => key.frame === frame)?.plate;
  keyframes.push({
    frame,
    plate: { score: 1, ...oldPlate, ...shape, manual: true, explicit: true },
  });
  return { ...track, keyframes: sortKeyframes(keyframes) };
}

/** Delete the keyframe on `frame`, and those up to the adjacent displayed frames. */
export function deleteKeyframe(view, track, frame) {
  const [previous, next] = getAdjacentFrames(view, frame);
  const keyframes = track.keyframes
    .filter(key => key.frame <= previous || key.frame >= next)
    .map(key => {
      const isBoundary = key.frame === previous || key.frame === next;
      return isBoundary ? { ...key, plate: { ...key.plate, manual: true } } : key;
    });
  return { ...track, keyframes };
}

export function canJoinTracks(first, second) {
  return getLastFrame(first) < getFirstFrame(second) || getLastFrame(second) < getFirstFrame(first);
}

export function joinTracks(first, second) {
  return {
    id: Math.min(first.id, second.id),
    isMasked: first.isMasked || second.isMasked,
    keyframes: sortKeyframes([...first.keyframes, ...second.keyframes]),
  };
}

export const sortKeyframes = keyframes => keyframes.sort((a, b) => a.frame - b.frame);

/**
 * The keyframes to save: the track's own, and an extrapolated one beyond each manually placed end.
 *
 * Nobody has seen the frames between such an end and the next displayed frame, so they are masked
 * too, by a box that contains the plate whether it stops or keeps its velocity.
 */
export function extrapolateKeyframes(view, { keyframes }) {
  const extrapolate = (end, neighbor, frame) => {
    if (!end.plate.manual || frame === end.frame) return [];
    const predicted = neighbor ? interpolateKeyframes(end, neighbor, frame) : [];
    const bounds = computeBounds([...end.plate.corners, ...predicted]);
    const shape = createShape(convertToCorners(bounds), view);
    return [
      { frame, plate: { ...shape, score: 0, extrapolated: true, explicit: end.plate.explicit } },
    ];
  };
  const [first, last] = [keyframes[0], keyframes.at(-1)];
  return [
    ...extrapolate(first, keyframes[1], getAdjacentFrames(view, first.frame)[0] + 1),
    ...keyframes,
    ...extrapolate(last, keyframes.at(-2), getAdjacentFrames(view, last.frame)[1] - 1),
  ];
}
