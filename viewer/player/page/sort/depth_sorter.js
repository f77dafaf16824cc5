// Orders Gaussians from far to near, with a radix sort of two passes.
//
// A key is the leading bits of the depth as a float, so precision follows distance, and a far sky
// or an outlier takes little from the subject: a range of a million to one leaves 17 bits an octave.
import { dot } from "../vector.js";

const DIGIT_BITS = 11; // the counts, and the line that each bucket is filling, stay in the cache
const BUCKETS = 1 << DIGIT_BITS;
const LAST_KEY = BUCKETS * BUCKETS - 1;
const INDEX_BITS = 32 - DIGIT_BITS; // what a word has left beside a digit
const RUN = 1 << INDEX_BITS;

const asFloat = new Float32Array(1);
const asBits = new Int32Array(asFloat.buffer);

/**
 * @typedef {import("../vector.js").Vector} Vector
 * @typedef {{eye: Vector, forward: Vector, nearPlane: number}} Sight
 */

export class DepthSorter {
  #least = [Infinity, Infinity, Infinity];
  #greatest = [-Infinity, -Infinity, -Infinity];
  #spare;

  /** @param {number} capacity */
  constructor(capacity) {
    this.positions = new Float32Array(3 * capacity);
    this.#spare = new Int32Array(capacity);
  }

  /**
   * @param {number} first
   * @param {Float32Array} positions
   */
  add(first, positions) {
    this.positions.set(positions, 3 * first);
    for (let i = 0; i < positions.length; i++) {
      this.#least[i % 3] = Math.min(this.#least[i % 3], positions[i]);
      this.#greatest[i % 3] = Math.max(this.#greatest[i % 3], positions[i]);
    }
  }

  /**
   * Of equal depths the later comes first, so that the earlier is drawn over it.
   * @param {Sight} sight
   * @param {number} count how many of the Gaussians to take
   * @param {Uint32Array} order receives their indices, less those behind the camera
   * @returns {number} how many it received
   */
  sort(sight, count, order) {
    const keys = new Int32Array(order.buffer); // no longer needed by the time the order is written
    const [nearest, farthest] = this.#depthBits(sight);
    const shift = Math.max(0, 32 - Math.clz32(farthest - nearest) - 2 * DIGIT_BITS);
    writeDepths(this.positions, count, sight, new Float32Array(order.buffer));

    // An index is stored within its run, so each run has buckets of its own in the first pass.
    const runs = Math.ceil(count / RUN);
    const low = Array.from({ length: runs }, () => new Int32Array(BUCKETS));
    const high = new Int32Array(BUCKETS);
    const keysOf = (/** @type {number} */ run) =>
      keys.subarray(run * RUN, Math.min(count, (run + 1) * RUN));
    for (let run = 0; run < runs; run++) {
      makeKeys(keysOf(run), bitsOf(sight.nearPlane / 2), farthest, shift, low[run], high);
    }
    const visible = toStarts([high]);
    toStarts([...low].reverse());
    for (let run = 0; run < runs; run++) byLowDigit(keysOf(run), low[run], this.#spare);
    byHighDigit(this.#spare, low, high, keys);
    return visible;
  }

  /**
   * The least and greatest depths that there can be, as a float's bits.
   * @param {Sight} sight
   */
  #depthBits({ eye, forward, nearPlane }) {
    return [-1, 1].map((way) => {
      const corner = forward.map((f, axis) => (f * way > 0 ? this.#greatest : this.#least)[axis]);
      return bitsOf(Math.max(nearPlane / 2, dot(forward, corner) - dot(forward, eye))) + way;
    });
  }
}

/** @param {number} depth */
function bitsOf(depth) {
  asFloat[0] = depth;
  return asBits[0];
}

/**
 * @param {Float32Array} positions
 * @param {number} count
 * @param {Sight} sight
 * @param {Float32Array} depths
 */
function writeDepths(positions, count, { eye, forward }, depths) {
  const x = +forward[0];
  const y = +forward[1];
  const z = +forward[2];
  const offset = +dot(forward, eye);
  for (let i = 0, at = 0; i < count; i++, at += 3) {
    depths[i] = x * positions[at] + y * positions[at + 1] + z * positions[at + 2] - offset;
  }
}

/**
 * Replaces depths by keys, or by -1 behind the camera, and counts both digits.
 * @param {Int32Array} keys
 * @param {number} closest
 * @param {number} farthest
 * @param {number} shift
 * @param {Int32Array} low
 * @param {Int32Array} high
 */
function makeKeys(keys, closest, farthest, shift, low, high) {
  for (let i = 0; i < keys.length; i++) {
    const depth = keys[i];
    if (depth < closest) {
      keys[i] = -1;
      continue;
    }
    const key = ((farthest - depth) >> shift) & LAST_KEY;
    keys[i] = key;
    low[key & (BUCKETS - 1)]++;
    high[key >> DIGIT_BITS]++;
  }
}

/**
 * Turns counts into where each bucket starts, bucket by bucket across the tables.
 * @param {Int32Array[]} tables
 */
function toStarts(tables) {
  let total = 0;
  for (let bucket = 0; bucket < BUCKETS; bucket++) {
    for (const table of tables) {
      const count = table[bucket];
      table[bucket] = total;
      total += count;
    }
  }
  return total;
}

/**
 * @param {Int32Array} keys of one run
 * @param {Int32Array} next
 * @param {Int32Array} words receives the high digit above the index
 */
function byLowDigit(keys, next, words) {
  for (let i = keys.length - 1; i >= 0; i--) {
    const key = keys[i];
    if (key >= 0) words[next[key & (BUCKETS - 1)]++] = ((key >> DIGIT_BITS) << INDEX_BITS) | i;
  }
}

/**
 * @param {Int32Array} words
 * @param {Int32Array[]} ends of each run's buckets in `words`
 * @param {Int32Array} next
 * @param {Int32Array} order
 */
function byHighDigit(words, ends, next, order) {
  for (let bucket = 0, i = 0; bucket < BUCKETS; bucket++) {
    for (let run = ends.length - 1; run >= 0; run--) {
      const first = run << INDEX_BITS;
      for (const end = ends[run][bucket]; i < end; i++) {
        const word = words[i];
        order[next[word >>> INDEX_BITS]++] = first | (word & (RUN - 1));
      }
    }
  }
}
