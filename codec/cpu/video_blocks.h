// Entropy coding of a chunk's channels, side by side. A lane is a block that is not empty.
//
// A row takes several short passes over all the lanes: vector ones for the arithmetic, and scalar
// ones for the lookups. No value then crosses between the two kinds of register, and the processor
// overlaps many lanes' chains of instructions. One long pass takes up to twice the time.
#pragma once

#include "../math/channels.h"
#include "video_prefetch.h"

namespace tilesplat::video {

constexpr int kGroup = 8;  // lanes in a vector
constexpr int kMostLanes = stride_of(4);

// The channels whose blocks are not empty.
struct CodedChannels {
  int channels[kMostLanes], count = 0;

  TS_INLINE CodedChannels(const Frame& frame, int chunk) {
    for (int channel = 0; channel < frame.channels(); ++channel) {
      if (frame.blocks[frame.block(chunk, channel)] > 1) channels[count++] = channel;
    }
  }
  // Returns the count, padded to whole vectors.
  TS_INLINE int lanes() const { return (count + kGroup - 1) & -kGroup; }
  TS_INLINE bool are_the_first() const { return !count || channels[count - 1] == count - 1; }
};

constexpr u32 kCertain = kRange << 16;  // the interval of padding, which leaves a state as it is

struct alignas(64) Writers {
  int states[kMostLanes], places[kMostLanes];      // a place is in the chunk's rooms
  u32 lookups[kMostLanes], intervals[kMostLanes];  // of the row's tokens
  u32 words[kMostLanes], targets[kMostLanes];      // two that are yet to be stored, and where
};

TS_INLINE void write_row(const u32* __restrict intervals, const u32* __restrict events,
                         const CodedChannels& coded, u16* __restrict rooms, Writers& __restrict w) {
  const int count = coded.count, lanes = coded.lanes();
  u32 longest = 0;
  TS_VECTOR_LOOP
  for (int c = 0; c < lanes; ++c) w.lookups[c] = interval_of(events[c]), longest |= events[c];
  TS_SCALAR_LOOP
  for (int c = 0; c < count; ++c) w.intervals[c] = intervals[w.lookups[c]];
  TS_SCALAR_LOOP
  for (int c = 0; c < count; ++c) put_two_words(rooms + w.targets[c], w.words[c]);
  for (int c = 0; c < count && is_long(value_of(longest)); ++c) {
    Writer writer{rooms + w.places[c], w.states[c]};
    if (is_long(value_of(events[c]))) writer.rest_of(value_of(events[c]));
    w.places[c] = int(writer.place - rooms), w.states[c] = writer.state;
  }
  TS_VECTOR_LOOP
  for (int c = 0; c < lanes; ++c) {
    Coder coder{w.states[c], 0, 0};
    coder.put_bits_of(value_of(events[c]), w.lookups[c] % kTokens);
    coder.make_room(w.intervals[c]);
    w.words[c] = last_two_words(coder);
    w.targets[c] = w.places[c] - 2;
    w.places[c] -= coder.moved;
    w.states[c] = coder.state;
  }
  TS_VECTOR_LOOP
  for (int c = 0; c < lanes; ++c) w.states[c] = state_after(w.states[c], w.intervals[c]);
}

TS_INLINE void write_channels(const Frame& frame, int chunk) {
  const CodedChannels coded(frame, chunk);
  u16* rooms = frame.room_end(chunk, -1);
  Writers w = {};
  for (int c = 0; c < coded.lanes(); ++c) w.states[c] = kLowestState, w.intervals[c] = kCertain;
  for (int c = 0; c < coded.count; ++c) {
    w.places[c] = int(frame.room_end(chunk, coded.channels[c]) - rooms);
    w.targets[c] = w.places[c] - 2;
  }
  u32 gathered[kMostLanes] = {};
  for (int n = frame.size_of(chunk) - 1; n >= 0 && coded.count; --n) {
    const u32* events = frame.events + (i64(chunk) * kChunk + n) * frame.stride();
    prefetch_row(events - least(n, kRowsAhead) * frame.stride(),
                 coded.channels[coded.count - 1] + 1);
    if (!coded.are_the_first()) {
      for (int c = 0; c < coded.count; ++c) gathered[c] = events[coded.channels[c]];
      events = gathered;
    }
    write_row(frame.intervals, events, coded, rooms, w);
  }
  for (int c = 0; c < coded.count; ++c) {
    put_two_words(rooms + w.targets[c], w.words[c]);
    Writer writer{rooms + w.places[c], w.states[c]};
    int& entry = frame.blocks[frame.block(chunk, coded.channels[c])];
    entry = 2 * writer.finish(frame.room_end(chunk, coded.channels[c])) | (entry & 1);
  }
}

struct alignas(64) Readers {
  int states[kMostLanes], places[kMostLanes], ends[kMostLanes], means[kMostLanes];
  int numbers[kMostLanes];
  u32 slots[kMostLanes], tables[kMostLanes], sources[kMostLanes];  // where to look up the next
  u32 tokens[kMostLanes], intervals[kMostLanes], words[kMostLanes];

