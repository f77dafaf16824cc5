// The entropy coder: rANS (Duda, 2013) with a 31-bit state and 16-bit words. A block is coded
// last event first, so that it is read first event first.
#pragma once

#include "frame.h"

namespace tilesplat::video {

constexpr int kRangeBits = 12, kRange = 1 << kRangeBits;
constexpr int kMostRawBits = 15;
constexpr int kLowestState = 1 << kMostRawBits;

// Tables. Those before kOccupancy code numbers; the rest code bytes.
constexpr int kContexts = 24, kCrowd = 24, kOccupancy = 25, kRaw = 31;
static_assert(kOccupancy + 4 == kTables);

// An event is a table and what it codes. With kRaw, that is some bits below a leading one.
TS_INLINE u32 event_of(int table, u32 value) { return value << 5 | table; }
TS_INLINE int table_of(u32 event) { return event & 31; }
TS_INLINE u32 value_of(u32 event) { return event >> 5; }

// A number below 16 is its own token. Above, a token is a quarter of an octave, which a float's top
// bits tell, and raw bits follow.
constexpr int kPlainNumbers = 16;
TS_INLINE int token_of(int number) {
  return number < kPlainNumbers ? number : int(bits_of(float(number & ~3)) >> 21) - 508;
}
TS_INLINE int raw_bits_after(int token) {
  return either(token < kPlainNumbers, 0, (token >> 2) - 2);
}
TS_INLINE int number_of(int token, int raw_bits) {
  return either(token < kPlainNumbers, token,
                (4 + (token & 3)) << raw_bits_after(token) | raw_bits);
}

// Whether its raw bits are too many for one step, which is rare.
TS_INLINE bool is_long(int number) { return number >> (kMostRawBits + 3); }

// The encoder's state after a token, once there is room for it.
TS_INLINE int state_after(int state, u32 interval) {
  const int start = interval & 0xffff, frequency = interval >> 16;
  int quotient = int(float(state) / float(frequency));  // at most 1 out, however it rounds
  const int rest = minus(state, times(quotient, frequency));
  quotient += (rest >= frequency) - (rest < 0);
  return state + start + quotient * (kRange - frequency);
}

// The steps of coding, without branches: those would be mispredicted every few tokens. A step gives
// or takes at most one word. Up to two wait in `words`, the one that is read first in its low half.
struct Coder {
  int state;
  u32 words;
  int moved;  // words given or taken

  TS_INLINE void put_raw(int bits, int count) {
    give_if(state >> (31 - count));
    state = state << count | (bits & ((1 << count) - 1));
  }

  TS_INLINE void make_room(u32 interval) {
    give_if(state >> (31 - kRangeBits) >= int(interval >> 16));
  }

  TS_INLINE void put_token(u32 interval) {
    make_room(interval);
    state = state_after(state, interval);
  }

  TS_INLINE int get_raw(int count) {
    const int bits = state & ((1 << count) - 1);
    state >>= count;
    refill();
    return bits;
  }

  TS_INLINE int slot() const { return state & (kRange - 1); }

  TS_INLINE void get_token(u32 interval) {
    state = int(interval >> 16) * (state >> kRangeBits) + slot() - int(interval & 0xffff);
    refill();
  }

  // The raw bits after a number's token, or the first step's if it is long.
  TS_INLINE void put_bits_of(int number, int token) {
    put_raw(number, least(raw_bits_after(token), kMostRawBits));
  }

  // Two steps: a token, which has that interval, and the first of the raw bits after it.
  TS_INLINE int get_number(int token, u32 interval) {
    get_token(interval);
    return number_of(token, get_raw(least(raw_bits_after(token), kMostRawBits)));
  }

  TS_INLINE void give_if(bool full) {
    words = full ? words << 16 | (state & 0xffff) : words;
    state = full ? state >> 16 : state;
    moved += full;
  }

