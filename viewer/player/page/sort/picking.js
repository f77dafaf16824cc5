import { dot } from "../vector.js";

const CONE = 0.012; // radians: about a fingertip
const SURFACE = 0.2; // the share of the centres in the cone that may float before the surface

/**
 * Returns how far along a ray the scene is, or null if the ray misses it.
 * @param {Float32Array} positions
 * @param {import("../vector.js").Vector} eye
 * @param {import("../vector.js").Vector} ray of length 1
 */
export function distanceAlong(positions, eye, ray) {
  const distances = [];
  const offset = [0.5, 0.5, 0.5];
  for (let at = 0; at < positions.length; at += 3) {
    for (let axis = 0; axis < 3; axis++) offset[axis] = positions[at + axis] - eye[axis];
    const ahead = dot(offset, ray);
    if (ahead > 0 && dot(offset, offset) < ahead * ahead * (1 + CONE * CONE)) distances.push(ahead);
  }
  distances.sort((a, b) => a - b);
  return distances.at(Math.floor(SURFACE * distances.length)) ?? null;
}
