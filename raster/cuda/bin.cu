// Bins Gaussians into macro-tiles: one launch counts them, and after scan.cu another fills the
// tiles. A block counts its Gaussians in shared memory, so it needs one global atomic per tile, not
// one per entry.
#include "frame.cuh"

namespace tilesplat {

constexpr int kBinThreads = 256, kBinWarps = kBinThreads / kWarp;
constexpr int kMostBoxes = 4;          // for each thread. Keep in step with frame.py.
constexpr int kHistogramTiles = 4096;  // enough for 4K; larger pictures count in global memory

struct BinJob {
  Projected projected;
  Tiles tiles;
  int boxes_per_thread;
  int fill;  // 0 to count
};

// The tiles under a Gaussian's box.
struct TileRange {
  int left, top, width, height;

  TS_INLINE TileRange(const Box& box, const Tiles& tiles) {
    const Vec2<float> reach = box.reach;
    const auto across =
        tiles_between(box.x - reach.x, box.x + reach.x, TS_MACRO_WIDTH, float(tiles.columns));
    const auto down =
        tiles_between(box.y - reach.y, box.y + reach.y, TS_MACRO_HEIGHT, float(tiles.rows));
    left = int(across.first), top = int(down.first);
    width = int(across.end) - left, height = int(down.end) - top;
  }
};

// A Gaussian whose box lies on at most 2x2 tiles, as most do. It is entered in all of them: its
// ellipse can miss only a corner, and finding that out costs more than the spare entry.
struct SmallGaussian {
  u32 tiles;  // the first tile, then a bit each for: exists, two tiles wide, two tiles high
  u32 depth_bits;

  template <class Visit>
  TS_INLINE void for_each_entry(int gaussian, int columns, Visit visit) const {
    const int first = int(tiles >> 3);
    const u64 key = u64(depth_bits) << 32 | gaussian;
    if (tiles & 1) visit(first, key);
    if (tiles & 2) visit(first + 1, key);
    if (tiles & 4) visit(first + columns, key);
    if ((tiles & 6) == 6) visit(first + columns + 1, key);
  }
};

// Count and fill must agree to the last bit, or a key would land outside its tile. One compiled
// copy, in one kernel, leaves the compiler no room to round the two differently.
__device__ __noinline__ Span<float> touched_in_row(float x, float y, float inverse_x, float shear,
                                                   float inverse_y, float log2_opacity, int row,
                                                   int columns) {
  const Ellipse<float> ellipse({x, y, inverse_x, shear, inverse_y, 0, 0, log2_opacity}, 0, 0);
  return ellipse.row(float(row * TS_MACRO_HEIGHT), TS_MACRO_HEIGHT, TS_MACRO_WIDTH, float(columns));
}

// Calls visit(tile, key) for each entry of the lanes' Gaussians; `own` is -1 for none. Their
// rows of tiles are shared out over the warp, so one large Gaussian stalls no lane.
template <class Visit>
TS_INLINE void for_each_large_entry(const BinJob& job, int own, Visit visit) {
  const int columns = job.tiles.columns;
  const Box box = own < 0 ? Box{} : job.projected.box(own, true);
  const auto f = own < 0 ? Footprint<float>{} : load_head<Footprint<float>>(job.projected.row(own));
  const TileRange range(box, job.tiles);
  const int height = own < 0 ? 0 : range.height, through = warp_scan(height);
  const int total = __shfl_sync(kAllLanes, through, kWarp - 1);
  for (int first = 0; first < total; first += kWarp) {
    const int row = first + lane_id();
    int owner = 0;
    TS_UNROLL
    for (int step = kWarp / 2; step; step /= 2) {
      owner += __shfl_sync(kAllLanes, through, owner + step - 1) <= row ? step : 0;
    }
    const auto owners = [&](auto value) { return __shfl_sync(kAllLanes, value, owner); };
    const int y = owners(range.top + height - through) + row;
    const u64 key = owners(u64(__float_as_uint(box.depth)) << 32 | u32(own));
    const Span<float> span =
        touched_in_row(owners(f.x), owners(f.y), owners(f.inverse_x), owners(f.shear),
                       owners(f.inverse_y), owners(f.log2_opacity), y, columns);
    if (row >= total) continue;
#pragma unroll 2
    for (int x = int(span.first); x < int(span.end); ++x) visit(y * columns + x, key);
  }
}

struct LargeGaussians {
  int indices[kMostBoxes * kBinThreads], count;
};

// A block's Gaussians. Each thread keeps its small ones, and all share the large ones.
class BlockGaussians {
 public:
  // Only starts the loads, so that their latencies overlap.
  TS_INLINE BlockGaussians(const BinJob& job, LargeGaussians& large) : job_(job), large_(large) {
    TS_UNROLL
    for (int i = 0; i < kMostBoxes; ++i) {
      if (i >= job.boxes_per_thread || index(i) >= job.projected.padded) continue;
      boxes_[i] = job.projected.box(index(i), job.fill);
    }
    if (threadIdx.x == 0) large.count = 0;
  }

