// The blend's derivative. A warp is one batch over one quad, starting from the pixels that the
// forward pass saved there, and a lane is eight pixels: two in each fine tile. A Gaussian's sums
// stay in registers across the fine tiles that it touches, are reduced across the warp once, and
// reach memory in one atomic instruction.
//
// It replays the forward pass, front to back. Each pixel starts with the colour that lies ahead of
// it, dotted with its gradient, and takes off each Gaussian's share, which leaves what lies behind.
#include "blend.cuh"

namespace tilesplat {

constexpr int kBackwardWarps = 2;

struct BlendBackwardJob {
  BlendJob forward;
  Picture v_image, v_transmittance;  // the latter may be null
  float* sums;                       // rows like the projected ones: Moments, then colours
};

// Adds the warp's totals of sums[First...] to a row, in which colours follow all eight moments.
template <int Count, int Moments, int First = 0>
TS_INLINE void add_totals(float* sums, float* row) {
  if constexpr (First < Count) {
    constexpr int here = Count - First < kWarp ? Count - First : kWarp;
    const float total = sum_each<here>(sums + First);
    const int own = summed_by_lane<here>(), index = First + own;
    if (own >= 0) atomicAdd(row + (index < Moments ? index : index + kHeadFloats - Moments), total);
    add_totals<Count, Moments, First + kWarp>(sums, row);
  }
}

template <bool Absgrad>
class QuadPixels {
 public:
  TS_INLINE QuadPixels(const BlendBackwardJob& job, const QuadPlace& quad, int batch)
      : job_(job), quad_(quad) {
    TS_UNROLL
    for (int i = 0; i < kPixels; ++i) load_pixel(i, batch);
  }

  // A vote of the warp. Also retires the fine tiles in which every pixel has stopped.
  TS_INLINE bool live() {
    live_corners_ = 0;
    TS_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const float* own = light_ + corner * kLanePixels;
      live_corners_ |= u32(any_lane(max(own[0], own[1]) > kMinTransmittance)) << corner;
    }
    return live_corners_;
  }

