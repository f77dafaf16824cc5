// From a frame's blocks of words to its Gaussians. Only the entropy coder must go through a block
// in order, so `read_blocks` does nothing else.
#include "../math/channels.h"
#include "../math/octree.h"
#include "../math/values.h"
#include "tile.cuh"

namespace tilesplat {

// Leaves the block's numbers in `values`, by node. Returns whether the block was valid.
TS_INLINE bool read_channel(const Frame& frame, int chunk, int channel) {
  const int block = frame.block(chunk, channel), size = frame.size_of(chunk);
  if (frame.blocks[block] < 2) return true;
  video::Reader reader = video::open_block(frame, block);
  int* numbers = frame.values + cell_of(frame, chunk * kChunk, channel);
  for (int n = 0, mean = video::kFirstMean; n < size; ++n) {
    const int number = reader.number(frame, video::context_of(mean));
    mean = video::mean_after(mean, number);
    numbers[n * kTileChannels] = number;
  }
  return reader.ended_well();
}

// A block is a chunk, and a thread a channel. A last warp of its own reads the octree meanwhile.
extern "C" __global__ void read_blocks(const Frame frame) {
  const int chunk = blockIdx.x, channel = threadIdx.x;
  bool right = channel >= frame.channels() || read_channel(frame, chunk, channel);
  if (threadIdx.x == blockDim.x - 1 && frame.age == 0) right = video::read_octree(frame, chunk);
  if (!right) atomicAdd(frame.tallies, 1u);
}

// From numbers to coefficients, and on to values if the Gaussians are wanted. A block is a tile.
extern "C" __global__ void __launch_bounds__(kTileThreads, 2) restore_channels(const Frame frame) {
  __shared__ int tile[kChunk][kTileChannels];
  const TileThread at(frame);
  const bool used = at.channel < frame.channels();
  const int entry = used ? frame.blocks[frame.block(at.chunk, at.channel)] : 0;
  int changes[kRowsPerThread], coefficients[kRowsPerThread];
  at.each_row([&](int i, int n) {
    const int residual = entry > 1 ? video::unfolded(frame.values[at.cell(n)]) : 0;
    changes[i] = video::plus(residual, frame.age > 1 && entry & 1 ? frame.changes[at.cell(n)] : 0);
    coefficients[i] = video::plus(frame.age > 0 ? frame.coefficients[at.cell(n)] : 0, changes[i]);
  });
  at.each_row([&](int i, int n) {
    frame.coefficients[at.cell(n)] = coefficients[i];
    if (frame.age > 0) frame.changes[at.cell(n)] = changes[i];
  });
  if (!frame.means) return;

  // A node's difference waits in the row that it splits off, and the mean in the first.
  at.each_row([&](int i, int n) {
    const Node node = at.nodes[n];
    tile[node.split][at.lane] = video::times(coefficients[i], node.step);
  });
  __syncthreads();
  for (int height = video::kHeights - 1; height >= 0; --height) {
    at.each_node(height, [&](Node node) {
      int& second = tile[node.split][at.lane];
      video::part(second, node.share, tile[node.first][at.lane], second);
    });
  }
  at.each_row([&](int, int row) { frame.values[at.cell(row)] = tile[row][at.lane]; });
}

// A thread first converts colour triples, and then the rest of one row.
extern "C" __global__ void store_rows(const Frame frame) {
  each_triple(frame, [&](int row, int k) {
    int values[3];
    TS_UNROLL
    for (int i = 0; i < 3; ++i) {
      values[i] = frame.values[cell_of(frame, row, video::kColor + 3 * k + i)];
    }
    float* sh = frame.sh + 3 * (i64(row) * frame.triples() + k);
    video::correlate(values, frame.steps.colors[k], sh);
  });
  const int row = thread_in_grid();
  if (row >= frame.count) return;
  int values[video::kColor];
  TS_UNROLL
  for (int channel = 0; channel < video::kColor; ++channel) {
    values[channel] = frame.values[cell_of(frame, row, channel)];
  }
  video::store_shapes<1>(frame, row, 1, values);
}

}  // namespace tilesplat
