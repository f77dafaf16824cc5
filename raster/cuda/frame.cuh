// The tiles, and the memory that one view's kernels share. Keep in step with frame.py.
//
// A macro-tile is 8x4 fine tiles of 8x8 pixels, and a quad is 2x2 fine tiles. An entry is one
// Gaussian in one macro-tile. A macro-tile's entries, in depth order, are cut into batches. The
// host queues a frame before it knows any count: grids are sized for the buffers, and kernels read
// the real counts from the Header.
#pragma once

#include "rows.cuh"

namespace tilesplat {

constexpr int kFineSize = 8;
constexpr int kFineColumns = TS_MACRO_WIDTH / kFineSize, kFineRows = TS_MACRO_HEIGHT / kFineSize;
constexpr int kFines = kFineColumns * kFineRows;
constexpr int kQuadSize = 2 * kFineSize, kQuadColumns = kFineColumns / 2, kQuads = kFines / 4;
constexpr int kBatch = kWarp * kWarp;                        // so a list is one word for each lane
constexpr int kRunBatches = 4, kRun = kRunBatches * kBatch;  // sorted at once, in 48 KB
static_assert(kFines <= 32, "a Gaussian's fine tiles are one word");

// Zero at the start of a frame.
struct Header {
  u64 entries;             // Gaussians in macro-tiles; set even if they do not fit
  u64 fullest_tile;        // its entries, or zero if they are one batch at most
  u64 overflowed;          // if so, every tile counts as empty
  u64 pairs, atomic_adds;  // counted only with TS_COUNT
  int batches, units;
  u64 spare_segments;  // requested, so it may exceed Segments::spares
  float loss;          // this and `rejected` are written by a training step
  int rejected;
};

// A batch as the sort sees it. One whose offset is past the tile's end is empty, and keeps the next
// tile's runs aligned.
struct alignas(16) SortSlot {
  int tile_first, tile_size, offset;
};

struct Tile {
  int first_entry, size, first_batch;

  TS_INLINE int end_batch() const { return first_batch + (size + kBatch - 1) / kBatch; }
};

// One batch over one quad, numbered batch * kQuads + the quad's place in its macro-tile. For the
// backward pass it is cut into segments, at whole words of its lists.
struct alignas(8) Piece {
  u32 cuts;         // a bit for each word at which a segment after the first begins
  int first_spare;  // the index of that next segment; the first has the piece's own number
};

// What one warp of the backward pass replays.
struct alignas(16) Segment {
  int ends[4];  // for each fine tile, the entry of the batch before which the forward pass left it
  int piece, first_word;
};

struct Segments {
  Piece* pieces;     // null if there will be no backward pass
  Segment* records;  // [first_spare + spares]
  int first_spare, spares;
};

struct Tiles {
  Header* header;  // followed by the cursors and the count of slots
  int* halted;     // null, or set by an overflow: then it empties every frame until it is cleared
  u64 *keys, *spare_keys;  // [capacity]: the depth's bits above the Gaussian's index
  Tile* tiles;             // [tiles]
  int* order;              // [tiles], fullest first, so that the long jobs start early
  int* batch_tiles;        // [batches]: each batch's tile, in the same order
  SortSlot* slots;         // [slot_count()], in the same order
  u32* lists;  // [batches, kFines, kWarp]: a bit for each entry that touches a fine tile
  Segments segments;
  int width, height, columns, rows;
  int capacity, tile_capacity;

  // [tiles]: the counting pass adds up each tile's entries here, and the scan replaces the sum with
  // the place of the tile's next key.
  TS_INLINE int* cursors() const { return reinterpret_cast<int*>(header + 1); }
  TS_INLINE int& slot_count() const { return cursors()[count()]; }
  TS_INLINE int count() const { return columns * rows; }
  TS_INLINE int left(int tile) const { return tile % columns * TS_MACRO_WIDTH; }
  TS_INLINE int top(int tile) const { return tile / columns * TS_MACRO_HEIGHT; }
  TS_INLINE u32* list(int batch, int fine) const {
    return lists + (i64(batch) * kFines + fine) * kWarp;
  }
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
TS_INLINE int fine_of(int quad, int corner) {
  return (quad / kQuadColumns * 2 + corner / 2) * kFineColumns + quad % kQuadColumns * 2 +
         corner % 2;
}

}  // namespace tilesplat
