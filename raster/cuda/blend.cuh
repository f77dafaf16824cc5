// What the forward and the backward blend share: Local-GS's three stages. Lanes cull by reading
// only the set bits of their fine tile's list; each hoists one Gaussian into shared memory; then
// they all blend those in one stream of instructions. No warp waits for another.
#pragma once

#include "../math/cell.h"
#include "frame.cuh"

namespace tilesplat {

constexpr int kChannels = TS_CHANNELS;
constexpr int kFinePixels = kFineSize * kFineSize;

struct Picture {
  float* data;
  int row_stride, pixel_stride, channel_stride;

  TS_INLINE float& at(int x, int y, int channel = 0) const {
    return data[i64(y) * row_stride + i64(x) * pixel_stride + i64(channel) * channel_stride];
  }
};

// Saved states of fine tiles: [count, 1 + channels, kFinePixels]. Field 0 is the transmittance,
// which is negative where the pixel has stopped, and the others are the colour so far.
struct Checkpoints {
  float* data;

  TS_INLINE float* field(int checkpoint, int index) const {
    return data + (i64(checkpoint) * (1 + kChannels) + index) * kFinePixels;
  }
};

// Part of a long list, which is blended independently of the rest. Unit i owns checkpoint i.
struct alignas(16) Unit {
  int fine, begin, end;
  int siblings;  // in a fine tile's first unit, how many it has; otherwise zero
};

// A run of a fine tile's Gaussians that the backward pass can replay by itself.
struct alignas(16) Segment {
  int fine, begin, count;
  int checkpoint;  // the pixels as they enter it, or -1 at the start of the list
};

// The forward pass files each segment by its length, so that the backward pass can give a warp four
// of a kind, and start with the longest. To spread the atomics, there is a SegmentCounts and a
// share of everything else for each place in a macro-tile.
struct Segments {
  Segment* records;  // [capacity, kFines]; null if there will be no backward pass
  int* queues;       // [kFines, kSegmentClasses, capacity]: indices of records
  int capacity;      // enough for a segment from each head, unit and spare checkpoint
  int spares;        // checkpoints at which to cut segments. They follow the units'.
};

struct BlendJob {
  Projected projected;
  Tiles tiles;
  Picture image, transmittance;
  const float* background;  // [kChannels], or null for `plain_background`
  float plain_background[3];
  int write_alpha;  // in place of the transmittance; not for the backward pass
  Segments segments;
  Checkpoints checkpoints;
  Unit* units;  // [unit_capacity]
  u32* stops;   // [unit_capacity, 2]: a bit for each pixel that stops in the unit
  int unit_capacity;
  int head_budget;  // Gaussians that a fine tile blends in order before the rest may become units
#if TS_CLIPPED
  Cell cell;
#endif

  TS_INLINE float behind(int channel) const {
    return background ? background[channel] : plain_background[min(channel, 2)];
  }
};

// 8x8 pixels, and the entries of their macro-tile.
struct FineTile {
  int index, left, top, size;
  const u64* keys;
  const u32* list;

  // `index` is macro-tile * kFines + the place within it.
  TS_INLINE FineTile(const Tiles& tiles, int index) : index(index) {
    const int macro = u32(index) / kFines, place = u32(index) % kFines;
    const Tile own = tiles.tiles[macro];
    left = tiles.left(macro) + place % kFineColumns * kFineSize;
    top = tiles.top(macro) + place / kFineColumns * kFineSize;
    size = own.size;
    keys = tiles.keys + own.first_entry;
    list = tiles.list(own, place);
  }

  // This warp's, with a warp to a fine tile. Those of the fullest macro-tiles come first.
  TS_INLINE static FineTile of_warp(const Tiles& tiles) {
    const u32 rank = warp_in_grid();
    return FineTile(tiles, tiles.order[rank / kFines] * kFines + rank % kFines);
  }
};

// A hoisted Gaussian, laid out for a few broadcast loads. Colours past these stay in its row.
constexpr int kStagedColors = kChannels <= 4 ? 4 : 8;
struct alignas(16) Staged {
  Exponent<float> exponent;  // with (0, 0) at the centre of the fine tile's first pixel
  int gaussian;
  float depth;
  float colors[kStagedColors];

  TS_INLINE float color(const Projected& projected, int channel) const {
    return channel < kStagedColors ? colors[channel]
                                   : projected.row(max(gaussian, 0))[kHeadFloats + channel];
  }
};

// With no Gaussian, it is one that no pixel takes, so that the blend's loops need no tests.
TS_INLINE Staged hoisted(const Projected& projected, const FineTile& tile, int gaussian) {
  Staged staged = {{0, 0, 0, 0, 0, 2 * kMinLog2Alpha}, gaussian, 0, {}};
  if (gaussian < 0) return staged;
  const float* row = projected.row(gaussian);
  const Footprint<float> f = load_head<Footprint<float>>(row);
  staged.exponent = hoist(f, float(tile.left) + 0.5f, float(tile.top) + 0.5f);
  staged.depth = f.depth;
  TS_UNROLL
  for (int c = 0; c < kStagedColors; c += 4) {
    const float4 four = load4(row + kHeadFloats + c);
    staged.colors[c] = four.x, staged.colors[c + 1] = four.y;
    staged.colors[c + 2] = four.z, staged.colors[c + 3] = four.w;
  }
  return staged;
}

// Deals out a fine tile's Gaussians, front to back, to a group of `Lanes` lanes. It keeps one deal
// ahead, so that the loads of the keys overlap the blending. The whole warp must call it together.
template <int Lanes>
class ListReader {
 public:
  struct Pick {
    int entry, gaussian;  // both -1 past the last
  };

