// Quadrilaterals. `corners` is four [x, y] points and `bounds` is [left, top, right, bottom], both
// in pixels of the upright image.

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

export function computeBounds(points) {
  const xs = points.map(([x]) => x);
  const ys = points.map(([, y]) => y);
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}

export function convertToCorners([left, top, right, bottom]) {
  return [
    [left, top],
    [right, top],
    [right, bottom],
    [left, bottom],
  ];
}

export function computeCenter(corners) {
  const [left, top, right, bottom] = computeBounds(corners);
  return [(left + right) / 2, (top + bottom) / 2];
}

export const computeDistance = ([x0, y0], [x1, y1]) => Math.hypot(x1 - x0, y1 - y0);

/** The shorter side of the enclosing rectangle of least area: the unit of `--margin`. */
export function computePlateHeight(corners) {
  const rectangles = corners.map(([x0, y0], index) => {
    const [x1, y1] = corners[(index + 1) % 4];
    const angle = Math.atan2(y1 - y0, x1 - x0);
    const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
    const [left, top, right, bottom] = computeBounds(
      corners.map(([x, y]) => [x * cos + y * sin, y * cos - x * sin]),
    );
    return [right - left, bottom - top];
  });
  return Math.min(...findMinimum(rectangles, ([width, height]) => width * height));
}

export const translateCorners = (corners, dx, dy) => corners.map(([x, y]) => [x + dx, y + dy]);

/** Scale and translate `corners` so that they have the given bounds. */
export function fitCorners(corners, [left, top, right, bottom]) {
  const [x0, y0, x1, y1] = computeBounds(corners);
  return corners.map(([x, y]) => [
    left + ((x - x0) * (right - left)) / (x1 - x0),
    top + ((y - y0) * (bottom - top)) / (y1 - y0),
  ]);
}

/** Reorder `corners` cyclically, in either direction, to lie closest to those of `reference`. */
export function alignCorners(corners, reference) {
  const rotations = corners.map((_, start) => [
    ...corners.slice(start),
    ...corners.slice(0, start),
  ]);
  const orders = [...rotations, ...rotations.map(order => [...order].reverse())];
  return findMinimum(orders, order =>
    order.reduce((sum, point, index) => sum + computeDistance(point, reference[index]) ** 2, 0),
  );
}

/** Return `corners + weight * (end - start)`. */
export function addDisplacement(corners, start, end, weight) {
  return corners.map((point, index) =>
    point.map((value, axis) => value + weight * (end[index][axis] - start[index][axis])),
  );
}

/** Interpolate as `redact --from` does. A `fraction` outside [0, 1] extrapolates. */
export function interpolateCorners(start, end, fraction) {
  return addDisplacement(start, start, alignCorners(end, start), fraction);
}

/** The `box` and `corners` of a record's plate, or null if none of it is inside the image. */
export function createShape(corners, { width, height }) {
  const rounded = corners.map(point => point.map(value => Math.round(10 * value) / 10));
  const [x0, y0, x1, y1] = computeBounds(rounded);
  const [left, top] = [Math.max(Math.floor(x0), 0), Math.max(Math.floor(y0), 0)];
  const [right, bottom] = [Math.min(Math.ceil(x1), width), Math.min(Math.ceil(y1), height)];
  if (!(left < right && top < bottom)) return null;
  return { box: [left, top, right - left, bottom - top], corners: rounded };
}

/** The first of `items` for which `getCost` is lowest. */
export function findMinimum(items, getCost) {
  return items.reduce((best, item) => (getCost(item) < getCost(best) ? item : best));
}
