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
constexpr int kFirstWave = 2;   // its units, as a multiple of the head's batches
constexpr int kBatchCost = 32;  // opening a batch takes about as long as blending this many

// This lane's pixels.
struct Pixels {
  float light[kLanePixels] = {};          // above `least` until the pixel stops
  float transmittance[kLanePixels] = {};  // the light after the last Gaussian that was taken
  float least[kLanePixels] = {kMinTransmittance, kMinTransmittance};
  float color[kLanePixels][kChannels] = {};

  TS_INLINE bool live(int p) const { return light[p] > least[p]; }
  TS_INLINE bool live() const { return any_lane(live(0) | live(1)); }

  // In memory, the transmittance of a pixel that has stopped is negative.
  TS_INLINE float saved(int p) const { return live(p) ? transmittance[p] : -transmittance[p]; }
  TS_INLINE void restore(int p, float saved) {
    light[p] = saved;
    transmittance[p] = abs(saved);
  }

  // Returns whether any pixel of the warp is still live.
  TS_INLINE bool blend(const BlendJob& job, const QuadPlace& quad, int batch, Stage& stage) {
    const int corner = warp_id();
    const float x = float(pixel_x(corner, 0)) + 0.5f, y = float(pixel_y(corner)) + 0.5f;
    Clip clips[kLanePixels];
    TS_UNROLL
    for (int p = 0; p < kLanePixels; ++p) clips[p].place(job, quad, x + float(p), y);
    int visits = 0;
    const auto visit = [&](const Staged& g) {
      ++visits;
      TS_UNROLL
      for (int p = 0; p < kLanePixels; ++p) {
        Sample sample(g.exponent, quad, p ? x + float(p) : x, y);
        clips[p].apply(g, sample);
        if (sample.skippable(light[p], least[p])) continue;
        if (sample.attenuate(light[p], least[p])) {  // short enough to be predicated
          transmittance[p] = light[p];
          TS_UNROLL
          for (int c = 0; c < kChannels; ++c)
            color[p][c] += sample.weight * g.color(job.projected, c);
        }
      }
    };
    const bool still_live = walk<1>(job, quad, batch, corner, stage, visit, [&] { return live(); });
    count_work(&job.tiles.header->pairs, visits * kFinePixels);
    return still_live;
  }

  TS_INLINE void load_piece(const Tiles& tiles, int piece, int p) {
    restore(p, piece_field(tiles, piece, warp_id(), 0, p));
    TS_UNROLL
    for (int c = 0; c < kChannels; ++c)
      color[p][c] = piece_field(tiles, piece, warp_id(), 1 + c, p);
  }

  TS_INLINE void store_piece(const Tiles& tiles, int piece) const {
    TS_UNROLL
    for (int p = 0; p < kLanePixels; ++p) {
      piece_field(tiles, piece, warp_id(), 0, p) = saved(p);
      TS_UNROLL
      for (int c = 0; c < kChannels; ++c)
        piece_field(tiles, piece, warp_id(), 1 + c, p) = color[p][c];
    }
  }

