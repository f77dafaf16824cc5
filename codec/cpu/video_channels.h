// From a chunk's transformed values to events. A lane is a channel, and `Lanes` is a whole row.
#pragma once

#include "../math/channels.h"
#include "video_prefetch.h"

namespace tilesplat::video {

// Sets `moving` to all ones where constant velocity predicts better than no change.
template <int Lanes>
TS_INLINE void choose_predictions(const Node* nodes, int size, const int* values,
                                  const int* coefficients, const int* changes,
                                  int* __restrict moving) {
  int saved[Lanes] = {};
  for (int n = 0; n < size; n += kNodesPerSample) {
    const int ahead = least(n + kRowsAhead * kNodesPerSample, size - 1) * Lanes;
    prefetch_row(coefficients + ahead, Lanes);
    prefetch_row(changes + ahead, Lanes);
    const int step = nodes[n].step, *row = values + nodes[n].split * Lanes;
    TS_EACH_LANE(c) {
      const int cell = n * Lanes + c;
      saved[c] += saved_by_velocity(row[c], coefficients[cell], changes[cell], step);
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

// Works on the `count` channels that are listed in `coded`.
template <int Lanes>
TS_INLINE void tally_row(const u32* __restrict events, const int* coded, int count,
                         u32* __restrict tallies) {
  u32 places[Lanes];
  TS_EACH_LANE(c) places[c] = interval_of(events[c]);
  if (coded[count - 1] == count - 1) {
    TS_SCALAR_LOOP
    for (int i = 0; i < count; ++i) ++tallies[places[i]];
  } else {
    for (int i = 0; i < count; ++i) ++tallies[places[coded[i]]];
  }
}

// At this stage, a block's entry says only whether it has any events.
template <int Lanes>
TS_INLINE void model_channels(const Frame& frame, int chunk, const int* values, u32* tallies) {
  const i64 first = i64(chunk) * kChunk;
  const Node* nodes = frame.nodes + first;
  const int size = frame.size_of(chunk);
  int *coefficients = frame.coefficients + first * Lanes, *changes = frame.changes + first * Lanes;
  u32 *events = frame.events + first * Lanes, seen[Lanes] = {};
  int moving[Lanes] = {}, means[Lanes], coded[Lanes], count = 0;
  for (int& mean : means) mean = kFirstMean;
  if (frame.age > 1) choose_predictions<Lanes>(nodes, size, values, coefficients, changes, moving);
  for (int n = 0; n < size; ++n) {
    const int *row = values + nodes[n].split * Lanes, step = nodes[n].step, at = n * Lanes;
    const int ahead = least(n + kRowsAhead, size - 1) * Lanes;
    prefetch_row(coefficients + ahead, Lanes);
    prefetch_row(events + ahead, Lanes);
    if (frame.age == 0) {
      quantise_row<Lanes, true>(row, step, moving, coefficients + at, changes + at, means, seen,
                                events + at);
    } else {
      prefetch_row(changes + ahead, Lanes);
      quantise_row<Lanes, false>(row, step, moving, coefficients + at, changes + at, means, seen,
                                 events + at);
    }
  }
  for (int c = 0; c < frame.channels(); ++c) {
    frame.blocks[frame.block(chunk, c)] = (seen[c] ? 2 : 0) | (moving[c] & 1);
    if (seen[c]) coded[count++] = c;
  }
  for (int n = 0; n < size && count; ++n)
    tally_row<Lanes>(events + n * Lanes, coded, count, tallies);
}

}  // namespace tilesplat::video
