// Quantising and predicting a channel's coefficients, and choosing the tables that code them.
//
// The tree stays as it is until the next key frame, so a coefficient is predicted from its own
// quantised past. Both ends hold that exactly, and each frame's error is that of its own rounding.
#pragma once

#include "rans.h"

namespace tilesplat::video {

constexpr int kRoundingUp = 102;  // in 256ths: less than a half, since smaller numbers cost less

// A number's table is chosen by a running mean of those before it, in half octaves.
constexpr int kFirstMean = 1024;
TS_INLINE int context_of(int mean) {
  return least(int(bits_of(float(mean + 4)) >> 22) - 258, kContexts - 1);
}
TS_INLINE int mean_after(int mean, u32 number) {
  return mean - ((mean + 7) >> 3) + 8 * least(int(number), 511);
}

TS_INLINE u32 folded(int x) { return u32(x) << 1 ^ u32(x >> 31); }
TS_INLINE int unfolded(u32 number) { return int(number >> 1 ^ -(number & 1)); }

TS_INLINE int interval_of(u32 event) {
  return table_of(event) * kTokens + token_of(value_of(event));
}

// Returns what constant velocity saves over no change. A sample of the nodes is enough.
constexpr int kNodesPerSample = 4;
TS_INLINE int saved_by_velocity(int value, int coefficient, int change, int step) {
  const auto cost = [step](int error) {  // a float's bits are nearly its logarithm
    return int(bits_of(float(magnitude(error) + step)) >> 16);
  };
  const int error = value - coefficient * step;
  return cost(error) - cost(error - change * step);
}

struct Quantiser {
  int step, nudge;
  float per_step;

  TS_INLINE explicit Quantiser(int step)
      : step(step), nudge(step * kRoundingUp >> 8), per_step(over(1, float(step))) {}

  TS_INLINE int residual(int value, int predicted) const {
    const int error = value - predicted * step;
    const int steps = int(float(magnitude(error) + nudge) * per_step);
    return error < 0 ? -steps : steps;
  }
};

}  // namespace tilesplat::video
