// What the forward and the backward blend share: Local-GS's three stages. A warp culls by walking
// only the bits of its own list; each lane hoists one of 32 Gaussians into shared memory; then all
// lanes blend them in one stream of instructions. No warp waits for another.
#pragma once

#include "../math/cell.h"
#include "frame.cuh"

namespace tilesplat {

constexpr int kChannels = TS_CHANNELS;
constexpr int kLanePixels = 2;  // side by side, so they share their row's terms
constexpr int kFinePixels = kFineSize * kFineSize;
constexpr int kRound = 4;  // Gaussians between votes on whether every pixel has stopped

struct Picture {
  float* data;
  int row_stride, pixel_stride, channel_stride;

  TS_INLINE float& at(int x, int y, int channel = 0) const {
    return data[i64(y) * row_stride + i64(x) * pixel_stride + i64(channel) * channel_stride];
  }
};

struct BlendJob {
  Projected projected;
  Tiles tiles;
  Picture image, transmittance;
  const float* background;  // [kChannels], or null for `plain_background`
  float plain_background[3];
  int keep_pieces;  // whether the backward pass will want to start from any batch
#if TS_CLIPPED
  Cell cell;
#endif
  int wave;

  TS_INLINE float behind(int channel) const {
    return background ? background[channel] : plain_background[min(channel, 2)];
  }
};

// A quad: 16x16 pixels, and its macro-tile's batches.
struct QuadPlace {
  int index, in_tile, left, top, first_batch, end_batch;
  const u64* keys;

  TS_INLINE QuadPlace(const Tiles& tiles, int tile, int in_tile)
      : index(tile * kQuads + in_tile), in_tile(in_tile) {
    const Tile own = tiles.tiles[tile];
    left = tiles.left(tile) + in_tile % kQuadColumns * kQuadSize;
    top = tiles.top(tile) + in_tile / kQuadColumns * kQuadSize;
    first_batch = own.first_batch;
    end_batch = own.end_batch();
    keys = tiles.keys + own.first_entry;
  }

  TS_INLINE static QuadPlace of_piece(const Tiles& tiles, int piece) {
    return QuadPlace(tiles, tiles.batch_tiles[piece / kQuads], piece % kQuads);
  }
  TS_INLINE int piece(int batch) const { return batch * kQuads + in_tile; }
};

// This lane's pixels within a quad, in the fine tile at `corner`.
TS_INLINE int pixel_x(int corner, int pixel) {
  return corner % 2 * kFineSize + lane_id() % (kFineSize / kLanePixels) * kLanePixels + pixel;
}
TS_INLINE int pixel_y(int corner) {
  return corner / 2 * kFineSize + lane_id() / (kFineSize / kLanePixels);
}

// A piece's saved value for one of this lane's pixels. Field 0 is the transmittance, which is
// negative if the pixel has stopped.
TS_INLINE float& piece_field(const Tiles& tiles, int piece, int corner, int field, int pixel) {
  const i64 plane = (i64(piece) * 4 + corner) * (1 + kChannels) + field;
  return tiles.piece_pixels[plane * kFinePixels + pixel * kWarp + lane_id()];
}

// A hoisted Gaussian: three broadcast loads.
struct alignas(16) Staged {
  Exponent<float> exponent;  // in the quad's coordinates
  int gaussian;
  u32 corners;  // which of the walked fine tiles it touches
  float first_colors[4];
#if TS_CLIPPED
  float depth, padding[3];
#endif