  // Until a pixel is `finished`, the pictures hold its running state.
  TS_INLINE void store(const BlendJob& job, int p, int x, int y, bool finished) const {
    job.transmittance.at(x, y) = finished ? transmittance[p] : saved(p);
    TS_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      job.image.at(x, y, c) = color[p][c] + (finished ? transmittance[p] * job.behind(c) : 0);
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

// Calls visit(quad, batch) for this block's units, in the fine tiles that the head left live.
template <class Visit>
TS_INLINE void for_each_unit(const Tiles& tiles, Visit visit) {
  for (int unit = blockIdx.x, units = tiles.header->units; unit < units; unit += gridDim.x) {
    const int piece = tiles.units[unit], batch = piece / kQuads;
    const QuadPlace quad = QuadPlace::of_piece(tiles, piece);
    if (batch < tiles.quads[quad.index].ends[warp_id()]) visit(quad, batch);
  }
}

TS_INLINE Span<int> batches_in_wave(const BlendJob& job, const QuadPlace& quad) {
  const int head_end = job.tiles.quads[quad.index].head_end;
  const int middle =
      min(quad.end_batch, head_end + kFirstWave * max(head_end - quad.first_batch, 1));
  return {job.wave ? middle : head_end, job.wave ? quad.end_batch : middle};
}

TS_INLINE u32& stops_in(const Tiles& tiles, int piece, int p) {
  return tiles.piece_stops[(i64(piece) * 4 + warp_id()) * kLanePixels + p];
}

extern "C" __global__ void __launch_bounds__(kBlendThreads) blend_heads(const BlendJob job) {
  __shared__ Stage stages[4];
  __shared__ int unblended[4], first_unit;
  const Tiles& tiles = job.tiles;
  const QuadPlace quad(tiles, tiles.order[blockIdx.x / kQuads], blockIdx.x % kQuads);
  Pixels pixels;
  for_each_pixel(tiles, quad, [&](int p, int, int) { pixels.restore(p, 1); });
  bool live = pixels.live();
  int batch = quad.first_batch;
  for (int spent = 0; live && batch < quad.end_batch && spent < tiles.head_budget; ++batch) {
    const int count = tiles.piece_counts[quad.piece(batch)];
    spent += count + kBatchCost;
    if (!count) continue;
    if (job.keep_pieces && batch > quad.first_batch) pixels.store_piece(tiles, quad.piece(batch));
    live = pixels.blend(job, quad, batch, stages[warp_id()]);
  }
  const int left = live ? quad.end_batch - batch : 0;
  for_each_pixel(tiles, quad, [&](int p, int x, int y) { pixels.store(job, p, x, y, !left); });
  if (lane_id() == 0) {
    tiles.quads[quad.index].ends[warp_id()] = batch + left;
    unblended[warp_id()] = left;
  }
  if (!__syncthreads_or(left)) return;

  // The live warps have all reached the same batch.
  const int units = max(max(unblended[0], unblended[1]), max(unblended[2], unblended[3]));
  const int head_end = quad.end_batch - units;
  if (threadIdx.x == 0) {
    tiles.quads[quad.index].head_end = head_end;
    first_unit = atomicAdd(&tiles.header->units, units);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < units; i += kBlendThreads)
    tiles.units[first_unit + i] = quad.piece(head_end + i);
}

extern "C" __global__ void __launch_bounds__(kBlendThreads) blend_units(const BlendJob job) {
  __shared__ Stage stages[4];
  for_each_unit(job.tiles, [&](const QuadPlace& quad, int batch) {
    const Span<int> wave = batches_in_wave(job, quad);
    if (batch < wave.first || batch >= wave.end) return;
    // No more light reaches the unit than reached its wave, so a pixel may stop early by that.
    Pixels pixels;
    for_each_pixel(job.tiles, quad, [&](int p, int x, int y) {
      const float incoming = job.transmittance.at(x, y);
      pixels.restore(p, incoming > 0 ? 1.0f : 0.0f);
      pixels.least[p] = kMinTransmittance / max(incoming, kMinTransmittance);
    });
    if (pixels.live()) pixels.blend(job, quad, batch, stages[warp_id()]);
    pixels.store_piece(job.tiles, quad.piece(batch));
  });
}

// Leaves in each unit, in place of its own result, the state in which the pixels enter it.
extern "C" __global__ void __launch_bounds__(kBlendThreads) compose(const BlendJob job) {
  const Tiles& tiles = job.tiles;
  for_each_unit(tiles, [&](const QuadPlace& quad, int leader) {
    const Span<int> wave = batches_in_wave(job, quad);
    if (leader != wave.first) return;
    Pixels pixels, next;
    for_each_pixel(tiles, quad, [&](int p, int x, int y) {
      pixels.restore(p, job.transmittance.at(x, y));
      TS_UNROLL
      for (int c = 0; c < kChannels; ++c) pixels.color[p][c] = job.image.at(x, y, c);
    });
    const auto fetch = [&](int batch) {
      TS_UNROLL
      for (int p = 0; p < kLanePixels; ++p) next.load_piece(tiles, quad.piece(batch), p);
    };
    fetch(wave.first);
    int batch = wave.first;
    bool live = true;
    for (; live && batch < wave.end; ++batch) {
      const Pixels own = next;
      if (batch + 1 < wave.end) fetch(batch + 1);
      pixels.store_piece(tiles, quad.piece(batch));
      TS_UNROLL
      for (int p = 0; p < kLanePixels; ++p) {
        const bool was_live = pixels.live(p);
        const float incoming = pixels.transmittance[p];
        pixels.light[p] = was_live ? incoming * own.light[p] : 0;
        const u32 stops = __ballot_sync(kAllLanes, was_live && !pixels.live(p));
        if (lane_id() == 0) stops_in(tiles, quad.piece(batch), p) = stops;
        if (!pixels.live(p)) continue;
        pixels.transmittance[p] = pixels.light[p];
        TS_UNROLL
        for (int c = 0; c < kChannels; ++c) pixels.color[p][c] += incoming * own.color[p][c];
      }
      live = pixels.live();
    }
    // Other blocks may be reading this to see whether their unit leads a wave. None behind it does.
    if (!live && lane_id() == 0) tiles.quads[quad.index].ends[warp_id()] = batch;
    const bool finished = !live || batch == quad.end_batch;
    for_each_pixel(tiles, quad, [&](int p, int x, int y) { pixels.store(job, p, x, y, finished); });
  });
}

// A pixel stops in at most one unit, which therefore has the last word on it.
extern "C" __global__ void __launch_bounds__(kBlendThreads) blend_stops(const BlendJob job) {
  __shared__ Stage stages[4];
  const Tiles& tiles = job.tiles;
  for_each_unit(tiles, [&](const QuadPlace& quad, int batch) {
    Pixels pixels;
    bool stops[kLanePixels];
    TS_UNROLL
    for (int p = 0; p < kLanePixels; ++p) {
      stops[p] = stops_in(tiles, quad.piece(batch), p) >> lane_id() & 1;
      if (stops[p]) pixels.load_piece(tiles, quad.piece(batch), p);
    }
    if (!pixels.live()) return;
    pixels.blend(job, quad, batch, stages[warp_id()]);
    for_each_pixel(tiles, quad, [&](int p, int x, int y) {
      if (stops[p]) pixels.store(job, p, x, y, true);
    });
  });
}

}  // namespace tilesplat
