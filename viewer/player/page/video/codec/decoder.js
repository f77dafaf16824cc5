// Decodes its share of each frame's chunks. Every frame must be read, but only one that is to be
// seen is turned into Gaussians, and then only the planes of the chunks that have changed.
import { writeLogits, writeMeans, writeTriples, writeTurns } from "./gaussians.js";
import {
  BadFrame,
  CHUNK,
  COLOR,
  channelsOf,
  chunksOf,
  MEAN,
  planesOf,
  SIZE,
  TURN,
} from "./layout.js";
import { readVoxels } from "./octree.js";
import { parsePayload } from "./payload.js";
import { Block, residuals as lastRead, readResiduals, setTables } from "./rans.js";
import { buildTree, invert } from "./transform.js";

const residuals = lastRead; // an import is looked up at each use, and a constant is not
const OPACITY_CHANNEL = 6;

/**
 * @typedef {object} Patch what has changed since the last one
 * @property {number} degree
 * @property {Int32Array} runs for each: its plane, its first Gaussian, and how many
 * @property {Float32Array} floats of the runs, end to end
 * @property {Float32Array} positions of all of this decoder's chunks, changed or not
 */

export class Decoder {
  #part;
  #parts;
  #count = 0;
  /** @type {import("./payload.js").Grid | undefined} Absent until a key frame, and after a bad one. */
  #grid;
  /** @type {{index: number, rows: number, voxels: Int32Array, tree: Int32Array}[]} */
  #chunks = [];
  #geometry = new Int32Array(0); // their voxels and trees
  #positions = new Float32Array(0);
  // By chunk, channel and node.
  #coefficients = new Int32Array(0);
  #changes = new Int32Array(0);
  #moving = new Uint8Array(0); // by chunk and channel. If not, its changes count as zeros.
  #changed = new Int32Array(0); // by chunk, a bit for each plane

  /**
   * @param {number} part
   * @param {number} parts
   */
  constructor(part, parts) {
    this.#part = part;
    this.#parts = parts;
  }

