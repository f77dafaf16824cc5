// The tiles, and the memory that one view's kernels share. Keep in step with frame.py.
//
// A macro-tile is 8x4 fine tiles of 8x8 pixels. A macro-tile's
// Gaussians, in depth order, are cut into batches. The host never learns a count while a frame is
// in flight: grids are sized for the buffers, and kernels read the real counts from the Header.
#pragma once

#include "rows.cuh"

namespace tilesplat {

constexpr int kFineSize = 8;
constexpr int kFineColumns = TS_MACRO_WIDTH / kFineSize, kFineRows = TS_MACRO_HEIGHT / kFineSize;
constexpr int kFines = kFineColumns * kFineRows;
constexpr int kBatch = kWarp * kWarp;                        // one bit each in one word per lane
constexpr int kRunBatches = 4, kRun = kRunBatches * kBatch;  // sorted at once, in 48 KB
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

// A batch as the sort sees it. One whose offset is past the tile's end is empty, and keeps the next
// tile's runs aligned.
struct alignas(16) SortSlot {
  int tile_first, tile_size, offset;
};

struct Tile {
  int first_entry, size, first_batch;

  TS_INLINE int batches() const { return (size + kBatch - 1) / kBatch; }
  TS_INLINE int end_batch() const { return first_batch + batches(); }
};

// What the forward blend counts for the backward one, a cache line each. See Segments in blend.cuh.
constexpr int kSegmentClasses = 16;
struct alignas(16) SegmentCounts {
  int queued[kSegmentClasses];
  int spares;  // asked for, so it may pass what there is
  int padding[kSegmentClasses - 1];
};

// Classes are eight Gaussians wide up to 32, and from there on about a quarter of an octave.
TS_INLINE int segment_class(int count) {
  const int quarter_octaves = int(__float_as_uint(float((count + 7) / 8 + 3)) >> 21) - 4 * 129;
  return min(quarter_octaves, kSegmentClasses - 1);
}

struct Tiles {
  Header* header;  // followed by the cursors and the count of slots
  int* halted;     // null, or set by an overflow: then it empties every frame until it is cleared
  u64 *keys, *spare_keys;         // [capacity]: the depth's bits, then the Gaussian
  Tile* tiles;                    // [tiles]
  int* order;                     // [tiles], fullest first, so that the long jobs start early
  int* batch_tiles;               // [batches], in that order too
  SortSlot* slots;                // [slot_count()], likewise
  u32* lists;                     // [batches * kFines * kWarp]: see `list`
  SegmentCounts* segment_counts;  // [kFines]; `list_fine_tiles` zeroes them
  int width, height, columns, rows;
  int capacity, tile_capacity;

  // [tiles]: zero, then counts, then where to write.
  TS_INLINE int* cursors() const { return reinterpret_cast<int*>(header + 1); }
  TS_INLINE int& slot_count() const { return cursors()[count()]; }
  TS_INLINE int count() const { return columns * rows; }
  TS_INLINE int left(int tile) const { return tile % columns * TS_MACRO_WIDTH; }
  TS_INLINE int top(int tile) const { return tile / columns * TS_MACRO_HEIGHT; }

  // A bit for each of a macro-tile's entries: whether it touches the fine tile at `place`.
  TS_INLINE u32* list(const Tile& tile, int place) const {
    return lists + (i64(tile.first_batch) * kFines + place * tile.batches()) * kWarp;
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

}  // namespace tilesplat
