// From the transform's `values` to floats, four a row. A product of two floats is exact in a
// double, so storing it is the one rounding that the format asks for.
import { values as inverted } from "./transform.js";

const values = inverted; // an import is looked up at each use, and a constant is not
const { fround, imul } = Math;
const DOUBLINGS = Float64Array.from({ length: 61 }, (_, octave) => 2 ** octave);
const MOST_OPACITY = 0.875;

/**
 * @param {Float32Array} out
 * @param {Float32Array} positions also receives them, three a row
 * @param {Int32Array} voxels
 * @param {import("./payload.js").Grid} grid
 */
export function writeMeans(out, positions, voxels, { knee, centre, move }) {
  const shift = knee - 1;
  for (let axis = 0; axis < 3; axis++) {
    const middle = centre[axis];
    for (let from = axis, to = axis; to < out.length; from += 3, to += 4) {
      const place = (((voxels[from] - 2 ** 20) << 6) + values[from]) | 0;
      const size = Math.abs(place);
      const octave = Math.max((size >>> shift) - 1, 0);
      const digits = (size - (octave << shift)) | 0;
      const away = (place < 0 ? 0 - digits : digits) * move * DOUBLINGS[Math.min(octave, 60)];
      out[to] = middle + away;
      positions[from] = middle + away;
    }
  }
}

/** @type {(out: Float32Array, step: number) => void} */
export function writeTurns(out, step) {
  for (let from = 0, to = 0; to < out.length; from += 3, to += 4) {
    out[to] = fround(values[from]) * step;
    out[to + 1] = fround(values[from + 1]) * step;
    out[to + 2] = fround(values[from + 2]) * step;
  }
}

/** @type {(out: Float32Array, step: number) => void} */
export function writeTriples(out, step) {
  for (let from = 0, to = 0; to < out.length; from += 3, to += 4) {
    const p = imul(values[from], 7);
    const q = imul(values[from + 1], 9);
    const r = imul(values[from + 2], 5);
    out[to] = fround((p + q + r) | 0) * step;
    out[to + 1] = fround((p - r - r) | 0) * step;
    out[to + 2] = fround((p - q + r) | 0) * step;
  }
}

/**
 * Writes the values as each row's fourth float.
 * @type {(out: Float32Array, step: number) => void}
 */
export function writeLogits(out, step) {
  for (let from = 0, to = 3; to < out.length; from += 3, to += 4) {
    const t = Math.min(Math.max(fround(fround(values[from]) * step), -MOST_OPACITY), MOST_OPACITY);
    out[to] = fround(3 * t) / fround(1 - Math.abs(t));
  }
}
