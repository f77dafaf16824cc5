// The blend's derivative. A warp is one segment of a quad's list, starting from the pixels that the
// forward pass saved there, and a lane is eight pixels: two in each fine tile. A Gaussian's sums
// stay in registers across the fine tiles that it touches, are reduced across the warp once, and
// reach memory in one atomic instruction.
//
// It replays the forward pass, front to back. Each pixel starts with the colour that lies ahead of
// it, dotted with its gradient, and takes off each Gaussian's share, which leaves what lies behind.
#include "blend.cuh"

namespace tilesplat {

constexpr int kBackwardWarps = 2;
// Resident blocks for each multiprocessor. With 0, ptxas chooses, and would spill when clipping.
constexpr int kBackwardBlocks = TS_CLIPPED && kChannels <= 4 ? 6 : 0;
// More channels than this are far from fitting in registers, and take minutes to compile unrolled.
constexpr int kChannelUnroll = kChannels <= 64 ? kChannels : 4;

struct BlendBackwardJob {
  BlendJob forward;
  Picture v_image, v_transmittance;  // the latter may be null
  float* sums;                       // rows like the projected ones: Moments, then colours
};

// Sums up to 16 values across the warp, with two lanes to each. It takes fewer instructions than
// shuffles do, and a third of their latency.
struct alignas(16) Reduction {
  static constexpr int kMost = kWarp / 2;
  float terms[kMost][kWarp + 4];  // the pitch keeps the wide loads on different banks

  // Lanes 2i and 2i + 1 return the total of values[i].
  template <int Count>
  TS_INLINE float total(const float* values) {
    __syncwarp();
    TS_UNROLL
    for (int i = 0; i < Count; ++i) terms[i][lane_id()] = values[i];
    __syncwarp();
    const float* own = terms[min(lane_id() / 2, Count - 1)] + lane_id() % 2 * kMost;
    float parts[4];
    TS_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float4 four = load4(own + 4 * i);
      parts[i] = (four.x + four.y) + (four.z + four.w);
    }
    const float half = (parts[0] + parts[1]) + (parts[2] + parts[3]);
    return half + __shfl_xor_sync(kAllLanes, half, 1);
  }

  // Adds the totals of sums[First...] to a row, in which colours follow all eight moments. Returns
  // how many additions this lane made.
  template <int Count, int Moments, int First = 0>
  TS_INLINE int add_to(float* row, const float* sums) {
    constexpr int here = Count - First < kMost ? Count - First : kMost;
    const float sum = total<here>(sums + First);
    const int index = First + lane_id() / 2;
    const bool adds = (lane_id() % 2 == 0) & (index < Count) & (sum != 0);
    if (adds) atomicAdd(row + (index < Moments ? index : index + kHeadFloats - Moments), sum);
    if constexpr (First + here < Count)
      return adds + add_to<Count, Moments, First + here>(row, sums);
    return adds;
  }
};

template <bool Absgrad>
class QuadPixels {
 public:
  static constexpr int kMoments = Absgrad ? 8 : 6, kSums = kMoments + kChannels;

