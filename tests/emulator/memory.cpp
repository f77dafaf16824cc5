// Checks every access that a kernel makes. Kernels are compiled with the thread sanitizer's
// instrumentation, and this file takes the place of its library.
//
// Global memory must lie within a tensor that the launch was given. Shared memory must have been
// written, and two threads may touch a half word, unless both only read or both are atomic, only
// with a barrier between them. That holds whatever order they happened to run in.
#include <cstring>
#include <vector>

#include "runtime.h"

namespace emulator {
namespace {

constexpr short kSeveral = -1;
constexpr size_t kWord = 4, kHalfWord = 2;

// Who last made one kind of access to a word.
struct Seen {
  uint32_t block_epoch = 0, warp_epoch = 0;
  short warp = 0, lane = 0;

  bool races() const {
    if (block_epoch != running.block_epoch) return false;
    return warp != running.warp || (warp_epoch == running.warp_epoch && lane != running.lane);
  }

  void add() {
    if (block_epoch == running.block_epoch && warp != running.warp) {
      warp = kSeveral;
    } else {
      const short lanes = races() ? kSeveral : short(running.lane);
      *this = {running.block_epoch, running.warp_epoch, short(running.warp), lanes};
    }
  }
};

struct Accesses {
  Seen read, write, atomic;
};

// Until its halves are touched apart, the first stands for both, which is quicker.
struct Word {
  Accesses halves[2];
  bool split = false;
};

Range shared, last_buffer;
std::vector<Range> buffers;
std::vector<Word> words;
uint32_t epoch_before_block;

void check_accesses(Accesses& word, size_t offset, Access access) {
  if (access != Access::write && word.write.block_epoch <= epoch_before_block) {
    fail("read of unwritten shared memory, at byte %zu", offset);
  }
  if (word.write.races() || (access != Access::read && word.read.races()) ||
      (access != Access::atomic && word.atomic.races())) {
    fail("race on shared memory, at byte %zu: a barrier is missing", offset);
  }
  (access == Access::read ? word.read : access == Access::write ? word.write : word.atomic).add();
}

void check_shared(size_t offset, size_t size, Access access) {
  Word& word = words[offset / kWord];
  if (size < kWord && !word.split) word.halves[1] = word.halves[0], word.split = true;
  check_accesses(word.halves[offset % kWord / kHalfWord], offset, access);
  if (size >= kWord && word.split) check_accesses(word.halves[1], offset, access);
}

}  // namespace

void begin_launch(Range shared_memory, const Range* given, int count) {
  shared = shared_memory;
  buffers.assign(given, given + count);
  last_buffer = {};
  words.assign((shared.end - shared.begin) / kWord + 1, {});
  running.block_epoch = 0;
}

void begin_block() {
  epoch_before_block = running.block_epoch;
  if (shared.begin)
    std::memset(reinterpret_cast<void*>(shared.begin), 0xff, shared.end - shared.begin);
}

void check(const void* pointer, size_t size, Access access) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (running.stack.holds(address, size) || last_buffer.holds(address, size)) return;
  if (shared.holds(address, size)) {
    for (size_t i = 0; i < size; i += kWord) check_shared(address - shared.begin + i, size, access);
    return;
  }
  for (const Range& buffer : buffers) {
    if (!buffer.holds(address, size)) continue;
    last_buffer = buffer;
    return;
  }
  fail("out-of-bounds %s of %zu bytes", access == Access::read ? "read" : "write", size);
}

struct SourceLocation {
  const char* file;
  uint32_t line;
};

#define SIZED_HOOKS(size)                                                       \
  void __tsan_read##size(void* address) { check(address, size, Access::read); } \
  void __tsan_write##size(void* address) { check(address, size, Access::write); }

extern "C" {
SIZED_HOOKS(1)
SIZED_HOOKS(2)
SIZED_HOOKS(4)
SIZED_HOOKS(8)
SIZED_HOOKS(16)
void __tsan_read_range(void* address, size_t size) { check(address, size, Access::read); }
void __tsan_write_range(void* address, size_t size) { check(address, size, Access::write); }
void __tsan_init() {}

void __ubsan_handle_out_of_bounds(const SourceLocation* at) {
  fail("%s:%u: out-of-bounds index", at->file, at->line);
}
void __ubsan_handle_type_mismatch_v1(const SourceLocation* at) {
  fail("%s:%u: misaligned access", at->file, at->line);
}
void __ubsan_handle_shift_out_of_bounds(const SourceLocation* at) {
  fail("%s:%u: shift out of range", at->file, at->line);
}
}

}  // namespace emulator
