// Sorts runs of up to kRunBatches batches of a macro-tile's keys, in shared memory. A block takes
// that many SortSlots, which are one run or several short ones, and kSlotThreads threads share a
// slot. No two keys of a tile are equal, so the result does not depend on the order of bin.cu's
// atomics.
//
// It is an interpolation sort. A key's place between the run's least and greatest is a fraction,
// which picks one of as many buckets as there are keys. Depths cluster on surfaces, so that is
// repeated within every bucket, with what is left of the fraction, until all buckets are small.
// One or two rounds are usual. Each uses up over log2(kSmallBucket) of the 64 bits in a crowded
// bucket, which bounds the worst case. Last, a key counts the smaller ones in its bucket.
#include "sort.cuh"

namespace tilesplat {

constexpr int kKeysPerThread = 8, kWarpKeys = kWarp * kKeysPerThread;
constexpr int kSlotThreads = kBatch / kKeysPerThread;
constexpr int kSortThreads = kRunBatches * kSlotThreads, kSortWarps = kSortThreads / kWarp;
constexpr int kSmallBucket = 24;  // about where counting costs as much as another round

// Two numbers of at most kRun in one word, which saves registers and shared memory.
TS_INLINE u32 pair_of(u32 low, u32 high) { return low + (high << 16); }
TS_INLINE u32 low_of(u32 pair) { return pair & 0xffff; }
TS_INLINE u32 high_of(u32 pair) { return pair >> 16; }

struct Rounds {
  alignas(16) u32 counts[kRun];
  alignas(16) u32 extents[kRun];  // of each bucket: its first place, and its count
  u32 warp_counts[kSortWarps];
  u32 least[kSortWarps], greatest[kSortWarps];  // of the depths' bits
};

struct Bucketed {
  u64 keys[kRun];
  u32 extents[kRun];  // of each key's bucket
};

// A thread's part of the block's work. Places are numbered through the block's slots, and a warp
// has kWarpKeys in a row. An unused place holds a dummy, alone in its bucket, so that the rounds
// need no branches and every run stays in its own slots. A warp of dummies only waits at the
// barriers.
struct Share {
  int first;  // the thread's places are this and every kWarp-th after it
  int run_first, run_end;
  int to_tile;  // from a place to an index in the tile

  TS_INLINE explicit Share(const SortSlot& slot)
      : first(warp_id() * kWarpKeys + lane_id()),
        run_first(int(threadIdx.x / kSlotThreads * kBatch - u32(slot.offset) % kRun)),
        to_tile(slot.offset - int(threadIdx.x / kSlotThreads * kBatch)) {
    run_end = min(run_first + kRun, slot.tile_size - to_tile);
  }

  TS_INLINE bool busy() const { return warp_id() * kWarpKeys < run_end; }
  TS_INLINE int place(int i) const { return first + i * kWarp; }
  TS_INLINE bool real(int i) const { return i * kWarp < run_end - first; }

