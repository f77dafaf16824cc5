// Bins Gaussians into macro-tiles by count, scan and fill. A block takes a run of Gaussians and
// counts them in shared memory, so it needs one global atomic per tile, not one per entry.
#include "frame.cuh"

namespace tilesplat {

constexpr int kBinThreads = 256;
constexpr int kHistogramTiles = 4096;  // enough for 4K; larger pictures count in global memory
constexpr int kLoneTiles = 12;         // a Gaussian whose box has more is shared out over its warp

struct BinJob {
  Projected projected;
  Tiles tiles;
  int run_length;  // a multiple of kBinThreads
  int fill;        // 0 to count
};

// Count and fill must agree to the last bit, or a key would land outside its tile. One compiled
// copy, in one kernel, leaves the compiler no room to round the two differently.
__device__ __noinline__ Span<float> touched_in_row(const float* row, int y, int columns) {
  const Ellipse<float> ellipse(load_head<Footprint<float>>(row), 0, 0);
  return ellipse.row(float(y * TS_MACRO_HEIGHT), TS_MACRO_HEIGHT, TS_MACRO_WIDTH, float(columns));
}

// Calls visit(tile, key) for the entries of the 32 Gaussians that the warp's lanes name.
template <class Visit>
TS_INLINE void for_each_entry(const BinJob& job, int own, Visit visit) {
  const Projected& projected = job.projected;
  const int columns = job.tiles.columns;
  int top = 0, bottom = 0, box_columns = 0;
  if (own < projected.padded && projected.visible(own)) {
    const float4 centre = load4(projected.row(own));
    const float x = projected.reach[own], y = projected.reach[projected.padded + own];
    const auto across = tiles_between(centre.x - x, centre.x + x, TS_MACRO_WIDTH, float(columns));
    const auto down =
        tiles_between(centre.y - y, centre.y + y, TS_MACRO_HEIGHT, float(job.tiles.rows));
    top = int(down.first), bottom = int(down.end), box_columns = int(across.end - across.first);
  }
  const auto visit_rows = [&](int gaussian, int first, int end, int step) {
    const float* row = projected.row(gaussian);
    for (int y = first; y < end; y += step) {
      const u64 key = u64(__float_as_uint(load_head<Footprint<float>>(row).depth)) << 32 | gaussian;
      const Span<float> span = touched_in_row(row, y, columns);
      for (int x = int(span.first); x < int(span.end); ++x) visit(y * columns + x, key);
    }
  };
  const bool large = box_columns * (bottom - top) > kLoneTiles;
  if (!large) visit_rows(own, top, bottom, 1);
  for (u32 lanes = __ballot_sync(kAllLanes, large); lanes; lanes &= lanes - 1) {
    const int owner = __ffs(lanes) - 1;
    const int first = __shfl_sync(kAllLanes, top, owner),
              end = __shfl_sync(kAllLanes, bottom, owner);
    visit_rows(own - lane_id() + owner, first + lane_id(), end, kWarp);
  }
}

extern "C" __global__ void __launch_bounds__(kBinThreads) bin(const BinJob job) {
  __shared__ int histogram[kHistogramTiles];
  const Tiles& tiles = job.tiles;
  if (job.fill && tiles.header->overflowed) return;
  const auto for_each_in_run = [&](auto visit) {
    const int first = int(blockIdx.x) * job.run_length;
    for (int i = threadIdx.x; i < job.run_length; i += kBinThreads)
      for_each_entry(job, first + i, visit);
  };
  if (tiles.count() > kHistogramTiles) {
    for_each_in_run([&](int tile, u64 key) {
      const int place = atomicAdd(tiles.cursors + tile, 1);
      if (job.fill) tiles.keys[place] = key;
    });
    return;
  }
  for (int tile = threadIdx.x; tile < tiles.count(); tile += kBinThreads) histogram[tile] = 0;
  __syncthreads();
  for_each_in_run([&](int tile, u64) { atomicAdd(histogram + tile, 1); });
  __syncthreads();
  for (int tile = threadIdx.x; tile < tiles.count(); tile += kBinThreads) {
    if (histogram[tile]) histogram[tile] = atomicAdd(tiles.cursors + tile, histogram[tile]);
  }
  if (!job.fill) return;
  __syncthreads();
  for_each_in_run([&](int tile, u64 key) { tiles.keys[atomicAdd(histogram + tile, 1)] = key; });
}

// The sum over the threads before this one. `warp_totals` ends up with each warp's own.
template <class T>
TS_INLINE T block_prefix(T x, T* warp_totals) {
  const T through = warp_scan(x);
  if (lane_id() == kWarp - 1) warp_totals[warp_id()] = through;
  __syncthreads();
  T before = through - x;
  for (int warp = 0; warp < warp_id(); ++warp) before += warp_totals[warp];
  return before;
}

// One block; a thread is a run of tiles. Sums are 64-bit, so too many entries cannot wrap.
extern "C" __global__ void __launch_bounds__(kBinThreads) scan(const Tiles tiles) {
  __shared__ u64 entry_totals[kBinThreads / kWarp], batch_totals[kBinThreads / kWarp];
  const int run = (tiles.count() + kBinThreads - 1) / kBinThreads;
  const int first = min(int(threadIdx.x) * run, tiles.count()),
            end = min(first + run, tiles.count());
  u64 entries = 0, batches = 0;
  int fullest = 0;
  for (int tile = first; tile < end; ++tile) {
    const int count = tiles.cursors[tile];
    entries += count;
    batches += (count + kBatch - 1) / kBatch;
    fullest = max(fullest, count);
  }
  atomicMax(&tiles.header->fullest_tile, u64(fullest));
  const u64 entries_before = block_prefix(entries, entry_totals);
  const u64 batches_before = block_prefix(batches, batch_totals);
  const bool overflowed =
      __syncthreads_or(entries_before + entries > u64(tiles.capacity) ||
                       fullest > tiles.tile_capacity || (tiles.halted && *tiles.halted));
  int entry = overflowed ? 0 : int(entries_before), batch = overflowed ? 0 : int(batches_before);
  for (int tile = first; tile < end; ++tile) {
    const int count = overflowed ? 0 : tiles.cursors[tile];
    tiles.cursors[tile] = tiles.first_entries[tile] = entry;
    tiles.first_batches[tile] = batch;
    for (int i = 0; i < count; i += kBatch) tiles.batch_tiles[batch++] = tile;
    entry += count;
  }
  if (threadIdx.x == kBinThreads - 1) {
    tiles.first_entries[tiles.count()] = entry;
    tiles.first_batches[tiles.count()] = tiles.header->batches = batch;
    tiles.header->entries = entries_before + entries;
    tiles.header->overflowed = overflowed;
    if (tiles.halted) *tiles.halted = overflowed;
  }
}

}  // namespace tilesplat
