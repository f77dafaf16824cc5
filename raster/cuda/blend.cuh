// What the forward and the backward blend share: Local-GS's three stages. A warp culls by reading
// only the set bits of its list; each lane hoists one of 32 Gaussians into shared memory; then all
// lanes blend them in one stream of instructions. No warp waits for another.
#pragma once

#include "../math/cell.h"
#include "frame.cuh"

namespace tilesplat {

constexpr int kChannels = TS_CHANNELS;
constexpr int kFinePixels = kFineSize * kFineSize;

struct Picture {
  float* pixels;
  int row_stride, pixel_stride, channel_stride;

  TS_INLINE float& at(int x, int y, int channel = 0) const {
    return pixels[i64(y) * row_stride + i64(x) * pixel_stride + i64(channel) * channel_stride];
  }
};

// A lane is two neighbouring pixels in a row of a fine tile, so they share the row's terms.
constexpr int kLanePixels = 2;

// Where this lane's pixels are within a quad, in the fine tile at `corner`.
TS_INLINE int pixel_x(int corner, int pixel) {
  return corner % 2 * kFineSize + lane_id() * kLanePixels % kFineSize + pixel;
}
TS_INLINE int pixel_y(int corner) {
  return corner / 2 * kFineSize + lane_id() * kLanePixels / kFineSize;
}

// A fine tile's saved state. Field 0 is the transmittance, which is negative where the pixel has
// stopped, and the others are the colour so far.
struct Checkpoint {
  float2 fields[1 + kChannels][kWarp];
};

// Some batches of a long list, which are blended independently of the rest.
struct alignas(16) Unit {
  int fine, first_batch, end_batch;
  int siblings;  // in a fine tile's first unit, how many it has; otherwise zero
};

struct BlendJob {
  Projected projected;
  Tiles tiles;
  Picture image, transmittance;
  const float* background;  // [kChannels], or null for `plain_background` and then zeros
  float plain_background[3];
  int write_alpha;                  // in place of the transmittance; not for the backward pass
  Checkpoint* segment_checkpoints;  // the pixels as they enter a segment: see `Quad::checkpoints`
  Checkpoint* unit_checkpoints;
  Unit* units;
  u32* stops;       // [units, kLanePixels]: a bit for each pixel that stops in the unit
  int head_budget;  // Gaussians that a fine tile blends in order before the rest may become units
  Cell cell;        // only with TS_CLIPPED

  TS_INLINE float behind(int channel) const {
    if (background) return background[channel];
    return channel < 3 ? plain_background[min(channel, 2)] : 0;
  }
};

// 16x16 pixels, and the batches of their macro-tile.
struct Quad {
  int place, left, top;
  Tile tile;

  TS_INLINE Quad(const Tiles& tiles, int macro, int place)
      : place(place),
        left(tiles.left(macro) + place % kQuadColumns * kQuadSize),
        top(tiles.top(macro) + place / kQuadColumns * kQuadSize),
        tile(tiles.tiles[macro]) {}

  TS_INLINE int first_entry(int batch) const {
    return tile.first_entry + (batch - tile.first_batch) * kBatch;
  }

  // Returns the checkpoints of a segment's four corners, or null at the start of the list. Those of
  // the spare segments come first in the buffer. The others are indexed by their batch's first
  // entry over kBatch, which is unique, since a full batch of the same tile lies before each.
  TS_INLINE Checkpoint* checkpoints(const BlendJob& job, int batch, int segment) const {
    const Segments& segments = job.tiles.segments;
    const bool spare = segment >= segments.first_spare;
    if (!spare && batch == tile.first_batch) return nullptr;
    const i64 index = spare
                          ? segment - segments.first_spare
                          : segments.spares + i64(first_entry(batch) / kBatch - 1) * kQuads + place;
    return job.segment_checkpoints + 4 * index;
  }
};

// One corner of a quad. Its `index` is (macro-tile * kQuads + the quad's place) * 4 + the corner.
struct FineTile {
  int index, corner;
  Quad quad;

  TS_INLINE FineTile(const Tiles& tiles, u32 index)
      : index(index), corner(index % 4), quad(tiles, index / kFines, index % kFines / 4) {}

  // Returns this warp's fine tile. The first warps get those of the fullest macro-tiles.
  TS_INLINE static FineTile of_warp(const Tiles& tiles) {
    const u32 rank = warp_in_grid();
    return FineTile(tiles, tiles.order[rank / kFines] * kFines + rank % kFines);
  }

  // This lane's pixels, in the picture.
  TS_INLINE int x(int pixel) const { return quad.left + pixel_x(corner, pixel); }
  TS_INLINE int y() const { return quad.top + pixel_y(corner); }
};

// A hoisted Gaussian, laid out for a few broadcast loads. Further colours are read from its row.
constexpr int kStagedColors = kChannels <= 4 ? 4 : 8;
struct alignas(16) Staged {
  Exponent<float> exponent;  // with (0, 0) at the centre of the quad's first pixel
  int gaussian;
  float depth;
  float colors[kStagedColors];

