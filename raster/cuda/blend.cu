// The forward blend. A block is a quad, a warp is one of its fine tiles, a lane is two pixels.
//
// `blend_heads` blends a quad's first batches in order. Most quads turn opaque or run out there,
// and their hidden batches are never read. Any other gives each remaining batch to a unit:
//   `blend_units`  blends a unit from transmittance 1, independently of all others;
//   `compose`      folds the units in order, and finds the one in which each pixel stops;
//   `blend_stops`  blends that one again from its true transmittance, which makes the result exact.
// The first two run in two waves, so that what the first wave hides is skipped in the second.
#include "blend.cuh"

namespace tilesplat {

constexpr int kBlendThreads = 4 * kWarp;
constexpr int kFirstWave = 2;  // its units, as a multiple of the head's batches

// This lane's pixels.
struct Pixels {
  float transmittance[kLanePixels] = {}, color[kLanePixels][kChannels] = {};
  float least[kLanePixels] = {kMinTransmittance, kMinTransmittance};

  TS_INLINE bool live() const { return any_lane(max(transmittance[0], transmittance[1]) > 0); }

  // Returns whether any pixel of the warp is still live.
  TS_INLINE bool blend(const BlendJob& job, const QuadPlace& quad, int batch, Stage& stage) {
    const int corner = warp_id();
    const float x = float(pixel_x(corner, 0)) + 0.5f, y = float(pixel_y(corner)) + 0.5f;
    int visits = 0;
    const auto visit = [&](const Staged& g) {
      ++visits;
      TS_UNROLL
      for (int p = 0; p < kLanePixels; ++p) {
        Sample sample(g.exponent, quad, p ? x + float(p) : x, y);
        if (sample.skippable(transmittance[p])) continue;
        const float weight = sample.attenuate(transmittance[p], least[p]);
        TS_UNROLL
        for (int c = 0; c < kChannels; ++c) color[p][c] += weight * g.color(job.projected, c);
      }
    };
    const bool still_live = walk<1>(job, quad, batch, corner, stage, visit, [&] { return live(); });
    count_work(&job.tiles.header->pairs, visits * kFinePixels);
    return still_live;
  }

  TS_INLINE void load_unit(const Tiles& tiles, int unit, int p) {
    transmittance[p] = unit_field(tiles, unit, warp_id(), 0, p);
    TS_UNROLL
    for (int c = 0; c < kChannels; ++c) color[p][c] = unit_field(tiles, unit, warp_id(), 1 + c, p);
  }

  TS_INLINE void store_unit(const Tiles& tiles, int unit, int p) const {
    unit_field(tiles, unit, warp_id(), 0, p) = transmittance[p];
    if (transmittance[p] <= 0) return;
    TS_UNROLL
    for (int c = 0; c < kChannels; ++c) unit_field(tiles, unit, warp_id(), 1 + c, p) = color[p][c];
  }

  // Until a pixel is `finished`, the pictures hold its running state.
  TS_INLINE void store(const BlendJob& job, int p, int x, int y, bool finished) const {
    const float left = finished ? abs(transmittance[p]) : transmittance[p];
    job.transmittance.at(x, y) = left;
    TS_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      job.image.at(x, y, c) = finished ? color[p][c] + left * job.behind(c) : color[p][c];
    }
  }
};

// Calls visit(pixel, x, y) for this lane's pixels that are in the picture.
template <class Visit>
TS_INLINE void for_each_pixel(const Tiles& tiles, const QuadPlace& quad, Visit visit) {
  TS_UNROLL
  for (int p = 0; p < kLanePixels; ++p) {
    const int x = quad.left + pixel_x(warp_id(), p), y = quad.top + pixel_y(warp_id());
    if (x < tiles.width && y < tiles.height) visit(p, x, y);
  }
}

// Calls visit(unit, its quad's place, how that was shared out) for this block's units.
template <class Visit>
TS_INLINE void for_each_unit(const Tiles& tiles, Visit visit) {
  for (int unit = blockIdx.x, units = tiles.units(); unit < units; unit += gridDim.x) {
    const int quad = tiles.unit_quads[unit];
    if (quad >= 0) visit(unit, QuadPlace(tiles, quad), Quad(tiles.quads[quad]));
  }
}

TS_INLINE Span<int> units_in_wave(const QuadPlace& quad, const Quad& shares, int wave) {
  const int early = min(shares.units, kFirstWave * max(shares.head_end - quad.first_batch, 1));
  return {shares.first_unit + (wave ? early : 0),
          shares.first_unit + (wave ? shares.units : early)};
}

// Reserves units for the block. Returns the first, or -1 if they do not all fit.
TS_INLINE int reserve_units(const Tiles& tiles, int count, int& shared_first) {
  if (threadIdx.x == 0) shared_first = atomicAdd(&tiles.header->units, count);
  __syncthreads();
  const int first = shared_first, end = min(first + count, tiles.unit_capacity);
  const bool fits = end == first + count;
  for (int unit = first + threadIdx.x; unit < end; unit += kBlendThreads) {
    tiles.unit_quads[unit] = fits ? int(blockIdx.x) : -1;
  }
  return fits ? first : -1;
}

