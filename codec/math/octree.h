// A chunk's voxels as an octree, depth first. A node is the byte of its occupied children, or 0 if
// it holds one Gaussian: the rest of that one's path cannot be predicted, and follows as raw bits.
#pragma once

#include "rans.h"

namespace tilesplat::video {

// A node's table is chosen by the node before it on its level, which it tends to resemble.
TS_INLINE int occupancy_table(u32 before) {
  before -= before >> 1 & 0x55;
  before = (before & 0x33) + (before >> 2 & 0x33);
  const int children = (before & 15) + (before >> 4);
  return kOccupancy + least((children + 1) / 2, 3);
}

// The level of the smallest node that holds both this row and the one before.
TS_INLINE int parting_level(const u64* keys, int row, int size) {
  if (row == 0 || row == size) return kLevels + 1;
  const u64 differing = keys[row] ^ keys[row - 1];
  return differing ? top_bit(differing) / 3 + 1 : 0;
}

// A node's occupancy, if it held only this key.
TS_INLINE u32 child_of(u64 key, int level) { return 1u << (key >> 3 * (level - 1) & 7); }

// The rest of a key, below a leaf on that level.
TS_INLINE int path_events(int level) { return (3 * level + kMostRawBits - 1) / kMostRawBits; }
TS_INLINE void model_path(u64 key, int level, u32* events) {
  for (int done = 0; done < 3 * level; done += kMostRawBits) {
    const u32 top = 1u << least(3 * level - done, kMostRawBits);
    *events++ = event_of(kRaw, top | (u32(key >> done) & (top - 1)));
  }
}

// Returns how many events there are.
TS_INLINE int model_octree(const u64* keys, int size, u32* events) {
  int open[kLevels + 1], count = 0;  // the latest node's event on each level
  for (int& event : open) event = -1;
  for (int row = 0, parted = kLevels + 1; row < size;) {
    const u64 key = keys[row];
    const auto add_node = [&](int level, u32 children) {
      const u32 before = open[level] < 0 ? 0 : value_of(events[open[level]]);
      events[open[level] = count++] = event_of(occupancy_table(before), children);
    };
    if (parted <= kLevels) events[open[parted]] |= event_of(0, child_of(key, parted));
    int level = parted - 1, end = row + 1;
    parted = parting_level(keys, end, size);
    for (; level >= most(parted, 1); --level) add_node(level, child_of(key, level));
    if (level == 0) {
      while (parted == 0) parted = parting_level(keys, ++end, size);
      events[count++] = event_of(kCrowd, end - row - 1);
    } else {
      add_node(level, 0);
      model_path(key, level, events + count);
      count += path_events(level);
    }
    row = end;
  }
  return count;
}

// `add(index, amount)` adds to the tallies.
template <class Add>
TS_INLINE void tally_octree(const u32* events, int count, Add add) {
  int raw_bits = 0;
  for (int i = 0; i < count; ++i) {
    const int table = table_of(events[i]);
    const u32 value = value_of(events[i]);
    if (table == kRaw) {
      raw_bits += top_bit(value);
    } else {
      add(table * kTokens + (table == kCrowd ? token_of(value) : value), 1);
    }
  }
  add(kRawBits, raw_bits);
}

TS_INLINE void put_octree_event(const u32* intervals, u32 event, Writer& writer) {
  const int table = table_of(event);
  const u32 value = value_of(event);
  if (table == kRaw) {
    writer.raw(value, top_bit(value));
  } else if (table == kCrowd) {
    writer.number(intervals, table, value);
  } else {
    writer.token(intervals, table, value);
  }
}

// Fills the chunk's keys, in order, even if the block is damaged. Returns whether it was valid.
TS_INLINE bool read_octree(const Frame& frame, int chunk) {
  u64* keys = frame.keys + i64(chunk) * kChunk;
  const int size = frame.size_of(chunk);
  Reader reader = open_block(frame, frame.block(chunk, -1));
  u32 before[kLevels + 1] = {}, waiting[kLevels + 2] = {};  // children that are yet to be visited
  u64 key = 0;
  int row = 0, level = kLevels;
  bool fits = true;
  while (row < size && level <= kLevels) {
    if (level == 0) {
      const int crowd = 1 + int(reader.number(frame, kCrowd));
      fits = crowd <= size - row;
      for (const int end = least(row + crowd, size); row < end;) keys[row++] = key;
    } else {
      waiting[level] = before[level] = reader.token(frame, occupancy_table(before[level]));
      if (!waiting[level]) {
        u64 path = 0;
        for (int done = 0; done < 3 * level; done += kMostRawBits) {
          path |= u64(reader.raw(frame, least(3 * level - done, kMostRawBits))) << done;
        }
        keys[row++] = key | path;
      }
    }
    while (level <= kLevels && !waiting[level]) ++level;
    if (level <= kLevels) {
      const u32 child = top_bit(waiting[level] & -waiting[level]);
      waiting[level] ^= 1u << child;
      key = key >> 3 * level << 3 * level | u64(child) << 3 * (level - 1);
      --level;
    }
  }
  const bool whole = fits && row == size && level > kLevels && reader.ended_well();
  for (; row < size; ++row) keys[row] = keys[row - 1];
  return whole;
}

}  // namespace tilesplat::video