  // A corner that the forward pass did not reach has no checkpoint, and is never visited.
  TS_INLINE QuadPixels(const BlendBackwardJob& job, const Quad& quad, const Segment& segment,
                       const Checkpoint* checkpoints)
      : job_(job) {
    const BlendJob& forward = job.forward;
    for_each_pixel(quad, [&](int i, int x, int y, bool inside) {
      reach_[i].place(forward, x, y);
      light_[i] = inside;
      behind_[i] = 0;
#pragma unroll kChannelUnroll
      for (int c = 0; c < kChannels; ++c) {
        gradient_[i][c] = job.v_image.at(x, y, c);
        behind_[i] += forward.image.at(x, y, c) * gradient_[i][c];
      }
    });
    if (job.v_transmittance.pixels) {
      for_each_pixel(quad, [&](int i, int x, int y, bool) {
        behind_[i] += forward.transmittance.at(x, y) * job.v_transmittance.at(x, y);
      });
    }
    if (!checkpoints) return;
    TS_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const auto saved = [&](int field) {
        return segment.ends[corner] ? checkpoints[corner].fields[field][lane_id()] : float2{};
      };
      const int i = corner * kLanePixels;
      light_[i] = saved(0).x, light_[i + 1] = saved(0).y;
#pragma unroll kChannelUnroll
      for (int c = 0; c < kChannels; ++c) {
        behind_[i] -= saved(1 + c).x * gradient_[i][c];
        behind_[i + 1] -= saved(1 + c).y * gradient_[i + 1][c];
      }
    }
  }

  // `corners` has a bit for each fine tile that the Gaussian touches. The sums are in the order of
  // Moments, and then the colours. Only a nearly opaque Gaussian's alpha can be `Capped`.
  template <bool Capped>
  TS_INLINE void visit(const Staged& staged, u32 corners, float* sums) {
    TS_UNROLL
    for (int first = 0; first < 4; first += 2) {
      if (!(corners >> first & 3)) continue;
      // Along a row v is constant, so these two give the moments that involve it.
      const Row row(staged.exponent, float(pixel_y(first)));
      float g = 0, gu = 0;
      TS_UNROLL
      for (int corner = first; corner < first + 2; ++corner) {
        if (!(corners >> corner & 1)) continue;
        TS_UNROLL
        for (int p = 0; p < kLanePixels; ++p)
          add_pixel<Capped>(staged, row, corner, p, g, gu, sums);
      }
      sums[0] += gu;
      sums[1] += g * row.v;
      sums[3] += gu * row.v;
      sums[4] += g * row.v * row.v;
      sums[5] += g;
    }
  }

 private:
  // Calls visit(index, x, y, whether it is in the picture) for this lane's pixels. One outside it
  // gets no light, and takes the nearest pixel's coordinates so that its loads need no branch.
  template <class Visit>
  TS_INLINE void for_each_pixel(const Quad& quad, Visit visit) const {
    const Tiles& tiles = job_.forward.tiles;
    TS_UNROLL
    for (int i = 0; i < kPixels; ++i) {
      const int corner = i / kLanePixels;
      const int x = quad.left + pixel_x(corner, i % kLanePixels), y = quad.top + pixel_y(corner);
      visit(i, min(x, tiles.width - 1), min(y, tiles.height - 1),
            x < tiles.width && y < tiles.height);
    }
  }

  template <bool Capped>
  TS_INLINE void add_pixel(const Staged& staged, const Row& row, int corner, int p, float& row_g,
                           float& row_gu, float* sums) {
    const int i = corner * kLanePixels + p;
    const float x = float(pixel_x(corner, p)), u = row.u(x), log2_alpha = row.log2_alpha(x);
    const float alpha = exp2(Capped ? min(log2_alpha, kMaxLog2Alpha) : log2_alpha);
    const bool taken =
        reach_[i].of(staged, log2_alpha) && attenuate(light_[i], alpha, kMinTransmittance);
    const float any_odds = __fdividef(alpha, 1 - alpha), odds = taken ? any_odds : 0;
    const float weight = odds * light_[i];
    float shade = 0;  // the Gaussian's colour, dotted with the pixel's gradient
#pragma unroll kChannelUnroll
    for (int c = 0; c < kChannels; ++c) {
      shade += staged.color(job_.forward.projected, c) * gradient_[i][c];
      sums[kMoments + c] += weight * gradient_[i][c];
    }
    behind_[i] -= weight * shade;
    const bool free = !Capped || log2_alpha <= kMaxLog2Alpha;
    const float g = free ? odds * (light_[i] * shade - behind_[i]) : 0, gu = g * u;
    row_g += g;
    row_gu += gu;
    sums[2] += gu * u;
    if constexpr (Absgrad) {
      sums[6] += abs(gu);
      sums[7] += abs(g) * abs(u * staged.exponent.u_y + row.v * staged.exponent.v_y);
    }
  }

  static constexpr int kPixels = 4 * kLanePixels;
  const BlendBackwardJob& job_;
  float light_[kPixels], behind_[kPixels], gradient_[kPixels][kChannels];
  Reach reach_[kPixels];
};

