// A frame's tables, and the rANS streams that are read with them. The tables belong to the module,
// so that the engine compiles their address into the loops: a thread reads one frame at a time.
import { BadFrame, CHUNK } from "./layout.js";

export const NUMBER_TABLES = 25;
export const TABLES = 29;
const SLOTS = 4096;
const LOW = 32768; // the least state

/** By table and slot: the frequency less 1 (12 bits), slot - start (12 bits), the token (8 bits). */
const slots = new Int32Array(TABLES * SLOTS);
/** What `readResiduals` last read. */
export const residuals = new Int32Array(CHUNK);

/** @param {Uint8Array[]} tables the weight codes of each */
export function setTables(tables) {
  tables.forEach((codes, table) => {
    let at = table * SLOTS;
    const frequencies = frequenciesOf(codes);
    for (let token = 0; token < frequencies.length; token++) {
      const frequency = frequencies[token];
      const entry = ((frequency - 1) << 20) | token;
      for (let slot = 0; slot < frequency; slot++) slots[at++] = entry | (slot << 8);
    }
  });
}

/** @param {Uint8Array} codes */
function frequenciesOf(codes) {
  const weights = new Int32Array(Math.max(codes.length, 1));
  let [used, sum, largest, missing] = [0, 0, 0, SLOTS];
  codes.forEach((code, token) => {
    weights[token] = code < 16 ? code : (16 + (code & 15)) << ((code >> 4) - 1);
    used += Number(code > 0);
    sum += weights[token];
    if (code > codes[largest]) largest = token;
  });
  const frequencies = weights.map((weight) => weight && 1 + (weight * (SLOTS - used)) / sum);
  for (const frequency of frequencies) missing -= frequency;
  frequencies[largest] += missing;
  return frequencies;
}

/** One block, read a symbol at a time. */
export class Block {
  #words;
  #at;
  #end;
  #state;

  /**
   * @param {Uint16Array} words
   * @param {number} start
   * @param {number} end
   */
  constructor(words, start, end) {
    this.#words = words;
    this.#at = start + 2;
    this.#end = end;
    this.#state = ((words[start] << 16) | words[start + 1]) & 0x7fffffff;
  }

  /** @param {number} table */
  token(table) {
    const entry = slots[table * SLOTS + (this.#state & 4095)];
    this.#refill(Math.imul((entry >>> 20) + 1, this.#state >> 12) + ((entry >> 8) & 4095));
    return entry & 255;
  }

  /** @param {number} count at most 15 */
  bits(count) {
    const bits = this.#state & ((1 << count) - 1);
    this.#refill(this.#state >> count);
    return bits;
  }

  /** @param {number} table */
  number(table) {
    const token = this.token(table);
    if (token < 16) return token;
    const count = (token >> 2) - 2;
    const low = this.bits(Math.min(count, 15));
    return ((4 + (token & 3)) << count) | low | (count > 15 ? this.bits(count - 15) << 15 : 0);
  }

  close() {
    if (this.#at !== this.#end || this.#state !== LOW) throw new BadFrame();
  }

  /** @param {number} state */
  #refill(state) {
    this.#state = state < LOW ? (state << 16) | this.#words[this.#at++] : state;
  }
}

/**
 * Decodes a channel's block into `residuals`. Most of the time goes here, so `Block.number` is
 * written out, with its state in registers.
 * @param {Uint16Array} words
 * @param {number} start
 * @param {number} end
 * @param {number} count
 */
export function readResiduals(words, start, end, count) {
  let x = ((words[start] << 16) | words[start + 1]) & 0x7fffffff;
  let at = (start + 2) | 0;
  let mean = 1024;
  for (let node = 0; node < count; node++) {
    const level = (mean + 4) | 0;
    const shift = 30 - Math.clz32(level);
    const table = Math.min(2 * shift - 4 + (level >> shift), 23);
    const entry = slots[(table << 12) | (x & 4095)];
    x = (Math.imul((entry >>> 20) + 1, x >> 12) + ((entry >> 8) & 4095)) | 0;
    if (x < LOW) x = (x << 16) | words[at++];
    let folded = entry & 255;
    let weight = folded;
    if (folded >= 16) {
      const bits = (folded >> 2) - 2;
      folded = (4 + (folded & 3)) << bits;
      for (let done = 0; done < bits; done += 15) {
        const taken = Math.min(bits - done, 15);
        folded |= (x & ((1 << taken) - 1)) << done;
        x >>= taken;
        if (x < LOW) x = (x << 16) | words[at++];
      }
      weight = Math.min(folded, 511);
    }
    mean = (mean - ((mean + 7) >> 3) + (weight << 3)) | 0;
    residuals[node] = (folded >> 1) ^ -(folded & 1);
  }
  if (at !== end || x !== LOW) throw new BadFrame();
}
