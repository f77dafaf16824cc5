import { serve } from "../../remote.js";
import { Reader } from "./reader.js";

/** @type {Reader} */
let reader;

const functions = {
  /** @param {import("../../tsplat/byte_stream.js").Source} source */
  async open(source) {
    reader = await Reader.open(source);
    return reader.header;
  },
  /** @param {{goal: number, held?: import("./records.js").Head}} way */
  step: ({ goal, held }) => reader.step(goal, held),
  /** @param {number} number */
  lose: (number) => reader.lose(number),
};
serve(functions);

/** @typedef {typeof functions} Api */
