// The forward blend. A warp is a fine tile, and a lane is two pixels.
//
// `blend_heads` blends the head of each fine tile's list in order. Most turn opaque or run out
// there, and their hidden Gaussians are never read. Any other cuts the rest of its list into units:
//   `blend_units`  blends a unit from transmittance 1, independently of all others;
//   `compose`      folds the units in order, and finds the one in which each pixel stops;
//   `blend_stops`  blends that one again from its true transmittance, which makes the result exact.
#include "blend.cuh"

namespace tilesplat {

// Units grow with the view, so that a place in a macro-tile never has more than this many.
constexpr int kMostUnits = 1024;
// Segments start this long, and grow as the spare checkpoints run out, up to so many times.
constexpr int kShortestSegment = 64, kSegmentGrowth = 4;
// Blocks that a multiprocessor should hold. With few channels, the registers that leaves are
// enough.
constexpr int kHeadBlocks = kChannels <= 4 && !TS_CLIPPED ? 8 : 1;
constexpr int kNever = 0x7fffffff;

// Calls visit(pixel, x, y) for this lane's pixels that are in the picture.
template <class Visit>
TS_INLINE void for_each_pixel(const Tiles& tiles, const FineTile& tile, Visit visit) {
  TS_UNROLL
  for (int p = 0; p < kLanePixels; ++p) {
    const int x = tile.left + pixel_x(p), y = tile.top + pixel_y();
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

  // In memory, the transmittance of a pixel that has stopped is negative.
  TS_INLINE float saved(int p) const { return live(p) ? transmittance[p] : -transmittance[p]; }
  TS_INLINE void restore(int p, float saved) {
    light[p] = saved;
    transmittance[p] = abs(saved);
  }

  // The arguments and the result are `walk`'s.
  template <class GoOn>
  TS_INLINE int blend(const BlendJob& job, const FineTile& tile, int begin, int end, GoOn go_on) {
    const float xs[kLanePixels] = {float(pixel_x(0)), float(pixel_x(1))}, y = float(pixel_y());
    Reach reach[kLanePixels];
    TS_UNROLL
    for (int p = 0; p < kLanePixels; ++p)
      reach[p].place(job, tile.left + pixel_x(p), tile.top + pixel_y());
    const auto visit = [&](const Staged& g) {
      const Row row(g.exponent, y);
      TS_UNROLL
      for (int p = 0; p < kLanePixels; ++p) {
        const float log2_alpha = row.log2_alpha(xs[p]);
        const float capped = exp2(min(log2_alpha, kMaxLog2Alpha));
        const float alpha = reach[p].of(g, log2_alpha) ? capped : 0, weight = alpha * light[p];
        if (attenuate(light[p], alpha, least[p])) {  // short enough to be predicated
          transmittance[p] = light[p];
          TS_UNROLL
          for (int c = 0; c < kChannels; ++c) color[p][c] += weight * g.color(job.projected, c);
        }
      }
    };
    const int visited = walk(job.projected, tile, begin, end, go_on, visit, [&] { return live(); });
    count_work(&job.tiles.header->pairs, visited * kFinePixels);
    return visited;
  }

  TS_INLINE static float2& both(const BlendJob& job, int checkpoint, int field) {
    return reinterpret_cast<float2*>(job.checkpoints.field(checkpoint, field))[lane_id()];
  }

  TS_INLINE void load_checkpoint(const BlendJob& job, int checkpoint) {
    const float2 lights = both(job, checkpoint, 0);
    restore(0, lights.x), restore(1, lights.y);
    TS_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      const float2 colors = both(job, checkpoint, 1 + c);
      color[0][c] = colors.x, color[1][c] = colors.y;
    }
  }

  TS_INLINE void store_checkpoint(const BlendJob& job, int checkpoint) const {
    both(job, checkpoint, 0) = make_float2(saved(0), saved(1));
    TS_UNROLL
    for (int c = 0; c < kChannels; ++c)
      both(job, checkpoint, 1 + c) = make_float2(color[0][c], color[1][c]);
  }

  // Writes the pixels that are `chosen`. Until `finished`, the pictures hold the running state.
  template <class Chosen>
  TS_INLINE void store(const BlendJob& job, const FineTile& tile, bool finished,
                       Chosen chosen) const {
    float behind[kChannels] = {};
    TS_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      if (finished) behind[c] = job.behind(c);
    }
    for_each_pixel(job.tiles, tile, [&](int p, int x, int y) {
      if (!chosen(p)) return;
      const float last = job.write_alpha ? 1 - transmittance[p] : transmittance[p];
      job.transmittance.at(x, y) = finished ? last : saved(p);
      TS_UNROLL
      for (int c = 0; c < kChannels; ++c)
        job.image.at(x, y, c) = color[p][c] + transmittance[p] * behind[c];
    });
  }
};

