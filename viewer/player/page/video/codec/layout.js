// The units that a frame is counted in. docs/tsvideo.md specifies the format.
export const CHUNK = 1024; // Gaussians
export const MAX_COUNT = 2 ** 24;

/** A decoded frame is planes of four floats for each Gaussian. SH coefficient k is COLOR + k. */
export const MEAN = 0;
export const TURN = 1; // x, y and z of the quaternion (1, x, y, z)
export const SIZE = 2; // the log scales, and then the opacity's logit
export const COLOR = 3;

// Decoders take turns at runs of chunks: short, since motion is local, but fewer to upload.
const STRIPE = 4;

/** A frame that is not as the format says. */
export class BadFrame extends Error {}

/** @param {number} degree */
export function planesOf(degree) {
  return COLOR + (degree + 1) ** 2;
}

/** @param {number} degree */
export function channelsOf(degree) {
  return 10 + 3 * (degree + 1) ** 2;
}

/**
 * Returns the chunks that one of several decoders is responsible for.
 * @param {number} count of Gaussians
 * @param {number} part
 * @param {number} parts
 */
export function chunksOf(count, part, parts) {
  const all = Array.from({ length: Math.ceil(count / CHUNK) }, (_, chunk) => chunk);
  return all.filter((chunk) => Math.floor(chunk / STRIPE) % parts === part);
}

/**
 * Returns the index of the highest set bit, or -1 for 0.
 * @param {number} bits
 */
export function top(bits) {
  return 31 - Math.clz32(bits);
}
