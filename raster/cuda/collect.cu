// Turns each Gaussian's moments into its row's gradient, in place. A thread is a Gaussian.
#include "rows.cuh"

namespace tilesplat {

struct CollectJob {
  Projected projected;
  float* v_rows;  // the absolute gradient takes the last two floats of the head
};

extern "C" __global__ void collect(const CollectJob job) {
  const int i = thread_in_grid();
  if (i >= job.projected.padded || !job.projected.visible(i)) return;
  float* row = job.v_rows + i64(i) * job.projected.stride;
  const auto footprint = load_head<Footprint<float>>(job.projected.row(i));
  const auto moments = load_head<Moments<float>>(row);
  const Footprint<float> v = footprint_gradient(footprint, moments);
  const Vec2<float> absolute = absolute_gradient(footprint, moments);
  store4(row, v.x, v.y, v.inverse_x, v.shear);
  store4(row + 4, v.inverse_y, v.opacity, absolute.x, absolute.y);
}

}  // namespace tilesplat