// Cuts a walk into segments, if there will be a backward pass. With no spare checkpoint left, a
// segment goes on to the end, which costs only time.
class SegmentWriter {
 public:
  // The walk starts with the entry `begin`, from that checkpoint.
  TS_INLINE SegmentWriter(const BlendJob& job, const FineTile& tile, int begin, int checkpoint)
      : job_(job),
        open_{tile.index, begin, 0, checkpoint},
        next_cut_(job.segments.records ? kShortestSegment : kNever) {}

  TS_INLINE void cut_if_due(int entry, int visited, const Pixels& pixels) {
    if (visited < next_cut_) return;
    const int spares = job_.segments.spares;
    const int spare = __shfl_sync(kAllLanes, lane_id() ? 0 : atomicAdd(&counts().spares, 1), 0);
    next_cut_ = kNever;
    if (spare >= spares) return;
    close(visited);
    open_.begin = entry;
    open_.checkpoint = job_.unit_capacity + spare * kFines + place();
    pixels.store_checkpoint(job_, open_.checkpoint);
    opened_at_ = visited;
    next_cut_ = visited + kShortestSegment * (1 + kSegmentGrowth * spare / spares);
  }

  TS_INLINE void close(int visited) {
    const Segments& segments = job_.segments;
    open_.count = visited - opened_at_;
    if (lane_id() || !segments.records || !open_.count) return;
    const int kind = segment_class(open_.count), heads = job_.tiles.count() * kFines;
    const int record = open_.checkpoint < 0 ? open_.fine : heads + open_.checkpoint;
    segments.records[record] = open_;
    const i64 queue = i64(place() * kSegmentClasses + kind) * segments.capacity;
    segments.queues[queue + atomicAdd(counts().queued + kind, 1)] = record;
  }

 private:
  TS_INLINE int place() const { return u32(open_.fine) % kFines; }
  TS_INLINE SegmentCounts& counts() const { return job_.tiles.segment_counts[place()]; }

  const BlendJob& job_;
  Segment open_;
  int next_cut_, opened_at_ = 0;
};

// Calls visit(index, unit) for this warp's units.
template <class Visit>
TS_INLINE void for_each_unit(const BlendJob& job, Visit visit) {
  const int count = job.tiles.header->units;
  for (int i = warp_in_grid(); i < count; i += gridDim.x * kBlendWarps)
    visit(i, Unit(job.units[i]));
}

// Cuts the entries from `begin` on into units of `length`. The last takes the remainder too.
TS_INLINE void add_units(const BlendJob& job, const FineTile& tile, int begin, int length) {
  const int count = (tile.size - begin) / length, start = begin & -kWarp;
  const int first =
      __shfl_sync(kAllLanes, lane_id() ? 0 : atomicAdd(&job.tiles.header->units, count), 0);
  for (int i = lane_id(); i < count; i += kWarp) {
    const int end = i + 1 < count ? start + (i + 1) * length : tile.size;
    job.units[first + i] = {tile.index, i ? start + i * length : begin, end, i ? 0 : count};
  }
}

