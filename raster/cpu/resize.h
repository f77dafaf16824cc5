// Resizing 8-bit pictures by exact area, a row at a time: down, then across.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace tilesplat {

// The old pixels that make each new one, along one axis, and their shares.
class AreaShares {
 public:
  // On a line of before * after units, the edges of both grids are whole numbers.
  AreaShares(int64_t before, int64_t after) {
    for (int64_t start = 0; start < before * after; start += before) {
      const int64_t first = start / after, end = (start + before + after - 1) / after;
      spans_.push_back({size_t(first), size_t(end - first), shares_.size()});
      for (int64_t i = first; i < end; ++i) {
        const int64_t units =
            std::min((i + 1) * after, start + before) - std::max(i * after, start);
        shares_.push_back(float(double(units) / double(before)));
      }
    }
  }

  size_t size() const { return spans_.size(); }

  // Calls add(old pixel, share).
  template <class Add>
  void for_each_part(size_t pixel, Add add) const {
    const Span span = spans_[pixel];
    const float* shares = shares_.data() + span.shares;
    for (size_t i = 0; i < span.count; ++i) add(span.first + i, shares[i]);
  }

 private:
  struct Span {
    size_t first, count, shares;
  };
  std::vector<Span> spans_;
  std::vector<float> shares_;
};

struct ResizeJob {
  const uint8_t* source;  // [old_height, old_width, channels]
  uint8_t* target;        // [height, width, channels]
  size_t old_height, old_width, height, width, channels;
};

inline void add_row(const uint8_t* __restrict row, float share, float* __restrict sums, size_t n) {
  for (size_t i = 0; i < n; ++i) sums[i] += share * float(row[i]);
}

// Adding 2^23 leaves a float no room for a fraction, so it rounds, halves to even.
inline void round_row(const float* __restrict means, uint8_t* __restrict row, size_t n) {
  for (size_t i = 0; i < n; ++i) row[i] = uint8_t(int32_t(means[i] + 8388608.0f));
}

inline void resize_area(const ResizeJob& job) {
  // A pixel is summed as one vector of four. What spills past its channels is overwritten.
  constexpr size_t kWide = 4;
  const AreaShares down(job.old_height, job.height), across(job.old_width, job.width);
  const size_t channels = job.channels;
  const size_t old_values = job.old_width * channels, values = job.width * channels;
  std::vector<float> sums(old_values + kWide), means(values + kWide);
  for (size_t y = 0; y < job.height; ++y) {
    std::fill(sums.begin(), sums.end(), 0.0f);
    down.for_each_part(y, [&](size_t row, float share) {
      add_row(job.source + row * old_values, share, sums.data(), old_values);
    });
    for (size_t x = 0; x < job.width; ++x) {
      float mean[kWide] = {};
      across.for_each_part(x, [&](size_t column, float share) {
        const float* pixel = sums.data() + column * channels;
        for (size_t c = 0; c < kWide; ++c) mean[c] += share * pixel[c];
      });
      std::copy_n(mean, kWide, means.data() + x * channels);
    }
    round_row(means.data(), job.target + y * values, values);
  }
}

}  // namespace tilesplat
