// From a frame's Gaussians to its blocks of words. Only the entropy coder and the running mean that
// chooses its tables must go through a block in order. Everything else is spread over the nodes.
#include "../math/channels.h"
#include "../math/octree.h"
#include "../math/values.h"
#include "tile.cuh"

namespace tilesplat {

// A thread is a Gaussian.
extern "C" __global__ void voxelise(const Frame frame) {
  const int index = thread_in_grid();
  if (index < frame.count)
    frame.keys[index] = video::key_of(frame, frame.means + 3 * index).whole();
}

// A thread first converts colour triples, and then the rest of one row.
extern "C" __global__ void load_rows(const Frame frame) {
  __shared__ int unsound_colors[kBlockRows];
  if (!frame.in_part(blockIdx.x * kBlockRows / kChunk)) return;
  unsound_colors[threadIdx.x] = 0;
  __syncthreads();
  each_triple(frame, [&](int row, int k) {
    const float* sh = frame.sh + 3 * (i64(frame.order[row]) * frame.triples() + k);
    const float red = sh[0], green = sh[1], blue = sh[2];
    const Vec3<int> color = video::decorrelated(red, green, blue, frame.inverse_steps.colors[k]);
    frame.values[cell_of(frame, row, video::kColor + 3 * k)] = color.x;
    frame.values[cell_of(frame, row, video::kColor + 3 * k + 1)] = color.y;
    frame.values[cell_of(frame, row, video::kColor + 3 * k + 2)] = color.z;
    using video::is_sound_color;
    if (is_sound_color(red) && is_sound_color(green) && is_sound_color(blue)) return;
    atomicAdd(unsound_colors + row % kBlockRows, 1);
  });
  __syncthreads();

  const int row = thread_in_grid();
  if (row >= frame.count) return;
  video::Shapes<1> shape;
  int form, fault;
  video::load_shapes(frame, row, 1, shape, &form, &fault);
  if (unsound_colors[threadIdx.x]) fault = video::kNotFinite;
  frame.forms[row] = video::u8(fault ? video::kHiddenForm : form);
  TS_UNROLL
  for (int channel = 0; channel < video::kColor; ++channel) {
    frame.values[cell_of(frame, row, channel)] = shape.values[channel][0];
  }
  for (int channel = fault ? 0 : frame.channels(); channel < frame.stride(); ++channel) {
    frame.values[cell_of(frame, row, channel)] = video::hidden_value(frame, channel);
  }
  if (fault) atomicAdd(frame.tallies + fault, 1u);
}

// Returns the sum over the block's threads of this channel. `totals` start at zero.
TS_INLINE int channel_sum(int x, int* totals) {
  for (int step = kTileChannels; step < kWarp; step *= 2) x += __shfl_xor_sync(kAllLanes, x, step);
  if (lane_id() < kTileChannels) atomicAdd(totals + lane_id(), x);
  __syncthreads();
  return totals[threadIdx.x % kTileChannels];
}

// From values to events, which it tallies. A block is a tile.
extern "C" __global__ void __launch_bounds__(kTileThreads, 2) model_channels(const Frame frame) {
  constexpr int kNumberTokens = 128, kNumberTallies = video::kContexts * kNumberTokens;
  __shared__ int tile[kChunk][kTileChannels];  // values by row, and later events by node
  __shared__ int savings[kTileChannels], nonzeros[kTileChannels];
  __shared__ u32 tallies[kNumberTallies];
  const TileThread at(frame);
  if (!frame.in_part(at.chunk)) return;
  for (int i = threadIdx.x; i < kNumberTallies; i += kTileThreads) tallies[i] = 0;
  if (at.first == 0) savings[at.lane] = nonzeros[at.lane] = 0;
  at.each_row([&](int, int row) { tile[row][at.lane] = frame.values[at.cell(row)]; });
  __syncthreads();
  for (int height = 0; height < video::kHeights; ++height) {
    at.each_node(height, [&](Node node) {
      video::join_rows<1>(&tile[node.first][at.lane], &tile[node.split][at.lane], node.share);
    });
  }

  int coefficients[kRowsPerThread], changes[kRowsPerThread], saved = 0;
  at.each_row([&](int i, int n) {
    coefficients[i] = frame.age > 0 ? frame.coefficients[at.cell(n)] : 0;
    changes[i] = frame.age > 1 ? frame.changes[at.cell(n)] : 0;
  });
  if (frame.age > 1 && at.first % video::kNodesPerSample == 0) {
    at.each_row([&](int i, int n) {
      const Node node = at.nodes[n];
      const int value = tile[node.split][at.lane];
      saved += video::saved_by_velocity(value, coefficients[i], changes[i], node.step);
    });
  }
  const bool moving = channel_sum(saved, savings) > 0;

  int numbers[kRowsPerThread], nonzero = 0;
  at.each_row([&](int i, int n) {
    const Node node = at.nodes[n];
    const int velocity = moving ? changes[i] : 0, predicted = coefficients[i] + velocity;
    const int residual = video::Quantiser(node.step).residual(tile[node.split][at.lane], predicted);
    frame.coefficients[at.cell(n)] = predicted + residual;
    if (frame.age > 0) frame.changes[at.cell(n)] = velocity + residual;
    numbers[i] = video::folded(residual);
    nonzero += residual != 0;
  });
  const bool coded = channel_sum(nonzero, nonzeros) > 0;
  if (at.first == 0 && at.channel < frame.channels()) {
    frame.blocks[frame.block(at.chunk, at.channel)] = 2 * coded + moving;
    if (at.channel == 0 && frame.age > 0) frame.blocks[frame.block(at.chunk, -1)] = 0;
  }

  at.each_row([&](int i, int n) { tile[n][at.lane] = numbers[i]; });
  __syncthreads();
  if (at.first == 0 && coded) {
    for (int n = 0, mean = video::kFirstMean; n < at.size; ++n) {
      const u32 number = tile[n][at.lane];
      tile[n][at.lane] = mean;
      mean = video::mean_after(mean, number);
    }
  }
  __syncthreads();
  at.each_row([&](int i, int n) {
    if (!coded) return;
    const int context = video::context_of(tile[n][at.lane]);
    frame.events[at.cell(n)] = video::event_of(context, numbers[i]);
    atomicAdd(tallies + context * kNumberTokens + video::token_of(numbers[i]), 1u);
  });
  __syncthreads();
  for (int i = threadIdx.x; i < kNumberTallies; i += kTileThreads) {
    const int place = i / kNumberTokens * video::kTokens + i % kNumberTokens;
    if (tallies[i]) atomicAdd(frame.tallies + place, tallies[i]);
  }
}

// Calls `put` on each event, last first. They are loaded a batch ahead, as nothing else hides the
// latency of memory: a frame has only a few warps for each multiprocessor.
template <class Put>
TS_INLINE void backwards(const u32* events, int stride, int count, Put put) {
  constexpr int kBatch = 8;
  u32 now[kBatch], next[kBatch];
  const auto load = [&](int end) {
    TS_UNROLL
    for (int i = 0; i < kBatch; ++i) next[i] = events[max(end - 1 - i, 0) * stride];
  };
  load(count);
  for (int end = count; end > 0; end -= kBatch) {
    TS_UNROLL
    for (int i = 0; i < kBatch; ++i) now[i] = next[i];
    load(end - kBatch);
    TS_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (i < end) put(now[i]);
    }
  }
}

