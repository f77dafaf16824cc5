// Lists, for each fine tile, the entries of a batch whose ellipses touch it. A block is a batch.
// A lane makes one entry's mask of fine tiles, and a bit transpose turns a warp's 32 masks into
// one word of each fine tile's list.
#include "frame.cuh"

namespace tilesplat {

constexpr int kMaskThreads = 256, kMaskWarps = kMaskThreads / kWarp;

struct MaskJob {
  Projected projected;
  Tiles tiles;
};

TS_INLINE u32 fine_mask(const Footprint<float>& footprint, int left, int top) {
  if (!TS_CULL) return kAllLanes;
  const Ellipse<float> ellipse(footprint, float(left), float(top));
  u32 mask = 0;
  TS_UNROLL
  for (int row = 0; row < kFineRows; ++row) {
    const Span<float> span =
        ellipse.row(float(row * kFineSize), kFineSize, kFineSize, kFineColumns);
    const int bits = max((1 << int(span.end)) - (1 << int(span.first)), 0);
    mask |= u32(bits) << row * kFineColumns;
  }
  return mask;
}

// Bit j of lane i's result is bit i of lane j's word.
TS_INLINE u32 transpose_bits(u32 word) {
  u32 low = 0x0000ffffu;  // the lower half of each group of 2 * step bits
  TS_UNROLL
  for (int step = kWarp / 2; step; step /= 2, low ^= low << step) {
    const u32 other = __shfl_xor_sync(kAllLanes, word, step);
    word = lane_id() & step ? (word & ~low) | (other >> step & low)
                            : (word & low) | (other << step & ~low);
  }
  return word;
}

extern "C" __global__ void __launch_bounds__(kMaskThreads) list_fine_tiles(const MaskJob job) {
  __shared__ u32 lists[kWarp][kWarp + 1];  // [fine tile][word]
  const Tiles& tiles = job.tiles;
  const i64 batch = blockIdx.x;
  if (batch == 0 && threadIdx.x < kFines) tiles.segment_counts[threadIdx.x] = {};
  if (batch >= tiles.header->batches) return;
  const BatchPlace place(tiles, int(batch));
  const u64* keys = tiles.keys + place.tile_first + place.offset;
  const int left = tiles.left(place.tile), top = tiles.top(place.tile);
  TS_UNROLL
  for (int i = 0; i < kBatch / kMaskThreads; ++i) {
    const int entry = i * kMaskThreads + threadIdx.x;
    u32 mask = 0;
    if (entry < place.size) {
      const float* row = job.projected.row(gaussian_of(keys[entry]));
      mask = fine_mask(load_head<Footprint<float>>(row), left, top);
    }
    lists[lane_id()][entry / kWarp] = transpose_bits(mask);
  }
  __syncthreads();
  const Tile tile = tiles.tiles[place.tile];
  for (int fine = warp_id(); fine < kFines; fine += kMaskWarps)
    tiles.list(tile, fine)[place.offset / kWarp + lane_id()] = lists[fine][lane_id()];
}

}  // namespace tilesplat
