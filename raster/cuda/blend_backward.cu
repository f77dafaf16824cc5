// The blend's derivative. A group of eight lanes is one segment, starting from the pixels that the
// forward pass saved there, and a lane is a row of eight pixels. So a Gaussian's terms are summed
// mostly in registers, and the four groups of a warp share the shuffles that sum the rest.
//
// It replays the forward pass, front to back. Each pixel starts with the colour that lies ahead of
// it, dotted with its gradient, and takes off each Gaussian's share, which leaves what lies behind.
#include "blend.cuh"

namespace tilesplat {

constexpr int kBackwardWarps = 2;
constexpr int kGroup = kFineSize, kGroups = kWarp / kGroup;

struct BlendBackwardJob {
  BlendJob forward;
  Picture v_image, v_transmittance;  // the latter may be null
  float* sums;                       // rows like the projected ones: Moments, then colours
};

// A warp's shared memory.
struct Scratch {
  Staged gaussians[kGroup][kGroups];
  ListReader<kGroup>::Queue queues[kGroups];
  float squares[kWarp][kFineSize + 1];  // the odd pitch keeps the lanes on different banks
};

TS_INLINE int group_id() { return lane_id() / kGroup; }
TS_INLINE int member_id() { return lane_id() % kGroup; }

// A group's totals of some values, one to a lane for each eight of them.
template <int Count>
struct Totals {
  static constexpr int kHere = Count < kGroup ? Count : kGroup;
  float own;
  Totals<Count - kHere> rest;

  TS_INLINE explicit Totals(float* values)
      : own(sum_each<kHere, kGroup / 2>(values)), rest(values + kHere) {}

  // Returns how many atomic additions this lane made.
  TS_INLINE int add_to(float* sums) const {
    const int index = summed_by_lane<kHere, kGroup>();
    const bool adds = index >= 0 && own != 0;
    if (adds) atomicAdd(sums + index, own);
    return adds + rest.add_to(sums + kHere);
  }
};
template <>
struct Totals<0> {
  TS_INLINE explicit Totals(float*) {}
  TS_INLINE int add_to(float*) const { return 0; }
};

template <bool Absgrad>
class RowPixels {
 public:
  // Each lane loads a column, which coalesces, and then the group transposes them.
  TS_INLINE RowPixels(const BlendBackwardJob& job, const FineTile& tile, const Segment& segment,
                      Scratch& scratch)
      : job_(job) {
    const BlendJob& forward = job.forward;
    const Tiles& tiles = forward.tiles;
    // Pixels beyond the picture get no light, so it does not matter what else they load.
    const int x = min(tile.left + member_id(), tiles.width - 1);
    const auto load_column = [&](const Picture& picture, int channel, float* values) {
      const float* pixel = &picture.at(x, tile.top, channel);
      TS_UNROLL
      for (int i = 0; i < kFineSize; ++i) {
        values[i] = *pixel;
        if (tile.top + i + 1 < tiles.height) pixel += picture.row_stride;
      }
    };
    TS_UNROLL
    for (int i = 0; i < kFineSize; ++i) {
      light_[i] = tile.left + member_id() < tiles.width && tile.top + i < tiles.height;
      behind_[i] = 0;
      reach_[i].place(forward, tile.left + i, tile.top + member_id());
    }
    float column[kFineSize];
    if (job.v_transmittance.data) {
      load_column(forward.transmittance, 0, behind_);
      load_column(job.v_transmittance, 0, column);
      TS_UNROLL
      for (int i = 0; i < kFineSize; ++i) behind_[i] *= column[i];
    }
    const auto saved = [&](int field, int i, float at_first) {
      const float* values = forward.checkpoints.field(segment.checkpoint, field) + member_id();
      return segment.checkpoint < 0 ? at_first : values[i * kFineSize];
    };
    TS_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      load_column(job.v_image, c, gradient_[c]);
      load_column(forward.image, c, column);
      TS_UNROLL
      for (int i = 0; i < kFineSize; ++i)
        behind_[i] += (column[i] - saved(1 + c, i, 0)) * gradient_[c][i];
    }
    TS_UNROLL
    for (int i = 0; i < kFineSize; ++i) light_[i] = saved(0, i, light_[i]);
    transpose(light_, scratch);
    transpose(behind_, scratch);
    TS_UNROLL
    for (int c = 0; c < kChannels; ++c) transpose(gradient_[c], scratch);
  }

  // Returns how many atomic additions this lane made.
  TS_INLINE int visit(const Staged& g) {
    const Row row(g.exponent, float(member_id()));
    Sums sums = {};
    // Few rows pass so near the centre of so opaque a Gaussian that its alpha is capped.
    if (any_lane(row.peak > kMaxLog2Alpha)) {
      add_pixels<true>(g, row, sums);
    } else {
      add_pixels<false>(g, row, sums);
    }
    const float gv = sums.g * row.v;
    float moments[] = {sums.gu,    gv,     sums.guu,   sums.gu * row.v,
                       gv * row.v, sums.g, sums.abs_x, sums.abs_y};
    const Totals<Absgrad ? 8 : 6> of_moments(moments);
    const Totals<kChannels> of_colors(sums.colors);
    if (g.gaussian < 0) return 0;
    float* out = job_.sums + u64(u32(g.gaussian)) * u32(job_.forward.projected.stride);
    return of_moments.add_to(out) + of_colors.add_to(out + kHeadFloats);
  }

