// A chunk's textures: their plan, and their fields joined into standard BC1 and BC7 blocks.
import { BC1, BC7, GROUP_BLOCKS, MAX_GROUP_TEXTURES } from "./groups.js";
import { BadChunk } from "./planes.js";

export const MODE_6 = 0x40;
const MODES_4 = [0x30, 0xb0];

/** @typedef {{words: number, start: number, widths: number[]}} Layout */
const BC1_LAYOUT = { words: 2, start: 0, widths: [5, 6, 5, 5, 6, 5, 8, 8, 8, 8] };
const MODE_4_LAYOUT = {
  words: 4,
  start: 8,
  widths: [5, 5, 5, 5, 5, 5, 6, 6, 7, 8, 8, 8, 5, 6, 6, 6, 6, 6, 6, 6],
};
const MODE_6_LAYOUT = {
  words: 4,
  start: 7,
  widths: [7, 7, 7, 7, 7, 7, 7, 7, 2, 7, 8, 8, 8, 8, 8, 8, 8],
};

/**
 * @typedef {object} Textures
 * @property {Uint8Array} basis each component's harmonics, as signed bytes
 * @property {Uint8Array} counts of each group's textures
 * @property {Uint8Array} components
 * @property {Uint8Array} formats
 * @property {Uint8Array} gains
 * @property {Uint8Array} bc1 the textures of that format, end to end
 * @property {Uint8Array} bc7
 */

/**
 * @param {import("./planes.js").Planes} planes
 * @param {number} groups
 * @param {number} harmonics
 * @param {import("./header.js").Entry} entry
 * @returns {Textures}
 */
export function readTextures(planes, groups, harmonics, entry) {
  const copy = (/** @type {number} */ count) => planes.bytes(count).slice();
  const basis = copy(harmonics * harmonics);
  const counts = copy(groups);
  const total = counts.reduce((sum, count) => sum + count, 0);
  const [components, formats, gains] = [copy(total), copy(total), copy(total)];
  const having = (/** @type {number} */ format) => formats.filter((f) => f === format).length;
  if (counts.some((n) => n > MAX_GROUP_TEXTURES) || components.some((c) => c >= harmonics)) {
    throw new BadChunk("lists textures that cannot be");
  }
  if (total !== entry.bc1 + entry.bc7 || having(BC1) !== entry.bc1 || having(BC7) !== entry.bc7) {
    throw new BadChunk("has other textures than the header says");
  }
  const bc1 = readBc1(planes, entry.bc1 * GROUP_BLOCKS);
  const bc7 = readBc7(planes, entry.bc7 * GROUP_BLOCKS);
  return { basis, counts, components, formats, gains, bc1, bc7 };
}

/**
 * @param {import("./planes.js").Planes} planes
 * @param {number} count of blocks
 */
function readBc1(planes, count) {
  const words = new Int32Array(2 * count);
  const all = Array.from({ length: count }, (_, block) => block);
  join(planes, BC1_LAYOUT, all, words);
  return new Uint8Array(words.buffer);
}

/**
 * @param {import("./planes.js").Planes} planes
 * @param {number} count of blocks
 */
function readBc7(planes, count) {
  const words = new Int32Array(4 * count);
  /** @type {[number[], number[]]} */
  const [inMode4, inMode6] = [[], []];
  planes.bytes(count).forEach((mode, block) => {
    if (mode === MODE_6) inMode6.push(block);
    else if (MODES_4.includes(mode)) inMode4.push(block);
    else throw new BadChunk("has a BC7 block of a mode that scenes do not use");
    words[4 * block] = mode;
  });
  join(planes, MODE_4_LAYOUT, inMode4, words);
  join(planes, MODE_6_LAYOUT, inMode6, words);
  return new Uint8Array(words.buffer);
}

/**
 * @param {import("./planes.js").Planes} planes
 * @param {Layout} layout
 * @param {number[]} blocks those of this kind
 * @param {Int32Array} words
 */
function join(planes, layout, blocks, words) {
  let bit = layout.start;
  for (const width of layout.widths) {
    const fields = planes.bytes(blocks.length);
    const mask = (1 << width) - 1;
    const shift = bit & 31;
    for (let i = 0; i < blocks.length; i++) {
      const word = blocks[i] * layout.words + (bit >> 5);
      const field = fields[i] & mask;
      words[word] |= field << shift;
      if (shift + width > 32) words[word + 1] |= field >> (32 - shift);
    }
    bit += width;
  }
}
