// Sorts each macro-tile's entries by depth. The sort is stable, so ties stay in index order.
#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "frame.h"

namespace tilesplat {
namespace {

constexpr int kInsertionLimit = 32;  // below this, histograms cost more than they save
constexpr int kPasses = 3, kMaxDigitBits = 11;

void insertion_sort(Entry* entries, int count) {
  for (int i = 1; i < count; ++i) {
    const Entry entry = entries[i];
    int j = i;
    for (; j > 0 && entries[j - 1].key > entry.key; --j) entries[j] = entries[j - 1];
    entries[j] = entry;
  }
}

// Sorts by the bits in which the keys differ. The result is in `spare`.
void radix_sort(Entry* entries, Entry* spare, int count) {
  uint32_t low = UINT32_MAX, high = 0;
  for (int i = 0; i < count; ++i) {
    low = std::min(low, entries[i].key);
    high = std::max(high, entries[i].key);
  }
  int bits = 1;
  while (uint64_t(high - low) >> (kPasses * bits)) ++bits;
  const uint32_t digits = 1u << bits;
  const auto digit = [=](Entry entry, int pass) {
    return (entry.key - low) >> (pass * bits) & (digits - 1);
  };
  uint32_t places[kPasses][1 << kMaxDigitBits];
  for (auto& place : places) std::fill_n(place, digits, 0);
  for (int i = 0; i < count; ++i) {
    for (int pass = 0; pass < kPasses; ++pass) ++places[pass][digit(entries[i], pass)];
  }
  uint32_t totals[kPasses] = {};
  for (uint32_t d = 0; d < digits; ++d) {
    for (int pass = 0; pass < kPasses; ++pass) {
      const uint32_t size = places[pass][d];
      places[pass][d] = totals[pass];
      totals[pass] += size;
    }
  }
  for (int pass = 0; pass < kPasses; ++pass) {
    for (int i = 0; i < count; ++i) spare[places[pass][digit(entries[i], pass)]++] = entries[i];
    std::swap(entries, spare);
  }
}

}  // namespace

void Frame::sort() {
  if (stage_ != Stage::binned) throw std::logic_error("sort a frame once, after binning it");
  const uint32_t* owners = owners_.data();
  machine.run(int(order_.size()), [&](int rank) {
    Entry* entries = entries_.data() + starts_[order_[rank]];
    const int count = int(entries_in(order_[rank]));
    Entry* sorted = entries;
    if (count < kInsertionLimit) {
      insertion_sort(entries, count);
    } else {
      thread_local Buffer<Entry> spare;
      sorted = spare.reserve(count);
      radix_sort(entries, sorted, count);
    }
    for (int i = 0; i < count; ++i) entries[i] = {sorted[i].slot, owners[sorted[i].slot]};
  });
  stage_ = Stage::sorted;
}

}  // namespace tilesplat
