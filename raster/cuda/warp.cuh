// Sums and scans across the 32 lanes of a warp. Every lane must take part.
#pragma once

#include "../math/scalar.h"

namespace tilesplat {

using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

constexpr int kWarp = 32;
constexpr u32 kAllLanes = 0xffffffffu;

// Without these, integers would go through the float overloads of this namespace.
TS_INLINE int min(int a, int b) { return a < b ? a : b; }
TS_INLINE int max(int a, int b) { return a > b ? a : b; }

TS_INLINE int lane_id() { return int(threadIdx.x % kWarp); }
TS_INLINE int warp_id() { return int(threadIdx.x / kWarp); }
TS_INLINE int thread_in_grid() { return int(blockIdx.x * blockDim.x + threadIdx.x); }
// The shuffle tells the compiler that every lane has the same, so branches on it cannot diverge.
TS_INLINE int warp_in_grid() { return __shfl_sync(kAllLanes, thread_in_grid() / kWarp, 0); }
TS_INLINE bool any_lane(bool condition) { return __any_sync(kAllLanes, condition); }

template <class T>
TS_INLINE T warp_sum(T x) {
  TS_UNROLL
  for (int step = kWarp / 2; step; step /= 2) x += __shfl_xor_sync(kAllLanes, x, step);
  return x;
}

// Returns the inclusive prefix sum: over this lane and those before it.
template <class T>
TS_INLINE T warp_scan(T x) {
  TS_UNROLL
  for (int step = 1; step < kWarp; step *= 2) {
    const T before = __shfl_up_sync(kAllLanes, x, step);
    if (lane_id() >= step) x += before;
  }
  return x;
}

// Sums Count <= 32 values at once. At each step a lane keeps half of its values and trades the
// other half, so nine values take 12 shuffles instead of 45. Returns the total of the value that
// `summed_by_lane` names. Overwrites `values`.
template <int Count, int Step = kWarp / 2>
TS_INLINE float sum_each(float* values) {
  if constexpr (Step == 0) {
    return values[0];
  } else if constexpr (Count == 1) {
    values[0] += __shfl_xor_sync(kAllLanes, values[0], Step);
    return sum_each<1, Step / 2>(values);
  } else {
    constexpr int half = (Count + 1) / 2;
    const bool upper = lane_id() & Step;
    TS_UNROLL
    for (int i = 0; i < half; ++i) {
      const float low = values[i], high = i + half < Count ? values[i + half] : 0;
      values[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, Step);
    }
    return sum_each<half, Step / 2>(values);
  }
}

// Which value's total `sum_each` leaves in this lane, or -1. Each goes to exactly one lane.
template <int Count>
TS_INLINE int summed_by_lane() {
  int index = 0, left = Count, held = Count;
  TS_UNROLL
  for (int step = kWarp / 2; step; step /= 2) {
    held = (held + 1) / 2;
    const bool upper = lane_id() & step;
    index += upper ? held : 0;
    left = upper ? left - held : min(left, held);
  }
  return left > 0 ? index : -1;
}

}  // namespace tilesplat
