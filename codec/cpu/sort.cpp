// A radix sort of Morton keys, lowest digit first. Each thread counts and moves one slice.
#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "video.h"

namespace tilesplat::video {
namespace {

constexpr int kMostDigitBits = 11;  // more buckets than this no longer fit the first-level cache
constexpr int kLeastSlice = 16384;
constexpr int kSignShift = 3 * (kLevels - 1);

// Coordinates are centred, so below the three top bits most levels only repeat those, inverted.
// Returns how many bits there are below those levels.
int telling_bits(const u64* keys, int count) {
  u64 telling = 0;
  for (int i = 0; i < count; ++i)
    telling |= keys[i] ^ (~keys[i] >> kSignShift & 7) * 0x249249249249249;
  telling &= (1ull << kSignShift) - 1;
  return telling ? top_bit(telling) + 1 : 0;
}

}  // namespace

void sort_keys(Machine& machine, const Frame& frame) {
  const int count = frame.count, low_bits = telling_bits(frame.keys, count);
  const int passes = (low_bits + 2) / kMostDigitBits + 1, bits = (low_bits + 2) / passes + 1;
  const int slices = std::clamp(count / kLeastSlice, 1, machine.threads), buckets = 1 << bits;
  const u64 low = (1ull << low_bits) - 1;
  std::vector<int> places(size_t(slices) * buckets);
  // No event has been written yet, so their room is free.
  u64 *keys = frame.keys, *other_keys = reinterpret_cast<u64*>(frame.events);
  int *order = frame.order, *other_order = reinterpret_cast<int*>(other_keys + count);
  std::iota(order, order + count, 0);

  for (int shift = 0; shift < passes * bits; shift += bits) {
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
  if (keys != frame.keys) {
    std::copy_n(keys, count, frame.keys);
    std::copy_n(order, count, frame.order);
  }
}

}  // namespace tilesplat::video
