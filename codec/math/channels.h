// Quantising, predicting and coding a chunk's coefficients: `Lanes` channels from `first` on.
//
// The tree stays as it is until the next key frame, so a coefficient is predicted from its own
// quantised past. Both ends hold that exactly, and each frame's error is that of its own rounding.
#pragma once

#include "rans.h"

namespace tilesplat::video {

constexpr int kRoundingUp = 102;  // in 256ths: less than a half, since smaller numbers cost less

// A number's table is chosen by a running mean of those before it, in half octaves.
constexpr int kFirstMean = 1024;
TS_INLINE int context_of(int mean) {
  return least(int(bits_of(float(mean + 4)) >> 22) - 258, kContexts - 1);
}
TS_INLINE int mean_after(int mean, u32 number) {
  return mean - ((mean + 7) >> 3) + 8 * least(int(number), 511);
}

TS_INLINE u32 folded(int x) { return u32(x) << 1 ^ u32(x >> 31); }
TS_INLINE int unfolded(u32 number) { return int(number >> 1 ^ -(number & 1)); }

TS_INLINE int interval_of(u32 event) {
  return table_of(event) * kTokens + token_of(value_of(event));
}

struct Channels {  // the place of a call's first channel in its chunk's first row
  const Node* nodes;
  int *coefficients, *changes, *entries;
  i64 offset;
  int size, stride, used;  // the lanes from `used` on are padding

  TS_INLINE Channels(const Frame& frame, int chunk, int first, int lanes)
      : nodes(frame.nodes + i64(chunk) * kChunk),
        entries(frame.blocks + frame.block(chunk, first)),
        offset(i64(chunk) * kChunk * frame.stride() + first),
        size(frame.size_of(chunk)),
        stride(frame.stride()),
        used(least(lanes, frame.channels() - first)) {
    coefficients = frame.coefficients + offset;
    changes = frame.changes + offset;
  }
};

// What going on at the last velocity saves over staying. A sample of the nodes is enough.
constexpr int kNodesPerSample = 4;
TS_INLINE int saved_by_velocity(int value, int coefficient, int change, int step) {
  const auto cost = [step](int error) {  // a float's bits are nearly its logarithm
    return int(bits_of(float(magnitude(error) + step)) >> 16);
  };
  const int error = value - coefficient * step;
  return cost(error) - cost(error - change * step);
}

struct Quantiser {
  int step, nudge;
  float per_step;

  TS_INLINE explicit Quantiser(int step)
      : step(step), nudge(step * kRoundingUp >> 8), per_step(over(1, float(step))) {}

