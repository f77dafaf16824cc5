// Bins Gaussians into macro-tiles by count, scan and fill. Within a tile they stay in index order.
#include <algorithm>
#include <cstring>
#include <new>
#include <numeric>

#include "frame.h"

namespace tilesplat {
namespace {

// Each run has a histogram over the tiles, so their number is bounded.
constexpr int kMaxRuns = 64;
// Training keeps about 100 bytes an entry. A view past this is refused before it exhausts memory.
constexpr int64_t kMaxEntries = int64_t(1) << 28;
// A view whose fullest tile has more than this share of the entries, and enough of them to matter,
// is binned again into smaller tiles, so that every core has work.
constexpr uint32_t kCrowdedShare = 8, kCrowdedEntries = 8192;
constexpr int kSmallestCrowdedSize = 8;

struct TooManyEntries : std::bad_alloc {
  const char* what() const noexcept override {
    return "this view has more than 2^28 overlaps of a Gaussian and a tile; "
           "draw it smaller, or with fewer or smaller Gaussians";
  }
};

// Tiles that hold a pixel centre within `reach` of `centre`, on an axis of `pixels`.
Span<int> tiles_around(float centre, float reach, int pixels, int shift) {
  const float limit = float(pixels);
  const int first = pixels - int(limit - clamp(centre - reach - 0.5f, 0.0f, limit));  // a ceiling
  const int end = int(clamp(centre + reach + 0.5f, 0.0f, limit));
  return {first >> shift, first < end ? ((end - 1) >> shift) + 1 : 0};
}

}  // namespace

void Frame::bin(const Projected& projected, int width, int height) {
  stage_ = Stage::empty;
  width_ = width;
  height_ = height;
  padded_ = projected.padded;
  stride_ = projected.stride;
  const int chunks = (padded_ + kChunk - 1) / kChunk;
  run_length_ = std::max(1, (chunks + kMaxRuns - 1) / kMaxRuns) * kChunk;
  runs_.resize((padded_ + run_length_ - 1) / run_length_);
  for (macro_size_ = techniques.macro_size;; macro_size_ /= 2) {
    count_pairs(projected);
    scan();
    if (!crowded()) break;
  }
  fill();
  stage_ = Stage::binned;
}

bool Frame::crowded() const {
  const uint32_t fullest = entries_in(order_[0]);
  return macro_size_ > kSmallestCrowdedSize && fullest > kCrowdedEntries &&
         fullest > starts_.back() / kCrowdedShare;
}

void Frame::count_pairs(const Projected& projected) {
  columns_ = (width_ + macro_size_ - 1) / macro_size_;
  rows_ = (height_ + macro_size_ - 1) / macro_size_;
  firsts_.reserve(padded_ / kBlock + 1);
  std::atomic<int64_t> total{0};
  machine.run(int(runs_.size()), [&](int index) {
    Run& run = runs_[index];
    run.pairs.clear();
    const int end = std::min(padded_, (index + 1) * run_length_);
    for (int begin = index * run_length_; begin < end; begin += kChunk) {
      const size_t before = run.pairs.size();
      list_pairs(projected, begin, std::min(end, begin + kChunk), run);
      if ((total += int64_t(run.pairs.size() - before)) > kMaxEntries) {
        throw TooManyEntries();
      }
    }
    run.cursors.assign(size_t(columns_) * rows_, 0);
    for (const Pair& pair : run.pairs) ++run.cursors[pair.tile];
  });
}

void Frame::list_pairs(const Projected& projected, int begin, int end, Run& run) {
  int shift = 0;
  while (1 << shift < macro_size_) ++shift;
  const float *reach_x = projected.reach, *reach_y = projected.reach + padded_;
  for (int i = begin; i < end; ++i) {
    if (i % kBlock == 0) firsts_.data()[i / kBlock] = uint32_t(run.pairs.size());
    if (!(reach_x[i] > 0)) continue;
    Footprint<float> f;
    std::memcpy(&f, projected.rows + ptrdiff_t(i) * stride_, sizeof f);
    uint32_t depth_bits;  // depths are positive, so their bits are in the same order
    std::memcpy(&depth_bits, &f.depth, sizeof depth_bits);
    const auto add_row = [&](int y, Span<int> span) {
      for (int x = span.first; x < span.end; ++x) {
        run.pairs.push_back({uint32_t(y * columns_ + x), uint32_t(i), depth_bits});
      }
    };
    const Span<int> across = tiles_around(f.x, reach_x[i], width_, shift);
    const Span<int> down = tiles_around(f.y, reach_y[i], height_, shift);
    if ((across.end - across.first) * (down.end - down.first) <= 4) {
      // The box is nearly exact, and the fine masks drop what is left over.
      for (int y = down.first; y < down.end; ++y) add_row(y, across);
      continue;
    }
    const Ellipse<float> ellipse(f, 0, 0);
    const float size = float(macro_size_);
    for (int y = down.first; y < down.end; ++y) {
      const Span<float> span = ellipse.row(float(y << shift), size, size, float(columns_));
      add_row(y, {int(span.first), int(span.end)});
    }
  }
}

void Frame::scan() {
  const int tiles = columns_ * rows_;
  starts_.assign(tiles + 1, 0);
  uint32_t slots = 0;
  for (Run& run : runs_) {
    run.first_slot = slots;
    slots += uint32_t(run.pairs.size());
    for (int tile = 0; tile < tiles; ++tile) {
      const uint32_t count = run.cursors[tile];
      run.cursors[tile] = starts_[tile + 1];
      starts_[tile + 1] += count;
    }
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  order_.resize(tiles);
  std::iota(order_.begin(), order_.end(), 0);
  std::sort(order_.begin(), order_.end(),
            [&](int a, int b) { return entries_in(a) > entries_in(b); });
}

void Frame::fill() {
  const uint32_t total = starts_.back();
  Entry* entries = entries_.reserve(total);
  uint32_t *owners = owners_.reserve(total), *firsts = firsts_.data();
  firsts[padded_ / kBlock] = total;
  machine.run(int(runs_.size()), [&](int index) {
    Run& run = runs_[index];
    uint32_t slot = run.first_slot;
    const int end = std::min(padded_, (index + 1) * run_length_);
    for (int i = index * run_length_; i < end; i += kBlock) firsts[i / kBlock] += slot;
    for (const Pair& pair : run.pairs) {
      entries[starts_[pair.tile] + run.cursors[pair.tile]++] = {slot, pair.depth_bits};
      owners[slot++] = pair.gaussian;
    }
  });
}

}  // namespace tilesplat
