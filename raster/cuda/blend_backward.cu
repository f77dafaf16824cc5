// The blend's derivative. A warp is a quad's head or one of its units, and a lane is eight pixels:
// two in each fine tile. A Gaussian's sums stay in registers across the fine tiles that it touches,
// are reduced across the warp once, and reach memory in one atomic instruction.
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
  // `unit` is -1 for the head.
  TS_INLINE QuadPixels(const BlendBackwardJob& job, const QuadPlace& quad, int unit)
      : job_(job), quad_(quad) {
    TS_UNROLL
    for (int i = 0; i < kPixels; ++i) load_pixel(i, unit);
  }

  // A vote of the warp. Also retires the fine tiles in which every pixel has stopped.
  TS_INLINE bool live() {
    live_corners_ = 0;
    TS_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const float* own = transmittance_ + corner * kLanePixels;
      live_corners_ |= u32(any_lane(max(own[0], own[1]) > 0)) << corner;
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

  TS_INLINE void load_pixel(int i, int unit) {
    const BlendJob& forward = job_.forward;
    const int corner = i / kLanePixels, p = i % kLanePixels;
    const int x = quad_.left + pixel_x(corner, p), y = quad_.top + pixel_y(corner);
    const bool inside = x < forward.tiles.width && y < forward.tiles.height;
    transmittance_[i] = unit < 0 ? float(inside) : unit_field(forward.tiles, unit, corner, 0, p);
    const bool live = transmittance_[i] > 0;
    behind_[i] = live && job_.v_transmittance.data
                     ? forward.transmittance.at(x, y) * job_.v_transmittance.at(x, y)
                     : 0;
    TS_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      gradient_[i][c] = live ? job_.v_image.at(x, y, c) : 0;
      if (!live) continue;
      const float in_front = unit < 0 ? 0 : unit_field(forward.tiles, unit, corner, 1 + c, p);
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
    if (s.skippable(transmittance_[i])) return 0;
    const float weight = s.attenuate(transmittance_[i], kMinTransmittance);
    float shade = 0;  // the Gaussian's colour, dotted with the pixel's gradient
    TS_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      shade += staged.color(job_.forward.projected, c) * gradient_[i][c];
      sums[kMoments + c] += weight * gradient_[i][c];
    }
    behind_[i] -= weight * shade;
    const float odds = __fdividef(s.alpha, 1 - s.alpha);
    const bool free = s.open && s.log2_alpha <= kMaxLog2Alpha;
    const float g = free ? odds * (s.after * shade - behind_[i]) : 0, gu = g * s.u, gv = g * s.v;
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
  float transmittance_[kPixels], behind_[kPixels], gradient_[kPixels][kChannels];
  u32 live_corners_;
};

template <bool Absgrad>
TS_INLINE void differentiate(const BlendBackwardJob& job, Stage& stage) {
  const Tiles& tiles = job.forward.tiles;
  // Units come first: they belong to the densest quads.
  const int units = tiles.units(), items = units + tiles.count() * kQuads;
  for (int item = thread_in_grid() / kWarp; item < items; item += gridDim.x * kBackwardWarps) {
    const int unit = item < units ? item : -1;
    const int index = unit < 0 ? item - units : tiles.unit_quads[unit];
    if (index < 0) continue;
    const QuadPlace quad(tiles, index);
    const Quad shares = tiles.quads[index];
    const int first = unit < 0 ? quad.first_batch : shares.head_end + unit - shares.first_unit;
    const int end = unit < 0 ? shares.head_end : first + 1;
    if (first == end) continue;
    QuadPixels<Absgrad> pixels(job, quad, unit);
    bool live = pixels.live();
    for (int batch = first; live && batch < end; ++batch) {
      live = walk<4>(
          job.forward, quad, batch, 0, stage, [&](const Staged& g) { pixels.visit(g); },
          [&] { return pixels.live(); });
    }
  }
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