  TS_INLINE float color(const Projected& projected, int channel) const {
    return channel < 4 ? first_colors[channel] : projected.row(gaussian)[kHeadFloats + channel];
  }
};

struct Stage {
  Staged gaussians[kWarp];
  u32 picks[kWarp];  // an entry of the batch, and its corners above bit 16
};

TS_INLINE Staged hoisted(const BlendJob& job, const QuadPlace& quad, int batch, u32 pick) {
  const int gaussian =
      gaussian_of(quad.keys[(batch - quad.first_batch) * kBatch + (pick & 0xffff)]);
  const float* row = job.projected.row(gaussian);
  const Footprint<float> f = load_head<Footprint<float>>(row);
  const float4 color = load4(row + kHeadFloats);
  const Exponent<float> raw = {f.x, f.y, f.inverse_x, f.shear, f.inverse_y, f.log2_opacity};
  Staged staged = {TS_HOIST ? hoist(f, float(quad.left), float(quad.top)) : raw,
                   gaussian,
                   pick >> 16,
                   {color.x, color.y, color.z, color.w}};
#if TS_CLIPPED
  staged.depth = f.depth;
#endif
  return staged;
}

// Calls visit(Gaussian), front to back, for the entries of a batch that touch any of `Corners`
// fine tiles. Stops, and returns false, once `live()` is false. `live` is a vote of the warp.
template <int Corners, class Visit, class Live>
TS_INLINE bool walk(const BlendJob& job, const QuadPlace& quad, int batch, int first_corner,
                    Stage& stage, Visit visit, Live live) {
  u32 words[Corners], waiting = 0;
  TS_UNROLL
  for (int i = 0; i < Corners; ++i) {
    const i64 list = i64(batch) * kFines + fine_of(quad.in_tile, first_corner + i);
    waiting |= words[i] = job.tiles.lists[list * kWarp + lane_id()];
  }
  const int through = warp_scan(int(__popc(waiting)));
  const int total = __shfl_sync(kAllLanes, through, kWarp - 1);
  int place = through - __popc(waiting);
  for (int first = 0; first < total; first += kWarp) {
    for (; waiting && place < first + kWarp; waiting &= waiting - 1) {
      const int bit = __ffs(waiting) - 1;
      u32 pick = lane_id() * kWarp + bit;
      TS_UNROLL
      for (int i = 0; i < Corners; ++i) pick |= (words[i] >> bit & 1) << (16 + i);
      stage.picks[place++ - first] = pick;
    }
    __syncwarp();
    const int count = min(kWarp, total - first);
    // The last round is filled up with Gaussians that no pixel takes, so it needs no tests.
    Staged own = {{0, 0, 0, 0, 0, 2 * kMinLog2Alpha}, 0, 0, {0, 0, 0, 0}};
    if (lane_id() < count) own = hoisted(job, quad, batch, stage.picks[lane_id()]);
    stage.gaussians[lane_id()] = own;
    __syncwarp();
#pragma unroll 1
    for (const Staged* round = stage.gaussians; round < stage.gaussians + count; round += kRound) {
      constexpr int unrolled = Corners == 1 ? kRound : 1;
#pragma unroll unrolled
      for (int i = 0; i < kRound; ++i) visit(Staged(round[i]));
      if (!live()) return false;
    }
  }
  return true;
}

// One Gaussian at one pixel. Both passes go through this, so they make the same decisions.
struct Sample {
  float u, v, log2_alpha, alpha, weight;

  TS_INLINE Sample(const Exponent<float>& e, const QuadPlace& quad, float x, float y) {
    if (TS_HOIST) {
      u = fmaf(e.u_x, x, fmaf(e.u_y, y, e.u_0));
      v = fmaf(e.v_y, y, e.v_0);
    } else {  // `e` holds the footprint as it is: x, y, inverse_x, shear, inverse_y
      const float dx = x + float(quad.left) - e.u_x, dy = y + float(quad.top) - e.u_y;
      u = (dx - e.v_y * dy) * e.u_0 * kWhiten;
      v = dy * e.v_0 * kWhiten;
    }
    log2_alpha = fmaf(-u, u, fmaf(-v, v, e.peak));
  }

  // Without the uniform blend, each pixel branches past a Gaussian that it does not need.
  TS_INLINE bool skippable(float light, float least) const {
    return !TS_UNIFORM && (log2_alpha < kMinLog2Alpha || light <= least);
  }

  // Passes the light through the Gaussian, and returns whether the pixel is still open. The
  // light goes on dimming past the stop, so once it is below `least` it stays there.
  TS_INLINE bool attenuate(float& light, float least) {
    alpha = exp2(log2_alpha >= kMinLog2Alpha ? min(log2_alpha, kMaxLog2Alpha) : -1000.0f);
    weight = alpha * light;
    light = fmaf(-alpha, light, light);
    return light > least;
  }
};

// Which depths a pixel takes: all, unless one cell is being drawn.
struct Clip {
#if TS_CLIPPED
  DepthWindow<float> window;

  TS_INLINE void place(const BlendJob& job, const QuadPlace& quad, float x, float y) {
    window = window_at(job.cell, float(quad.left) + x, float(quad.top) + y);
  }
  TS_INLINE void apply(const Staged& g, Sample& sample) const {
    if (!window.holds(g.depth)) sample.log2_alpha = 2 * kMinLog2Alpha;
  }
#else
  TS_INLINE void place(const BlendJob&, const QuadPlace&, float, float) {}
  TS_INLINE void apply(const Staged&, Sample&) const {}
#endif
};

TS_INLINE void count_work(u64* counter, int amount) {
  if (TS_COUNT && lane_id() == 0 && amount) atomicAdd(counter, u64(amount));
}

}  // namespace tilesplat
