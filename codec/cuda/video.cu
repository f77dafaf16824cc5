// The video codec's stages on a GPU. A chunk's octree is one thread's work, and so is each of its
// channels: a warp is neighbouring channels, which walk the same nodes and touch the same rows.
#include "../../raster/cuda/warp.cuh"
#include "../math/channels.h"
#include "../math/octree.h"
#include "../math/raht.h"
#include "../math/values.h"

namespace tilesplat {

using video::Frame;
using video::kChunk;

// Counted in shared memory, since nearly every event falls on one of a few hundred tokens.
template <class Work>
TS_INLINE void tallying(const Frame& frame, u32* tallies, Work work) {
  for (int i = threadIdx.x; i < video::kTallies; i += blockDim.x) tallies[i] = 0;
  __syncthreads();
  work([tallies](int index, int amount) { atomicAdd(tallies + index, u32(amount)); });
  __syncthreads();
  for (int i = threadIdx.x; i < video::kTallies; i += blockDim.x) {
    if (tallies[i]) atomicAdd(frame.tallies + i, tallies[i]);
  }
}

// A thread is a Gaussian.
extern "C" __global__ void voxelise(const Frame frame) {
  const int index = thread_in_grid();
  if (index < frame.count)
    frame.keys[index] = video::key_of(frame, frame.means + 3 * index).whole();
}

// A thread is a row.
extern "C" __global__ void load_rows(const Frame frame) {
  const i64 row = thread_in_grid();
  if (row >= frame.count || !frame.in_part(int(row / kChunk))) return;
  const auto add = [&](int index, int amount) { atomicAdd(frame.tallies + index, u32(amount)); };
  video::load_rows<1>(frame, row, 1, frame.values + row * frame.stride(), add);
}

// A block is a chunk. Its first thread walks the tree, so that no two walks share a warp.
extern "C" __global__ void model_octrees(const Frame frame) {
  __shared__ video::TreeRoom room;
  __shared__ u32 tallies[video::kTallies];
  tallying(frame, tallies, [&](auto add) {
    if (threadIdx.x) return;
    const int chunk = blockIdx.x, size = frame.size_of(chunk);
    const i64 first = i64(chunk) * kChunk;
    u32* events = frame.octree_events + i64(chunk) * video::kMostOctreeEvents;
    const int count = video::model_octree(frame.keys + first, size, events);
    video::tally_octree(events, count, add);
    video::build_nodes(frame.keys + first, size, frame.nodes + first, room);
    frame.blocks[frame.block(chunk, -1)] = 2 * count;
  });
}

// A block is a chunk, and a thread a channel.
extern "C" __global__ void model_channels(const Frame frame) {
  __shared__ u32 tallies[video::kTallies];
  const int chunk = blockIdx.x, channel = threadIdx.x;
  if (!frame.in_part(chunk)) return;
  tallying(frame, tallies, [&](auto add) {
    if (channel >= frame.channels()) return;
    const i64 first = i64(chunk) * kChunk;
    int* values = frame.values + first * frame.stride() + channel;
    if (channel == 0 && frame.age > 0) frame.blocks[frame.block(chunk, -1)] = 0;
    video::transform<1>(frame.nodes + first, frame.size_of(chunk), frame.stride(), values);
    video::model_channels<1>(frame, chunk, channel, values, add);
  });
}

// A block is a chunk, and a thread a channel. A last warp of its own writes the octree meanwhile.
extern "C" __global__ void write_blocks(const Frame frame) {
  const int chunk = blockIdx.x, channel = threadIdx.x;
  if (channel < frame.channels()) video::write_channels<1, 1>(frame, chunk, channel);
  if (threadIdx.x == blockDim.x - 1) video::write_octree(frame, chunk);
}

// A block is a chunk, and a thread a word.
extern "C" __global__ void pack_blocks(const Frame frame) {
  const int chunk = blockIdx.x;
  for (int channel = -1; channel < frame.channels(); ++channel) {
    const int block = frame.block(chunk, channel), length = frame.blocks[block] / 2;
    const video::u16* room = frame.room_end(chunk, channel) - length;
    for (int i = threadIdx.x; i < length; i += blockDim.x) {
      frame.words[frame.starts[block] + i] = room[i];
    }
  }
}

// A block is a chunk, and a thread a channel. A last warp of its own reads the octree meanwhile.
extern "C" __global__ void read_blocks(const Frame frame) {
  __shared__ video::TreeRoom room;
  const int chunk = blockIdx.x, channel = threadIdx.x, size = frame.size_of(chunk);
  const i64 first = i64(chunk) * kChunk;
  bool right = channel >= frame.channels() || video::read_channels<1, 1>(frame, chunk, channel);
  if (threadIdx.x == blockDim.x - 1 && frame.age == 0) {
    right = video::read_octree(frame, chunk);
    video::build_nodes(frame.keys + first, size, frame.nodes + first, room);
  }
  if (!right) atomicAdd(frame.tallies, 1u);
  __syncthreads();
  if (channel >= frame.channels() || !frame.means) return;
  const i64 offset = first * frame.stride() + channel;
  video::transform_back<1>(frame.nodes + first, size, frame.stride(), frame.coefficients + offset,
                           frame.values + offset);
}

// A thread is a row.
extern "C" __global__ void store_rows(const Frame frame) {
  const i64 row = thread_in_grid();
  if (row >= frame.count) return;
  video::store_rows<1>(frame, row, 1, frame.values + row * frame.stride());
}

}  // namespace tilesplat
