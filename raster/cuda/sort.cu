// Sorts each macro-tile's keys. A block is a batch: it sorts its own keys in shared memory, and in
// each merge pass makes one batch of the output, so a dense tile is sorted by many blocks at once.
// No two keys of a tile are equal, so the order does not depend on how the atomics fell in bin.cu.
#include "frame.cuh"

namespace tilesplat {

constexpr int kSortThreads = 128, kKeysPerThread = kBatch / kSortThreads;
constexpr u64 kLastKey = ~u64(0);

struct SortJob {
  Tiles tiles;
  int pass;
};

// A gap after each thread's keys keeps the threads on different banks.
constexpr int kPaddedBatch = kBatch + kSortThreads;
struct SharedKeys {
  u64* keys;
  int first;

  TS_INLINE u64& operator[](int i) const {
    return keys[first + i + u32(first + i) / kKeysPerThread];
  }
  TS_INLINE SharedKeys from(int i) const { return {keys, first + i}; }
};

// Each pass moves a tile to the other buffer. It starts in the one that makes it end in `keys`.
TS_INLINE int merge_passes(int tile_size) {
  return tile_size > kBatch ? 32 - __clz((tile_size - 1) / kBatch) : 0;
}
TS_INLINE u64* buffer_after(int passes_done, const Tiles& tiles, const BatchPlace& place) {
  const bool odd = (merge_passes(place.tile_size) - passes_done) % 2;
  return (odd ? tiles.spare_keys : tiles.keys) + place.tile_first;
}

// How many of the first `taken` keys of the merge of a and b come from a.
template <class Keys>
TS_INLINE int merge_path(Keys a, int a_size, Keys b, int b_size, int taken) {
  int low = max(0, taken - b_size), high = min(taken, a_size);
  while (low < high) {
    const int middle = low + (high - low) / 2;
    if (a[middle] < b[taken - 1 - middle]) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// A thread's share of merging two neighbouring runs: the keys from place `taken` on.
TS_INLINE void merge_share(SharedKeys runs, int a_size, int b_size, int taken, u64* own) {
  const int end = a_size + b_size;
  taken = min(taken, end);
  int a = merge_path(runs, a_size, runs.from(a_size), b_size, taken), b = a_size + taken - a;
  u64 next_a = a < a_size ? runs[a] : kLastKey, next_b = b < end ? runs[b] : kLastKey;
  TS_UNROLL
  for (int i = 0; i < kKeysPerThread; ++i) {
    const bool from_a = next_a < next_b;
    own[i] = from_a ? next_a : next_b;
    const int place = from_a ? ++a : ++b;
    const u64 next = place < (from_a ? a_size : end) ? runs[place] : kLastKey;
    next_a = from_a ? next : next_a;
    next_b = from_a ? next_b : next;
  }
}

TS_INLINE void publish(const u64* own, SharedKeys shared) {
  __syncthreads();
  TS_UNROLL
  for (int i = 0; i < kKeysPerThread; ++i) shared[threadIdx.x * kKeysPerThread + i] = own[i];
  __syncthreads();
}

TS_INLINE void write_batch(SharedKeys shared, u64* out, int size) {
  for (int i = threadIdx.x; i < size; i += kSortThreads) out[i] = shared[i];
}

extern "C" __global__ void __launch_bounds__(kSortThreads) sort_batches(const SortJob job) {
  __shared__ u64 memory[kPaddedBatch];
  if (int(blockIdx.x) >= job.tiles.header->batches) return;
  const BatchPlace place(job.tiles, blockIdx.x);
  const SharedKeys shared = {memory, 0};
  const u64* in = job.tiles.keys + place.tile_first + place.offset;
  // The keys are in no order yet, so the first threads take them all, in coalesced loads.
  const int threads = (place.size + kKeysPerThread - 1) / kKeysPerThread, thread = threadIdx.x;
  const int filled = threads * kKeysPerThread, first = thread * kKeysPerThread;
  u64 own[kKeysPerThread];
  TS_UNROLL
  for (int i = 0; i < kKeysPerThread; ++i) {
    const int index = i * threads + thread;
    own[i] = thread < threads && index < place.size ? in[index] : kLastKey;
  }
  TS_UNROLL
  for (int round = 0; round < kKeysPerThread; ++round) {  // odd-even transposition, in registers
    TS_UNROLL
    for (int i = round % 2; i + 1 < kKeysPerThread; i += 2) {
      const u64 a = own[i], b = own[i + 1];
      own[i] = a < b ? a : b;
      own[i + 1] = a < b ? b : a;
    }
  }
  publish(own, shared);
  for (int run = kKeysPerThread; run < filled; run *= 2) {
    const int pair = first & -(2 * run);
    if (thread < threads) {
      const int a_size = min(run, filled - pair), b_size = min(run, filled - pair - a_size);
      merge_share(shared.from(pair), a_size, b_size, first - pair, own);
    }
    publish(own, shared);
  }
  write_batch(shared, buffer_after(0, job.tiles, place) + place.offset, place.size);
}

extern "C" __global__ void __launch_bounds__(kSortThreads) merge_batches(const SortJob job) {
  __shared__ u64 memory[kPaddedBatch];
  __shared__ int from_a[2];  // before this batch, and through it
  if (int(blockIdx.x) >= job.tiles.header->batches) return;
  const BatchPlace place(job.tiles, blockIdx.x);
  if (job.pass >= merge_passes(place.tile_size)) return;
  const int run = kBatch << job.pass, pair = place.offset / run / 2 * 2 * run;
  const int a_size = min(run, place.tile_size - pair);
  const int b_size = min(run, place.tile_size - pair - a_size), taken = place.offset - pair;
  const u64 *a = buffer_after(job.pass, job.tiles, place) + pair, *b = a + a_size;
  if (threadIdx.x < 2) {
    from_a[threadIdx.x] = merge_path(a, a_size, b, b_size, taken + int(threadIdx.x) * place.size);
  }
  __syncthreads();
  const int a_first = from_a[0], a_count = from_a[1] - a_first;
  const SharedKeys shared = {memory, 0};
  for (int i = threadIdx.x; i < place.size; i += kSortThreads) {
    shared[i] = i < a_count ? a[a_first + i] : b[taken - a_first + i - a_count];
  }
  __syncthreads();
  u64 own[kKeysPerThread];
  merge_share(shared, a_count, place.size - a_count, threadIdx.x * kKeysPerThread, own);
  publish(own, shared);
  write_batch(shared, buffer_after(job.pass + 1, job.tiles, place) + place.offset, place.size);
}

}  // namespace tilesplat
