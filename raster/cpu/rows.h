// Moving Gaussians between rows in memory and lanes in registers.
#pragma once

#include "kernels.h"
#include "simd.h"

namespace tilesplat::TS_ISA {

// The first kHeadFloats columns of a row, as a Footprint or as Moments.
template <class Head>
TS_INLINE Head head_of(const Vec* c) {
  return {c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7]};
}

template <class RowOf>
TS_INLINE Footprint<Vec> load_footprints(RowOf row_of) {
  Vec columns[kHeadFloats];
  load_columns(row_of, kHeadFloats, columns);
  return head_of<Footprint<Vec>>(columns);
}

TS_INLINE void mark_hidden(const Projected& out, int first) {
  store(out.reach + first, 0.0f);
  store(out.reach + out.padded + first, 0.0f);
}

// Writes Gaussians `first` onwards. Hidden lanes get zeros. The depth follows the colour, as a
// fourth channel, in case depth is blended.
TS_INLINE void store_projected(const Projected& out, int first, Mask visible,
                               const Footprint<Vec>& f, const Vec2<Vec>& reach,
                               const Vec3<Vec>& color) {
  Vec columns[kRowAlignment] = {f.x,         f.y,       f.inverse_x, f.shear,
                                f.inverse_y, f.opacity, f.depth,     f.log2_opacity,
                                color.x,     color.y,   color.z,     f.depth};
  TS_UNROLL
  for (Vec& column : columns) column = zero_unless(visible, column);
  store_columns(out.rows + ptrdiff_t(first) * out.stride, out.stride, kLanes, kRowAlignment,
                columns);
  store(out.reach + first, zero_unless(visible, reach.x));
  store(out.reach + out.padded + first, zero_unless(visible, reach.y));
}

// Adds up the slots of each Gaussian in a block into totals[kBlock][stride].
// Returns false, leaving `totals` unspecified, if the backward blend reached none of them.
TS_INLINE bool sum_slots(const SlotSums& sums, int block, int stride, float* totals) {
  const uint32_t begin = sums.firsts[block], end = sums.firsts[block + 1];
  if (begin == end) return false;
  for (int i = 0; i < kBlock * stride; i += kLanes) store(totals + i, 0.0f);
  bool reached = false;
  for (uint32_t slot = begin; slot < end; ++slot) {
    if (!sums.written[slot]) continue;
    reached = true;
    const float* row = sums.rows + size_t(slot) * stride;
    float* total = totals + sums.owners[slot] % kBlock * stride;
    for (int i = 0; i < stride; i += kLanes) {
      store(total + i, load_lanes(total + i) + load_lanes(row + i));
    }
  }
  return reached;
}

}  // namespace tilesplat::TS_ISA
