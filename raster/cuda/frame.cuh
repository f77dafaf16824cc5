// The tiles, and the memory that one view's kernels share. Keep in step with frame.py.
//
// A macro-tile is 8x4 fine tiles of 8x8 pixels, and a quad is 2x2 fine tiles. A macro-tile's
// Gaussians, in depth order, are cut into batches. The host never learns a count while a frame is
// in flight: grids are sized for the buffers, and kernels read the real counts from the Header.
#pragma once

#include "rows.cuh"

namespace tilesplat {

constexpr int kFineSize = 8;
constexpr int kFineColumns = TS_MACRO_WIDTH / kFineSize, kFineRows = TS_MACRO_HEIGHT / kFineSize;
constexpr int kFines = kFineColumns * kFineRows;
constexpr int kQuadSize = 2 * kFineSize, kQuadColumns = kFineColumns / 2, kQuads = kFines / 4;
constexpr int kBatch = kWarp * kWarp;  // one bit each in one word per lane
static_assert(kFines <= 32, "a Gaussian's fine tiles are one word");

// Zero at the start of a frame.
struct Header {
  u64 entries;             // Gaussians in macro-tiles; set even if they do not fit
  u64 fullest_tile;        // likewise, if it has more than one batch
  u64 overflowed;          // if so, every tile counts as empty
  u64 pairs, atomic_adds;  // counted only with TS_COUNT
  int batches, units;
  float loss;  // these two are the trainer's
  int rejected;
};

struct Tile {
  int first_entry, size, first_batch;

  TS_INLINE int end_batch() const { return first_batch + (size + kBatch - 1) / kBatch; }
};

// How a quad's batches were shared out. Its head is blended in order by one block; each batch
// after that is a unit of work of its own.
struct Quad {
  int head_end;
  int ends[4];  // for each fine tile, the batch from which it is known to be opaque
};

// A "piece" is one batch over one quad, numbered batch * kQuads + the quad's place in its tile.
struct Tiles {
  Header* header;  // followed by the cursors
  int* halted;     // null, or set by an overflow: then it empties every frame until it is cleared
  u64 *keys, *spare_keys;  // [capacity]: the depth's bits, then the Gaussian
  Tile* tiles;             // [tiles]
  int* order;              // [tiles], fullest first, so that the long jobs start early
  int* batch_tiles;        // [batches], in that order too
  u32* lists;           // [batches, kFines, kWarp]: a bit for each entry that touches a fine tile
  int* piece_counts;    // [pieces]: the entries that touch the quad
  Quad* quads;          // [tiles, kQuads]
  int* units;           // [pieces]: those that are units
  u32* piece_stops;     // [pieces, 4, 2]: the pixels that stop in a unit
  float* piece_pixels;  // [pieces, 4, 1 + channels, 64]: the pixels as they enter a piece
  int width, height, columns, rows;
  int capacity, tile_capacity;
  int head_budget;  // Gaussians in a quad's head, before it is rounded up to whole batches

  // [tiles]: zero, then counts, then where to write.
  TS_INLINE int* cursors() const { return reinterpret_cast<int*>(header + 1); }
  TS_INLINE int count() const { return columns * rows; }
  TS_INLINE int left(int tile) const { return tile % columns * TS_MACRO_WIDTH; }
  TS_INLINE int top(int tile) const { return tile / columns * TS_MACRO_HEIGHT; }
};

// Where a batch lies among its tile's entries.
struct BatchPlace {
  int tile, tile_first, tile_size;
  int offset, size;

  TS_INLINE BatchPlace(const Tiles& tiles, int batch) : tile(tiles.batch_tiles[batch]) {
    const Tile own = tiles.tiles[tile];
    tile_first = own.first_entry;
    tile_size = own.size;
    offset = (batch - own.first_batch) * kBatch;
    size = min(kBatch, tile_size - offset);
  }
};

TS_INLINE int gaussian_of(u64 key) { return int(u32(key)); }

// The fine tile at one of a quad's four corners.
TS_INLINE int fine_of(int quad_in_tile, int corner) {
  const int column = quad_in_tile % kQuadColumns * 2 + corner % 2;
  return (quad_in_tile / kQuadColumns * 2 + corner / 2) * kFineColumns + column;
}

}  // namespace tilesplat
