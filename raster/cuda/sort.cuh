// What sort.cu and merge.cu share.
#pragma once

#include "frame.cuh"

namespace tilesplat {

// Returns where a tile's keys lie while they are sorted in runs of this length. Each merge moves
// them to the other buffer, and they end in `keys`.
TS_INLINE u64* buffer_for(u32 run, const Tiles& tiles, const SortSlot& slot) {
  const int merges_left = 32 - __clz(int(u32(max(slot.tile_size - 1, 0)) / run));
  return (merges_left % 2 ? tiles.spare_keys : tiles.keys) + slot.tile_first;
}

TS_INLINE u32 min(u32 a, u32 b) { return a < b ? a : b; }
TS_INLINE u32 max(u32 a, u32 b) { return a > b ? a : b; }

TS_INLINE u32 warp_min(u32 x) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(kAllLanes, x);
#else
  TS_UNROLL
  for (int step = kWarp / 2; step; step /= 2) x = min(x, __shfl_xor_sync(kAllLanes, x, step));
  return x;
#endif
}

TS_INLINE u32 warp_total(u32 x) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(kAllLanes, x);
#else
  return warp_sum(x);
#endif
}

}  // namespace tilesplat
