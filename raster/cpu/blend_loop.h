// The loop over a batch's Gaussians and their fine tiles. Every kernel that blends uses it, so they
// all make the same decisions.
//
// From a pixel's position to its colour is one dependency chain of about 80 cycles, and a processor
// looks too little ahead to overlap many. So the loop is software-pipelined: it computes the next
// sample's exponent while it blends this one. A third stage would spill registers.
#pragma once

#include "batch.h"
#include "pixels.h"

namespace tilesplat::TS_ISA {

// One Gaussian over one warp.
struct Sample {
  Warp u, v, log2_alpha;
  float* pixels;  // field 0
  size_t entry;   // in the batch
};

struct Passage {
  Warp alpha, before, after, weight;  // `before` and `after` are transmittances
  WarpMask open;                      // the pixels that have not stopped
};

// Passes the light through the Gaussian.
TS_INLINE Passage attenuate(const Sample& sample) {
  const WarpMask hit = sample.log2_alpha >= kMinLog2Alpha;
  const Warp alpha = zero_unless(hit, fast_exp2(min(sample.log2_alpha, kMaxLog2Alpha)));
  const Warp before = load<Warp>(sample.pixels);
  const Warp after = neg_mul_add(alpha, before, before);
  const WarpMask open = after > kMinTransmittance;
  store_warp(sample.pixels, select(open, after, negative_abs(before)));
  return {alpha, before, after, zero_unless(open, alpha * before), open};
}

constexpr float kUnseen = 2 * kMinLog2Alpha;  // a log2_alpha that changes no pixel

template <class V>
TS_INLINE Sample locate(const Batch& batch, size_t entry, const Exponent<Vec>& e,
                        const MacroTile& tile, const TilePixels& pixels, size_t fine, int lane) {
  const Warp x = load<Warp>(kCentres.x[fine % kFinePerSide] + lane);
  const Warp y = load<Warp>(kCentres.y[fine / kFinePerSide] + lane);
  // Not const: GCC 12 would keep them in memory, which slows the backward blend by a fifth.
  Warp u = mul_add(e.u_x, x, mul_add(e.u_y, y, e.u_0)), v = mul_add(e.v_y, y, e.v_0);
  Warp log2_alpha = neg_mul_add(u, u, neg_mul_add(v, v, e.peak));
  if constexpr (V::kClipped) {
    const float* depths = tile.windows + 2 * fine * kFinePixels + lane;
    const DepthWindow<Warp> window = {load<Warp>(depths), load<Warp>(depths + kFinePixels)};
    log2_alpha = select(window.holds(batch.depth(entry)), log2_alpha, Warp(kUnseen));
  }
  return {u, v, log2_alpha, pixels.at(fine) + lane, entry};
}

// Without SIMD, it pays to branch past a Gaussian that the pixel does not need.
TS_INLINE bool skippable(const Sample& sample) {
  return kLanes == 1 &&
         !any((sample.log2_alpha >= kMinLog2Alpha) & (load<Warp>(sample.pixels) > 0.0f));
}

// Calls blend(sample) front to back, and leave(entry) after the last sample of each entry.
template <class V, class Blend, class Leave>
TS_INLINE void blend_batch(const Batch& batch, const uint64_t* masks, const MacroTile& tile,
                           const TilePixels& pixels, Blend blend, Leave leave) {
  size_t first = 0;
  while (first < batch.size && !masks[first]) ++first;
  if (first == batch.size) return;
  Sample started = {0.0f, 0.0f, kUnseen, pixels.at(lowest_bit(masks[first])), first};
  for (size_t entry = first; entry < batch.size; ++entry) {
    const Exponent<Vec> exponent = batch.exponent(entry);
    for (uint64_t mask = masks[entry]; mask; mask &= mask - 1) {
      TS_UNROLL_WARPS
      for (int lane = 0; lane < kFinePixels; lane += kWarpPixels) {
        const Sample next = locate<V>(batch, entry, exponent, tile, pixels, lowest_bit(mask), lane);
        if (skippable(next)) continue;
        blend(started);
        if (started.entry != entry) leave(started.entry);
        started = next;
      }
    }
  }
  blend(started);
  leave(started.entry);
}

}  // namespace tilesplat::TS_ISA
