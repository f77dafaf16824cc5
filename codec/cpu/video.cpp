// A lane is a channel. Each SH degree is compiled apart, so that a row is a few whole registers.
#include "video.h"

#include <type_traits>

#include "../math/channels.h"
#include "../math/octree.h"
#include "../math/raht.h"
#include "../math/values.h"

namespace tilesplat::video {
namespace {

constexpr int kBatch = 16;  // Gaussians at a time. The next are fetched meanwhile, from all over
constexpr int kGroup = 8;   // channels whose blocks are coded as one vector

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

TS_INLINE void prefetch_gaussian(const Frame& frame, i64 index) {
#if defined(__GNUC__)
  const int triples = frame.triples();
  __builtin_prefetch(frame.means + 3 * index);
  __builtin_prefetch(frame.quats + 4 * index);
  __builtin_prefetch(frame.log_scales + 3 * index);
  __builtin_prefetch(frame.logits + index);
  for (int i = 0; i < 3 * triples; i += 16) __builtin_prefetch(frame.sh + 3 * triples * index + i);
#endif
}

// Until here, the block's entry counts its events.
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
  const Frame frame = given;  // a copy cannot be what a store changes, so it is read once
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
    for (int i = 0; i < size; i += kBatch) {
      for (int next = i + kBatch; next < least(i + 2 * kBatch, size); ++next) {
        prefetch_gaussian(frame, frame.order[first + next]);
      }
      load_rows<kBatch>(frame, first + i, least(size - i, kBatch), values + i * stride, add);
    }
    transform<stride>(frame.nodes + first, size, stride, values);
    model_channels<stride>(frame, chunk, 0, values, add);
  });
}

template <>
void write_chunk<Isa::TS_ISA>(const Frame& frame, int chunk) {
  write_octree(frame, chunk);
  write_channels<kGroup, stride_of(4) / kGroup>(frame, chunk, 0);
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
    const bool right = read_channels<kGroup, stride / kGroup>(frame, chunk, 0);
    if (!right || !frame.means) return right;
    const int* coefficients = frame.coefficients + first * stride;
    transform_back<stride>(frame.nodes + first, size, stride, coefficients, values);
    for (int i = 0; i < size; i += kBatch) {
      store_rows<kBatch>(frame, first + i, least(size - i, kBatch), values + i * stride);
    }
    return true;
  });
}

}  // namespace tilesplat::video