 private:
  // Along a row v is constant, so these give all of the Moments.
  struct Sums {
    float g, gu, guu, abs_x, abs_y, colors[kChannels];
  };

  TS_INLINE static void transpose(float* values, Scratch& scratch) {
    __syncwarp();
    TS_UNROLL
    for (int i = 0; i < kFineSize; ++i) scratch.squares[lane_id()][i] = values[i];
    __syncwarp();
    TS_UNROLL
    for (int i = 0; i < kFineSize; ++i)
      values[i] = scratch.squares[group_id() * kGroup + i][member_id()];
  }

  template <bool Capped>
  TS_INLINE void add_pixels(const Staged& staged, const Row& row, Sums& sums) {
    const float down = row.v * staged.exponent.v_y;
    TS_UNROLL
    for (int i = 0; i < kFineSize; ++i) {
      const float u = row.u(float(i)), log2_alpha = row.log2_alpha(float(i));
      const float alpha = exp2(Capped ? min(log2_alpha, kMaxLog2Alpha) : log2_alpha);
      const bool taken =
          reach_[i].of(staged, log2_alpha) && attenuate(light_[i], alpha, kMinTransmittance);
      const float any_odds = __fdividef(alpha, 1 - alpha), odds = taken ? any_odds : 0;
      const float weight = odds * light_[i];
      float shade = 0;  // the Gaussian's colour, dotted with the pixel's gradient
      TS_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        shade += staged.color(job_.forward.projected, c) * gradient_[c][i];
        sums.colors[c] += weight * gradient_[c][i];
      }
      behind_[i] -= weight * shade;
      const bool free = !Capped || log2_alpha <= kMaxLog2Alpha;
      const float g = free ? odds * (light_[i] * shade - behind_[i]) : 0, gu = g * u;
      sums.g += g;
      sums.gu += gu;
      sums.guu += gu * u;
      if constexpr (Absgrad) {
        sums.abs_x += abs(gu);
        sums.abs_y += abs(g) * abs(u * staged.exponent.u_y + down);
      }
    }
  }

  const BlendBackwardJob& job_;
  float light_[kFineSize], behind_[kFineSize], gradient_[kChannels][kFineSize];
  Reach reach_[kFineSize];
};

// This group's segment, counting from the longest of its place's. Past the last, it is empty.
TS_INLINE Segment own_segment(const BlendJob& job) {
  const int place = blockIdx.x % kFines;
  const int rank = (blockIdx.x / kFines * kBackwardWarps + warp_id()) * kGroups + group_id();
  const SegmentCounts& counts = job.tiles.segment_counts[place];
  i64 at = -1;
  int before = 0;
  TS_UNROLL
  for (int kind = kSegmentClasses - 1; kind >= 0; --kind) {
    if (rank >= before) at = i64(place * kSegmentClasses + kind) * job.segments.capacity - before;
    before += counts.queued[kind];
  }
  return rank < before ? job.segments.records[job.segments.queues[at + rank]]
                       : Segment{0, 0, 0, -1};
}

template <bool Absgrad>
TS_INLINE void differentiate(const BlendBackwardJob& job, Scratch& scratch) {
  const Segment segment = own_segment(job.forward);
  if (!any_lane(segment.count)) return;
  const FineTile tile(job.forward.tiles, segment.fine);
  ListReader<kGroup> reader(tile, segment.begin, tile.size, segment.count,
                            scratch.queues[group_id()]);
  RowPixels<Absgrad> pixels(job, tile, segment, scratch);
  int additions = 0;
  for (int left = segment.count; any_lane(left > 0); left -= kGroup) {
    const Staged own = hoisted(job.forward.projected, tile, reader.next().gaussian);
    __syncwarp();
    scratch.gaussians[member_id()][group_id()] = own;
    __syncwarp();
#pragma unroll 1
    for (int i = 0; i < kGroup && any_lane(i < left); ++i)
      additions += pixels.visit(Staged(scratch.gaussians[i][group_id()]));
  }
  if (TS_COUNT) count_work(&job.forward.tiles.header->atomic_adds, warp_sum(additions));
}

extern "C" __global__ void __launch_bounds__(kBackwardWarps* kWarp)
    blend_backward(const BlendBackwardJob job) {
  __shared__ Scratch scratch[kBackwardWarps];
  differentiate<false>(job, scratch[warp_id()]);
}

extern "C" __global__ void __launch_bounds__(kBackwardWarps* kWarp)
    blend_backward_absgrad(const BlendBackwardJob job) {
  __shared__ Scratch scratch[kBackwardWarps];
  differentiate<true>(job, scratch[warp_id()]);
}

}  // namespace tilesplat