  template <class Visit>
  TS_INLINE void for_each_key(Visit visit) const {
    if (!busy()) return;
    TS_UNROLL
    for (int i = 0; i < kKeysPerThread; ++i) visit(i);
  }
};

TS_INLINE void clear_counts(Rounds& shared) {
  TS_UNROLL
  for (int i = 0; i < kKeysPerThread; ++i) shared.counts[threadIdx.x * kKeysPerThread + i] = 0;
}

// Finds where each key lies in its run's range of depths, in units of 2^-64. Distinct keys stay
// distinct.
TS_INLINE void find_fractions(const Share& share, Rounds& shared, const u64* keys, u64* fractions) {
  u32 least = ~0u, greatest = 0;
  share.for_each_key([&](int i) {
    least = min(least, u32(keys[i] >> 32));
    greatest = max(greatest, u32(keys[i] >> 32));
  });
  least = warp_min(least), greatest = ~warp_min(~greatest);
  if (lane_id() == 0) shared.least[warp_id()] = least, shared.greatest[warp_id()] = greatest;
  __syncthreads();
  const int place = lane_id() * kWarpKeys;
  const bool in_run = place >= share.run_first && place < share.run_end;
  least = warp_min(in_run ? shared.least[lane_id()] : ~0u);
  greatest = ~warp_min(in_run ? ~shared.greatest[lane_id()] : ~0u);
  const u32 scale = ~0u / (greatest - least + 1);
  share.for_each_key([&](int i) { fractions[i] = (keys[i] - (u64(least) << 32)) * scale; });
}

// Multiplies, leaves the fractional part, and returns the whole part.
TS_INLINE u32 take_digit(u64& fraction, u32 base) {
  const u64 low = u64(u32(fraction)) * base, high = (fraction >> 32) * base + (low >> 32);
  fraction = high << 32 | u32(low);
  return u32(high >> 32);
}

// Turns the counts into extents, and returns whether any bucket is large enough for another round.
TS_INLINE bool scan_buckets(const Share& share, Rounds& shared) {
  const u32 first = threadIdx.x * kKeysPerThread;
  u32 counts[kKeysPerThread] = {}, total = 0, largest = 0;
  share.for_each_key([&](int i) {
    counts[i] = shared.counts[first + i];
    total += counts[i];
    largest = max(largest, counts[i]);
  });
  const u32 through = share.busy() ? warp_scan(total) : kWarpKeys;
  if (lane_id() == kWarp - 1) shared.warp_counts[warp_id()] = through;
  const bool large = __syncthreads_or(largest > kSmallBucket);
  const u32 before = warp_total(lane_id() < warp_id() ? shared.warp_counts[lane_id()] : 0);
  u32 place = before + through - total;
  share.for_each_key([&](int i) {
    shared.extents[first + i] = pair_of(place, counts[i]);
    place += counts[i];
  });
  if (large) clear_counts(shared);
  __syncthreads();
  return large;
}

// With two blocks on a multiprocessor, one works while the other waits.
extern "C" __global__ void __launch_bounds__(kSortThreads, 2) sort_runs(const Tiles tiles) {
  __shared__ union {
    Rounds rounds;
    Bucketed bucketed;
  } shared;
  const int slots = tiles.slot_count(), own = thread_in_grid() / kSlotThreads;
  if (int(blockIdx.x) * kRunBatches >= slots) return;
  const SortSlot slot = own < slots ? tiles.slots[own] : SortSlot{};
  const Share share(slot);
  u64 keys[kKeysPerThread] = {}, fractions[kKeysPerThread] = {};
  const u64* in = tiles.keys + slot.tile_first + share.to_tile;
  // A dummy repeats the run's last key, and so leaves its range as it is.
  share.for_each_key([&](int i) { keys[i] = in[min(share.place(i), share.run_end - 1)]; });
  clear_counts(shared.rounds);
  find_fractions(share, shared.rounds, keys, fractions);

  // A key's pair is its bucket's extent before a round. After the round, it is the key's new,
  // smaller bucket and its index in that.
  u32 pairs[kKeysPerThread] = {};
  const auto extent_of = [&](int i) { return shared.rounds.extents[low_of(pairs[i])]; };
  const u32 run = pair_of(share.run_first, share.run_end - share.run_first);
  share.for_each_key([&](int i) { pairs[i] = share.real(i) ? run : pair_of(share.place(i), 1); });
  while (true) {
    share.for_each_key([&](int i) {
      const u32 bucket = low_of(pairs[i]) + take_digit(fractions[i], high_of(pairs[i]));
      pairs[i] = pair_of(bucket, atomicAdd(shared.rounds.counts + bucket, 1u));
    });
    __syncthreads();
    if (!scan_buckets(share, shared.rounds)) break;
    share.for_each_key([&](int i) { pairs[i] = extent_of(i); });
  }
  u32 extents[kKeysPerThread] = {};
  share.for_each_key([&](int i) { extents[i] = extent_of(i); });
  __syncthreads();
  share.for_each_key([&](int i) {
    const u32 place = low_of(extents[i]) + high_of(pairs[i]);
    shared.bucketed.keys[place] = keys[i];
    shared.bucketed.extents[place] = extents[i];
  });
  __syncthreads();
  // Neighbouring lanes now take neighbouring places, so they read the same few buckets.
  u64* out = buffer_for(kRun, tiles, slot) + share.to_tile;
  share.for_each_key([&](int i) {
    const u64 key = shared.bucketed.keys[share.place(i)];
    const u32 extent = shared.bucketed.extents[share.place(i)];
    const u64* bucket = shared.bucketed.keys + low_of(extent);
    u32 place = low_of(extent);
#pragma unroll 1  // most buckets hold a key or two
    for (u32 other = 0; other < high_of(extent); ++other) place += bucket[other] < key;
    if (share.real(i)) out[place] = key;
  });
}

}  // namespace tilesplat