  TS_INLINE float color(const Projected& projected, int channel) const {
    return channel < kStagedColors ? colors[channel]
                                   : projected.row(gaussian)[kHeadFloats + channel];
  }
};

TS_INLINE Staged hoisted(const Projected& projected, const Quad& quad, int gaussian) {
  const float* row = projected.row(gaussian);
  const Footprint<float> f = load_head<Footprint<float>>(row);
  Staged staged = {hoist(f, float(quad.left) + 0.5f, float(quad.top) + 0.5f), gaussian, f.depth};
  TS_UNROLL
  for (int c = 0; c < kStagedColors; c += 4) {
    const float4 four = load4(row + kHeadFloats + c);
    staged.colors[c] = four.x, staged.colors[c + 1] = four.y;
    staged.colors[c + 2] = four.z, staged.colors[c + 3] = four.w;
  }
  return staged;
}

// A warp's shared memory, through which it reads one batch of a list.
struct ListReader {
  Staged staged[kWarp];
  unsigned short entries[kBatch];  // the list's set bits, in order

  // Takes this lane's word of the list. Returns how many entries it and the words before it hold.
  TS_INLINE int open(u32 word) {
    const int through = warp_scan(int(__popc(word)));
    __syncwarp();
    for (int slot = through; word;) {
      const int bit = 31 - __clz(word);
      entries[--slot] = lane_id() * kWarp + bit;
      word ^= 1u << bit;
    }
    __syncwarp();
    return through;
  }

  // Hoists 32 entries from `entries[first]` on, and returns this lane's. Lanes past `end` repeat
  // the last one, too faint for any pixel to take, so that the blend's loops need no tests.
  TS_INLINE int stage(const Projected& projected, const Quad& quad, const u64* keys, int first,
                      int end) {
    const int entry = entries[min(first + lane_id(), end - 1)];
    Staged own = hoisted(projected, quad, gaussian_of(keys[entry]));
    if (first + lane_id() >= end) own.exponent.peak = 2 * kMinLog2Alpha;
    __syncwarp();
    staged[lane_id()] = own;
    __syncwarp();
    return entry;
  }
};

// One Gaussian along one row of a quad. Both passes go through this and `attenuate`, so they
// make the same decisions.
struct Row {
  float u_x, u_0, v, peak;

  TS_INLINE Row(const Exponent<float>& e, float y)
      : u_x(e.u_x),
        u_0(fmaf(e.u_y, y, e.u_0)),
        v(fmaf(e.v_y, y, e.v_0)),
        peak(fmaf(-v, v, e.peak)) {}

  TS_INLINE float u(float x) const { return fmaf(u_x, x, u_0); }
  TS_INLINE float log2_alpha(float x) const { return fmaf(-u(x), u(x), peak); }
};

// Passes the light through a Gaussian, and returns whether the pixel takes it. The light goes on
// dimming past the stop, so once it is below `least` it stays there.
TS_INLINE bool attenuate(float& light, float alpha, float least) {
  light = fmaf(-alpha, light, light);
  return light > least;
}

// Which Gaussians reach a pixel: those that are not too faint there, and are in the cell if one
// cell is being drawn.
struct Reach {
#if TS_CLIPPED
  DepthWindow<float> window;

  TS_INLINE void place(const BlendJob& job, int x, int y) {
    window = window_at(job.cell, float(x) + 0.5f, float(y) + 0.5f);
  }
  TS_INLINE bool of(const Staged& g, float log2_alpha) const {
    return (log2_alpha >= kMinLog2Alpha) & window.holds(g.depth);
  }
#else
  TS_INLINE void place(const BlendJob&, int, int) {}
  TS_INLINE bool of(const Staged&, float log2_alpha) const { return log2_alpha >= kMinLog2Alpha; }
#endif
};

// In the forward kernels a warp is a fine tile.
constexpr int kBlendWarps = 4, kBlendThreads = kBlendWarps * kWarp;
constexpr int kRound = 4;  // Gaussians between votes on whether every pixel has stopped

// Calls visit(Gaussian) for the reader's entries `first` up to `end`, until the vote `live()` is
// false. Returns whether it is still true, and leaves `first` after the last that was visited.
template <class Visit, class Live>
TS_INLINE bool walk(const Projected& projected, const Quad& quad, const u64* keys,
                    ListReader& reader, int& first, int end, Visit visit, Live live) {
  while (first < end) {
    reader.stage(projected, quad, keys, first, end);
    const int count = min(end - first, kWarp);
#pragma unroll 1
    for (int done = 0; done < count; done += kRound) {
      TS_UNROLL
      for (int i = 0; i < kRound; ++i) visit(Staged(reader.staged[done + i]));
      if (live()) continue;
      first += min(done + kRound, count);
      return false;
    }
    first += count;
  }
  return true;
}

TS_INLINE void count_work(u64* counter, int amount) {
  if (TS_COUNT && lane_id() == 0 && amount) atomicAdd(counter, u64(amount));
}

}  // namespace tilesplat
