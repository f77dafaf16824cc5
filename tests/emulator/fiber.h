// A stack and a place to resume. On x86-64 the switch is written out, because swapcontext makes a
// system call and is ten times slower.
#pragma once

#include <cstdint>
#include <memory>

#if !defined(__x86_64__)
#include <ucontext.h>
#endif

namespace emulator {

#if defined(__x86_64__)
extern "C" void switch_stacks(void** save, void* resume);
// It jumps where a function would return: the processor's guess at a return would always be wrong.
asm(R"(
  .text
  .hidden switch_stacks
switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
)");
#endif

class Fiber {
 public:
  uintptr_t stack_begin() const { return reinterpret_cast<uintptr_t>(stack_.get()); }
  uintptr_t stack_end() const { return stack_begin() + kStackBytes; }

  // `main` must not return.
  void start(void (*main)()) {
    if (!stack_) stack_.reset(new char[kStackBytes]);
#if defined(__x86_64__)
    void** top = reinterpret_cast<void**>(stack_end() & ~uintptr_t(15));
    top[-2] = reinterpret_cast<void*>(main);  // leaves the stack aligned as after a call
    resume_ = top - 8;
#else
    getcontext(&context_);
    context_.uc_stack = {stack_.get(), 0, kStackBytes};
    makecontext(&context_, main, 0);
#endif
  }

  void switch_to(Fiber& other) {
#if defined(__x86_64__)
    switch_stacks(&resume_, other.resume_);
#else
    swapcontext(&context_, &other.context_);
#endif
  }

 private:
  static constexpr size_t kStackBytes = 65 * 1024 + 64;  // an odd size spreads them over the cache
  std::unique_ptr<char[]> stack_;
#if defined(__x86_64__)
  void* resume_;
#else
  ucontext_t context_;
#endif
};

}  // namespace emulator
