// The region-adaptive hierarchical transform (de Queiroz and Chou, 2016), as integer lifting. A
// node keeps its parts' weighted mean in row `first` and their difference in row `split`. The
// factor that would make the transform orthonormal goes into the node's quantiser instead.
//
// `Lanes` is how many neighbouring channels a call works on: all on a CPU, and one on a GPU.
#pragma once

#include "frame.h"

namespace tilesplat::video {

constexpr int kShareBits = 7;
constexpr int kFinestStep = 4;
constexpr int kCrowdHeights = 10;  // rows that share a voxel are joined as their numbers' bits say
constexpr int kHeights = kCrowdHeights + 3 * kLevels;

// The step of a coefficient that weighs as much as `weight / per` Gaussians.
TS_INLINE u16 step_for(u32 weight, u32 per) {
  const float squared = float((per << 2 * kFraction) / weight);
  return u16(most(int(sqrt(squared + 0.5f)), kFinestStep));  // far from whole, so any root will do
}

// Working memory. On a GPU it is shared: a stack would be set aside for every thread of the card.
struct TreeRoom {
  u16 firsts[kChunk], ends[kChunk], places[kHeights];
  u8 heights[kChunk + 1];
};

// There is a node between each two rows. They go by height, the tallest first, after the mean.
TS_INLINE void build_nodes(const u64* keys, int size, Node* nodes, TreeRoom& room) {
  auto& [firsts, ends, places, heights] = room;
  for (u16& place : places) place = 0;
  heights[0] = heights[size] = kHeights;
  for (int row = 1; row < size; ++row) {
    const u64 differing = keys[row] ^ keys[row - 1];
    heights[row] = u8(differing ? kCrowdHeights + top_bit(differing) : top_bit(u32(row & -row)));
    ++places[heights[row]];
  }
  // The nodes whose ends are not known yet form a chain through `firsts`.
  for (int row = 1; row <= size; ++row) {
    int first = row - 1;
    for (; heights[first] < heights[row]; first = firsts[first]) ends[first] = u16(row);
    if (row < size) firsts[row] = u16(first);
  }
  for (int height = kHeights - 1, place = 1; height >= 0; --height) {
    const int count = places[height];
    places[height] = u16(place);
    place += count;
  }
  nodes[0] = {0, 0, 0, step_for(size, 1)};
  for (int row = 1; row < size; ++row) {
    const u32 before = row - firsts[row], after = ends[row] - row, whole = before + after;
    const u16 share = u16((after << kShareBits) / whole);
    nodes[places[heights[row]]++] = {firsts[row], u16(row), share, step_for(before * after, whole)};
  }
}

TS_INLINE int share_of(int difference, int share) {
  return plus(times(difference, share), 1 << (kShareBits - 1)) >> kShareBits;
}

template <int Lanes>
TS_INLINE void join_rows(int* __restrict first, int* __restrict second, int share) {
  TS_EACH_LANE(c) {
    second[c] -= first[c];
    first[c] += share_of(second[c], share);
  }
}

template <int Lanes>
TS_INLINE void transform(const Node* nodes, int size, int stride, int* values) {
  for (int n = size - 1; n > 0; --n) {
    const Node node = nodes[n];
    join_rows<Lanes>(values + node.first * stride, values + node.split * stride, node.share);
  }
}

template <int Lanes>
TS_INLINE void part_rows(const int* __restrict coefficients, Node node, int* __restrict first,
                         int* __restrict second) {
  TS_EACH_LANE(c) {
    const int difference = times(coefficients[c], node.step);
    first[c] = minus(first[c], share_of(difference, node.share));
    second[c] = plus(first[c], difference);
  }
}

// From quantised coefficients, which are in the nodes' order.
template <int Lanes>
TS_INLINE void transform_back(const Node* nodes, int size, int stride, const int* coefficients,
                              int* values) {
  for (int c = 0; c < Lanes; ++c) values[c] = times(coefficients[c], nodes[0].step);
  for (int n = 1; n < size; ++n) {
    const Node node = nodes[n];
    part_rows<Lanes>(coefficients + n * stride, node, values + node.first * stride,
                     values + node.split * stride);
  }
}

}  // namespace tilesplat::video