extern "C" __global__ void __launch_bounds__(kBlendThreads, kHeadBlocks)
    blend_heads(const BlendJob job) {
  const Tiles& tiles = job.tiles;
  const FineTile tile = FineTile::of_warp(tiles);
  Pixels pixels;
  for_each_pixel(tiles, tile, [&](int p, int, int) { pixels.restore(p, 1); });
  if (!pixels.live()) return;
  // The more work the view has, the longer a head can run before the card is waiting for it.
  const int scale = 1 + int(tiles.header->entries / (kMostUnits * kBatch));
  const int unit_length = scale * kBatch;
  const int budget = min(job.head_budget, kNever / 4096) * scale;
  int rest = -1;
  SegmentWriter segments(job, tile, 0, -1);
  segments.close(pixels.blend(job, tile, 0, tile.size, [&](int entry, int visited) {
    if (visited >= budget && tile.size - entry >= 2 * unit_length) {
      rest = entry;
      return false;
    }
    segments.cut_if_due(entry, visited, pixels);
    return true;
  }));
  pixels.store(job, tile, rest < 0, [](int) { return true; });
  if (rest >= 0) add_units(job, tile, rest, unit_length);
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
    pixels.blend(job, tile, unit.begin, unit.end, [](int, int) { return true; });
    pixels.store_checkpoint(job, index);
  });
}

// Leaves in each unit's checkpoint, in place of its own result, the pixels as they enter it.
extern "C" __global__ void __launch_bounds__(kBlendThreads) compose(const BlendJob job) {
  const Tiles& tiles = job.tiles;
  for_each_unit(job, [&](int first, const Unit& unit) {
    if (!unit.siblings) return;
    const FineTile tile(tiles, unit.fine);
    Pixels pixels, next;
    for_each_pixel(tiles, tile, [&](int p, int x, int y) {
      pixels.restore(p, job.transmittance.at(x, y));
      TS_UNROLL
      for (int c = 0; c < kChannels; ++c) pixels.color[p][c] = job.image.at(x, y, c);
    });
    next.load_checkpoint(job, first);
    for (int index = first, end = first + unit.siblings; index < end; ++index) {
      const Pixels own = next;
      if (index + 1 < end) next.load_checkpoint(job, index + 1);
      pixels.store_checkpoint(job, index);
      TS_UNROLL
      for (int p = 0; p < kLanePixels; ++p) {
        const bool was_live = pixels.live(p);
        const float incoming = pixels.transmittance[p];
        pixels.light[p] = was_live ? incoming * own.light[p] : 0;
        const u32 stops = __ballot_sync(kAllLanes, was_live && !pixels.live(p));
        if (lane_id() == 0) job.stops[index * kLanePixels + p] = stops;
        if (!pixels.live(p)) continue;
        pixels.transmittance[p] = pixels.light[p];
        TS_UNROLL
        for (int c = 0; c < kChannels; ++c) pixels.color[p][c] += incoming * own.color[p][c];
      }
    }
    pixels.store(job, tile, true, [](int) { return true; });
  });
}

// A pixel stops in at most one unit, which therefore has the last word on it. For a backward pass,
// the pixels that cross the unit are blended again too, since its segments need their true states.
extern "C" __global__ void __launch_bounds__(kBlendThreads) blend_stops(const BlendJob job) {
  for_each_unit(job, [&](int index, const Unit& unit) {
    Pixels pixels;
    pixels.load_checkpoint(job, index);
    bool stops[kLanePixels];
    TS_UNROLL
    for (int p = 0; p < kLanePixels; ++p) {
      stops[p] = job.stops[index * kLanePixels + p] >> lane_id() & 1;
      if (!stops[p] && !job.segments.records) pixels.light[p] = 0;
    }
    if (!pixels.live()) return;
    const FineTile tile(job.tiles, unit.fine);
    SegmentWriter segments(job, tile, unit.begin, index);
    segments.close(pixels.blend(job, tile, unit.begin, unit.end, [&](int entry, int visited) {
      segments.cut_if_due(entry, visited, pixels);
      return true;
    }));
    pixels.store(job, tile, true, [&](int p) { return stops[p]; });
  });
}

}  // namespace tilesplat
