// A lane is a channel. Each SH degree is compiled apart, so that a row is a few whole registers.
#include "video.h"

#include <type_traits>

#include "../math/octree.h"
#include "../math/raht.h"
#include "video_blocks.h"
#include "video_channels.h"
#include "video_rows.h"

namespace tilesplat::video {
namespace {

template <class Work>
TS_INLINE auto with_degree(int degree, Work work) {
  switch (degree) {
    case 0:
      return work(std::integral_constant<int, 0>());
    case 1:
      return work(std::integral_constant<int, 1>());
    case 2:
      return work(std::integral_constant<int, 2>());
    case 3:
      return work(std::integral_constant<int, 3>());
    default:
      return work(std::integral_constant<int, 4>());
  }
}

// Before this, the block's entry holds its number of events.
TS_INLINE void write_octree(const Frame& frame, int chunk) {
  const u32* events = frame.octree_events + i64(chunk) * kMostOctreeEvents;
  int& entry = frame.blocks[frame.block(chunk, -1)];
  if (entry == 0) return;
  Writer writer{frame.room_end(chunk, -1)};
  for (int i = entry / 2 - 1; i >= 0; --i) put_octree_event(frame.intervals, events[i], writer);
  entry = 2 * writer.finish(frame.room_end(chunk, -1));
}

}  // namespace

template <>
void voxelise_chunk<Isa::TS_ISA>(const Frame& given, int chunk) {
  const Frame frame = given;  // stores cannot alias a copy, so it is read once
  const i64 first = i64(chunk) * kChunk;
  for (int i = 0, size = frame.size_of(chunk); i < size; ++i) {
    frame.keys[first + i] = key_of(frame, frame.means + 3 * (first + i)).whole();
  }
}

template <>
void model_chunk<Isa::TS_ISA>(const Frame& given, int chunk, int* values, u32* tallies) {
  const auto add = [tallies](int index, int amount) { tallies[index] += amount; };
  const i64 first = i64(chunk) * kChunk;
  const int size = given.size_of(chunk);
  int events = 0;
  if (given.age == 0) {
    u32* octree = given.octree_events + i64(chunk) * kMostOctreeEvents;
    events = model_octree(given.keys + first, size, octree);
    tally_octree(octree, events, add);
    build_nodes(given.keys + first, size, given.nodes + first);
  }
  given.blocks[given.block(chunk, -1)] = 2 * events;
  with_degree(given.degree, [&](auto degree) {
    constexpr int stride = stride_of(degree);
    Frame frame = given;
    frame.degree = degree;
    load_rows(frame, chunk, values, tallies);
    transform<stride>(frame.nodes + first, size, stride, values);
    model_channels<stride>(frame, chunk, values, tallies);
  });
}

template <>
void write_chunk<Isa::TS_ISA>(const Frame& given, int chunk) {
  const Frame frame = given;
  write_octree(frame, chunk);
  write_channels(frame, chunk);
}

template <>
bool read_chunk<Isa::TS_ISA>(const Frame& given, int chunk, int* values) {
  const i64 first = i64(chunk) * kChunk;
  const int size = given.size_of(chunk);
  if (given.age == 0) {
    if (!read_octree(given, chunk)) return false;
    build_nodes(given.keys + first, size, given.nodes + first);
  }
  return with_degree(given.degree, [&](auto degree) {
    constexpr int stride = stride_of(degree);
    Frame frame = given;
    frame.degree = degree;
    const bool right = read_channels<stride>(frame, chunk);
    if (!right || !frame.means) return right;
    const int* coefficients = frame.coefficients + first * stride;
    transform_back<stride>(frame.nodes + first, size, stride, coefficients, values);
    store_rows(frame, chunk, values);
    return true;
  });
}

}  // namespace tilesplat::video