  // Sorts them into small and large, between two barriers. Returns whether any is in a tile.
  TS_INLINE bool classify() {
    __syncthreads();
    bool any = false;
    TS_UNROLL
    for (int i = 0; i < kMostBoxes; ++i) {
      if (!(boxes_[i].reach.x > 0)) continue;
      const TileRange range(boxes_[i], job_.tiles);
      if (min(range.width, range.height) <= 0) continue;
      any = true;
      if (max(range.width, range.height) > 2) {
        large_.indices[atomicAdd(&large_.count, 1)] = index(i);
      } else {
        const u32 tile = range.top * job_.tiles.columns + range.left;
        small_[i] = {tile << 3 | (range.height - 1) << 2 | (range.width - 1) << 1 | 1,
                     __float_as_uint(boxes_[i].depth)};
      }
    }
    return __syncthreads_or(any);
  }

  // Calls visit(tile, key) once for each entry, from any thread of the block.
  template <class Visit>
  TS_INLINE void for_each_entry(Visit visit) const {
    TS_UNROLL
    for (int i = 0; i < kMostBoxes; ++i) {
      if (i < job_.boxes_per_thread) small_[i].for_each_entry(index(i), job_.tiles.columns, visit);
    }
    for (int start = warp_id(); start < large_.count; start += kBinThreads) {
      const int i = start + lane_id() * kBinWarps;
      for_each_large_entry(job_, i < large_.count ? large_.indices[i] : -1, visit);
    }
  }

 private:
  TS_INLINE int index(int i) const {
    return int(blockIdx.x * job_.boxes_per_thread + i) * kBinThreads + int(threadIdx.x);
  }

  const BinJob& job_;
  LargeGaussians& large_;
  Box boxes_[kMostBoxes] = {};
  SmallGaussian small_[kMostBoxes] = {};
};

// Adds the block's counts to the cursors. In a fill, it replaces each with where its entries go.
TS_INLINE void reserve(const BinJob& job, int* histogram) {
  constexpr int kAtOnce = 4;  // atomics in flight, so that their latencies overlap
  const int tiles = job.tiles.count();
  for (int start = threadIdx.x; start < tiles; start += kAtOnce * kBinThreads) {
    int places[kAtOnce];
    TS_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      const int tile = start + i * kBinThreads, count = tile < tiles ? histogram[tile] : 0;
      places[i] = count ? atomicAdd(job.tiles.cursors() + tile, count) : 0;
    }
    if (!job.fill) continue;
    TS_UNROLL
    for (int i = 0; i < kAtOnce; ++i) histogram[start + i * kBinThreads] = places[i];
  }
}

// With more blocks on a multiprocessor, a thread would spill registers.
extern "C" __global__ void __launch_bounds__(kBinThreads, 5) bin(const BinJob job) {
  __shared__ int histogram[kHistogramTiles];
  __shared__ LargeGaussians large;
  const Tiles& tiles = job.tiles;
  const bool overflowed = job.fill && tiles.header->overflowed;
  BlockGaussians gaussians(job, large);
  const int in_histogram = tiles.count() <= kHistogramTiles ? tiles.count() : 0;
  for (int tile = threadIdx.x; tile < in_histogram; tile += kBinThreads) histogram[tile] = 0;
  if (overflowed || !gaussians.classify()) return;
  if (!in_histogram) {
    gaussians.for_each_entry([&](int tile, u64 key) {
      const int place = atomicAdd(tiles.cursors() + tile, 1);
      if (job.fill) tiles.keys[place] = key;
    });
    return;
  }
  gaussians.for_each_entry([&](int tile, u64) { atomicAdd(histogram + tile, 1); });
  __syncthreads();
  reserve(job, histogram);
  if (!job.fill) return;
  __syncthreads();
  gaussians.for_each_entry(
      [&](int tile, u64 key) { tiles.keys[atomicAdd(histogram + tile, 1)] = key; });
}

}  // namespace tilesplat
