// Finds the Gaussian that takes each pixel's transmittance to a half or less. A block is a quad,
// a warp is one of its fine tiles, a lane is two pixels. Pixels reach a half long before they turn
// opaque, so a quad's batches go by in order, and are not shared out as the blend's are.
#include "blend.cuh"

namespace tilesplat {

constexpr int kMedianThreads = 4 * kWarp;

struct MedianJob {
  BlendJob blend;  // with no pictures
  int* gaussians;  // [height, width], -1 where there is none
};

extern "C" __global__ void __launch_bounds__(kMedianThreads) find_medians(const MedianJob job) {
  __shared__ Stage stages[4];
  const Tiles& tiles = job.blend.tiles;
  const QuadPlace quad(tiles, tiles.order[blockIdx.x / kQuads], blockIdx.x % kQuads);
  const int corner = warp_id(), x = pixel_x(corner, 0), y = pixel_y(corner);
  const auto inside = [&](int p) {
    return quad.left + x + p < tiles.width && quad.top + y < tiles.height;
  };
  float light[kLanePixels];
  int found[kLanePixels];
  TS_UNROLL
  for (int p = 0; p < kLanePixels; ++p) light[p] = inside(p) ? 1.0f : 0.0f, found[p] = -1;
  const auto live = [&] { return any_lane((light[0] > 0.5f) | (light[1] > 0.5f)); };
  const auto visit = [&](const Staged& g) {
    TS_UNROLL
    for (int p = 0; p < kLanePixels; ++p) {
      Sample sample(g.exponent, quad, float(x + p) + 0.5f, float(y) + 0.5f);
      const bool was_above = light[p] > 0.5f;
      if (!sample.attenuate(light[p], 0.5f) && was_above) found[p] = g.gaussian;
    }
  };
  bool searching = live();
  for (int batch = quad.first_batch; searching && batch < quad.end_batch; ++batch) {
    if (!tiles.piece_counts[quad.piece(batch)]) continue;
    searching = walk<1>(job.blend, quad, batch, corner, stages[corner], visit, live);
  }
  TS_UNROLL
  for (int p = 0; p < kLanePixels; ++p) {
    if (inside(p)) job.gaussians[i64(quad.top + y) * tiles.width + quad.left + x + p] = found[p];
  }
}

}  // namespace tilesplat
