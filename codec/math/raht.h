// The region-adaptive hierarchical transform (de Queiroz and Chou, 2016), as integer lifting. A
// node keeps its parts' weighted mean in row `first` and their difference in row `split`. The
// factor that would make the transform orthonormal goes into the node's quantiser instead.
//
// `Lanes` is how many neighbouring channels a call works on: all on a CPU, and one on a GPU. A CPU
// goes through the nodes in order, as below, and a GPU takes those of one height at once.
#pragma once

#include "frame.h"

namespace tilesplat::video {

constexpr int kShareBits = 7;
constexpr int kFinestStep = 4;
constexpr int kCrowdHeights = 10;  // rows in one voxel are joined by the bits of their indices
constexpr int kHeights = kCrowdHeights + 3 * kLevels;

// The step of a coefficient that weighs as much as `weight / per` Gaussians.
TS_INLINE u16 step_for(u32 weight, u32 per) {
  const float squared = float((per << 2 * kFraction) / weight);
  return u16(most(int(sqrt(squared + 0.5f)), kFinestStep));  // an approximate root truncates alike
}

// Returns the height of the lowest node that holds two different rows.
TS_INLINE int height_over(const u64* keys, int a, int b) {
  const u64 differing = keys[a] ^ keys[b];
  return differing ? kCrowdHeights + top_bit(differing) : top_bit(u32(a ^ b));
}

TS_INLINE Node mean_node(int size) { return {0, 0, 0, step_for(size, 1)}; }

TS_INLINE Node node_of(int first, int split, int end) {
  const u32 before = split - first, after = end - split, whole = before + after;
  const u16 share = u16((after << kShareBits) / whole);
  return {u16(first), u16(split), share, step_for(before * after, whole)};
}

// There is a node between each two rows. They go by height, the tallest first, after the mean.
TS_INLINE void build_nodes(const u64* keys, int size, Node* nodes) {
  u16 firsts[kChunk], ends[kChunk], places[kHeights] = {};
  u8 heights[kChunk + 1];
  heights[0] = heights[size] = kHeights;
  for (int row = 1; row < size; ++row) {
    heights[row] = u8(height_over(keys, row - 1, row));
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
  nodes[0] = mean_node(size);
  for (int row = 1; row < size; ++row) {
    nodes[places[heights[row]]++] = node_of(firsts[row], row, ends[row]);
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

TS_INLINE void part(int difference, int share, int& first, int& second) {
  first = minus(first, share_of(difference, share));
  second = plus(first, difference);
}

template <int Lanes>
TS_INLINE void part_rows(const int* __restrict coefficients, Node node, int* __restrict first,
                         int* __restrict second) {
  TS_EACH_LANE(c) part(times(coefficients[c], node.step), node.share, first[c], second[c]);
}

// Inverts the transform, from quantised coefficients in the nodes' order.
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