TS_INLINE void write_channel(const Frame& frame, int chunk, int channel) {
  int& entry = frame.blocks[frame.block(chunk, channel)];
  if (entry < 2) return;
  video::Writer writer{frame.room_end(chunk, channel)};
  const u32* events = frame.events + cell_of(frame, chunk * kChunk, channel);
  backwards(events, kTileChannels, frame.size_of(chunk), [&](u32 event) {
    writer.number(frame.intervals, video::table_of(event), video::value_of(event));
  });
  entry = 2 * writer.finish(frame.room_end(chunk, channel)) | (entry & 1);
}

// Before this, the block's entry holds its number of events.
TS_INLINE void write_octree(const Frame& frame, int chunk) {
  int& entry = frame.blocks[frame.block(chunk, -1)];
  video::Writer writer{frame.room_end(chunk, -1)};
  backwards(frame.octree_events + i64(chunk) * video::kMostOctreeEvents, 1, entry / 2,
            [&](u32 event) { video::put_octree_event(frame.intervals, event, writer); });
  entry = 2 * writer.finish(frame.room_end(chunk, -1));
}

// A block is a chunk, and a thread a channel. A last warp of its own writes the octree meanwhile.
extern "C" __global__ void write_blocks(const Frame frame) {
  const int chunk = blockIdx.x, channel = threadIdx.x;
  if (channel < frame.channels()) write_channel(frame, chunk, channel);
  if (threadIdx.x == blockDim.x - 1 && frame.age == 0) write_octree(frame, chunk);
}

// A warp is a block of words, and a lane a word.
extern "C" __global__ void pack_blocks(const Frame frame) {
  const int block = thread_in_grid() / kWarp, chunk = block / (1 + frame.channels());
  if (chunk >= frame.chunks()) return;
  const int channel = block - frame.block(chunk, 0), length = frame.blocks[block] / 2;
  const video::u16* room = frame.room_end(chunk, channel) - length;
  video::u16* words = frame.words + frame.starts[block];
  for (int i = lane_id(); i < length; i += kWarp) words[i] = room[i];
}

}  // namespace tilesplat
