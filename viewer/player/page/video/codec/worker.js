import { serve } from "../../remote.js";
import { Decoder } from "./decoder.js";
import { BadFrame } from "./layout.js";

/** @type {Decoder} */
let decoder;

const functions = {
  /** @param {{part: number, parts: number}} share */
  start({ part, parts }) {
    decoder = new Decoder(part, parts);
  },
  /**
   * @param {{key: boolean, count: number, payload: Uint8Array}} frame
   * @returns {boolean} whether this share of it is right
   */
  read({ key, count, payload }) {
    try {
      decoder.read(key, count, payload);
      return true;
    } catch (error) {
      if (error instanceof BadFrame) return false;
      throw error;
    }
  },
  /** @param {boolean} whole */
  patch: (whole) => decoder.patch(whole),
};
serve(functions);

/** @typedef {typeof functions} Api */
