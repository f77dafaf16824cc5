// The processor as the kernels see it: an instruction set and a pool of threads.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "isa.h"

namespace tilesplat {

// What this processor can run, fastest first.
std::vector<Isa> supported_isas();

class Machine {
 public:
  Machine(Isa isa, int threads);
  ~Machine();

  // Runs task(0) ... task(count - 1), each on whichever thread is free, lowest first. Tasks write
  // to separate memory and never depend on their thread, so neither do results.
  void run(int count, const std::function<void(int)>& task);

  const Isa isa;
  const int threads;

 private:
  void serve();
  void take_tasks();
  void stop();

  std::vector<std::thread> workers_;
  std::mutex run_mutex_, mutex_;
  std::condition_variable wake_;
  std::atomic<unsigned> round_{0};
  std::atomic<int> next_{0}, busy_{0};
  std::atomic<bool> open_{false}, stopping_{false};
  const std::function<void(int)>* task_ = nullptr;
  int count_ = 0;
  std::exception_ptr error_;
};

// Working memory of the calling thread, aligned to a cache line and valid until its next call.
float* scratch(size_t floats);

}  // namespace tilesplat
