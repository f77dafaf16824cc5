// One pass of merging the sorted runs of crowded macro-tiles, in pairs. A block makes one batch of
// the output, so a dense tile is merged by many blocks at once.
#include "sort.cuh"

namespace tilesplat {

constexpr int kMergeThreads = 128, kKeysPerThread = kBatch / kMergeThreads;
constexpr int kProbes = 16;  // more would shorten a search, and read more than the merge itself
constexpr u64 kLastKey = ~u64(0);

struct MergeJob {
  Tiles tiles;
  int run;  // the length of the runs that are merged
};

// A gap after each thread's keys keeps the threads on different banks.
struct SharedKeys {
  u64* keys;

  TS_INLINE u64& operator[](int i) const { return keys[i + u32(i) / kKeysPerThread]; }
};

// Two sorted runs, one after the other, and the first `taken` keys of their merge.
template <class Keys>
struct MergePath {
  Keys keys;
  int a_size, size, taken;

  // Bounds on how many of those keys come from the first run.
  TS_INLINE int least() const { return max(0, taken - (size - a_size)); }
  TS_INLINE int most() const { return min(taken, a_size); }
  TS_INLINE bool takes(int a) const { return keys[a] < keys[a_size + (taken - 1 - a)]; }
};

// Returns how many of the keys taken come from the first run, by binary search.
template <class Keys>
TS_INLINE int search_alone(const MergePath<Keys>& path) {
  int low = path.least(), high = path.most();
  while (low < high) {
    const int middle = (low + high) / 2;
    if (path.takes(middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// The same search by a whole warp, in fewer steps, since each step waits for global memory.
template <class Keys>
TS_INLINE int search_together(const MergePath<Keys>& path) {
  int low = path.least(), high = path.most();
  while (low < high) {
    const int step = (high - low + kProbes - 1) / kProbes;
    const int probe = lane_id() < kProbes ? low + (lane_id() + 1) * step - 1 : high;
    low += step * __popc(__ballot_sync(kAllLanes, probe < high && path.takes(probe)));
    high = min(high, low + step - 1);
  }
  return low;
}

// Writes a thread's keys of the merge, those after the first `taken`, to `own`.
TS_INLINE void merge_share(const MergePath<SharedKeys>& path, u64* own) {
  int a = search_alone(path), b = path.a_size + path.taken - a;
  u64 next_a = a < path.a_size ? path.keys[a] : kLastKey;
  u64 next_b = b < path.size ? path.keys[b] : kLastKey;
  TS_UNROLL
  for (int i = 0; i < kKeysPerThread; ++i) {
    const bool from_a = next_a < next_b;
    own[i] = from_a ? next_a : next_b;
    const int place = from_a ? ++a : ++b;
    const u64 next = place < (from_a ? path.a_size : path.size) ? path.keys[place] : kLastKey;
    next_a = from_a ? next : next_a;
    next_b = from_a ? next_b : next;
  }
}

struct MergeMemory {
  u64 keys[kBatch + kMergeThreads];
  int from_a[2];  // keys from the first run before this batch, and up to its end
};

TS_INLINE void merge_batch(const Tiles& tiles, const SortSlot& slot, int run, MergeMemory& memory) {
  int* from_a = memory.from_a;
  const int thread = threadIdx.x, size = min(kBatch, slot.tile_size - slot.offset);
  const int pair = slot.offset & ~(run | (run - 1)), taken = slot.offset - pair;
  const int a_size = min(run, slot.tile_size - pair);
  const int pair_size = a_size + min(run, slot.tile_size - pair - a_size);
  const u64* in = buffer_for(run, tiles, slot) + pair;
  if (warp_id() < 2) {
    const int found =
        search_together<const u64*>({in, a_size, pair_size, taken + warp_id() * size});
    if (lane_id() == 0) from_a[warp_id()] = found;
  }
  __syncthreads();
  const int a_first = from_a[0], a_count = from_a[1] - a_first, b_first = a_size + taken - a_first;
  const SharedKeys shared = {memory.keys};
  u64 own[kKeysPerThread];
  TS_UNROLL
  for (int k = 0; k < kKeysPerThread; ++k) {
    const int i = k * kMergeThreads + thread;
    own[k] = i < size ? in[i < a_count ? a_first + i : b_first + i - a_count] : kLastKey;
  }
  TS_UNROLL
  for (int k = 0; k < kKeysPerThread; ++k) shared[k * kMergeThreads + thread] = own[k];
  __syncthreads();
  merge_share({shared, a_count, size, min(thread * kKeysPerThread, size)}, own);
  __syncthreads();
  TS_UNROLL
  for (int k = 0; k < kKeysPerThread; ++k) shared[thread * kKeysPerThread + k] = own[k];
  __syncthreads();
  u64* out = buffer_for(2u * run, tiles, slot) + slot.offset;
  TS_UNROLL
  for (int k = 0; k < kKeysPerThread; ++k) {
    const int i = k * kMergeThreads + thread;
    if (i < size) out[i] = shared[i];
  }
}

extern "C" __global__ void __launch_bounds__(kMergeThreads) merge_runs(const MergeJob job) {
  __shared__ MergeMemory memory;
  const int slots = job.tiles.slot_count();
  for (int i = blockIdx.x; i < slots; i += gridDim.x) {
    const SortSlot slot = job.tiles.slots[i];
    if (slot.tile_size <= job.run) return;  // and so are all later tiles
    if (slot.offset < slot.tile_size) merge_batch(job.tiles, slot, job.run, memory);
  }
}

}  // namespace tilesplat
