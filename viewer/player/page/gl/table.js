// A texture that shaders read as a plain array of words.
import { tooLarge } from "../problem.js";

export const TABLE_GLSL = `
uvec4 lookUp(usampler2D table, int widthBits, int index) {
  return texelFetch(table, ivec2(index & ((1 << widthBits) - 1), index >> widthBits), 0);
}`;

export class Table {
  #gl;
  #format;

  /**
   * @param {import("./device.js").Device} device
   * @param {Required<import("./device.js").Format>} format
   * @param {number} texels
   */
  constructor(device, format, texels) {
    const { gl } = device;
    this.#gl = gl;
    this.#format = format;
    const needed = Math.max(texels, 1);
    this.widthBits = Math.ceil(Math.log2(needed) / 2);
    const width = 2 ** this.widthBits;
    if (width > device.maxSide) throw tooLarge();
    this.target = gl.TEXTURE_2D;
    this.texture = device.texture(this.target);
    gl.texStorage2D(this.target, 1, format.internal, width, Math.ceil(needed / width));
  }

  /**
   * @param {number} first texel
   * @param {Uint32Array} words
   */
  write(first, words) {
    const gl = this.#gl;
    const { bytes, layout, type } = this.#format;
    const width = 2 ** this.widthBits;
    const end = first + words.byteLength / bytes;
    gl.bindTexture(this.target, this.texture);
    // Uploads the rest of a row, then whole rows, then the start of one.
    for (let at = first; at < end; ) {
      const x = at % width;
      const across = Math.min(width - x, end - at);
      const down = across < width ? 1 : Math.floor((end - at) / width);
      const part = words.subarray(((at - first) * bytes) / 4);
      gl.texSubImage2D(this.target, 0, x, (at - x) / width, across, down, layout, type, part);
      at += across * down;
    }
  }
}
