// A video's frame on the GPU: its planes, one after another in a table, as the decoders' own floats.
import { HARMONICS_GLSL } from "../gl/color_glsl.js";
import { Table } from "../gl/table.js";
import { GROUP, groupsOf } from "../tsplat/groups.js";
import { COLOR, MEAN, planesOf, SIZE, TURN } from "./codec/layout.js";
import { runsOf } from "./frames.js";

const GLSL = `
uniform usampler2D planes;
uniform int planesBits, capacity;

${HARMONICS_GLSL}

vec4 fromPlane(int plane, int index) {
  return uintBitsToFloat(lookUp(planes, planesBits, plane * capacity + index));
}

vec3 centreOf(int index, ivec3 at) { return fromPlane(${MEAN}, index).xyz; }

Shape shapeOf(int index, ivec3 at) {
  vec4 size = fromPlane(${SIZE}, index);
  return Shape(fromPlane(${TURN}, index).xyz, size.xyz, 1.0 / (1.0 + exp(-size.w)));
}

vec3 colorOf(int index, ivec3 at, vec3 direction) {
  vec3 color = 0.5 + 0.28209479 * fromPlane(${COLOR}, index).rgb;
  mat4 first;
  mat2x4 last;
  harmonicsAt(direction, first, last);
  for (int k = 0; k < HARMONICS; k++) {
    float weight = k < 16 ? first[k >> 2 & 3][k & 3] : last[k >> 2 & 1][k & 3];
    color += weight * fromPlane(${COLOR + 1} + k, index).rgb;
  }
  return max(color, 0.0);
}`;

export class FrameStore {
  #gl;
  #planes;
  glsl = GLSL;

  /**
   * @param {import("../gl/device.js").Device} device
   * @param {number} count the most Gaussians
   * @param {number} degree
   */
  constructor(device, count, degree) {
    this.#gl = device.gl;
    this.groups = groupsOf(count);
    this.capacity = this.groups * GROUP;
    this.degree = degree;
    this.harmonics = degree * (degree + 2);
    this.#planes = new Table(device, device.formats.fourWords, this.capacity * planesOf(degree));
  }

  /** @param {import("./frames.js").Frame} frame */
  write(frame) {
    for (const { plane, first, floats } of runsOf(frame)) {
      const words = new Uint32Array(floats.buffer, floats.byteOffset, floats.length);
      this.#planes.write(plane * this.capacity + first, words);
    }
  }

  /** @param {import("../gl/program.js").Program} program */
  use(program) {
    program.use({ planes: this.#planes });
    this.#gl.uniform1i(program.at("planesBits"), this.#planes.widthBits);
    this.#gl.uniform1i(program.at("capacity"), this.capacity);
  }
}
