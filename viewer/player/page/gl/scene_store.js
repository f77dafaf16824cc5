// A scene on the GPU. All of it is allocated from the header, and chunks fill it in order.
//
// `plan` tells the projection shader how to read the rest. It has, in texels of four words:
//   for each group      its chunk's record, its first texture's record, its number of textures
//   for each chunk      the steps (3 texels), then each component's harmonics as bytes (2 texels)
//   for each texture    x and y in its atlas, the layer and whether it is BC7, its component, gain
import { BC7, GROUP, groupsOf, total } from "../tsplat/groups.js";
import { Atlas } from "./atlas.js";
import { COLOR_GLSL, COMPONENT_TEXELS, STEP_TEXELS } from "./color_glsl.js";
import { Table } from "./table.js";

const GLSL = `
uniform usampler2DArray centres, shapes;
uniform usampler2D plan;
uniform int planBits;

uvec4 planAt(int index) { return lookUp(plan, planBits, index); }
${COLOR_GLSL}

vec2 symbolsIn(uint word) { return vec2(ivec2(word << 16, word) >> 16); }
vec4 stepsOf(int index, int texel) {
  return uintBitsToFloat(planAt(int(planAt(index >> 8).x) + texel));
}

vec3 centreOf(int index, ivec3 at) { return uintBitsToFloat(texelFetch(centres, at, 0).xyz); }

float luma;  // it is stored with the shape

Shape shapeOf(int index, ivec3 at) {
  uvec4 words = texelFetch(shapes, at, 0);
  vec4 a = vec4(symbolsIn(words.x), symbolsIn(words.y)) * stepsOf(index, 0);
  vec4 b = vec4(symbolsIn(words.z), symbolsIn(words.w)) * stepsOf(index, 1);
  float root = clamp(b.z, 0.0, 1.0);
  luma = b.w;
  return Shape(a.xyz, vec3(a.w, b.xy), root * root);
}

vec3 colorOf(int index, ivec3 at, vec3 direction) {
  vec3 yuv = vec3(luma, symbolsIn(texelFetch(centres, at, 0).w) * stepsOf(index, 2).xy);
  return blockColor(yuv, ivec3(planAt(index >> 8)), at.xy & 15, direction);
}`;

export class SceneStore {
  #gl;
  #chunkTexels;
  #next;
  /** How many Gaussians it holds so far. */
  count = 0;
  glsl = GLSL;

  /**
   * @param {import("./device.js").Device} device
   * @param {import("../tsplat/header.js").Header} header
   */
  constructor(device, { entries, harmonics }) {
    const { formats } = device;
    const [bc1, bc7] = [total(entries, "bc1"), total(entries, "bc7")];
    this.groups = groupsOf(total(entries, "count"));
    this.#gl = device.gl;
    this.harmonics = harmonics;
    this.#chunkTexels = STEP_TEXELS + COMPONENT_TEXELS * harmonics;
    this.#next = { record: this.groups, bc1: 0, bc7: 0 };
    this.centres = new Atlas(device, formats.fourWords, this.groups);
    this.shapes = new Atlas(device, formats.fourWords, this.groups);
    this.bc1 = new Atlas(device, formats.bc1, bc1);
    this.bc7 = new Atlas(device, formats.bc7, bc7);
    const records = this.groups + entries.length * this.#chunkTexels + bc1 + bc7;
    this.plan = new Table(device, formats.fourWords, records);
  }

  /**
   * @param {import("../tsplat/reader.js").Chunk} chunk
   * @param {number} count of its Gaussians
   */
  add(chunk, count) {
    const firstGroup = this.count / GROUP;
    const { record } = this.#next;
    this.centres.write(firstGroup, chunk.centres);
    this.shapes.write(firstGroup, chunk.shapes);
    this.bc1.write(this.#next.bc1, chunk.bc1);
    this.bc7.write(this.#next.bc7, chunk.bc7);
    this.plan.write(firstGroup, this.#groupRecords(chunk.counts, record));
    this.plan.write(record, this.#chunkRecord(chunk));
    this.plan.write(record + this.#chunkTexels, this.#placeTextures(chunk));
    this.#next.record += this.#chunkTexels + chunk.formats.length;
    this.count += count;
  }

  /** @param {import("./program.js").Program} program */
  use(program) {
    const { centres, shapes, plan, bc1, bc7 } = this;
    program.use({ centres, shapes, plan, bc1, bc7 });
    this.#gl.uniform1i(program.at("planBits"), plan.widthBits);
  }

  /**
   * @param {Uint8Array} counts
   * @param {number} chunkRecord
   */
  #groupRecords(counts, chunkRecord) {
    const words = new Uint32Array(4 * counts.length);
    let firstTexture = chunkRecord + this.#chunkTexels;
    counts.forEach((count, group) => {
      words.set([chunkRecord, firstTexture, count], 4 * group);
      firstTexture += count;
    });
    return words;
  }

  /** @param {import("../tsplat/reader.js").Chunk} chunk */
  #chunkRecord({ steps, basis }) {
    const bytes = new Uint8Array(16 * this.#chunkTexels);
    new Float32Array(bytes.buffer).set(steps);
    for (let component = 0; component < this.harmonics; component++) {
      const row = basis.subarray(component * this.harmonics, (component + 1) * this.harmonics);
      bytes.set(row, 16 * (STEP_TEXELS + COMPONENT_TEXELS * component));
    }
    return new Uint32Array(bytes.buffer);
  }

  /** @param {import("../tsplat/reader.js").Chunk} chunk */
  #placeTextures({ formats, components, gains }) {
    const words = new Uint32Array(4 * formats.length);
    const floats = new Float32Array(words.buffer);
    formats.forEach((format, texture) => {
      const kind = format === BC7 ? "bc7" : "bc1";
      const [x, y, layer] = this[kind].place(this.#next[kind]++);
      const inBc7 = Number(format === BC7);
      words.set([x | (y << 16), layer | (inBc7 << 16), components[texture]], 4 * texture);
      floats[4 * texture + 3] = 2 ** ((gains[texture] - 128) / 4) / 127;
    });
    return words;
  }
}
