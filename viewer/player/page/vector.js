/** @typedef {readonly number[]} Vector x, y and z */

/** @type {(a: Vector, b: Vector) => number} */
export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];

/** @type {(a: Vector) => number} */
export const length = (a) => Math.hypot(a[0], a[1], a[2]);

/** @type {(a: Vector, factor: number) => Vector} */
export const scaled = (a, factor) => [a[0] * factor, a[1] * factor, a[2] * factor];

/** @type {(a: Vector) => Vector} */
export const unit = (a) => scaled(a, 1 / length(a));

/** @type {(from: Vector, direction: Vector, distance: number) => Vector} */
export const along = (from, direction, distance) =>
  [0, 1, 2].map((axis) => from[axis] + direction[axis] * distance);

/** @type {(a: Vector, b: Vector) => Vector} */
export const minus = (a, b) => along(a, b, -1);

/** @type {(a: Vector, b: Vector) => Vector} */
export const cross = (a, b) => [
  a[1] * b[2] - a[2] * b[1],
  a[2] * b[0] - a[0] * b[2],
  a[0] * b[1] - a[1] * b[0],
];

/**
 * Turns `from` towards `to`, which is at right angles to it.
 * @type {(from: Vector, to: Vector, angle: number) => Vector}
 */
export const turned = (from, to, angle) =>
  along(scaled(from, Math.cos(angle)), to, Math.sin(angle));
