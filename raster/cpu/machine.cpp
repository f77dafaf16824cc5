#include "machine.h"

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <utility>

#include "buffer.h"

#if defined(TS_X86)
#include <immintrin.h>
#if defined(_MSC_VER)
#include <intrin.h>
#else
#include <cpuid.h>
#endif
#endif

namespace tilesplat {
namespace {

// Long enough to bridge the Python between two kernels, short enough to leave idle cores idle.
constexpr std::chrono::microseconds kSpinTime{300};

// Decaying Adam moments become denormal, which costs x86 a hundred cycles an operation.
class FlushDenormals {
#if defined(TS_X86)
 public:
  FlushDenormals() { _mm_setcsr(saved_ | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  const unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas;
#if defined(TS_X86) && defined(_MSC_VER)
  int basic[4], extended[4];
  __cpuid(basic, 1);
  __cpuidex(extended, 7, 0);
  const auto has = [](unsigned long long bits, unsigned all) { return (bits & all) == all; };
  const unsigned long long saved_registers = has(basic[2], 1u << 27) ? _xgetbv(0) : 0;
  const bool avx2 =
      has(saved_registers, 0x6) && has(basic[2], 1u << 12 | 1u << 29) && has(extended[1], 0x128);
  const bool avx512 = avx2 && has(saved_registers, 0xe6) && has(extended[1], 0xc0030000u);
#elif defined(TS_X86)
  unsigned eax, ebx, ecx, edx;  // not every compiler can ask for F16C by name
  const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl");
#endif
#if defined(TS_X86)
  if (avx512) isas.push_back(Isa::avx512);
  if (avx2) isas.push_back(Isa::avx2);
#elif defined(TS_ARM)
  isas.push_back(Isa::neon);
#endif
  isas.push_back(Isa::plain);
  return isas;
}

Machine::Machine(Isa isa, int threads) : isa(isa), threads(threads) {
  const std::vector<Isa> isas = supported_isas();
  if (std::find(isas.begin(), isas.end(), isa) == isas.end()) {
    throw std::invalid_argument("this processor lacks that instruction set");
  }
  try {
    for (int i = 1; i < threads; ++i) workers_.emplace_back([this] { serve(); });
  } catch (...) {
    stop();
    throw;
  }
}

Machine::~Machine() { stop(); }

void Machine::stop() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
    ++round_;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void Machine::run(int count, const std::function<void(int)>& task) {
  std::lock_guard one_caller(run_mutex_);
  task_ = &task;
  count_ = count;
  next_ = 0;
  if (count > 1) {
    open_ = true;
    {
      std::lock_guard lock(mutex_);
      ++round_;
    }
    wake_.notify_all();
  }
  take_tasks();
  // Only workers that joined in are waited for: one that the system has paused holds up nothing.
  open_ = false;
  while (busy_ > 0) std::this_thread::yield();
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void Machine::take_tasks() {
  [[maybe_unused]] const FlushDenormals flush;
  try {
    for (int i = next_++; i < count_; i = next_++) (*task_)(i);
  } catch (...) {
    std::lock_guard lock(mutex_);
    error_ = std::current_exception();
    next_ = count_;
  }
}

void Machine::serve() {
  for (unsigned seen = 0;;) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    while (round_ == seen && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    if (round_ == seen) {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [&] { return round_ != seen; });
    }
    seen = round_;
    if (stopping_) return;
    ++busy_;
    if (open_) take_tasks();
    --busy_;
  }
}

float* scratch(size_t floats) {
  thread_local Buffer<float> memory;
  return memory.reserve(floats);
}

}  // namespace tilesplat
