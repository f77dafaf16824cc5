// Converts between a chunk's Gaussians and its rows of values.
#pragma once

#include "../math/values.h"
#include "video_prefetch.h"

namespace tilesplat::video {

constexpr int kBatch = 16;  // Gaussians whose shapes are a vector's lanes

// Returns whether the Gaussians were all valid.
TS_INLINE bool load_colors(const Frame& frame, const float* __restrict sh, int* __restrict values) {
  int sound = 1;
  TS_VECTOR_LOOP
  for (int i = 0; i < 3 * frame.triples(); ++i) sound &= is_sound_color(sh[i]);
  TS_VECTOR_LOOP
  for (int k = 0; k < frame.triples(); ++k) {
    const float per_step = frame.inverse_steps.colors[k];
    const Vec3<int> color = decorrelated(sh[3 * k], sh[3 * k + 1], sh[3 * k + 2], per_step);
    values[3 * k] = color.x, values[3 * k + 1] = color.y, values[3 * k + 2] = color.z;
  }
  return sound;
}

// Counts the Gaussians that cannot be represented.
TS_INLINE void load_rows(const Frame& frame, int chunk, int* __restrict values, u32* tallies) {
  const i64 begin = i64(chunk) * kChunk, end = begin + frame.size_of(chunk);
  for (i64 first = begin; first < end; first += kBatch) {
    const int count = least(int(end - first), kBatch);
    Shapes<kBatch> shapes;
    int forms[kBatch], faults[kBatch];
    load_shapes(frame, first, count, shapes, forms, faults);
    for (int c = 0; c < count; ++c, values += frame.stride()) {
      // A burst of prefetches would stall, so each row issues those of one Gaussian.
      const i64 row = first + c, ahead = row + 2 * kBatch;
      if (ahead < frame.count) prefetch_gaussian(frame, frame.order[ahead]);
      TS_UNROLL
      for (int i = 0; i < kColor; ++i) values[i] = shapes.values[i][c];
      const float* sh = frame.sh + 3 * frame.triples() * i64(frame.order[row]);
      const int fault = load_colors(frame, sh, values + kColor) ? faults[c] : kNotFinite;
      for (int i = frame.channels(); i < frame.stride(); ++i) values[i] = 0;
      frame.forms[row] = u8(fault ? kHiddenForm : forms[c]);
      if (!fault) continue;
      for (int i = 0; i < frame.channels(); ++i) values[i] = hidden_value(frame, i);
      ++tallies[fault];
    }
  }
}

TS_INLINE void store_rows(const Frame& frame, int chunk, const int* __restrict values) {
  const i64 begin = i64(chunk) * kChunk, end = begin + frame.size_of(chunk);
  for (i64 first = begin; first < end; first += kBatch) {
    const int count = least(int(end - first), kBatch);
    store_shapes<kBatch>(frame, first, count, values);
    for (int c = 0; c < count; ++c, values += frame.stride()) {
      float* __restrict sh = frame.sh + 3 * frame.triples() * (first + c);
      TS_VECTOR_LOOP
      for (int k = 0; k < frame.triples(); ++k) {
        correlate(values + kColor + 3 * k, frame.steps.colors[k], sh + 3 * k);
      }
    }
  }
}

}  // namespace tilesplat::video