__shared__ ListReader readers[kBackwardWarps];
__shared__ Reduction reductions[kBackwardWarps];

template <bool Absgrad>
TS_INLINE void differentiate(const BlendBackwardJob& job) {
  using Pixels = QuadPixels<Absgrad>;
  const Tiles& tiles = job.forward.tiles;
  const int index = warp_in_grid(), spare = index - tiles.segments.first_spare;
  const bool exists =
      spare < 0 ? index / kQuads < tiles.header->batches
                : spare < tiles.segments.spares && u64(spare) < tiles.header->spare_segments;
  if (!exists) return;
  const Segment segment = tiles.segments.records[index];
  if (!any_lane(segment.ends[0] | segment.ends[1] | segment.ends[2] | segment.ends[3])) return;
  const int batch = segment.piece / kQuads;
  const Quad quad(tiles, tiles.batch_tiles[batch], segment.piece % kQuads);

  u32 words[4], either = 0;  // of the lists, with only the entries that the forward pass visited
  TS_UNROLL
  for (int corner = 0; corner < 4; ++corner) {
    const int bits = lane_id() < segment.first_word ? 0 : segment.ends[corner] - lane_id() * kWarp;
    const u32 word = tiles.list(batch, fine_of(quad.place, corner))[lane_id()];
    either |= words[corner] = bits <= 0 ? 0 : word & kAllLanes >> max(kWarp - bits, 0);
  }
  Pixels pixels(job, quad, segment, quad.checkpoints(job.forward, batch, index));
  ListReader& reader = readers[warp_id()];
  const u64* keys = tiles.keys + quad.first_entry(batch);
  const int end = __shfl_sync(kAllLanes, reader.open(either), kWarp - 1);
  int additions = 0;
  for (int first = 0; first < end; first += kWarp) {
    const int entry = reader.stage(job.forward.projected, quad, keys, first, end);
    u32 flags = u32(reader.staged[lane_id()].exponent.peak > kMaxLog2Alpha) << 4;
    TS_UNROLL
    for (int corner = 0; corner < 4; ++corner)
      flags |= (__shfl_sync(kAllLanes, words[corner], entry / kWarp) >> entry % kWarp & 1)
               << corner;
#pragma unroll 1
    for (int i = 0, count = min(end - first, kWarp); i < count; ++i) {
      const Staged staged = reader.staged[i];
      const u32 own_flags = __shfl_sync(kAllLanes, flags, i);
      float sums[Pixels::kSums] = {};
      if (own_flags >> 4) {
        pixels.template visit<true>(staged, own_flags, sums);
      } else {
        pixels.template visit<false>(staged, own_flags, sums);
      }
      float* row = job.sums + u64(u32(staged.gaussian)) * u32(job.forward.projected.stride);
      additions += reductions[warp_id()].add_to<Pixels::kSums, Pixels::kMoments>(row, sums);
    }
  }
  if (TS_COUNT) count_work(&tiles.header->atomic_adds, warp_sum(additions));
}

extern "C" __global__ void __launch_bounds__(kBackwardWarps* kWarp, kBackwardBlocks)
    blend_backward(const BlendBackwardJob job) {
  differentiate<false>(job);
}

extern "C" __global__ void __launch_bounds__(kBackwardWarps* kWarp, kBackwardBlocks)
    blend_backward_absgrad(const BlendBackwardJob job) {
  differentiate<true>(job);
}

}  // namespace tilesplat
