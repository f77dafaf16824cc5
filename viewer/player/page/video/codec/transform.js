// The tree over a chunk's rows, and the transform that goes down it from coefficients to values.
import { CHUNK, top } from "./layout.js";

const HEIGHTS = 10 + 63;
const heights = new Uint8Array(CHUNK + 1);
const firsts = new Int32Array(CHUNK);
const open = new Int32Array(CHUNK); // splits whose ends are not yet known, by falling height
const places = new Int32Array(HEIGHTS); // of the next node of each height

/** What `invert` last gave: three for each row. */
export const values = new Int32Array(3 * CHUNK);

/**
 * @param {Int32Array} voxels x, y and z of each row
 * @param {Int32Array} tree receives two words a node: first | split << 16, and share | step << 16
 */
export function buildTree(voxels, tree) {
  const rows = voxels.length / 3;
  places.fill(0);
  for (let split = 1, at = 3; split < rows; split++, at += 3) {
    const x = 3 * top(voxels[at] ^ voxels[at - 3]);
    const y = 3 * top(voxels[at + 1] ^ voxels[at - 2]) + 1;
    const z = 3 * top(voxels[at + 2] ^ voxels[at - 1]) + 2;
    const differing = Math.max(x, y, z);
    heights[split] = differing < 0 ? top(split & -split) : 10 + differing;
    places[heights[split]]++;
  }
  for (let height = HEIGHTS - 1, next = 1; height >= 0; height--) {
    const count = places[height];
    places[height] = next;
    next += count;
  }

  tree[1] = stepOf(4096 / rows) << 16;
  heights[rows] = HEIGHTS;
  // Nodes of one height never nest, so they end in the order of their splits.
  for (let end = 1, depth = 0; end <= rows; end++) {
    while (depth && heights[open[depth - 1]] < heights[end]) {
      const split = open[--depth];
      const first = firsts[split];
      const node = 2 * places[heights[split]]++;
      const share = (128 * (end - split)) / (end - first);
      const step = stepOf((4096 * (end - first)) / ((split - first) * (end - split)));
      tree[node] = first | (split << 16);
      tree[node + 1] = share | (step << 16);
    }
    if (end === rows) break;
    firsts[end] = depth ? open[depth - 1] : 0;
    open[depth++] = end;
  }
}

/** @param {number} square */
function stepOf(square) {
  return Math.max(Math.sqrt(square) | 0, 4);
}

/**
 * Inverts the transform of three channels at once, into `values`.
 * @param {Int32Array} tree
 * @param {number} rows
 * @param {Int32Array} coefficients
 * @param {number} start of the first channel's
 * @param {number} stride to the next channel's
 */
export function invert(tree, rows, coefficients, start, stride) {
  const second = start + stride;
  const third = second + stride;
  for (let i = 0; i < 3; i++)
    values[i] = Math.imul(coefficients[start + i * stride], tree[1] >> 16);
  for (let node = 1; node < rows; node++) {
    const ends = tree[2 * node];
    const weights = tree[2 * node + 1];
    const first = 3 * (ends & 65535);
    const split = 3 * (ends >> 16);
    const share = weights & 65535;
    const step = weights >> 16;
    part(first, split, Math.imul(coefficients[start + node], step), share);
    part(first + 1, split + 1, Math.imul(coefficients[second + node], step), share);
    part(first + 2, split + 2, Math.imul(coefficients[third + node], step), share);
  }
}

/** @type {(first: number, split: number, difference: number, share: number) => void} */
function part(first, split, difference, share) {
  const value = (values[first] - ((Math.imul(difference, share) + 64) >> 7)) | 0;
  values[first] = value;
  values[split] = value + difference;
}
