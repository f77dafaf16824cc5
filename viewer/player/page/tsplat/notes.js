// A file's metadata: its first view, its up, and how to draw it.
import { damaged } from "../problem.js";
import { cross, length, unit } from "../vector.js";

/**
 * @typedef {import("../vector.js").Vector} Vector
 *
 * @typedef {object} HomeCamera
 * @property {number[][]} world_to_camera
 * @property {number} fx
 * @property {number} fy
 * @property {number} width
 * @property {number} height
 *
 * @typedef {object} Notes
 * @property {boolean} antialiased
 * @property {Vector} background
 * @property {HomeCamera} home
 * @property {Vector} up
 * @property {Vector} centre
 * @property {number} radius
 * @property {number} nearPlane
 */

/**
 * @param {Uint8Array} bytes
 * @returns {Notes}
 */
export function parseNotes(bytes) {
  const { antialiased, background, framing } = parseJson(bytes) ?? {};
  const { camera, up, centre, radius, near_plane: nearPlane } = framing ?? {};
  const sound =
    typeof antialiased === "boolean" &&
    [background, up, centre].every((vector) => areNumbers(vector, 3)) &&
    [length(up), radius, nearPlane].every(isPositive) &&
    isCamera(camera);
  if (!sound) throw damaged("its notes cannot be right");
  return { antialiased, background, home: camera, up: unit(up), centre, radius, nearPlane };
}

/** @param {Uint8Array} bytes */
function parseJson(bytes) {
  try {
    return JSON.parse(new TextDecoder().decode(bytes));
  } catch {
    throw damaged("its notes are not JSON");
  }
}

/** @param {any} camera */
function isCamera(camera) {
  const rows = camera?.world_to_camera;
  return (
    Array.isArray(rows) &&
    rows.length === 3 &&
    rows.every((row) => areNumbers(row, 4)) &&
    isPositive(length(cross(rows[1], rows[2]))) &&
    [camera.fx, camera.fy, camera.width, camera.height].every(isPositive)
  );
}

/**
 * @param {unknown} list
 * @param {number} count
 */
function areNumbers(list, count) {
  return Array.isArray(list) && list.length === count && list.every(Number.isFinite);
}

/** @param {number} number */
function isPositive(number) {
  return Number.isFinite(number) && number > 0;
}
