// Shares the blend kernels out over the threads, a macro-tile to a task.
#include "frame.h"

#include <algorithm>
#include <bitset>
#include <cstring>
#include <stdexcept>

namespace tilesplat {

MacroTile Frame::tile(int index) const {
  const int x = index % columns_ * macro_size_, y = index / columns_ * macro_size_;
  return {x,
          y,
          std::min(macro_size_, width_ - x),
          std::min(macro_size_, height_ - y),
          entries_.data() + starts_[index],
          masks_.data() + starts_[index],
          int(entries_in(index))};
}

void Frame::blend(const BlendJob& job) {
  require(Stage::sorted, job.projected);
  masks_.reserve(starts_.back());
  reached_.resize(order_.size());
  const auto kernel = TS_KERNEL(tilesplat::blend, machine.isa);
  machine.run(int(order_.size()), [&](int rank) {
    const int index = order_[rank];
    reached_[index] = kernel(job, tile(index), scratch(blend_scratch_floats(job.channels)));
  });
  stage_ = Stage::blended;
}

void Frame::weigh(const Projected& projected, float* weights) {
  require(Stage::sorted, projected);
  stage_ = Stage::sorted;  // the sums of a backward pass are overwritten
  float* slots = sums_.reserve(starts_.back());
  std::fill_n(slots, starts_.back(), 0.0f);
  masks_.reserve(starts_.back());
  const auto kernel = TS_KERNEL(tilesplat::weigh, machine.isa);
  machine.run(int(order_.size()), [&](int rank) {
    kernel(projected, tile(order_[rank]), slots, scratch(blend_scratch_floats(0)));
  });
  const uint32_t *firsts = firsts_.data(), *owners = owners_.data();
  for_each_chunk(machine, padded_, [&](int begin, int end) {
    std::fill(weights + begin, weights + end, 0.0f);
    for (uint32_t slot = firsts[begin / kBlock]; slot < firsts[end / kBlock]; ++slot) {
      weights[owners[slot]] += slots[slot];
    }
  });
}

void Frame::find_medians(const Projected& projected, int32_t* gaussians) {
  require(Stage::sorted, projected);
  masks_.reserve(starts_.back());
  const auto kernel = TS_KERNEL(tilesplat::find_medians, machine.isa);
  machine.run(int(order_.size()), [&](int rank) {
    kernel(projected, tile(order_[rank]), gaussians, width_, scratch(blend_scratch_floats(1)));
  });
}

void Frame::blend_backward(BlendBackwardJob job) {
  require(Stage::blended, job.forward.projected);
  const size_t slots = starts_.back();
  sums_.reserve(slots * stride_);
  std::memset(written_.reserve(slots), 0, slots);
  stage_ = Stage::differentiated;
  job.sums = sums(0, padded_, stride_);
  const auto kernel = TS_KERNEL(tilesplat::blend_backward, machine.isa);
  machine.run(int(order_.size()), [&](int rank) {
    MacroTile blended = tile(order_[rank]);
    blended.count = reached_[order_[rank]];
    if (blended.count) kernel(job, blended, scratch(blend_scratch_floats(job.forward.channels)));
  });
}

void Frame::collect(const Projected& projected, float* v_rows, bool moments) {
  require(Stage::differentiated, projected);
  const CollectJob job = {projected, sums(0, padded_, stride_), v_rows, moments};
  const auto kernel = TS_KERNEL(tilesplat::collect, machine.isa);
  for_each_chunk(machine, padded_,
                 [&](int begin, int end) { kernel(job, begin, end, scratch(kBlock * stride_)); });
}

bool Frame::has_sums(int first, int count) const {
  const SlotSums own = sums(first, count, stride_);
  const uint8_t* end = own.written + own.firsts[(count + kBlock - 1) / kBlock];
  return std::find(static_cast<const uint8_t*>(own.written) + own.firsts[0], end, 1) != end;
}

void Frame::read_sums(int first, int count, int floats, float* rows) const {
  const SlotSums own = sums(first, count, std::max(floats, stride_));
  std::fill_n(rows, size_t(count) * floats, 0.0f);
  for (uint32_t slot = own.firsts[0]; slot < own.firsts[(count + kBlock - 1) / kBlock]; ++slot) {
    const size_t index = own.owners[slot] - first;
    if (!own.written[slot] || index >= size_t(count)) continue;
    for (int k = 0; k < floats; ++k)
      rows[index * floats + k] += own.rows[size_t(slot) * stride_ + k];
  }
}

// Adds to each Gaussian's first slot. One that has none covers no pixel, here or anywhere.
void Frame::add_sums(const int32_t* gaussians, int count, int floats, const float* rows) {
  for (int i = 0; i < count; ++i, rows += floats) {
    const SlotSums own = sums(gaussians[i] & -kBlock, kBlock, std::max(floats, stride_));
    if (std::all_of(rows, rows + floats, [](float sum) { return sum == 0; })) continue;
    const uint32_t *end = own.owners + own.firsts[1], wanted = gaussians[i];
    const uint32_t* found = std::lower_bound(own.owners + own.firsts[0], end, wanted);
    if (found == end || *found != wanted) continue;
    const size_t slot = found - own.owners;
    float* row = own.rows + slot * stride_;
    if (!own.written[slot]) std::fill_n(row, stride_, 0.0f);
    own.written[slot] = 1;
    for (int k = 0; k < floats; ++k) row[k] += rows[k];
  }
}

FrameCounts Frame::counts(int every) const {
  if (every < 1) throw std::invalid_argument("every");
  if (stage_ < Stage::blended) throw std::logic_error("the frame has not been blended");
  int64_t fine_tiles = 0;
  for (size_t index = 0; index < reached_.size(); ++index) {
    const uint64_t* masks = masks_.data() + starts_[index];
    for (int i = int(index % every); i < reached_[index]; i += every)
      fine_tiles += std::bitset<64>(masks[i]).count();
  }
  return {macro_size_, starts_.back(), fine_tiles * every * kFinePixels};
}

}  // namespace tilesplat
