// Adds up each Gaussian's slots, and turns the moments into its row's gradient. A lane is a
// Gaussian.
#include <string.h>

#include "rows.h"

namespace tilesplat {
using namespace TS_ISA;

template <Isa>
TS_FLATTEN void collect(const CollectJob& job, int begin, int end, float* totals) {
  const ptrdiff_t stride = job.projected.stride;
  for (int block = begin; block < end; block += kBlock) {
    float* out = job.v_rows + block * stride;
    if (!sum_slots(job.sums, block / kBlock, int(stride), totals)) {
      memset(out, 0, kBlock * stride * sizeof(float));
      continue;
    }
    memcpy(out, totals, kBlock * stride * sizeof(float));
    if (job.moments) continue;
    for (int i = 0; i < kBlock; i += kLanes) {
      const Footprint<Vec> f = load_footprints(
          [&](int lane) { return job.projected.rows + (block + i + lane) * stride; });
      Vec sums[kHeadFloats];
      load_columns([&](int lane) { return totals + (i + lane) * stride; }, kHeadFloats, sums);
      const Moments<Vec> moments = head_of<Moments<Vec>>(sums);
      const Footprint<Vec> v = footprint_gradient(f, moments);
      const Vec2<Vec> absolute = absolute_gradient(f, moments);
      Vec columns[kHeadFloats] = {v.x,         v.y,       v.inverse_x, v.shear,
                                  v.inverse_y, v.opacity, absolute.x,  absolute.y};
      const Mask visible = load_lanes(job.projected.reach + block + i) > 0.0f;
      for (Vec& column : columns) column = zero_unless(visible, column);
      store_columns(out + i * stride, stride, kLanes, kHeadFloats, columns);
    }
  }
}

template void collect<kIsa>(const CollectJob&, int, int, float*);

}  // namespace tilesplat
