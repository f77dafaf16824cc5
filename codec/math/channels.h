// Quantising, predicting and coding a chunk's coefficients: `Lanes` channels from `first` on.
//
// The tree stays as it is until the next key frame, so a coefficient is predicted from its own
// quantised past. Both ends hold that exactly, and each frame's error is that of its own rounding.
// On a CPU the channels' coders take turns, so that one's latency hides behind the others' work.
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

// Sets `moving` to all ones where going on at the last velocity is nearer than staying.
template <int Lanes>
TS_INLINE void choose_predictions(const Channels& at, const int* values, int* __restrict moving) {
  int saved[Lanes] = {};
  for (int n = 0; n < at.size; ++n) {
    const int step = at.nodes[n].step;
    const int* __restrict row = values + at.nodes[n].split * at.stride;
    const auto cost = [step](int error) {  // a float's bits are nearly its logarithm
      return int(bits_of(float(magnitude(error) + step)) >> 16);
    };
    for (int c = 0; c < Lanes; ++c) {
      const int error = row[c] - at.coefficients[n * at.stride + c] * step;
      saved[c] += cost(error) - cost(error - at.changes[n * at.stride + c] * step);
    }
  }
  for (int c = 0; c < Lanes; ++c) moving[c] = saved[c] > 0 ? -1 : 0;
}

template <int Lanes, bool Key>
TS_INLINE void quantise_row(const int* __restrict values, int step, const int* __restrict moving,
                            int* __restrict coefficients, int* __restrict changes,
                            int* __restrict means, u32* __restrict seen, u32* __restrict events) {
  const float per_step = over(1, float(step));
  const int nudge = step * kRoundingUp >> 8;
  for (int c = 0; c < Lanes; ++c) {
    const int before = Key ? 0 : coefficients[c], velocity = Key ? 0 : changes[c] & moving[c];
    const int error = values[c] - (before + velocity) * step;
    const int steps = int(float(magnitude(error) + nudge) * per_step);
    const int residual = error < 0 ? -steps : steps;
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
    for (int i = 0; i < count; ++i) {
      const u32 event = events[n * at.stride + coded[i]];
      add(table_of(event) * kTokens + token_of(value_of(event)), 1);
    }
  }
}

template <int Lanes>
TS_INLINE void write_channels(const Frame& frame, int chunk, int first) {
  const Channels at(frame, chunk, first, Lanes);
  const Interval* intervals = frame.intervals;
  Writer writers[Lanes];
  int coded[Lanes], count = 0;
  for (int c = 0; c < at.used; ++c) {
    if (at.entries[c] < 2) continue;
    writers[count].next = frame.room_end(chunk, first + c);
    coded[count++] = c;
  }
  for (int n = at.size - 1; n >= 0 && count; --n) {
    const u32* events = frame.events + at.offset + n * at.stride;
    for (int i = 0; i < count; ++i) {
      const u32 event = events[coded[i]];
      Writer writer = writers[i];
      writer.number(intervals, table_of(event), value_of(event));
      writers[i] = writer;
    }
  }
  for (int i = 0; i < count; ++i) {
    const int length = writers[i].finish(frame.room_end(chunk, first + coded[i]));
    at.entries[coded[i]] = 2 * length | (at.entries[coded[i]] & 1);
  }
}

template <int Lanes, bool Key>
TS_INLINE void restore_row(const u32* __restrict numbers, const int* __restrict moving,
                           int* __restrict coefficients, int* __restrict changes,
                           int* __restrict means, int* __restrict contexts) {
  for (int c = 0; c < Lanes; ++c) {
    const int change = plus(unfolded(numbers[c]), Key ? 0 : changes[c] & moving[c]);
    coefficients[c] = Key ? change : plus(coefficients[c], change);
    if (!Key) changes[c] = change;
    means[c] = mean_after(means[c], numbers[c]);
    contexts[c] = context_of(means[c]);
  }
}

// Brings the coefficients up to this frame. Returns whether the blocks were right.
template <int Lanes>
TS_INLINE bool read_channels(const Frame& frame, int chunk, int first) {
  const Channels at(frame, chunk, first, Lanes);
  Reader readers[Lanes];
  u32 numbers[Lanes] = {};
  int moving[Lanes] = {}, means[Lanes], contexts[Lanes], coded[Lanes], count = 0;
  for (int c = 0; c < Lanes; ++c) contexts[c] = context_of(means[c] = kFirstMean);
  for (int c = 0; c < at.used; ++c) {
    moving[c] = frame.age > 1 ? -(at.entries[c] & 1) : 0;
    if (at.entries[c] < 2) continue;
    readers[count].open(frame, frame.block(chunk, first + c));
    coded[count++] = c;
  }
  for (int n = 0; n < at.size; ++n) {
    for (int i = 0; i < count; ++i) {
      Reader reader = readers[i];
      numbers[coded[i]] = reader.number(frame, contexts[coded[i]]);
      readers[i] = reader;
    }
    int *coefficients = at.coefficients + n * at.stride, *changes = at.changes + n * at.stride;
    if (frame.age == 0) {
      restore_row<Lanes, true>(numbers, moving, coefficients, changes, means, contexts);
    } else {
      restore_row<Lanes, false>(numbers, moving, coefficients, changes, means, contexts);
    }
  }
  bool right = true;
  for (int i = 0; i < count; ++i) right &= readers[i].ended_well();
  return right;
}

}  // namespace tilesplat::video
