// Bins Gaussians into macro-tiles by count, scan and fill. A block takes a run of Gaussians and
// counts them in shared memory, so it needs one global atomic per tile, not one per entry.
#include "frame.cuh"

namespace tilesplat {

constexpr int kBinThreads = 256, kScanThreads = 512;
constexpr int kHistogramTiles = 4096;  // enough for 4K; larger pictures count in global memory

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
  const int columns = job.tiles.columns;
  const Box box = own < job.projected.padded ? job.projected.box(own) : Box{};
  const Vec2<float> reach = box.reach;
  const auto across =
      tiles_between(box.x - reach.x, box.x + reach.x, TS_MACRO_WIDTH, float(columns));
  const auto down =
      tiles_between(box.y - reach.y, box.y + reach.y, TS_MACRO_HEIGHT, float(job.tiles.rows));
  const int left = int(across.first), top = int(down.first);
  const int width = int(across.end) - left, height = reach.x > 0 ? int(down.end) - top : 0;
  const u32 depth_bits = __float_as_uint(box.depth);

  // An ellipse touches every tile of a box that is one tile thick.
  const bool thin = min(width, height) <= 1;
  if (thin) {
    for (int i = 0, step = width > 1 ? 1 : columns; i < width * height; ++i) {
      visit(top * columns + left + i * step, u64(depth_bits) << 32 | own);
    }
  }
  // The rows of the other boxes are dealt out over the warp, so one large Gaussian stalls no lane.
  if (!any_lane(!thin)) return;
  const int through = warp_scan(thin ? 0 : height);
  const int total = __shfl_sync(kAllLanes, through, kWarp - 1);
  for (int first = 0; first < total; first += kWarp) {
    const int row = first + lane_id();
    int owner = 0;
    TS_UNROLL
    for (int step = kWarp / 2; step; step /= 2) {
      owner += __shfl_sync(kAllLanes, through, owner + step - 1) <= row ? step : 0;
    }
    const int y = __shfl_sync(kAllLanes, top + height - through, owner) + row;
    const int gaussian = own - lane_id() + owner;
    const u64 key = u64(__shfl_sync(kAllLanes, depth_bits, owner)) << 32 | gaussian;
    if (row >= total) continue;
    const Span<float> span = touched_in_row(job.projected.row(gaussian), y, columns);
    for (int x = int(span.first); x < int(span.end); ++x) visit(y * columns + x, key);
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
      const int place = atomicAdd(tiles.cursors() + tile, 1);
      if (job.fill) tiles.keys[place] = key;
    });
    return;
  }
  for (int tile = threadIdx.x; tile < tiles.count(); tile += kBinThreads) histogram[tile] = 0;
  __syncthreads();
  for_each_in_run([&](int tile, u64) { atomicAdd(histogram + tile, 1); });
  __syncthreads();
  for (int tile = threadIdx.x; tile < tiles.count(); tile += kBinThreads) {
    if (histogram[tile]) histogram[tile] = atomicAdd(tiles.cursors() + tile, histogram[tile]);
  }
  if (!job.fill) return;
  __syncthreads();
  for_each_in_run([&](int tile, u64 key) { tiles.keys[atomicAdd(histogram + tile, 1)] = key; });
}

// Tiles are ranked by the logarithm of their size, in half octaves; rank 0 is the fullest.
TS_INLINE int rank_of(int size) {
  const int half_octaves = int(__float_as_uint(float(size + 1)) >> 22) - 2 * 127;
  return max(kWarp - 1 - half_octaves, 0);
}

// One block. Scans the ranks' totals, and then each tile takes its room within its rank.
extern "C" __global__ void __launch_bounds__(kScanThreads) scan(const Tiles tiles) {
  __shared__ u32 places[3][kWarp];                    // tiles, entries and batches, by rank
  __shared__ u64 warp_entries[kScanThreads / kWarp];  // 64 bits, so too many cannot wrap
  if (warp_id() < 3) places[warp_id()][lane_id()] = 0;
  __syncthreads();
  u64 entries = 0;
  int fullest = 0;
  for (int tile = threadIdx.x; tile < tiles.count(); tile += kScanThreads) {
    const int size = tiles.cursors()[tile], rank = rank_of(size);
    entries += size;
    fullest = max(fullest, size);
    atomicAdd(&places[0][rank], 1u);
    atomicAdd(&places[1][rank], u32(size));
    atomicAdd(&places[2][rank], u32(size + kBatch - 1) / kBatch);
  }
  entries = warp_sum(entries);
  if (lane_id() == 0) warp_entries[warp_id()] = entries;
  if (fullest > kBatch) atomicMax(&tiles.header->fullest_tile, u64(fullest));
  const bool stopped =
      __syncthreads_or(fullest > tiles.tile_capacity || (tiles.halted && *tiles.halted));
  entries = warp_sum(lane_id() < kScanThreads / kWarp ? warp_entries[lane_id()] : 0);
  const bool overflowed = stopped || entries > u64(tiles.capacity);
  if (warp_id() < 3) {
    const u32 own = places[warp_id()][lane_id()], through = warp_scan(own);
    places[warp_id()][lane_id()] = through - own;
    if (warp_id() == 2 && lane_id() == kWarp - 1) {
      tiles.header->batches = overflowed ? 0 : int(through);
      tiles.header->entries = entries;
      tiles.header->overflowed = overflowed;
      if (tiles.halted) *tiles.halted = overflowed;
    }
  }
  __syncthreads();
  for (int tile = threadIdx.x; tile < tiles.count(); tile += kScanThreads) {
    const int size = tiles.cursors()[tile], rank = rank_of(size);
    tiles.order[atomicAdd(&places[0][rank], 1u)] = tile;
    Tile own = {};
    if (!overflowed) {
      own = {int(atomicAdd(&places[1][rank], u32(size))), size,
             int(atomicAdd(&places[2][rank], u32(size + kBatch - 1) / kBatch))};
    }
    tiles.tiles[tile] = own;
    tiles.cursors()[tile] = own.first_entry;
    for (int batch = own.first_batch; batch < own.end_batch(); ++batch)
      tiles.batch_tiles[batch] = tile;
  }
}

}  // namespace tilesplat
