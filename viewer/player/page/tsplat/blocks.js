// Decodes BC1, and the BC7 modes that scenes use, for a GPU that cannot.
// A texture becomes 16 x 16 RGBA texels, with its blocks four to a row.
import { GROUP_BLOCKS } from "./groups.js";
import { MODE_6 } from "./textures.js";

const WEIGHTS_2 = [0, 21, 43, 64];
const WEIGHTS_3 = [0, 9, 18, 27, 37, 46, 55, 64];
const WEIGHTS_4 = [0, 4, 9, 13, 17, 21, 26, 30, 34, 38, 43, 47, 51, 55, 60, 64];

/** One block at a time: its bits, and its place among the texels. */
class Block {
  #words;
  #texels;
  #firstWord = 0;
  #firstByte = 0;

  /**
   * @param {Int32Array} words
   * @param {Uint8Array} texels
   */
  constructor(words, texels) {
    this.#words = words;
    this.#texels = texels;
  }

  /**
   * @param {number} index
   * @param {number} words in a block
   */
  select(index, words) {
    this.#firstWord = index * words;
    this.#firstByte = 4 * (64 * (index >> 2) + 4 * (index & 3));
  }

  /**
   * @param {number} start
   * @param {number} width at most 16
   */
  bits(start, width) {
    const word = this.#firstWord + (start >> 5);
    const shift = start & 31;
    const above = shift + width > 32 ? this.#words[word + 1] << (32 - shift) : 0;
    return ((this.#words[word] >>> shift) | above) & ((1 << width) - 1);
  }

  /**
   * Widens a value to eight bits by repeating its top bits.
   * @param {number} start
   * @param {number} width
   */
  endpoint(start, width) {
    const code = this.bits(start, width);
    return (code << (8 - width)) | (code >> (2 * width - 8));
  }

  /**
   * @param {number} texel
   * @param {number} channel
   * @param {number} value
   */
  set(texel, channel, value) {
    this.#texels[this.#firstByte + 64 * (texel >> 2) + 4 * (texel & 3) + channel] = value;
  }
}

/** @param {Uint8Array} blocks */
export function decodeBc1(blocks) {
  const palette = new Uint8Array(4);
  return decodeEach(blocks, 2, (block) => {
    const thirds = block.bits(0, 16) > block.bits(16, 16);
    const indices = block.bits(32, 16) | (block.bits(48, 16) << 16);
    for (let channel = 0; channel < 3; channel++) {
      const start = channel === 0 ? 11 : channel === 1 ? 5 : 0;
      const width = channel === 1 ? 6 : 5;
      const first = block.endpoint(start, width);
      const second = block.endpoint(start + 16, width);
      palette[0] = first;
      palette[1] = second;
      palette[2] = thirds ? (2 * first + second) / 3 : (first + second) / 2;
      palette[3] = thirds ? (first + 2 * second) / 3 : 0;
      for (let t = 0; t < 16; t++) block.set(t, channel, palette[(indices >>> (2 * t)) & 3]);
    }
  });
}

/** @param {Uint8Array} blocks */
export function decodeBc7(blocks) {
  const [narrow, wide] = [new Uint8Array(16), new Uint8Array(16)];
  return decodeEach(blocks, 4, (block) => {
    if (block.bits(0, 7) === MODE_6) {
      readWeights(block, 65, 4, WEIGHTS_4, wide);
      for (let channel = 0; channel < 3; channel++) {
        const first = (block.bits(7 + 14 * channel, 7) << 1) | block.bits(63, 1);
        const second = (block.bits(14 + 14 * channel, 7) << 1) | block.bits(64, 1);
        interpolate(block, channel, first, second, wide);
      }
      return;
    }
    // Mode 4 with rotation 1: red takes the endpoints and the indices that are alpha's.
    readWeights(block, 50, 2, WEIGHTS_2, narrow);
    readWeights(block, 81, 3, WEIGHTS_3, wide);
    const swapped = block.bits(7, 1);
    const shared = swapped ? wide : narrow;
    interpolate(block, 0, block.endpoint(38, 6), block.endpoint(44, 6), swapped ? narrow : wide);
    interpolate(block, 1, block.endpoint(18, 5), block.endpoint(23, 5), shared);
    interpolate(block, 2, block.endpoint(28, 5), block.endpoint(33, 5), shared);
  });
}

/**
 * @param {Uint8Array} blocks
 * @param {number} words in a block
 * @param {(block: Block) => void} decode
 */
function decodeEach(blocks, words, decode) {
  const count = blocks.length / (4 * words);
  const texels = new Uint8Array((count / GROUP_BLOCKS) * 16 * 16 * 4);
  const block = new Block(new Int32Array(blocks.buffer), texels);
  for (let index = 0; index < count; index++) {
    block.select(index, words);
    decode(block);
  }
  return texels;
}

/**
 * @param {Block} block
 * @param {number} start
 * @param {number} width of an index. The first lacks its top bit.
 * @param {number[]} table
 * @param {Uint8Array} weights where they go
 */
function readWeights(block, start, width, table, weights) {
  weights[0] = table[block.bits(start, width - 1)];
  for (let t = 1; t < 16; t++) weights[t] = table[block.bits(start + t * width - 1, width)];
}

/**
 * @param {Block} block
 * @param {number} channel
 * @param {number} first
 * @param {number} second
 * @param {Uint8Array} weights
 */
function interpolate(block, channel, first, second, weights) {
  for (let t = 0; t < 16; t++) {
    block.set(t, channel, (64 * first + weights[t] * (second - first) + 32) >> 6);
  }
}
