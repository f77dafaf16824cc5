// The surface loss's gradient. A thread is a pixel, and each pass is a launch.
#include "../../../raster/cuda/warp.cuh"
#include "../math/surface.h"

namespace tilesplat {

struct SurfacePassJob {
  SurfaceJob surface;
  int number;  // of the pass
};

extern "C" __global__ void surface_pass(const SurfacePassJob job) {
  const int i = thread_in_grid(), x = i % job.surface.width, y = i / job.surface.width;
  if (y >= job.surface.height) return;
  if (job.number == 0) job.surface.read_mask(x, y);
  SurfacePixel<float>(job.surface, x, y, float(x)).run(job.number);
}

}  // namespace tilesplat