  TS_INLINE int residual(int value, int predicted) const {
    const int error = value - predicted * step;
    const int steps = int(float(magnitude(error) + nudge) * per_step);
    return error < 0 ? -steps : steps;
  }
};

// Sets `moving` to all ones where going on at the last velocity is nearer than staying.
template <int Lanes>
TS_INLINE void choose_predictions(const Channels& at, const int* values, int* __restrict moving) {
  int saved[Lanes] = {};
  for (int n = 0; n < at.size; n += kNodesPerSample) {
    const int step = at.nodes[n].step;
    const int* __restrict row = values + at.nodes[n].split * at.stride;
    TS_EACH_LANE(c) {
      const int cell = n * at.stride + c;
      saved[c] += saved_by_velocity(row[c], at.coefficients[cell], at.changes[cell], step);
    }
  }
  for (int c = 0; c < Lanes; ++c) moving[c] = saved[c] > 0 ? -1 : 0;
}

template <int Lanes, bool Key>
TS_INLINE void quantise_row(const int* __restrict values, int step, const int* __restrict moving,
                            int* __restrict coefficients, int* __restrict changes,
                            int* __restrict means, u32* __restrict seen, u32* __restrict events) {
  const Quantiser quantiser(step);
  TS_EACH_LANE(c) {
    const int before = Key ? 0 : coefficients[c], velocity = Key ? 0 : changes[c] & moving[c];
    const int residual = quantiser.residual(values[c], before + velocity);
    coefficients[c] = before + velocity + residual;
    if (!Key) changes[c] = velocity + residual;
    const u32 number = folded(residual);
    events[c] = event_of(context_of(means[c]), number);
    means[c] = mean_after(means[c], number);
    seen[c] |= number;
  }
}

// From transformed values to events. A block's entry says only whether it has any, so far.
template <int Lanes, class Add>
TS_INLINE void model_channels(const Frame& frame, int chunk, int first, const int* values,
                              Add add) {
  const Channels at(frame, chunk, first, Lanes);
  u32 *events = frame.events + at.offset, seen[Lanes] = {};
  int moving[Lanes] = {}, means[Lanes], coded[Lanes], count = 0;
  for (int& mean : means) mean = kFirstMean;
  if (frame.age > 1) choose_predictions<Lanes>(at, values, moving);
  for (int n = 0; n < at.size; ++n) {
    const int *row = values + at.nodes[n].split * at.stride, step = at.nodes[n].step;
    int *coefficients = at.coefficients + n * at.stride, *changes = at.changes + n * at.stride;
    u32* out = events + n * at.stride;
    if (frame.age == 0) {
      quantise_row<Lanes, true>(row, step, moving, coefficients, changes, means, seen, out);
    } else {
      quantise_row<Lanes, false>(row, step, moving, coefficients, changes, means, seen, out);
    }
  }
  for (int c = 0; c < at.used; ++c) {
    at.entries[c] = (seen[c] ? 2 : 0) | (moving[c] & 1);
    if (seen[c]) coded[count++] = c;
  }
  for (int n = 0; n < at.size && count; ++n) {
    int places[Lanes];
    TS_EACH_LANE(c) places[c] = interval_of(events[n * at.stride + c]);
    for (int i = 0; i < count; ++i) add(places[coded[i]], 1);
  }
}

// Blocks that are coded side by side. Only the lookups are done a lane at a time.
template <int Lanes>
struct Coders {
  int states[Lanes], places[Lanes], ends[Lanes];
  int live[Lanes];  // all ones for a block that is not empty
};

// The rooms lie within one chunk's, from `rooms` on.
template <int Lanes>
TS_INLINE void write_row(const u32* __restrict intervals, const u32* __restrict events,
                         u16* __restrict rooms, Coders<Lanes>& __restrict coders) {
  int numbers[Lanes], counts[Lanes], places[Lanes], longest = 0;
  u32 found[Lanes];
  TS_EACH_LANE(c) {
    numbers[c] = value_of(events[c]);
    counts[c] = raw_bits_after(token_of(numbers[c]));
    places[c] = interval_of(events[c]);
    longest |= numbers[c];
  }
  TS_UNROLL
  for (int c = 0; c < Lanes; ++c) found[c] = intervals[places[c]];
  for (int c = 0; c < Lanes && longest >> (kMostRawBits + 3); ++c) {  // rare
    Writer writer{rooms + coders.places[c], coders.states[c]};
    writer.raw(numbers[c] >> kMostRawBits, most(counts[c] - kMostRawBits, 0));
    coders.places[c] = int(writer.place - rooms), coders.states[c] = writer.state;
  }
  TS_EACH_LANE(c) {
    Coder coder{coders.states[c], 0, 0};
    coder.put_raw(numbers[c], least(counts[c], kMostRawBits));
    coder.put_token(coders.live[c] ? found[c] : kRange << 16);
    found[c] = last_two_words(coder);
    places[c] = coders.places[c] - 2;
    coders.places[c] -= coder.moved;
    coders.states[c] = coder.state;
  }
  TS_UNROLL
  for (int c = 0; c < Lanes; ++c) {
    // A CPU would mispredict the branch, and a GPU pays for each scattered store.
    if (Lanes > 1 || coders.places[c] < places[c] + 2) put_two_words(rooms + places[c], found[c]);
  }
}

// `Groups` of `Lanes` take turns, so that one's latency hides behind the others' work.
template <int Lanes, int Groups>
TS_INLINE void write_channels(const Frame& frame, int chunk, int first) {
  const Channels at(frame, chunk, first, Lanes * Groups);
  u16* rooms = frame.room_end(chunk, first - 1);
  Coders<Lanes> coders[Groups];
  int coded[Groups], count = 0;
  for (int group = 0; group * Lanes < at.used; ++group) {
    int any = 0;
    for (int c = 0, lane = group * Lanes; c < Lanes; ++c, ++lane) {
      any |= coders[count].live[c] = lane < at.used && at.entries[lane] > 1 ? -1 : 0;
      coders[count].states[c] = kLowestState;
      coders[count].places[c] = lane < at.used ? (lane + 1) * kChannelRoom : 2;
    }
    if (any) coded[count++] = group * Lanes;
  }
  for (int n = at.size - 1; n >= 0; --n) {
    const u32* events = frame.events + at.offset + n * at.stride;
    for (int i = 0; i < count; ++i) write_row(frame.intervals, events + coded[i], rooms, coders[i]);
  }
  for (int i = 0; i < count; ++i) {
    for (int c = 0, lane = coded[i]; c < Lanes; ++c, ++lane) {
      if (!coders[i].live[c]) continue;
      Writer writer{rooms + coders[i].places[c], coders[i].states[c]};
      const int length = writer.finish(frame.room_end(chunk, first + lane));
      at.entries[lane] = 2 * length | (at.entries[lane] & 1);
    }
  }
}

template <int Lanes>
TS_INLINE void read_row(const Frame& frame, int* __restrict means, int* __restrict numbers,
                        Coders<Lanes>& __restrict coders) {
  int tables[Lanes], slots[Lanes], places[Lanes], tokens[Lanes], longest = 0;
  u32 intervals[Lanes], words[Lanes];
  TS_EACH_LANE(c) {
    tables[c] = context_of(means[c]) * kTokens;
    slots[c] = context_of(means[c]) * kRange + (coders.states[c] & (kRange - 1));
    places[c] = least(coders.places[c], coders.ends[c]);
  }
  TS_UNROLL
  for (int c = 0; c < Lanes; ++c) {
    tokens[c] = frame.tokens[slots[c]];
    intervals[c] = frame.intervals[tables[c] + tokens[c]];
    words[c] = two_words(frame.words + places[c]);
  }
  TS_EACH_LANE(c) {
    const int token = tokens[c] & coders.live[c];
    Coder coder{coders.states[c], words[c], 0};
    coder.get_token(intervals[c]);
    numbers[c] = number_of(token, coder.get_raw(least(raw_bits_after(token), kMostRawBits)));
    means[c] = mean_after(means[c], numbers[c]);
    coders.places[c] += coder.moved & coders.live[c];
    coders.states[c] = coder.state;
    longest |= numbers[c];
  }
  for (int c = 0; c < Lanes && longest >> (kMostRawBits + 3); ++c) {  // rare
    Reader reader{coders.places[c], coders.ends[c], coders.states[c]};
    const int more = most(raw_bits_after(tokens[c] & coders.live[c]) - kMostRawBits, 0);
    if (more) numbers[c] |= reader.raw(frame, more) << kMostRawBits;
    coders.places[c] = reader.place, coders.states[c] = reader.state;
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

// Brings the coefficients up to this frame. Returns whether the blocks were right.
template <int Lanes, int Groups>
TS_INLINE bool read_channels(const Frame& frame, int chunk, int first) {
  constexpr int all = Lanes * Groups;
  const Channels at(frame, chunk, first, all);
  Coders<Lanes> coders[Groups];
  int numbers[all] = {}, moving[all] = {}, means[all], coded[Groups], count = 0;
  for (int group = 0; group < Groups; ++group) {
    Coders<Lanes>& next = coders[count];
    int any = 0;
    for (int c = 0, lane = group * Lanes; c < Lanes; ++c, ++lane) {
      const int entry = lane < at.used ? at.entries[lane] : 0;
      const Reader reader = entry > 1 ? open_block(frame, frame.block(chunk, first + lane))
                                      : Reader{0, 0, kLowestState};
      next.states[c] = reader.state, next.places[c] = reader.place, next.ends[c] = reader.end;
      any |= next.live[c] = entry > 1 ? -1 : 0;
      moving[lane] = frame.age > 1 ? -(entry & 1) : 0;
      means[lane] = kFirstMean;
    }
    if (any) coded[count++] = group * Lanes;
  }
  for (int n = 0; n < at.size; ++n) {
    for (int i = 0; i < count; ++i)
      read_row(frame, means + coded[i], numbers + coded[i], coders[i]);
    int *coefficients = at.coefficients + n * at.stride, *changes = at.changes + n * at.stride;
    if (frame.age == 0) {
      restore_row<all, true>(numbers, moving, coefficients, changes);
    } else {
      restore_row<all, false>(numbers, moving, coefficients, changes);
    }
  }
  bool right = true;
  for (int i = 0; i < count; ++i) {
    for (int c = 0; c < Lanes; ++c) {
      const Reader reader{coders[i].places[c], coders[i].ends[c], coders[i].states[c]};
      right &= !coders[i].live[c] || reader.ended_well();
    }
  }
  return right;
}

}  // namespace tilesplat::video