extern "C" __global__ void __launch_bounds__(kBlendThreads) blend_heads(const BlendJob job) {
  __shared__ Stage stages[4];
  __shared__ int unblended[4], shared_first;
  const Tiles& tiles = job.tiles;
  const QuadPlace quad(tiles, blockIdx.x);
  Pixels pixels;
  for_each_pixel(tiles, quad, [&](int p, int, int) { pixels.transmittance[p] = 1; });
  bool live = pixels.live();
  int batch = quad.first_batch;
  Quad shares = {quad.end_batch, 0, 0};
  // The second time round, there was no room for units, and the head takes every batch.
  for (bool budgeted = true;; budgeted = false) {
    for (int spent = 0; live && batch < quad.end_batch; ++batch) {
      if (budgeted && spent >= tiles.head_budget) break;
      const int count = tiles.quad_counts[i64(batch) * kQuads + quad.in_tile];
      if (count) live = pixels.blend(job, quad, batch, stages[warp_id()]);
      spent += count;
    }
    if (!budgeted) break;
    if (lane_id() == 0) unblended[warp_id()] = live ? quad.end_batch - batch : 0;
    __syncthreads();  // the live warps have all reached the same batch
    const int units = max(max(unblended[0], unblended[1]), max(unblended[2], unblended[3]));
    if (!units) break;
    const int first_unit = reserve_units(tiles, units, shared_first);
    if (first_unit < 0) continue;
    shares = {quad.end_batch - units, first_unit, units};
    break;
  }
  if (threadIdx.x == 0) tiles.quads[blockIdx.x] = shares;
  for_each_pixel(tiles, quad,
                 [&](int p, int x, int y) { pixels.store(job, p, x, y, !shares.units); });
}

extern "C" __global__ void __launch_bounds__(kBlendThreads) blend_units(const BlendJob job) {
  __shared__ Stage stages[4];
  for_each_unit(job.tiles, [&](int unit, const QuadPlace& quad, const Quad& shares) {
    const Span<int> wave = units_in_wave(quad, shares, job.wave);
    if (unit < wave.first || unit >= wave.end) return;
    // No more light reaches the unit than reached its wave, so a pixel may stop early by that.
    Pixels pixels;
    for_each_pixel(job.tiles, quad, [&](int p, int x, int y) {
      const float incoming = job.transmittance.at(x, y);
      pixels.transmittance[p] = incoming > 0 ? 1.0f : 0.0f;
      pixels.least[p] = kMinTransmittance / max(incoming, kMinTransmittance);
    });
    if (!pixels.live()) return;
    pixels.blend(job, quad, shares.head_end + unit - shares.first_unit, stages[warp_id()]);
    TS_UNROLL
    for (int p = 0; p < kLanePixels; ++p) pixels.store_unit(job.tiles, unit, p);
  });
}

// Leaves in each unit, in place of its own result, the state in which the pixels enter it.
extern "C" __global__ void __launch_bounds__(kBlendThreads) compose(const BlendJob job) {
  const Tiles& tiles = job.tiles;
  for_each_unit(tiles, [&](int leader, const QuadPlace& quad, const Quad& shares) {
    const Span<int> wave = units_in_wave(quad, shares, job.wave);
    if (leader != wave.first) return;
    Pixels pixels, own;
    for_each_pixel(tiles, quad, [&](int p, int x, int y) {
      pixels.transmittance[p] = job.transmittance.at(x, y);
      TS_UNROLL
      for (int c = 0; c < kChannels; ++c) pixels.color[p][c] = job.image.at(x, y, c);
    });
    for (int unit = wave.first; unit < wave.end; ++unit) {
      TS_UNROLL
      for (int p = 0; p < kLanePixels; ++p) {
        const float incoming = pixels.transmittance[p];
        if (incoming > 0) own.load_unit(tiles, unit, p);
        pixels.store_unit(tiles, unit, p);
        const float outgoing = incoming * own.transmittance[p];
        const bool passes = incoming > 0 && outgoing > kMinTransmittance;
        const u32 stops = __ballot_sync(kAllLanes, incoming > 0 && !passes);
        if (lane_id() == 0) tiles.unit_stops[(i64(unit) * 4 + warp_id()) * kLanePixels + p] = stops;
        pixels.transmittance[p] = passes ? outgoing : -abs(incoming);
        TS_UNROLL
        for (int c = 0; c < kChannels; ++c)
          pixels.color[p][c] += passes ? incoming * own.color[p][c] : 0;
      }
    }
    const bool finished = wave.end == shares.first_unit + shares.units;
    for_each_pixel(tiles, quad, [&](int p, int x, int y) { pixels.store(job, p, x, y, finished); });
  });
}

// A pixel stops in at most one unit, which therefore has the last word on it.
extern "C" __global__ void __launch_bounds__(kBlendThreads) blend_stops(const BlendJob job) {
  __shared__ Stage stages[4];
  const Tiles& tiles = job.tiles;
  for_each_unit(tiles, [&](int unit, const QuadPlace& quad, const Quad& shares) {
    Pixels pixels;
    bool stops[kLanePixels];
    TS_UNROLL
    for (int p = 0; p < kLanePixels; ++p) {
      stops[p] = tiles.unit_stops[(i64(unit) * 4 + warp_id()) * kLanePixels + p] >> lane_id() & 1;
      if (stops[p]) pixels.load_unit(tiles, unit, p);
    }
    if (!pixels.live()) return;
    pixels.blend(job, quad, shares.head_end + unit - shares.first_unit, stages[warp_id()]);
    for_each_pixel(tiles, quad, [&](int p, int x, int y) {
      if (stops[p]) pixels.store(job, p, x, y, true);
    });
  });
}

}  // namespace tilesplat
