// A chunk's positions, shapes and base colours, laid out as the shaders read them.
import { GROUP, SYMBOLS } from "./groups.js";
import { BadChunk } from "./planes.js";

const WHOLE = 2 ** 24; // places from here on are spaced as floats are

/**
 * @typedef {object} Gaussians whole groups of them
 * @property {Float32Array} steps what a unit of each symbol is worth
 * @property {Float32Array} positions x, y and z of each
 * @property {Uint32Array} shapes four words each: symbols 0 to 7
 * @property {Uint32Array} centres four words each: x, y, z, then symbols 8 and 9
 */

/**
 * @param {import("./planes.js").Planes} planes
 * @param {number} groups
 * @returns {Gaussians}
 */
export function readGaussians(planes, groups) {
  const count = groups * GROUP;
  const steps = planes.floats(SYMBOLS);
  const biases = planes.integers(SYMBOLS, 2);
  const chained = planes.bytes(SYMBOLS);
  const spacings = planes.floats(groups);
  if (!steps.every((step) => step > 0 && step <= 1) || !spacings.every((spacing) => spacing > 0)) {
    throw new BadChunk("has a step that is out of range");
  }

  const positions = new Float32Array(3 * count);
  const centres = new Float32Array(4 * count);
  for (let axis = 0; axis < 3; axis++) {
    const moves = planes.integers(count, 4);
    for (let i = 0, place = 0; i < count; i++) {
      place = ((i % GROUP ? place : 0) + unfold(moves[i])) | 0;
      const coordinate = Math.fround(cellOf(place) * spacings[(i / GROUP) | 0]);
      if (!Number.isFinite(coordinate)) throw new BadChunk("has a position that is not finite");
      positions[3 * i + axis] = coordinate;
      centres[4 * i + axis] = coordinate;
    }
  }

  const shapes = new Int16Array(8 * count);
  const afterCentres = new Int16Array(centres.buffer);
  for (let field = 0; field < SYMBOLS; field++) {
    const symbols = planes.integers(count, 2);
    const [target, slot] = field < 8 ? [shapes, field] : [afterCentres, field - 2];
    const kept = chained[field] ? -1 : 0;
    for (let i = 0, sum = 0; i < count; i++) {
      sum = ((sum & kept) + unfold(symbols[i])) | 0;
      target[8 * i + slot] = sum + biases[field];
    }
  }
  return {
    steps,
    positions,
    shapes: new Uint32Array(shapes.buffer),
    centres: new Uint32Array(centres.buffer),
  };
}

/** @param {number} folded */
function unfold(folded) {
  return (folded >>> 1) ^ -(folded & 1);
}

/** @param {number} place */
function cellOf(place) {
  const size = Math.abs(place);
  if (size < WHOLE) return place;
  const half = WHOLE / 2;
  return Math.sign(place) * (half + (size % half)) * 2 ** (Math.floor(size / half) - 1);
}