  TS_INLINE void visit(const Staged& g) {
    const u32 corners = g.corners & live_corners_;
    if (!corners) return;
    float sums[kSums] = {}, weights = 0;
    TS_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      if (!(corners >> corner & 1)) continue;
      TS_UNROLL
      for (int p = 0; p < kLanePixels; ++p) weights += add_pixel(g, corner * kLanePixels + p, sums);
    }
    float* row = job_.sums + i64(g.gaussian) * job_.forward.projected.stride;
    if (TS_REDUCE) {
      if (!any_lane(weights > 0)) return;
      add_totals<kSums, kMoments>(sums, row);
      count_work(&job_.forward.tiles.header->atomic_adds, kSums);
    } else if (weights > 0) {
      TS_UNROLL
      for (int i = 0; i < kSums; ++i)
        atomicAdd(row + (i < kMoments ? i : i + kHeadFloats - kMoments), sums[i]);
    }
  }

 private:
  static constexpr int kPixels = 4 * kLanePixels;
  static constexpr int kMoments = Absgrad ? 8 : 6, kSums = kMoments + kChannels;

  TS_INLINE void load_pixel(int i, int batch) {
    const BlendJob& forward = job_.forward;
    const Tiles& tiles = forward.tiles;
    const int corner = i / kLanePixels, p = i % kLanePixels, piece = quad_.piece(batch);
    const int x = quad_.left + pixel_x(corner, p), y = quad_.top + pixel_y(corner);
    clips_[i].place(forward, quad_, float(pixel_x(corner, p)) + 0.5f,
                    float(pixel_y(corner)) + 0.5f);
    const bool first = batch == quad_.first_batch;
    const bool live =
        x < tiles.width && y < tiles.height && batch < tiles.quads[quad_.index].ends[corner];
    light_[i] = !live ? 0 : first ? 1 : piece_field(tiles, piece, corner, 0, p);
    behind_[i] = live && job_.v_transmittance.data
                     ? forward.transmittance.at(x, y) * job_.v_transmittance.at(x, y)
                     : 0;
    TS_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      gradient_[i][c] = live ? job_.v_image.at(x, y, c) : 0;
      if (!live) continue;
      const float in_front = first ? 0 : piece_field(tiles, piece, corner, 1 + c, p);
      behind_[i] += (forward.image.at(x, y, c) - in_front) * gradient_[i][c];
    }
  }

  // Returns the Gaussian's weight in the pixel. The sums are in the order of Moments.
  TS_INLINE float add_pixel(const Staged& staged, int i, float* sums) {
    const int corner = i / kLanePixels;
    const float x = float(pixel_x(corner, i % kLanePixels)) + 0.5f,
                y = float(pixel_y(corner)) + 0.5f;
    const Exponent<float>& e = staged.exponent;
    Sample s(e, quad_, x, y);
    clips_[i].apply(staged, s);
    if (s.skippable(light_[i], kMinTransmittance)) return 0;
    const bool open = s.attenuate(light_[i], kMinTransmittance);
    const float weight = open ? s.weight : 0;
    float shade = 0;  // the Gaussian's colour, dotted with the pixel's gradient
    TS_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      shade += staged.color(job_.forward.projected, c) * gradient_[i][c];
      sums[kMoments + c] += weight * gradient_[i][c];
    }
    behind_[i] -= weight * shade;
    const float odds = __fdividef(s.alpha, 1 - s.alpha);
    const bool free = open & (s.log2_alpha <= kMaxLog2Alpha);
    const float g = free ? odds * (light_[i] * shade - behind_[i]) : 0, gu = g * s.u, gv = g * s.v;
    sums[0] += gu;
    sums[1] += gv;
    sums[2] += gu * s.u;
    sums[3] += gu * s.v;
    sums[4] += gv * s.v;
    sums[5] += g;
    if constexpr (Absgrad) {
      sums[6] += abs(gu);
      sums[7] +=
          TS_HOIST ? abs(gu * e.u_y + gv * e.v_y) : abs(gv * e.v_0 - gu * e.u_0 * e.v_y) * kWhiten;
    }
    return weight;
  }

  const BlendBackwardJob& job_;
  const QuadPlace& quad_;
  float light_[kPixels], behind_[kPixels], gradient_[kPixels][kChannels];
  Clip clips_[kPixels];
  u32 live_corners_;
};

template <bool Absgrad>
TS_INLINE void differentiate(const BlendBackwardJob& job, Stage& stage) {
  const Tiles& tiles = job.forward.tiles;
  const int piece = int(blockIdx.x) * kBackwardWarps + warp_id(), batch = piece / kQuads;
  if (batch >= tiles.header->batches || !tiles.piece_counts[piece]) return;
  const QuadPlace quad = QuadPlace::of_piece(tiles, piece);
  if (!any_lane(batch < tiles.quads[quad.index].ends[lane_id() % 4])) return;
  QuadPixels<Absgrad> pixels(job, quad, batch);
  if (!pixels.live()) return;
  walk<4>(
      job.forward, quad, batch, 0, stage, [&](const Staged& g) { pixels.visit(g); },
      [&] { return pixels.live(); });
}

extern "C" __global__ void __launch_bounds__(kBackwardWarps* kWarp)
    blend_backward(const BlendBackwardJob job) {
  __shared__ Stage stages[kBackwardWarps];
  differentiate<false>(job, stages[warp_id()]);
}

extern "C" __global__ void __launch_bounds__(kBackwardWarps* kWarp)
    blend_backward_absgrad(const BlendBackwardJob job) {
  __shared__ Stage stages[kBackwardWarps];
  differentiate<true>(job, stages[warp_id()]);
}

}  // namespace tilesplat
