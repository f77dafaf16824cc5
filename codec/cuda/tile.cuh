// A card holds a frame's values, coefficients, changes and events in tiles. A tile is a chunk's
// rows of eight neighbouring channels: it fits in shared memory, and each row is one memory sector.
#pragma once

#include "../../raster/cuda/warp.cuh"
#include "../math/raht.h"

namespace tilesplat {

using video::Frame;
using video::kChunk;
using video::Node;

constexpr int kTileChannels = 8, kTileCells = kChunk * kTileChannels;
constexpr int kTileThreads = 512, kRowsAtOnce = kTileThreads / kTileChannels;
constexpr int kRowsPerThread = kChunk / kRowsAtOnce;

// Returns the index of a row's channel. The chunk's next row is kTileChannels further.
TS_INLINE i64 cell_of(const Frame& frame, int row, int channel) {
  const int tile = row / kChunk * (frame.stride() / kTileChannels) + channel / kTileChannels;
  return i64(tile) * kTileCells + row % kChunk * kTileChannels + channel % kTileChannels;
}

// A thread's share of its block's tile: one channel, and every kRowsAtOnce-th row or node.
struct TileThread {
  int chunk, size, lane, channel, first;
  i64 column;  // the channel's cell in the chunk's first row
  const Node* nodes;
  const int* height_ends;

  TS_INLINE explicit TileThread(const Frame& frame) {
    const int tiles = frame.stride() / kTileChannels;
    chunk = blockIdx.x / tiles;
    size = frame.size_of(chunk);
    lane = threadIdx.x % kTileChannels;
    channel = blockIdx.x % tiles * kTileChannels + lane;
    first = threadIdx.x / kTileChannels;
    column = cell_of(frame, chunk * kChunk, channel);
    nodes = frame.nodes + chunk * kChunk;
    height_ends = frame.height_ends + chunk * (video::kHeights + 1);
  }

  TS_INLINE i64 cell(int row) const { return column + row * kTileChannels; }

  // Calls `work(i, row)` for this thread's ith row. It is unrolled, so `i` may index registers.
  template <class Work>
  TS_INLINE void each_row(Work work) const {
    TS_UNROLL
    for (int i = 0; i < kRowsPerThread; ++i) {
      if (first + i * kRowsAtOnce < size) work(i, first + i * kRowsAtOnce);
    }
  }

  // Nodes of one height share no rows, so the block takes them at once, and then waits.
  template <class Work>
  TS_INLINE void each_node(int height, Work work) const {
    const int begin = height_ends[height + 1], end = height_ends[height];
    if (begin == end) return;
    for (int n = begin + first; n < end; n += kRowsAtOnce) work(nodes[n]);
    __syncthreads();
  }
};

// The rows in a block of the kernels that convert between Gaussians and values.
constexpr int kBlockRows = 128;

// Calls `work(row, k)` for each colour triple of the block's rows. Neighbouring threads take a
// row's neighbouring triples, so they reach its harmonics together.
template <class Work>
TS_INLINE void each_triple(const Frame& frame, Work work) {
  const int triples = frame.triples(), rows_at_once = kBlockRows / triples;
  const int begin = blockIdx.x * kBlockRows, end = min(begin + kBlockRows, frame.count);
  if (int(threadIdx.x) >= rows_at_once * triples) return;
  const int k = threadIdx.x % triples;
  for (int row = begin + threadIdx.x / triples; row < end; row += rows_at_once) work(row, k);
}

}  // namespace tilesplat
