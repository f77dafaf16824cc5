// The forward blend. A warp is a fine tile, and a lane is two pixels.
//
// `blend_heads` blends the head of each fine tile's list in order. Most turn opaque or run out
// there, and their hidden Gaussians are never read. Any other cuts the rest of its list into units:
//   `blend_units`  blends a unit from transmittance 1, independently of all others;
//   `compose`      composites the units in order, and finds the one in which each pixel stops;
//   `blend_stops`  blends that one again from its true transmittance, which makes the result exact.
#include "blend.cuh"

namespace tilesplat {

// Units grow with the view, so that a place in a macro-tile never has more than this many.
constexpr int kMostUnits = 1024;
constexpr int kBatchCost = 16;  // opening a batch takes about as long as blending this many
// More channels than this do not fit in registers, and unrolling them is slow to compile.
constexpr int kChannelUnroll = kChannels <= 128 ? kChannels : 4;
// Resident blocks for each multiprocessor. Only a build with few channels has the registers for 8.
constexpr int kHeadBlocks = kChannels <= 4 && !TS_CLIPPED ? 8 : 1;
// With 0, ptxas chooses. It would spill in a build with many channels, to fit one more block.
constexpr int kStopBlocks = kChannels <= 4 ? 0 : 1;

__shared__ ListReader readers[kBlendWarps];

// Calls visit(pixel, x, y) for this lane's pixels that are in the picture.
template <class Visit>
TS_INLINE void for_each_pixel(const Tiles& tiles, const FineTile& tile, Visit visit) {
  TS_UNROLL
  for (int p = 0; p < kLanePixels; ++p) {
    const int x = tile.x(p), y = tile.y();
    if (x < tiles.width && y < tiles.height) visit(p, x, y);
  }
}

// This lane's pixels.
struct Pixels {
  float light[kLanePixels] = {};          // above `least` until the pixel stops
  float transmittance[kLanePixels] = {};  // the light after the last Gaussian that was taken
  float least[kLanePixels] = {kMinTransmittance, kMinTransmittance};
  float color[kLanePixels][kChannels] = {};

  TS_INLINE bool live(int p) const { return light[p] > least[p]; }
  TS_INLINE bool live() const { return any_lane(live(0) | live(1)); }

  // A pixel that has stopped is saved with its transmittance negated.
  TS_INLINE float saved(int p) const { return live(p) ? transmittance[p] : -transmittance[p]; }
  TS_INLINE void restore(int p, float saved) {
    light[p] = saved;
    transmittance[p] = abs(saved);
  }

  // Blends one batch, and returns how many Gaussians that took. With `for_backward`, it also saves
  // the pixels as they enter each segment, and where they leave it.
  TS_INLINE int blend(const BlendJob& job, const FineTile& tile, int batch, bool for_backward) {
    const float xs[kLanePixels] = {float(pixel_x(tile.corner, 0)), float(pixel_x(tile.corner, 1))};
    const float y = float(pixel_y(tile.corner));
    Reach reach[kLanePixels];
    TS_UNROLL
    for (int p = 0; p < kLanePixels; ++p) reach[p].place(job, tile.x(p), tile.y());
    const auto visit = [&](const Staged& g) {
      const Row row(g.exponent, y);
      TS_UNROLL
      for (int p = 0; p < kLanePixels; ++p) {
        const float log2_alpha = row.log2_alpha(xs[p]);
        const float capped = exp2(min(log2_alpha, kMaxLog2Alpha));
        const float alpha = reach[p].of(g, log2_alpha) ? capped : 0, weight = alpha * light[p];
        if (attenuate(light[p], alpha, least[p])) {  // short enough to be predicated
          transmittance[p] = light[p];
#pragma unroll kChannelUnroll
          for (int c = 0; c < kChannels; ++c) color[p][c] += weight * g.color(job.projected, c);
        }
      }
    };
    const Quad& quad = tile.quad;
    const Segments& segments = job.tiles.segments;
    const u64* keys = job.tiles.keys + quad.first_entry(batch);
    int segment = batch * kQuads + quad.place, visited = 0;
    Piece rest = for_backward ? segments.pieces[segment] : Piece{};
    ListReader& reader = readers[warp_id()];
    const int through =
        reader.open(job.tiles.list(batch, fine_of(quad.place, tile.corner))[lane_id()]);
    for (bool going = true; going; segment = rest.first_spare++, rest.cuts &= rest.cuts - 1) {
      const int end = __shfl_sync(kAllLanes, through, rest.cuts ? __ffs(rest.cuts) - 2 : kWarp - 1);
      if (visited < end) {
        Checkpoint* saves = for_backward ? quad.checkpoints(job, batch, segment) : nullptr;
        if (saves) save(saves[tile.corner]);
        going =
            walk(job.projected, quad, keys, reader, visited, end, visit, [&] { return live(); });
        if (for_backward && lane_id() == 0)
          segments.records[segment].ends[tile.corner] = reader.entries[visited - 1] + 1;
      }
      going &= rest.cuts != 0;
    }
    count_work(&job.tiles.header->pairs, visited * kFinePixels);
    return visited;
  }

