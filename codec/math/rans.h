// The entropy coder: rANS (Duda, 2013) with a 31-bit state and 16-bit words. A block is coded
// last event first, so that it is read first event first.
#pragma once

#include "frame.h"

namespace tilesplat::video {

constexpr int kRangeBits = 12, kRange = 1 << kRangeBits;
constexpr int kMostRawBits = 15;
constexpr u32 kLowestState = 1u << kMostRawBits;

// Tables. Those before kOccupancy code numbers; the rest code bytes.
constexpr int kContexts = 24, kCrowd = 24, kOccupancy = 25, kRaw = 31;
static_assert(kOccupancy + 4 == kTables);

// An event is a table and what it codes. With kRaw, that is some bits below a leading one.
TS_INLINE u32 event_of(int table, u32 value) { return value << 5 | table; }
TS_INLINE int table_of(u32 event) { return event & 31; }
TS_INLINE u32 value_of(u32 event) { return event >> 5; }

// A number below 16 is its own token. Above, a token is a quarter of an octave, and raw bits
// follow.
constexpr u32 kPlainNumbers = 16;
TS_INLINE int raw_bits_of_number(u32 number) { return top_bit(number) - 2; }
TS_INLINE u32 token_of(u32 number) {
  if (number < kPlainNumbers) return number;
  const int raw = raw_bits_of_number(number);
  return 4 + 4 * raw + (number >> raw);
}

struct Writer {
  u16* next;  // just past where the next word goes
  u32 state = kLowestState;

  // Without a branch, which would be mispredicted every few tokens.
  TS_INLINE void make_room(u32 limit) {
    const bool full = state >= limit;
    next[-1] = u16(state);
    next -= full;
    state >>= 16 * full;
  }

  TS_INLINE void raw(u32 bits, int count) {
    make_room(1u << (31 - count));
    state = state << count | (bits & ((1u << count) - 1));
  }

  TS_INLINE void token(const Interval* intervals, int table, u32 token) {
    const Interval interval = intervals[table * kTokens + token];
    make_room(interval.frequency << (31 - kRangeBits));
    const u32 quotient = u32(state * interval.reciprocal >> 43);
    state += interval.start + quotient * (kRange - interval.frequency);
  }

  TS_INLINE void number(const Interval* intervals, int table, u32 number) {
    if (number >= kPlainNumbers) {
      const int count = raw_bits_of_number(number);
      if (count > kMostRawBits) raw(number >> kMostRawBits, count - kMostRawBits);
      raw(number, least(count, kMostRawBits));
    }
    token(intervals, table, token_of(number));
  }

  // Returns the block's length.
  TS_INLINE int finish(const u16* end) {
    *--next = u16(state);
    *--next = u16(state >> 16);
    return int(end - next);
  }
};

// Reads no further than one word past its block, whatever that holds.
struct Reader {
  const u16 *next, *end;
  u32 state;

  TS_INLINE void open(const Frame& frame, int block) {
    next = frame.words + frame.starts[block];
    end = next + (frame.blocks[block] >> 1);
    state = (u32(next[0]) << 16 | next[1]) & 0x7fffffff;
    next += 2;
  }

  TS_INLINE void refill() {
    const u32 low = state < kLowestState;
    state = state << 16 * low | (*next & -low);
    next += low & (next < end);
  }

  TS_INLINE u32 raw(int count) {
    const u32 bits = state & ((1u << count) - 1);
    state >>= count;
    refill();
    return bits;
  }

  TS_INLINE u32 token(const Frame& frame, int table) {
    const u32 slot = state % kRange, token = frame.tokens[table * kRange + slot];
    const Interval& interval = frame.intervals[table * kTokens + token];
    state = interval.frequency * (state / kRange) + slot - interval.start;
    refill();
    return token;
  }

  TS_INLINE u32 number(const Frame& frame, int table) {
    const u32 found = token(frame, table);
    if (found < kPlainNumbers) return found;
    const int count = found / 4 - 2;  // at most 23: the tables have no longer tokens
    u32 bits = raw(least(count, kMostRawBits));
    if (count > kMostRawBits) bits |= raw(count - kMostRawBits) << kMostRawBits;
    return (4 + found % 4) << count | bits;
  }

  TS_INLINE bool ended_well() const { return next == end && state == kLowestState; }
};

}  // namespace tilesplat::video
