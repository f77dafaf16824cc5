// One view on its way through the pipeline: bin, sort, blend, and back. Keeps its memory, so a
// loop that reuses a Frame allocates nothing.
#pragma once

#include <optional>
#include <stdexcept>
#include <vector>

#include "buffer.h"
#include "kernels.h"
#include "machine.h"

namespace tilesplat {

struct FrameCounts {
  int macro_size;
  int64_t entries;  // Gaussians in macro-tiles: the keys sorted
  int64_t pairs;    // pixel-Gaussian pairs evaluated
};

class Frame {
 public:
  explicit Frame(Machine& machine) : machine(machine) {}

  // In bin.cpp and sort.cpp.
  void bin(const Projected& projected, int width, int height);
  void sort();
  // In frame.cpp.
  void blend(const BlendJob& job);
  void weigh(const Projected& projected, float* weights);
  void find_medians(const Projected& projected, int32_t* gaussians);
  void blend_backward(BlendBackwardJob job);
  void collect(const Projected& projected, float* v_rows, bool moments = false);
  FrameCounts counts(int every) const;  // the pairs are estimated from every nth entry

  // After the backward blend. `first` is at a block's start, and rows hold `floats` of each sum.
  SlotSums sums(int first, int count, int stride) const {
    require(Stage::differentiated, {nullptr, nullptr, padded_, stride});
    if (first < 0 || first % kBlock || count < 0 || count > padded_ - first) {
      throw std::logic_error("the frame does not hold these Gaussians");
    }
    return {sums_.data(), written_.data(), owners_.data(), firsts_.data() + first / kBlock,
            stride_};
  }
  bool has_sums(int first, int count) const;
  void read_sums(int first, int count, int floats, float* rows) const;
  void add_sums(const int32_t* gaussians, int count, int floats, const float* rows);

  int width() const { return width_; }
  int height() const { return height_; }

  Machine& machine;
  Techniques techniques;
  std::optional<Cell> cell;

 private:
  enum class Stage { empty, binned, sorted, blended, differentiated };

  struct Pair {
    uint32_t tile, gaussian, depth_bits;
  };

  // A run of Gaussians that one task bins.
  struct alignas(64) Run {
    std::vector<Pair> pairs;
    std::vector<uint32_t> cursors;  // per tile: first a count, then where to write
    uint32_t first_slot;
  };

  void require(Stage stage, const Projected& projected) const {
    if (stage_ < stage || projected.padded != padded_ || projected.stride != stride_) {
      throw std::logic_error("the frame's earlier stages have not run on these Gaussians");
    }
  }

  void count_pairs(const Projected& projected);
  void list_pairs(const Projected& projected, int begin, int end, Run& run);
  void scan();
  void fill();
  bool crowded() const;
  MacroTile tile(int index) const;
  uint32_t entries_in(int tile) const { return starts_[tile + 1] - starts_[tile]; }

  Stage stage_ = Stage::empty;
  int width_ = 0, height_ = 0, macro_size_ = 0, columns_ = 0, rows_ = 0;
  int padded_ = 0, stride_ = 0, run_length_ = 0;
  std::vector<Run> runs_;
  std::vector<uint32_t> starts_;  // of each tile's entries, and their total
  std::vector<int> order_;        // tiles, fullest first, so that the threads finish together
  std::vector<int> reached_;      // of each tile, the entries blended
  Buffer<Entry> entries_;
  Buffer<uint64_t> masks_;
  Buffer<uint32_t> owners_, firsts_;
  Buffer<float> sums_;
  Buffer<uint8_t> written_;
};

// Runs task(begin, end) over `padded` Gaussians, a chunk at a time.
template <class Task>
void for_each_chunk(Machine& machine, int padded, Task task) {
  machine.run((padded + kChunk - 1) / kChunk, [&](int chunk) {
    const int begin = chunk * kChunk;
    task(begin, padded - begin < kChunk ? padded : begin + kChunk);
  });
}

}  // namespace tilesplat