  TS_INLINE void refill() {
    const bool low = state < kLowestState;
    state = low ? int(u32(state) << 16 | (words & 0xffff)) : state;
    words = low ? words >> 16 : words;
    moved += low;
  }
};

// Two words as one number. A GPU cannot reach them at once, as they may be at an odd place.
TS_INLINE u32 two_words(const u16* at) { return at[0] | u32(at[1]) << 16; }
TS_INLINE void put_two_words(u16* at, u32 words) { at[0] = u16(words), at[1] = u16(words >> 16); }

// What a coder gave, as the two words before its place. Those that it did not give are garbage.
TS_INLINE u32 last_two_words(const Coder& coder) {
  return coder.moved == 1 ? coder.words << 16 : coder.words;
}

// One block, written backwards.
struct Writer {
  u16* place;
  int state = kLowestState;

  template <class Step>
  TS_INLINE void put(Step step) {
    Coder coder{state, 0, 0};
    step(coder);
    place[-1] = u16(coder.words);
    place -= coder.moved;
    state = coder.state;
  }
  TS_INLINE void raw(int bits, int count) {
    put([=](Coder& coder) { coder.put_raw(bits, count); });
  }
  TS_INLINE void token(const u32* intervals, int table, int token) {
    put([=](Coder& coder) { coder.put_token(intervals[table * kTokens + token]); });
  }
  // What `Coder::put_bits_of` leaves out of a long number. It is written before that.
  TS_INLINE void rest_of(int number) {
    raw(number >> kMostRawBits, raw_bits_after(token_of(number)) - kMostRawBits);
  }
  TS_INLINE void number(const u32* intervals, int table, int number) {
    if (is_long(number)) rest_of(number);
    Coder coder{state, 0, 0};
    const int token = token_of(number);
    coder.put_bits_of(number, token);
    coder.put_token(intervals[table * kTokens + token]);
    if (coder.moved) put_two_words(place - 2, last_two_words(coder));
    place -= coder.moved;
    state = coder.state;
  }

  // Returns the block's length.
  TS_INLINE int finish(const u16* end) {
    *--place = u16(state);
    *--place = u16(state >> 16);
    return int(end - place);
  }
};

// One block. It reads no further than two words past its end, whatever it holds.
struct Reader {
  int place, end, state;

  template <class Step>
  TS_INLINE int get(const Frame& frame, Step step) {
    Coder coder{state, frame.words[least(place, end)], 0};
    const int found = step(coder);
    place += coder.moved;
    state = coder.state;
    return found;
  }
  TS_INLINE int raw(const Frame& frame, int count) {
    return get(frame, [=](Coder& coder) { return coder.get_raw(count); });
  }
  TS_INLINE int token(const Frame& frame, int table) {
    return get(frame, [&](Coder& coder) {
      const int token = frame.tokens[table * kRange + coder.slot()];
      coder.get_token(frame.intervals[table * kTokens + token]);
      return token;
    });
  }
  // Completes a long number of `Coder::get_number`. The tables' tokens have at most 23 raw bits.
  TS_INLINE int rest_of(const Frame& frame, int token) {
    return raw(frame, raw_bits_after(token) - kMostRawBits) << kMostRawBits;
  }
  TS_INLINE int number(const Frame& frame, int table) {
    Coder coder{state, two_words(frame.words + least(place, end)), 0};
    const int token = frame.tokens[table * kRange + coder.slot()];
    const int found = coder.get_number(token, frame.intervals[table * kTokens + token]);
    place += coder.moved;
    state = coder.state;
    return is_long(found) ? found | rest_of(frame, token) : found;
  }

  TS_INLINE bool ended_well() const { return place == end && state == kLowestState; }
};

TS_INLINE Reader open_block(const Frame& frame, int block) {
  const int start = frame.starts[block];
  const int state = (frame.words[start] & 0x7fff) << 16 | frame.words[start + 1];
  return {start + 2, start + (frame.blocks[block] >> 1), state};
}

}  // namespace tilesplat::video
