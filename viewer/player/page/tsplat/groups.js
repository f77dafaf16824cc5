// The units that a file is counted in.
export const GROUP = 256; // Gaussians
export const GROUP_BLOCKS = 16;
export const MAX_GROUP_TEXTURES = 96;
export const SYMBOLS = 10; // for each Gaussian
export const BC1 = 1;
export const BC7 = 2;

/** @param {number} count of Gaussians */
export function groupsOf(count) {
  return Math.ceil(count / GROUP);
}

/**
 * @param {import("./header.js").Entry[]} entries
 * @param {"size" | "count" | "bc1" | "bc7"} field
 */
export function total(entries, field) {
  return entries.reduce((sum, entry) => sum + entry[field], 0);
}
