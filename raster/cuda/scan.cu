// Turns the macro-tiles' counts into their offsets in the buffers, with the fullest tiles first.
// It is a counting sort by rank, in one block: it sums each rank's amounts, scans those sums, and
// then each tile reserves its range within its rank.
#include "frame.cuh"

namespace tilesplat {

constexpr int kScanThreads = 1024, kRanks = 2 * kWarp;

// Tiles are ranked by the logarithm of their size, in half octaves; rank 0 is the fullest. A power
// of two is the largest size of its rank, so tiles of one rank need the same number of merges.
TS_INLINE int rank_of(int size) {
  const int last = max(size - 1, 2), octave = 31 - __clz(last);
  return kRanks - 1 - 2 * octave - (last >> (octave - 1) & 1);
}

TS_INLINE int batches_of(int size) { return int((u32(size) + kBatch - 1) / kBatch); }

// Rounds a tile's batches up to a power of two, or to whole runs. Since the tiles are in decreasing
// order, no run then straddles two blocks of the sort.
TS_INLINE int slots_of(int size) {
  static_assert(kRunBatches == 4, "three batches must round up to a power of two");
  const int batches = batches_of(size);
  return batches <= 2 ? batches : (batches + kRunBatches - 1) / kRunBatches * kRunBatches;
}

enum Amount { kTiles, kEntries, kBatches, kSlots, kAmounts };

extern "C" __global__ void __launch_bounds__(kScanThreads) scan(const Tiles tiles) {
  __shared__ u32 places[kAmounts][kRanks], totals[kAmounts];
  __shared__ u64 warp_entries[kScanThreads / kWarp];  // 64 bits, so too many cannot wrap
  __shared__ int fullest_tile;
  const int thread = threadIdx.x;
  const bool halted = tiles.halted && *tiles.halted;
  if (thread < kAmounts * kRanks) places[thread / kRanks][thread % kRanks] = 0;
  if (thread == 0) fullest_tile = 0;
  __syncthreads();
  u64 entries = 0;
  for (int tile = thread; tile < tiles.count(); tile += kScanThreads) {
    const int size = tiles.cursors()[tile], rank = rank_of(size);
    entries += size;
    if (size > kBatch) atomicMax(&fullest_tile, size);
    atomicAdd(&places[kTiles][rank], 1u);
    atomicAdd(&places[kEntries][rank], u32(size));
    atomicAdd(&places[kBatches][rank], u32(batches_of(size)));
    atomicAdd(&places[kSlots][rank], u32(slots_of(size)));
  }
  entries = warp_sum(entries);
  if (lane_id() == 0) warp_entries[warp_id()] = entries;
  __syncthreads();
  entries = warp_sum(warp_entries[lane_id()]);
  const bool overflowed =
      halted || fullest_tile > tiles.tile_capacity || entries > u64(tiles.capacity);
  if (warp_id() < kAmounts) {
    u32* own = places[warp_id()] + 2 * lane_id();
    const u32 first = own[0], second = own[1], through = warp_scan(first + second);
    own[0] = through - second - first;
    own[1] = through - second;
    if (lane_id() == kWarp - 1) totals[warp_id()] = overflowed ? 0 : through;
  }
  __syncthreads();
  if (thread == 0) {
    tiles.header->entries = entries;
    tiles.header->fullest_tile = fullest_tile;
    tiles.header->overflowed = overflowed;
    tiles.header->batches = int(totals[kBatches]);
    tiles.slot_count() = int(totals[kSlots]);
    if (tiles.halted) *tiles.halted = overflowed;
  }
  for (int tile = thread; tile < tiles.count(); tile += kScanThreads) {
    const int counted = tiles.cursors()[tile], rank = rank_of(counted);
    const auto take = [&](Amount amount, int n) {
      return int(atomicAdd(&places[amount][rank], u32(n)));
    };
    const int size = overflowed ? 0 : counted, slots = slots_of(size);
    const int order = take(kTiles, 1), first_slot = take(kSlots, slots);
    const Tile own = {take(kEntries, size), size, take(kBatches, batches_of(size))};
    tiles.order[order] = tile;
    tiles.tiles[tile] = overflowed ? Tile{} : own;
    tiles.cursors()[tile] = own.first_entry;
    for (int i = 0; i < batches_of(size); ++i) tiles.batch_tiles[own.first_batch + i] = tile;
    for (int i = 0; i < slots; ++i)
      tiles.slots[first_slot + i] = {own.first_entry, own.size, i * kBatch};
  }
}

}  // namespace tilesplat
