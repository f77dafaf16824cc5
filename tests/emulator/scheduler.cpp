// Runs a kernel with a fiber for each thread, one block at a time, and is stricter than hardware.
// Blocks, warps and lanes run in shuffled order, each as far as it can go. Every lane that a mask
// names must reach the same collective, and every thread of a block the same barrier.
#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

#include "fiber.h"
#include "runtime.h"

namespace emulator {

Running running;

namespace {

constexpr int kWarp = 32, kMaxThreads = 1024;

enum class State { runnable, at_collective, at_barrier, exited };

struct Thread {
  Fiber fiber;
  State state;
  Collective kind;
  unsigned mask;
  int source, line;
  uint64_t value, result;
};

struct Launch {
  void (*entry)(const void*);
  const void* job;
  unsigned blocks, threads;
  Range shared;
  const Range* buffers;
  int buffer_count;
  unsigned seed;
  unsigned rough_ulps;
};

Launch launch;
Thread threads[kMaxThreads];
uint32_t warp_epochs[kMaxThreads / kWarp];
Fiber scheduler;
unsigned block;
Thread* current;
char error[512];
std::minstd_rand random_order;

struct Failure {};

void thread_main() {
  launch.entry(launch.job);
  current->state = State::exited;
  current->fiber.switch_to(scheduler);
}

void resume(int index) {
  current = &threads[index];
  running.warp = index / kWarp;
  running.lane = index % kWarp;
  running.warp_epoch = warp_epochs[running.warp];
  running.stack = {current->fiber.stack_begin(), current->fiber.stack_end()};
  scheduler.switch_to(current->fiber);
  current = nullptr;
  if (*error) throw Failure();
}

uint64_t wait(State state, uint64_t value, int line) {
  Thread& self = *current;
  self.state = state;
  self.value = value;
  self.line = line;
  self.fiber.switch_to(scheduler);
  return self.result;
}

// Completes the collective that `leader` waits at, if all its lanes have arrived.
bool complete(Thread* lanes, int leader) {
  const Thread& first = lanes[leader];
  unsigned ballot = 0;
  for (int lane = 0; lane < kWarp; ++lane) {
    if (!(first.mask >> lane & 1)) continue;
    const Thread& other = lanes[lane];
    if (other.state == State::exited)
      fail("line %d: the mask names lane %d, which has exited", first.line, lane);
    if (other.state != State::at_collective || other.mask != first.mask ||
        other.kind != first.kind || other.line != first.line) {
      return false;
    }
    ballot |= unsigned(other.value != 0) << lane;
  }
  for (int lane = 0; lane < kWarp; ++lane) {
    if (!(first.mask >> lane & 1)) continue;
    lanes[lane].result =
        first.kind == Collective::shuffle ? lanes[lanes[lane].source].value : ballot;
    lanes[lane].state = State::runnable;
  }
  // Only __syncwarp orders memory: CUDA promises no such thing of shuffles and votes.
  if (first.kind == Collective::sync && first.mask == ~0u) ++warp_epochs[(lanes - threads) / kWarp];
  return true;
}

void run_warp(int warp) {
  Thread* lanes = threads + warp * kWarp;
  for (bool moved = true; moved;) {
    const unsigned noise = random_order(), start = noise >> 8, stride = noise | 1;
    for (unsigned i = 0; i < kWarp; ++i) {
      const int lane = (start + i * stride) % kWarp;
      if (lanes[lane].state == State::runnable) resume(warp * kWarp + lane);
    }
    moved = false;
    for (int lane = 0; lane < kWarp; ++lane) {
      if (lanes[lane].state == State::at_collective) moved |= complete(lanes, lane);
    }
  }
  for (int lane = 0; lane < kWarp; ++lane) {
    if (lanes[lane].state != State::at_collective) continue;
    fail("line %d: not every lane in the mask %08x arrives", lanes[lane].line, lanes[lane].mask);
  }
}

// Returns false once the block has ended.
bool pass_barrier() {
  bool any = false;
  for (unsigned i = 0; i < launch.threads; ++i) {
    const bool waits = threads[i].state == State::at_barrier;
    if (threads[i].state != threads[0].state || (waits && threads[i].line != threads[0].line)) {
      fail("line %d: divergent barrier, between threads 0 and %u", threads[waits ? i : 0].line, i);
    }
    any |= threads[i].value != 0;
  }
  if (threads[0].state == State::exited) return false;
  for (unsigned i = 0; i < launch.threads; ++i) {
    threads[i].result = any;
    threads[i].state = State::runnable;
  }
  return true;
}

std::vector<unsigned> shuffled(unsigned count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random_order);
  return order;
}

void run_block() {
  for (unsigned i = 0; i < launch.threads; ++i) {
    threads[i].fiber.start(thread_main);
    threads[i].state = State::runnable;
  }
  begin_block();
  do {
    ++running.block_epoch;
    for (const unsigned warp : shuffled(launch.threads / kWarp)) run_warp(int(warp));
  } while (pass_barrier());
}

}  // namespace

Coordinates thread_index() { return {unsigned(current - threads)}; }
Coordinates block_index() { return {block}; }
Coordinates block_size() { return {launch.threads}; }
Coordinates grid_size() { return {launch.blocks}; }

uint64_t warp_collective(Collective kind, unsigned mask, uint64_t value, int source, int line) {
  if (!(mask >> running.lane & 1)) fail("line %d: the mask %08x leaves out the caller", line, mask);
  if (!(mask >> source & 1)) fail("line %d: the mask %08x leaves out the source lane", line, mask);
  current->kind = kind;
  current->mask = mask;
  current->source = source;
  return wait(State::at_collective, value, line);
}

bool block_barrier(bool flag, int line) { return wait(State::at_barrier, flag, line); }

float rough(float exact) {
  if (!launch.rough_ulps || !__builtin_isnormal(exact)) return exact;
  const uint32_t bits = __builtin_bit_cast(uint32_t, exact), ulps = launch.rough_ulps;
  return __builtin_bit_cast(float, bits + (bits * 2654435761u >> 8) % (2 * ulps + 1) - ulps);
}

void fail(const char* format, ...) {
  const int used =
      current ? std::snprintf(error, sizeof error, "block %u, thread %u: ", block, thread_index().x)
              : std::snprintf(error, sizeof error, "block %u: ", block);
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(error + used, sizeof error - used, format, arguments);
  va_end(arguments);
  if (current) current->fiber.switch_to(scheduler);  // which never comes back
  throw Failure();
}

// Returns the error, which is empty if there was none.
extern "C" const char* emulator_launch(const Launch* given) {
  launch = *given;
  *error = 0;
  random_order.seed(launch.seed);
  try {
    if (!launch.threads || launch.threads % kWarp || launch.threads > kMaxThreads) {
      fail("%u threads are not up to 32 whole warps", launch.threads);
    }
    begin_launch(launch.shared, launch.buffers, launch.buffer_count);
    for (const unsigned next : shuffled(launch.blocks)) {
      block = next;
      run_block();
    }
  } catch (const Failure&) {
  }
  return error;
}

}  // namespace emulator
