// The surface loss's gradient. A lane is a pixel, and the end of a row goes one pixel at a time.
#include "../../../raster/cpu/simd.h"
#include "kernels.h"

namespace tilesplat {
using namespace TS_ISA;

template <Isa>
TS_FLATTEN void surface_pass(const SurfaceJob& shared, int pass, int top, int bottom) {
  static constexpr float kColumns[kBlock] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const SurfaceJob job = shared;  // stores cannot alias a copy, so it is read once
  for (int y = top; y < bottom; ++y) {
    for (int x = 0; pass == 0 && x < job.width; ++x) job.read_mask(x, y);
    int x = 0;
    for (; x + kLanes <= job.width; x += kLanes) {
      SurfacePixel<Vec>(job, x, y, load_lanes(kColumns) + float(x)).run(pass);
    }
    for (; x < job.width; ++x) SurfacePixel<float>(job, x, y, float(x)).run(pass);
  }
}

template void surface_pass<kIsa>(const SurfaceJob&, int, int, int);

}  // namespace tilesplat