  TS_INLINE void locate_next(int c) {
    const int table = context_of(means[c]);
    slots[c] = table * kRange + (states[c] & (kRange - 1));
    tables[c] = table * kTokens;
    sources[c] = least(places[c], ends[c]);
  }
};

TS_INLINE void look_up(const Frame& frame, int count, Readers& __restrict r) {
  TS_SCALAR_LOOP
  for (int c = 0; c < count; ++c) {
    const u32 token = frame.tokens[r.slots[c]];
    r.tokens[c] = token;
    r.intervals[c] = frame.intervals[r.tables[c] + token];
    r.words[c] = two_words(frame.words + r.sources[c]);
  }
}

TS_INLINE void read_row(const Frame& frame, const CodedChannels& coded, Readers& __restrict r) {
  const int count = coded.count, lanes = coded.lanes();
  int longest = 0;
  TS_VECTOR_LOOP
  for (int c = 0; c < lanes; ++c) {
    Coder coder{r.states[c], r.words[c], 0};
    longest |= r.numbers[c] = coder.get_number(r.tokens[c], r.intervals[c]);
    r.places[c] += coder.moved;
    r.states[c] = coder.state;
  }
  for (int c = 0; c < count && is_long(longest); ++c) {
    Reader reader{r.places[c], r.ends[c], r.states[c]};
    if (is_long(r.numbers[c])) r.numbers[c] |= reader.rest_of(frame, r.tokens[c]);
    r.places[c] = reader.place, r.states[c] = reader.state;
  }
  TS_VECTOR_LOOP
  for (int c = 0; c < lanes; ++c) {
    r.means[c] = mean_after(r.means[c], r.numbers[c]);
    r.locate_next(c);
  }
}

template <int Lanes, bool Key>
TS_INLINE void restore_row(const int* __restrict numbers, const int* __restrict moving,
                           int* __restrict coefficients, int* __restrict changes) {
  TS_EACH_LANE(c) {
    const int change = plus(unfolded(numbers[c]), Key ? 0 : changes[c] & moving[c]);
    coefficients[c] = Key ? change : plus(coefficients[c], change);
    if (!Key) changes[c] = change;
  }
}

// Brings the coefficients up to this frame. Returns whether the blocks were valid.
template <int Stride>
TS_INLINE bool read_channels(const Frame& frame, int chunk) {
  const CodedChannels coded(frame, chunk);
  Readers r = {};
  for (int c = 0; c < coded.lanes(); ++c) r.states[c] = kLowestState, r.intervals[c] = kCertain;
  for (int c = 0; c < coded.count; ++c) {
    const Reader reader = open_block(frame, frame.block(chunk, coded.channels[c]));
    r.states[c] = reader.state, r.places[c] = reader.place, r.ends[c] = reader.end;
    r.means[c] = kFirstMean;
    r.locate_next(c);
  }
  int moving[Stride] = {}, scattered[Stride] = {};
  for (int channel = 0; channel < frame.channels() && frame.age > 1; ++channel) {
    moving[channel] = -(frame.blocks[frame.block(chunk, channel)] & 1);
  }
  const int* numbers = coded.are_the_first() ? r.numbers : scattered;
  look_up(frame, coded.count, r);
  for (int n = 0, size = frame.size_of(chunk); n < size; ++n) {
    read_row(frame, coded, r);
    look_up(frame, coded.count, r);  // early, since a vector load waits for scalar stores
    if (numbers == scattered) {
      for (int c = 0; c < coded.count; ++c) scattered[coded.channels[c]] = r.numbers[c];
    }
    const i64 at = (i64(chunk) * kChunk + n) * Stride;
    const i64 ahead = at + least(size - 1 - n, kRowsAhead) * Stride;
    prefetch_row(frame.coefficients + ahead, Stride);
    if (frame.age > 0) prefetch_row(frame.changes + ahead, Stride);
    if (frame.age == 0) {
      restore_row<Stride, true>(numbers, moving, frame.coefficients + at, frame.changes + at);
    } else {
      restore_row<Stride, false>(numbers, moving, frame.coefficients + at, frame.changes + at);
    }
  }
  bool right = true;
  for (int c = 0; c < coded.count; ++c)
    right &= Reader{r.places[c], r.ends[c], r.states[c]}.ended_well();
  return right;
}

}  // namespace tilesplat::video