  // The group's shared memory: the set bits of one word from each lane, in order.
  using Queue = unsigned short[Lanes * kWarp];

  // Reads the entries from `begin` up to `end`, which ends a word or the list, or `count` of them.
  TS_INLINE ListReader(const FineTile& tile, int begin, int end, int count, Queue& queue)
      : tile_(tile), queue_(queue), position_(begin), end_(end), left_(count) {
    ahead_ = pick();
  }

  TS_INLINE Pick next() {
    const Pick now = ahead_;
    ahead_ = pick();
    return now;
  }

 private:
  TS_INLINE Pick pick() {
    const int member = lane_id() % Lanes, wanted = min(left_, Lanes);
    int entry = -1;
    for (int found = 0;;) {
      const int taken = min(queued_ - dealt_, wanted - found);
      if (u32(member - found) < u32(taken)) entry = window_ + queue_[dealt_ + member - found];
      dealt_ += taken, found += taken;
      const bool wants_more = found < wanted && position_ < end_;
      if (!any_lane(wants_more)) break;
      refill(wants_more);
    }
    left_ -= wanted;
    return {entry, entry < 0 ? -1 : gaussian_of(tile_.keys[entry])};
  }

  // Queues the next window of the list, in the groups that `want` it.
  TS_INLINE void refill(bool want) {
    const int member = lane_id() % Lanes, window = position_ & -kWarp, own = member * kWarp;
    u32 word = want && window + own < end_ ? tile_.list[u32(window + own) / kWarp] : 0;
    if (member == 0) word &= kAllLanes << (position_ - window);
    const int through = warp_scan<Lanes>(int(__popc(word)));
    const int total = __shfl_sync(kAllLanes, through, lane_id() | (Lanes - 1));
    __syncwarp();
    for (unsigned short* slot = queue_ + through; word;) {
      const int bit = 31 - __clz(word);
      *--slot = own + bit;
      word ^= 1u << bit;
    }
    __syncwarp();
    if (want) window_ = window, position_ = window + Lanes * kWarp, queued_ = total, dealt_ = 0;
  }

  const FineTile& tile_;
  Queue& queue_;
  int position_, end_, left_;
  int window_ = 0, queued_ = 0, dealt_ = 0;
  Pick ahead_;
};

// One Gaussian along one row of a fine tile. Both passes go through this and `attenuate`, so they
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

// In the forward kernels a warp is a fine tile, and a lane is two neighbours in a row.
constexpr int kBlendWarps = 4, kBlendThreads = kBlendWarps * kWarp;
constexpr int kLanePixels = 2;
constexpr int kRound = 4;  // Gaussians between votes on whether every pixel has stopped

TS_INLINE int pixel_x(int pixel) { return lane_id() * kLanePixels % kFineSize + pixel; }
TS_INLINE int pixel_y() { return lane_id() * kLanePixels / kFineSize; }

__shared__ Staged stages[kBlendWarps][kWarp];
__shared__ ListReader<kWarp>::Queue queues[kBlendWarps];

// Calls visit(Gaussian), front to back, for the tile's entries `begin` up to `end`, until the vote
// `live()` is false. Before each 32, go_on(their first entry, how many came before) may end it too.
// Returns how many were visited.
template <class GoOn, class Visit, class Live>
TS_INLINE int walk(const Projected& projected, const FineTile& tile, int begin, int end, GoOn go_on,
                   Visit visit, Live live) {
  Staged* stage = stages[warp_id()];
  ListReader<kWarp> reader(tile, begin, end, end - begin, queues[warp_id()]);
  for (int visited = 0;;) {
    const auto pick = reader.next();
    const int count = __popc(__ballot_sync(kAllLanes, pick.entry >= 0));
    if (!count || !go_on(__shfl_sync(kAllLanes, pick.entry, 0), visited)) return visited;
    const Staged own = hoisted(projected, tile, pick.gaussian);
    __syncwarp();
    stage[lane_id()] = own;
    __syncwarp();
#pragma unroll 1
    for (int first = 0; first < count; first += kRound) {
      TS_UNROLL
      for (int i = 0; i < kRound; ++i) visit(Staged(stage[first + i]));
      if (!live()) return visited + min(first + kRound, count);
    }
    visited += count;
    if (count < kWarp) return visited;
  }
}

TS_INLINE void count_work(u64* counter, int amount) {
  if (TS_COUNT && lane_id() == 0 && amount) atomicAdd(counter, u64(amount));
}

}  // namespace tilesplat