  /**
   * Throws BadFrame, and then needs a key frame.
   * @param {boolean} key
   * @param {number} count
   * @param {Uint8Array} bytes
   */
  read(key, count, bytes) {
    const known = key ? undefined : this.#grid;
    this.#grid = undefined;
    if (!key && (!known || count !== this.#count)) throw new BadFrame();
    const payload = parsePayload(bytes, count, known);
    const { starts, words } = payload;
    const channels = channelsOf(payload.grid.degree);
    if (key) this.#reset(count, channels);
    if (this.#chunks.length) setTables(payload.codes);
    this.#chunks.forEach(({ index, voxels, tree }, own) => {
      const octree = index * (1 + channels);
      if (key !== starts[octree + 1] > starts[octree]) throw new BadFrame();
      if (key) {
        readVoxels(new Block(words, starts[octree], starts[octree + 1]), voxels);
        buildTree(voxels, tree);
      }
      this.#readChannels(payload, own, channels, key);
    });
    this.#grid = payload.grid;
  }

  /**
   * Returns the Gaussians that changed, as of the frame last read.
   * @param {boolean} whole with what has not changed, too
   * @returns {Patch}
   */
  patch(whole) {
    const grid = this.#grid;
    if (!grid) throw new BadFrame();
    if (whole) this.#changed.fill(-1);
    const [runs, due] = [/** @type {number[]} */ ([]), /** @type {number[][]} */ ([])];
    let size = 0;
    for (let plane = 0; plane < planesOf(grid.degree); plane++) {
      this.#chunks.forEach(({ index, rows }, own) => {
        if (!((this.#changed[own] >> plane) & 1)) return;
        const last = runs.length - 3;
        if (
          last >= 0 &&
          runs[last] === plane &&
          runs[last + 1] + runs[last + 2] === index * CHUNK
        ) {
          runs[last + 2] += rows;
        } else {
          runs.push(plane, index * CHUNK, rows);
        }
        due.push([plane, own, size, size + 4 * rows]);
        size += 4 * rows;
      });
    }
    const floats = new Float32Array(size);
    for (const [plane, own, from, to] of due)
      this.#write(floats.subarray(from, to), plane, own, grid);
    this.#changed.fill(0);
    const positions = this.#positions.slice();
    return { degree: grid.degree, runs: Int32Array.from(runs), floats, positions };
  }

  /**
   * @param {number} count
   * @param {number} channels
   */
  #reset(count, channels) {
    const indices = chunksOf(count, this.#part, this.#parts);
    const [rows, nodes] = [indices.length * CHUNK, indices.length * CHUNK * channels];
    if (this.#coefficients.length < nodes) {
      [this.#coefficients, this.#changes] = [new Int32Array(nodes), new Int32Array(nodes)];
    }
    if (this.#positions.length !== 3 * rows) {
      [this.#geometry, this.#positions] = [new Int32Array(5 * rows), new Float32Array(3 * rows)];
    }
    this.#count = count;
    this.#moving = new Uint8Array(indices.length * channels);
    this.#changed = new Int32Array(indices.length).fill(-1);
    this.#chunks = indices.map((index, own) => {
      const rows = Math.min(CHUNK, count - index * CHUNK);
      const room = this.#geometry.subarray(5 * CHUNK * own);
      return { index, rows, voxels: room.subarray(0, 3 * rows), tree: room.subarray(3 * rows) };
    });
  }

  /**
   * @param {import("./payload.js").Payload} payload
   * @param {number} own the chunk's place among this decoder's
   * @param {number} channels
   * @param {boolean} key
   */
  #readChannels({ starts, keeps, words }, own, channels, key) {
    const { index, rows } = this.#chunks[own];
    for (let channel = 0; channel < channels; channel++) {
      const block = index * (1 + channels) + 1 + channel;
      const slot = own * channels + channel;
      const coded = starts[block + 1] > starts[block];
      const kept = keeps[block] & this.#moving[slot];
      if (coded) readResiduals(words, starts[block], starts[block + 1], rows);
      else if (key || kept) residuals.fill(0);
      if (key) {
        this.#coefficients.set(residuals, slot * CHUNK);
        continue;
      }
      this.#moving[slot] = Number(coded) | kept;
      if (!this.#moving[slot]) continue;
      advance(this.#coefficients, this.#changes, slot * CHUNK, rows, -kept | 0);
      this.#changed[own] |= 1 << planeOf(channel);
    }
  }

  /**
   * @param {Float32Array} out
   * @param {number} plane
   * @param {number} own
   * @param {import("./payload.js").Grid} grid
   */
  #write(out, plane, own, grid) {
    const { rows, voxels, tree } = this.#chunks[own];
    const start = own * channelsOf(grid.degree) * CHUNK;
    const channel = 3 * plane + Number(plane >= SIZE);
    invert(tree, rows, this.#coefficients, start + channel * CHUNK, CHUNK);
    if (plane === MEAN) writeMeans(out, this.#positions.subarray(3 * CHUNK * own), voxels, grid);
    else if (plane === TURN) writeTurns(out, grid.turn);
    else writeTriples(out, plane === SIZE ? grid.scale : grid.color[plane - COLOR]);
    if (plane !== SIZE) return;
    invert(tree, rows, this.#coefficients, start + OPACITY_CHANNEL * CHUNK, 0);
    writeLogits(out, grid.opacity);
  }
}

/** @param {number} channel */
function planeOf(channel) {
  return Math.floor((channel > OPACITY_CHANNEL ? channel - 1 : channel) / 3);
}

/**
 * @param {Int32Array} coefficients
 * @param {Int32Array} changes
 * @param {number} start
 * @param {number} rows
 * @param {number} kept all ones if the changes carry on, and else 0
 */
function advance(coefficients, changes, start, rows, kept) {
  for (let node = 0, at = start; node < rows; node++, at++) {
    const change = (residuals[node] + (changes[at] & kept)) | 0;
    changes[at] = change;
    coefficients[at] += change;
  }
}
