// What emulated kernels call, and what the emulator's two halves share.
#pragma once

#include <cstddef>
#include <cstdint>

namespace emulator {

enum class Collective { shuffle, ballot, sync };
enum class Access { read, write, atomic };

struct Coordinates {
  unsigned x;
};

// Constant within a thread, which lets the compiler treat them as the registers that they are.
__attribute__((const)) Coordinates thread_index(), block_index(), block_size(), grid_size();

// Waits for the lanes in `mask`. A shuffle returns the value of lane `source`.
uint64_t warp_collective(Collective kind, unsigned mask, uint64_t value, int source, int line);
// Waits for the block, and returns whether any thread's `flag` was set.
bool block_barrier(bool flag, int line);
// Off by up to the launch's `rough_ulps`. As on a card, the same value is always off by the same.
__attribute__((const)) float rough(float exact);
// Ends the launch with this message.
[[noreturn]] void fail(const char* format, ...);

struct Range {
  uintptr_t begin, end;

  bool holds(uintptr_t address, size_t size) const {
    return address >= begin && address + size <= end;
  }
};

// The running thread, as the memory checks see it. An epoch ends at each barrier.
struct Running {
  int warp, lane;
  uint32_t block_epoch, warp_epoch;
  Range stack;
};
extern Running running;

void begin_launch(Range shared, const Range* buffers, int count);
void begin_block();
void check(const void* address, size_t size, Access access);

}  // namespace emulator
