// Finds the Gaussian that takes each pixel's transmittance to a half or less. A warp is a fine
// tile, and a lane is two pixels. Pixels reach a half long before they turn opaque, so a list goes
// by in order, and is not cut into units as the blend's is.
#include "blend.cuh"

namespace tilesplat {

struct MedianJob {
  Projected projected;
  Tiles tiles;
  int* gaussians;  // [height, width], -1 where there is none
};

extern "C" __global__ void __launch_bounds__(kBlendThreads) find_medians(const MedianJob job) {
  __shared__ ListReader readers[kBlendWarps];
  const Tiles& tiles = job.tiles;
  const FineTile tile = FineTile::of_warp(tiles);
  const int x = tile.x(0), y = tile.y();
  const auto inside = [&](int p) { return x + p < tiles.width && y < tiles.height; };
  float light[kLanePixels];
  int found[kLanePixels];
  TS_UNROLL
  for (int p = 0; p < kLanePixels; ++p) light[p] = inside(p) ? 1.0f : 0.0f, found[p] = -1;
  const auto live = [&] { return any_lane((light[0] > 0.5f) | (light[1] > 0.5f)); };
  const auto visit = [&](const Staged& g) {
    const Row row(g.exponent, float(pixel_y(tile.corner)));
    TS_UNROLL
    for (int p = 0; p < kLanePixels; ++p) {
      const float log2_alpha = row.log2_alpha(float(pixel_x(tile.corner, p)));
      const bool was_above = light[p] > 0.5f;
      if (!Reach().of(g, log2_alpha)) continue;
      const float alpha = exp2(min(log2_alpha, kMaxLog2Alpha));
      if (!attenuate(light[p], alpha, 0.5f) && was_above) found[p] = g.gaussian;
    }
  };
  const Quad& quad = tile.quad;
  ListReader& reader = readers[warp_id()];
  for (int batch = quad.tile.first_batch; batch < quad.tile.end_batch() && live(); ++batch) {
    const u32 word = tiles.list(batch, fine_of(quad.place, tile.corner))[lane_id()];
    int first = 0;
    const int end = __shfl_sync(kAllLanes, reader.open(word), kWarp - 1);
    walk(job.projected, quad, tiles.keys + quad.first_entry(batch), reader, first, end, visit,
         live);
  }
  TS_UNROLL
  for (int p = 0; p < kLanePixels; ++p) {
    if (inside(p)) job.gaussians[i64(y) * tiles.width + x + p] = found[p];
  }
}

}  // namespace tilesplat