  TS_INLINE void blend(const BlendJob& job, const FineTile& tile, const Unit& unit,
                       bool for_backward) {
    for (int batch = unit.first_batch; batch < unit.end_batch && live(); ++batch)
      blend(job, tile, batch, for_backward);
  }

  TS_INLINE void load(const Checkpoint& checkpoint) {
    const float2 lights = checkpoint.fields[0][lane_id()];
    restore(0, lights.x), restore(1, lights.y);
#pragma unroll kChannelUnroll
    for (int c = 0; c < kChannels; ++c) {
      const float2 colors = checkpoint.fields[1 + c][lane_id()];
      color[0][c] = colors.x, color[1][c] = colors.y;
    }
  }

  TS_INLINE void save(Checkpoint& checkpoint) const {
    checkpoint.fields[0][lane_id()] = make_float2(saved(0), saved(1));
#pragma unroll kChannelUnroll
    for (int c = 0; c < kChannels; ++c)
      checkpoint.fields[1 + c][lane_id()] = make_float2(color[0][c], color[1][c]);
  }

  // Writes the pixels that are `chosen`. Until `finished`, the pictures hold the running state.
  template <class Chosen>
  TS_INLINE void store(const BlendJob& job, const FineTile& tile, bool finished,
                       Chosen chosen) const {
    float behind[kChannels] = {};
#pragma unroll kChannelUnroll
    for (int c = 0; c < kChannels; ++c) {
      if (finished) behind[c] = job.behind(c);
    }
    for_each_pixel(job.tiles, tile, [&](int p, int x, int y) {
      if (!chosen(p)) return;
      const float last = job.write_alpha ? 1 - transmittance[p] : transmittance[p];
      job.transmittance.at(x, y) = finished ? last : saved(p);
#pragma unroll kChannelUnroll
      for (int c = 0; c < kChannels; ++c)
        job.image.at(x, y, c) = color[p][c] + transmittance[p] * behind[c];
    });
  }
};

// Calls visit(index, unit) for this warp's units.
template <class Visit>
TS_INLINE void for_each_unit(const BlendJob& job, Visit visit) {
  const int count = job.tiles.header->units;
  for (int i = warp_in_grid(); i < count; i += gridDim.x * kBlendWarps)
    visit(i, Unit(job.units[i]));
}

// Cuts the batches from `begin` on into units of `length`. The last takes the remainder too.
TS_INLINE void add_units(const BlendJob& job, const FineTile& tile, int begin, int length) {
  const int end = tile.quad.tile.end_batch(), count = (end - begin) / length;
  const int first =
      __shfl_sync(kAllLanes, lane_id() ? 0 : atomicAdd(&job.tiles.header->units, count), 0);
  for (int i = lane_id(); i < count; i += kWarp) {
    const int own = begin + i * length;
    job.units[first + i] = {tile.index, own, i + 1 < count ? own + length : end, i ? 0 : count};
  }
}

extern "C" __global__ void __launch_bounds__(kBlendThreads, kHeadBlocks)
    blend_heads(const BlendJob job) {
  const Tiles& tiles = job.tiles;
  const FineTile tile = FineTile::of_warp(tiles);
  Pixels pixels;
  for_each_pixel(tiles, tile, [&](int p, int, int) { pixels.restore(p, 1); });
  // The more work the view has, the longer a head can run before the card is waiting for it.
  const int scale = 1 + int(tiles.header->entries / (kMostUnits * kBatch));
  const int first = tile.quad.tile.first_batch, end = tile.quad.tile.end_batch();
  int batch = first;
  for (i64 left = i64(job.head_budget) * scale; batch < end; ++batch) {
    if (!pixels.live()) {
      batch = end;
      break;
    }
    if (left <= 0 && batch > first && end - batch >= 2 * scale) break;
    left -= pixels.blend(job, tile, batch, tiles.segments.pieces) + kBatchCost;
  }
  pixels.store(job, tile, batch == end, [](int) { return true; });
  if (batch < end) add_units(job, tile, batch, scale);
}

extern "C" __global__ void __launch_bounds__(kBlendThreads) blend_units(const BlendJob job) {
  for_each_unit(job, [&](int index, const Unit& unit) {
    const FineTile tile(job.tiles, unit.fine);
    // No more light reaches the unit than left the head, so a pixel may stop early by that.
    Pixels pixels;
    for_each_pixel(job.tiles, tile, [&](int p, int x, int y) {
      const float incoming = job.transmittance.at(x, y);
      pixels.restore(p, incoming > 0 ? 1.0f : 0.0f);
      pixels.least[p] = kMinTransmittance / max(incoming, kMinTransmittance);
    });
    pixels.blend(job, tile, unit, false);
    pixels.save(job.unit_checkpoints[index]);
  });
}

// Replaces the result in each unit's checkpoint with the pixels as they enter that unit.
extern "C" __global__ void __launch_bounds__(kBlendThreads) compose(const BlendJob job) {
  const Tiles& tiles = job.tiles;
  for_each_unit(job, [&](int first, const Unit& unit) {
    if (!unit.siblings) return;
    const FineTile tile(tiles, unit.fine);
    Pixels pixels, next;
    for_each_pixel(tiles, tile, [&](int p, int x, int y) {
      pixels.restore(p, job.transmittance.at(x, y));
#pragma unroll kChannelUnroll
      for (int c = 0; c < kChannels; ++c) pixels.color[p][c] = job.image.at(x, y, c);
    });
    next.load(job.unit_checkpoints[first]);
    for (int index = first, end = first + unit.siblings; index < end; ++index) {
      const Pixels own = next;
      if (index + 1 < end) next.load(job.unit_checkpoints[index + 1]);
      pixels.save(job.unit_checkpoints[index]);
      TS_UNROLL
      for (int p = 0; p < kLanePixels; ++p) {
        const bool was_live = pixels.live(p);
        const float incoming = pixels.transmittance[p];
        pixels.light[p] = was_live ? incoming * own.light[p] : 0;
        const u32 stops = __ballot_sync(kAllLanes, was_live && !pixels.live(p));
        if (lane_id() == 0) job.stops[index * kLanePixels + p] = stops;
        if (!pixels.live(p)) continue;
        pixels.transmittance[p] = pixels.light[p];
#pragma unroll kChannelUnroll
        for (int c = 0; c < kChannels; ++c) pixels.color[p][c] += incoming * own.color[p][c];
      }
    }
    pixels.store(job, tile, true, [](int) { return true; });
  });
}

// A pixel stops in at most one unit, which therefore writes its final value. For a backward pass,
// the pixels that cross the unit are blended again too, since its segments need their true states.
extern "C" __global__ void __launch_bounds__(kBlendThreads, kStopBlocks)
    blend_stops(const BlendJob job) {
  const bool for_backward = job.tiles.segments.pieces;
  for_each_unit(job, [&](int index, const Unit& unit) {
    Pixels pixels;
    pixels.load(job.unit_checkpoints[index]);
    bool stops[kLanePixels];
    TS_UNROLL
    for (int p = 0; p < kLanePixels; ++p) {
      stops[p] = job.stops[index * kLanePixels + p] >> lane_id() & 1;
      if (!stops[p] && !for_backward) pixels.light[p] = 0;
    }
    if (!pixels.live()) return;
    const FineTile tile(job.tiles, unit.fine);
    pixels.blend(job, tile, unit, for_backward);
    pixels.store(job, tile, true, [&](int p) { return stops[p]; });
  });
}

}  // namespace tilesplat
