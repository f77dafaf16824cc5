// Which record to decode next on the way to a frame. Key frames are known from the index, or else
// by walking the file as it arrives.
import { damaged, Problem, tooNew } from "../../problem.js";
import { parseNotes } from "../../tsplat/notes.js";
import { MAX_COUNT } from "../codec/layout.js";
import { NotYet } from "./download.js";
import { Records } from "./records.js";

const MAGIC = "\x89TSVIDEO";
const VERSION = 1;
const START = 12; // bytes
const INDEX_ENTRY = 12;
const PATIENCE = 150; // milliseconds, before the caller hears of a wait and may change its mind

/**
 * @typedef {import("./records.js").Head} Head
 * @typedef {{frames: number, fps: number, notes: import("../../tsplat/notes.js").Notes}} Header
 * @typedef {{number: number, offset: number, lostFrom?: number}} Key
 * @typedef {{first: number, end: number}} Lost frames, up to the next key frame
 * @typedef {{head: Head, payload: Uint8Array} | {lost: Lost} | {waiting: true}} Step
 */

export class Reader {
  #records;
  /** @type {Key[]} */
  #keys = [];
  /** @type {Head | undefined} How far the walk has come. Absent when all keys are known. */
  #walked;
  #walkedNumber = -1;

  /**
   * @param {Records} records
   * @param {Header} header
   */
  constructor(records, header) {
    this.#records = records;
    this.header = header;
  }

  /** @param {import("../../tsplat/byte_stream.js").Source} source */
  static async open(source) {
    const records = new Records(source);
    const start = await records.bytes(0, START);
    const signed = start.length === START && String.fromCharCode(...start.subarray(0, 8)) === MAGIC;
    const version = signed ? new DataView(start.buffer).getUint32(8, true) : VERSION;
    if (version !== VERSION) throw tooNew(version, VERSION);
    const first = (await records.at(START)) ?? (await records.from(0));
    if (!signed && !first) {
      throw new Problem("This is not a .tsvideo file. Make one from frames with encode-video.");
    }
    for (let head = first; head; head = await records.after(head)) {
      const description = head.kind === "D" && (await records.payload(head));
      if (!description || description.length < 16) continue;
      const view = new DataView(description.buffer);
      const [fps, index] = [view.getFloat64(0, true), Number(view.getBigUint64(8, true))];
      if (!(fps >= 0.001 && fps <= 1000)) continue;
      if (!head.number) throw new Problem("The video has no frames. Encode it again.");
      const notes = parseNotes(description.subarray(16));
      const reader = new Reader(records, { frames: head.number, fps, notes });
      if (!(records.seekable && (await reader.#readIndex(index)))) reader.#walkOnto(first);
      return reader;
    }
    throw damaged("it does not say what it holds");
  }

  /**
   * One call at a time.
   * @param {number} goal a frame's number
   * @param {Head} [held] what the decoders have last read
   * @returns {Promise<Step>}
   */
  async step(goal, held) {
    this.#records.deadline = performance.now() + PATIENCE;
    try {
      await this.#walkUntil(() => this.#walkedNumber >= goal);
      const key = this.#keyFor(goal);
      if (key && goal < (key.lostFrom ?? Infinity)) {
        const onward = held && key.number <= held.number && held.number < goal;
        const [number, kind] = onward ? [held.number + 1, "P"] : [key.number, "K"];
        const head = await (onward ? this.#records.after(held) : this.#records.at(key.offset));
        const fits = head?.number === number && head.kind === kind && head.count <= MAX_COUNT;
        const payload = fits && (await this.#records.payload(head));
        if (payload) return { head, payload };
        key.lostFrom = number;
      }
      await this.#walkUntil(() => (this.#keys.at(-1)?.number ?? -1) > goal);
      const next = this.#keys.find(({ number }) => number > goal)?.number ?? Infinity;
      return { lost: { first: key?.lostFrom ?? 0, end: Math.min(next, this.header.frames) } };
    } catch (error) {
      if (error instanceof NotYet) return { waiting: true };
      throw error;
    }
  }

  /** @param {number} number of a frame whose record is whole, but does not decode */
  lose(number) {
    const key = this.#keyFor(number);
    if (key) key.lostFrom = number;
  }

  /** @param {number} number */
  #keyFor(number) {
    let [low, high] = [0, this.#keys.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.#keys[middle].number <= number) low = middle + 1;
      else high = middle;
    }
    return low ? this.#keys[low - 1] : undefined;
  }

  /**
   * @param {number} offset
   * @returns {Promise<boolean>} whether it is there, and sound
   */
  async #readIndex(offset) {
    const head = Number.isSafeInteger(offset) ? await this.#records.at(offset) : undefined;
    const index = head?.kind === "I" && (await this.#records.payload(head));
    if (!index || index.length % INDEX_ENTRY) return false;
    const view = new DataView(index.buffer);
    const keys = Array.from({ length: index.length / INDEX_ENTRY }, (_, i) => ({
      number: view.getUint32(INDEX_ENTRY * i, true),
      offset: Number(view.getBigUint64(INDEX_ENTRY * i + 4, true)),
    }));
    const sound = keys.every(
      (key, i) => key.offset < offset && !(keys[i - 1]?.number >= key.number),
    );
    if (sound) this.#keys = keys;
    return sound;
  }

  /** @param {() => boolean} farEnough */
  async #walkUntil(farEnough) {
    while (this.#walked && !farEnough()) this.#walkOnto(await this.#records.after(this.#walked));
  }

  /** @param {Head | undefined} head */
  #walkOnto(head) {
    this.#walked = head;
    if (!head || !"KP".includes(head.kind) || head.number <= this.#walkedNumber) return;
    this.#walkedNumber = head.number;
    if (head.kind === "K") this.#keys.push({ number: head.number, offset: head.offset });
  }
}
