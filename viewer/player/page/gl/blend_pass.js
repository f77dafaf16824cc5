// Blends a quad for each Gaussian, from far to near, into premultiplied colour and coverage.
// An instance is a batch of quads, since GPUs waste most of their lanes on instances of one.
import { GROUP } from "../tsplat/groups.js";
import { Program } from "./program.js";
import { SIGMAS_GLSL } from "./projection_pass.js";
import { TABLE_GLSL, Table } from "./table.js";

const BATCH = 2048;
const QUAD = [0, 1, 2, 2, 1, 3];

const VERTEX = `
uniform usampler2DArray ellipses, tints;
uniform usampler2D order;
uniform int orderBits, visible, rows, columns;
uniform vec2 size;

// These are equal at every corner. They are not declared flat, which some drivers emulate slowly.
out vec2 centre;
out vec4 toSigmas, tint;

${TABLE_GLSL}
${SIGMAS_GLSL}

void main() {
  gl_Position = vec4(2, 2, 2, 1);
  int rank = ${BATCH} * gl_InstanceID + (gl_VertexID >> 2);
  if (rank >= visible) return;
  int index = int(lookUp(order, orderBits, rank).x), group = index >> 8;
  int column = group / rows, layer = column / columns;
  ivec2 tile = ivec2(column - layer * columns, group - column * rows);
  ivec3 at = ivec3(16 * tile + (ivec2(index, index >> 4) & 15), layer);
  uvec2 words = texelFetch(tints, at, 0).xy;
  if (words.y == 0u) return;
  tint = vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y & 65535u).x,
              unpackUnorm2x16(words.y).y);

  uvec4 ellipse = texelFetch(ellipses, at, 0);
  centre = uintBitsToFloat(ellipse.xy);
  vec2 major = unpackSnorm2x16(ellipse.z), minor = vec2(-major.y, major.x);
  vec2 sigmas = unpackSigmas(ellipse.w);
  toSigmas = vec4(major / sigmas.x, minor / sigmas.y);
  float rim = sqrt(max(2.0 * log(255.0 * tint.a), 0.0));  // where alpha falls to 1/255
  vec2 corner = (vec2(gl_VertexID & 1, gl_VertexID >> 1 & 1) * 2.0 - 1.0) * rim * sigmas;
  gl_Position = vec4((centre + corner.x * major + corner.y * minor) / size * 2.0 - 1.0, 0, 1);
}`;

const FRAGMENT = `
in vec2 centre;
in vec4 toSigmas, tint;
out vec4 color;

void main() {
  // Measured from the pixel: corners snap to a grid that is too coarse for a small Gaussian.
  vec2 offset = gl_FragCoord.xy - centre;
  vec2 sigmas = vec2(dot(offset, toSigmas.xy), dot(offset, toSigmas.zw));
  float alpha = min(0.999, tint.a * exp(-0.5 * dot(sigmas, sigmas)));
  if (alpha < 1.0 / 255.0) discard;
  color = vec4(tint.rgb, 1) * alpha;
}`;

export class BlendPass {
  #gl;
  #projection;
  #program;
  #order;
  #corners;
  #visible = 0;

  /**
   * @param {import("./device.js").Device} device
   * @param {import("./projection_pass.js").ProjectionPass} projection
   * @param {number} groups
   */
  constructor(device, projection, groups) {
    const { gl } = device;
    this.#gl = gl;
    this.#projection = projection;
    this.#program = new Program(device, VERTEX, FRAGMENT);
    this.#order = new Table(device, device.formats.oneWord, groups * GROUP);
    this.#corners = gl.createBuffer();
    device.onClose(() => gl.deleteBuffer(this.#corners));
    const corners = new Uint16Array(6 * BATCH).map((_, i) => 4 * Math.floor(i / 6) + QUAD[i % 6]);
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, this.#corners);
    gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, corners, gl.STATIC_DRAW);
  }

  /** @param {Uint32Array} order the Gaussians to draw, the farthest first */
  setOrder(order) {
    this.#order.write(0, order);
    this.#visible = order.length;
  }

  /**
   * Draws into the framebuffer that is bound, with the picture's top row first.
   * @param {import("../view.js").Camera} camera
   */
  run({ width, height }) {
    const gl = this.#gl;
    const program = this.#program;
    const { ellipses, tints } = this.#projection;
    gl.viewport(0, 0, width, height);
    gl.clear(gl.COLOR_BUFFER_BIT);
    program.use({ ellipses, tints, order: this.#order });
    gl.uniform1i(program.at("orderBits"), this.#order.widthBits);
    gl.uniform1i(program.at("visible"), this.#visible);
    gl.uniform1i(program.at("rows"), tints.rows);
    gl.uniform1i(program.at("columns"), tints.columns);
    gl.uniform2f(program.at("size"), width, height);
    gl.enable(gl.BLEND);
    gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, this.#corners);
    const batches = Math.ceil(this.#visible / BATCH);
    gl.drawElementsInstanced(gl.TRIANGLES, 6 * BATCH, gl.UNSIGNED_SHORT, 0, batches);
    gl.disable(gl.BLEND);
  }
}
