// A radix sort of Morton keys by their top bits, lowest digit first, in which each thread counts
// and moves one slice. The few keys that those bits do not tell apart are then put in order one by
// one.
#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

#include "video.h"

namespace tilesplat::video {
namespace {

constexpr int kDigitBits = 11;  // more buckets than this no longer fit the first-level cache
constexpr int kPasses = 3;
constexpr int kLeastSlice = 16384;
constexpr int kSignShift = 3 * (kLevels - 1);

// Coordinates are centred, so the levels just below the top one only repeat its three bits,
// inverted, in every key. Returns how many bits lie below those redundant levels.
int telling_bits(const u64* keys, int count) {
  u64 telling = 0;
  for (int i = 0; i < count; ++i)
    telling |= keys[i] ^ (~keys[i] >> kSignShift & 7) * 0x249249249249249;
  telling &= (1ull << kSignShift) - 1;
  return telling ? top_bit(telling) + 1 : 0;
}

// Sorts each run of keys that are equal above `shift`, and that starts in [first, last).
void sort_runs(const u64* keys, const int* order, int count, int first, int last, int shift,
               const Frame& sorted) {
  std::vector<std::pair<u64, int>> run;
  while (first > 0 && first < last && keys[first] >> shift == keys[first - 1] >> shift) ++first;
  for (int end; first < last; first = end) {
    for (end = first + 1; end < count && keys[end] >> shift == keys[first] >> shift;) ++end;
    if (end == first + 1) {
      sorted.keys[first] = keys[first], sorted.order[first] = order[first];
      continue;
    }
    run.clear();
    for (int i = first; i < end; ++i) run.emplace_back(keys[i], order[i]);
    std::sort(run.begin(), run.end());
    for (int i = first; i < end; ++i) std::tie(sorted.keys[i], sorted.order[i]) = run[i - first];
  }
}

}  // namespace

void sort_keys(Machine& machine, const Frame& frame) {
  const int count = frame.count, low_bits = telling_bits(frame.keys, count);
  const int lowest = most(low_bits + 3 - kPasses * kDigitBits, 0);
  const int slices = std::clamp(count / kLeastSlice, 1, machine.threads), buckets = 1 << kDigitBits;
  const u64 low = (1ull << low_bits) - 1;
  std::vector<int> places(size_t(slices) * buckets);
  // No event has been written yet, so the events' buffer serves as scratch space.
  u64 *keys = frame.keys, *other_keys = reinterpret_cast<u64*>(frame.events);
  int *order = frame.order, *other_order = reinterpret_cast<int*>(other_keys + count);
  std::iota(order, order + count, 0);

  for (int shift = lowest; shift < lowest + kPasses * kDigitBits; shift += kDigitBits) {
    const auto each_key = [&](auto visit) {
      machine.run(slices, [=, &places](int slice) {
        int* place = &places[size_t(slice) * buckets];
        const int end = int(i64(count) * (slice + 1) / slices), down = shift, mask = buckets - 1;
        const int up = low_bits;
        for (int i = int(i64(count) * slice / slices); i < end; ++i) {
          visit(i, place[((keys[i] & low) | keys[i] >> kSignShift << up) >> down & mask]);
        }
      });
    };
    std::fill(places.begin(), places.end(), 0);
    each_key([](int, int& place) { ++place; });
    for (int bucket = 0, total = 0; bucket < buckets; ++bucket) {
      for (int slice = 0; slice < slices; ++slice) {
        const int held = std::exchange(places[size_t(slice) * buckets + bucket], total);
        total += held;
      }
    }
    each_key([=](int i, int& place) {
      const int to = place++;
      other_keys[to] = keys[i];
      other_order[to] = order[i];
    });
    std::swap(keys, other_keys);
    std::swap(order, other_order);
  }
  static_assert(kPasses % 2 == 1, "the keys must end in the other room, to be copied back");
  machine.run(slices, [&](int slice) {
    const int first = int(i64(count) * slice / slices),
              last = int(i64(count) * (slice + 1) / slices);
    sort_runs(keys, order, count, first, last, lowest, frame);
  });
}

}  // namespace tilesplat::video
