// A key frame's two trees: the transform's and the octree. A block is a chunk, and a thread is a
// row. A CPU walks the rows in order. Here each thread finds its neighbours in the tree by
// searching.
#include "../../raster/cuda/warp.cuh"
#include "../math/octree.h"
#include "../math/raht.h"

namespace tilesplat {

using video::Frame;
using video::kChunk;
using video::kHeights;
using video::kLevels;

constexpr int kChunkWarps = kChunk / kWarp;

// A bit set of a chunk's rows.
struct RowSet {
  u32 words[kChunkWarps];

  TS_INLINE int count_before(int row) const {
    int count = 0;
    for (int word = 0; word < row / kWarp; ++word) count += __popc(words[word]);
    return row % kWarp ? count + __popc(words[row / kWarp] << (kWarp - row % kWarp)) : count;
  }

  // Returns -1 if there is no such row.
  TS_INLINE int last_before(int row) const {
    int word = row / kWarp;
    u32 bits = words[word] & ((1u << row % kWarp) - 1);
    while (!bits && word > 0) bits = words[--word];
    return bits ? word * kWarp + video::top_bit(bits) : -1;
  }
};

// Returns the last row, from `split` in that direction, under the node of that height.
TS_INLINE int farthest_under(const u64* keys, int size, int split, int height, int direction) {
  int found = split;
  for (int stride = kChunk / 2; stride; stride /= 2) {
    const int row = found + direction * stride;
    if (row >= 0 && row < size && video::height_over(keys, row, split) <= height) found = row;
  }
  return found;
}

// A thread makes the node between its row and the one before.
extern "C" __global__ void __launch_bounds__(kChunk) build_nodes(const Frame frame) {
  __shared__ RowSet splits[kHeights];
  __shared__ int counts[kHeights], ends[kHeights + 1];
  const int chunk = blockIdx.x, row = threadIdx.x, size = frame.size_of(chunk);
  const u64* keys = frame.keys + chunk * kChunk;
  for (int height = warp_id(); height < kHeights; height += kChunkWarps) {
    splits[height].words[lane_id()] = 0;
  }
  __syncthreads();
  const bool has_node = row > 0 && row < size;
  const int height = has_node ? video::height_over(keys, row - 1, row) : 0;
  if (has_node) atomicAdd(&splits[height].words[warp_id()], 1u << lane_id());
  __syncthreads();
  if (row < kHeights) counts[row] = splits[row].count_before(kChunk);
  __syncthreads();
  if (row <= kHeights) {
    int end = 1;  // the mean is first
    for (int taller = row; taller < kHeights; ++taller) end += counts[taller];
    frame.height_ends[chunk * (kHeights + 1) + row] = ends[row] = end;
  }
  __syncthreads();
  video::Node* nodes = frame.nodes + chunk * kChunk;
  if (row == 0) nodes[0] = video::mean_node(size);
  if (!has_node) return;
  const int first = farthest_under(keys, size, row, height, -1);
  const int end = farthest_under(keys, size, row, height, 1) + 1;
  nodes[ends[height + 1] + splits[height].count_before(row)] = video::node_of(first, row, end);
}

// Returns the exclusive prefix sum over the block's threads.
TS_INLINE int block_scan(int x, int* warp_totals) {
  int sum = warp_scan(x);
  if (lane_id() == kWarp - 1) warp_totals[warp_id()] = sum;
  __syncthreads();
  for (int warp = 0; warp < warp_id(); ++warp) sum += warp_totals[warp];
  return sum - x;
}

// The occupancy of the nodes on one level, a byte each, by their first rows.
struct Occupancies {
  u32 words[kChunk / 4];

  TS_INLINE void add(int row, u32 child) { atomicAdd(words + row / 4, child << row % 4 * 8); }
  TS_INLINE u32 at(int row) const { return words[row / 4] >> row % 4 * 8 & 255; }
};

// A thread models the nodes whose first row is its own. They lie on the levels from `top` down to
// `bottom`, which holds a leaf, or is 0 for a voxel.
extern "C" __global__ void __launch_bounds__(kChunk) model_octrees(const Frame frame) {
  constexpr int kFirstTally = video::kCrowd * video::kTokens;
  constexpr int kOctreeTallies = video::kTallies - kFirstTally;
  __shared__ RowSet first_rows[kLevels + 1];
  __shared__ Occupancies occupancies[kLevels + 1];
  __shared__ u32 tallies[kOctreeTallies];
  __shared__ int warp_totals[kChunkWarps];
  const int chunk = blockIdx.x, row = threadIdx.x, size = frame.size_of(chunk);
  const u64* keys = frame.keys + chunk * kChunk;
  const u64 key = row < size ? keys[row] : 0;
  const int parted = row < size ? video::parting_level(keys, row, size) : 0, top = parted - 1;
  const int bottom = parted ? min(top, max(video::parting_level(keys, row + 1, size) - 1, 0)) : 0;

  for (int i = row; i < kOctreeTallies; i += kChunk) tallies[i] = 0;
  for (int level = 1; level <= kLevels; ++level) {
    const u32 rows = __ballot_sync(kAllLanes, bottom <= level && level <= top);
    if (lane_id() == 0) first_rows[level].words[warp_id()] = rows;
    if (row < kChunk / 4) occupancies[level].words[row] = 0;
  }
  const int count = top - bottom + 1 + video::path_events(bottom);
  const int start = block_scan(count, warp_totals);
  if (row == kChunk - 1) frame.blocks[frame.block(chunk, -1)] = 2 * (start + count);

  if (parted > 0 && parted <= kLevels) {
    occupancies[parted].add(first_rows[parted].last_before(row), video::child_of(key, parted));
  }
  for (int level = top; level > bottom; --level) {
    occupancies[level].add(row, video::child_of(key, level));
  }
  __syncthreads();

  u32* events = frame.octree_events + i64(chunk) * video::kMostOctreeEvents + start;
  for (int level = top; level >= max(bottom, 1); --level) {
    const int before = first_rows[level].last_before(row);
    const int table = video::occupancy_table(before < 0 ? 0 : occupancies[level].at(before));
    events[top - level] = video::event_of(table, occupancies[level].at(row));
  }
  if (bottom > 0) {
    video::model_path(key, bottom, events + top - bottom + 1);
  } else if (parted) {
    int end = row + 1;
    while (end < size && keys[end] == key) ++end;
    events[top] = video::event_of(video::kCrowd, end - row - 1);
  }
  video::tally_octree(events, count, [&](int index, int amount) {
    atomicAdd(tallies + index - kFirstTally, u32(amount));
  });
  __syncthreads();
  for (int i = row; i < kOctreeTallies; i += kChunk) {
    if (tallies[i]) atomicAdd(frame.tallies + kFirstTally + i, tallies[i]);
  }
}

}  // namespace tilesplat
