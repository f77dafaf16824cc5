// A chunk's voxels. JavaScript has no fast 63-bit key, so they are kept as x, y and z throughout.
import { BadFrame } from "./layout.js";
import { NUMBER_TABLES } from "./rans.js";

const LEVELS = 21;
const SHARED_TABLE = 24;
/** How many children the last node of each level had. */
const before = new Uint8Array(LEVELS + 1);

/**
 * @param {import("./rans.js").Block} block
 * @param {Int32Array} voxels receives x, y and z of each Gaussian, and must be filled exactly
 */
export function readVoxels(block, voxels) {
  before.fill(0);
  if (readNode(block, voxels, 0, LEVELS, 0, 0, 0) !== voxels.length) throw new BadFrame();
  block.close();
}

/**
 * Returns how far `voxels` is filled after it.
 * @param {import("./rans.js").Block} block
 * @param {Int32Array} voxels
 * @param {number} filled
 * @param {number} level
 * @param {number} x
 * @param {number} y
 * @param {number} z
 * @returns {number}
 */
function readNode(block, voxels, filled, level, x, y, z) {
  if (level === 0) return put(voxels, filled, 1 + block.number(SHARED_TABLE), x, y, z);
  const children = block.token(NUMBER_TABLES + Math.min((before[level] + 1) >> 1, 3));
  if (children === 0) {
    for (let low = 0; low < level; low += 5) {
      const bits = block.bits(3 * Math.min(level - low, 5));
      x |= everyThird(bits) << low;
      y |= everyThird(bits >> 1) << low;
      z |= everyThird(bits >> 2) << low;
    }
    before[level] = 0;
    return put(voxels, filled, 1, x, y, z);
  }
  const below = level - 1;
  let count = 0;
  for (let rest = children; rest; rest &= rest - 1, count++) {
    const child = 31 - Math.clz32(rest & -rest);
    const childX = x | ((child & 1) << below);
    const childY = y | (((child >> 1) & 1) << below);
    filled = readNode(block, voxels, filled, below, childX, childY, z | ((child >> 2) << below));
  }
  before[level] = count;
  return filled;
}

/** @type {(voxels: Int32Array, at: number, times: number, x: number, y: number, z: number) => number} */
function put(voxels, at, times, x, y, z) {
  const end = at + 3 * times;
  if (end > voxels.length) throw new BadFrame();
  for (let i = at; i < end; i += 3) {
    voxels[i] = x;
    voxels[i + 1] = y;
    voxels[i + 2] = z;
  }
  return end;
}

/** @param {number} bits 15 of them */
function everyThird(bits) {
  return (
    (bits & 1) | ((bits >> 2) & 2) | ((bits >> 4) & 4) | ((bits >> 6) & 8) | ((bits >> 8) & 16)
  );
}
