// A frame's arrays are far larger than the cache, so the video stages ask for their rows early.
#pragma once

#include "../../raster/cpu/simd.h"
#include "../math/frame.h"

namespace tilesplat::video {

constexpr int kRowsAhead = 8;   // their work takes about as long as memory does to answer
constexpr int kLineWords = 16;  // in a cache line

template <class Word>
TS_INLINE void prefetch_row(const Word* row, int words) {
  for (int i = 0; i < words; i += kLineWords) TS_ISA::prefetch(row + i);
}

TS_INLINE void prefetch_gaussian(const Frame& frame, i64 index) {
  prefetch_row(frame.means + 3 * index, 3);
  prefetch_row(frame.quats + 4 * index, 4);
  prefetch_row(frame.log_scales + 3 * index, 3);
  prefetch_row(frame.logits + index, 1);
  prefetch_row(frame.sh + 3 * frame.triples() * index, 3 * frame.triples());
}

}  // namespace tilesplat::video
