#pragma once

#include <cstddef>
#include <memory>
#include <new>

namespace tilesplat {

// Uninitialised memory, aligned to a cache line, that is kept from frame to frame.
template <class T>
class Buffer {
 public:
  // Makes room for `count` items. Growing loses the contents.
  T* reserve(size_t count) {
    if (count > capacity_ || !items_) {
      items_.reset();
      const size_t capacity = count + count / 4 + 1;
      items_.reset(static_cast<T*>(::operator new(capacity * sizeof(T), kAlignment)));
      capacity_ = capacity;
    }
    return items_.get();
  }

  T* data() const { return items_.get(); }

 private:
  static constexpr std::align_val_t kAlignment{64};

  struct Free {
    void operator()(T* items) const { ::operator delete(items, kAlignment); }
  };

  std::unique_ptr<T, Free> items_;
  size_t capacity_ = 0;
};

}  // namespace tilesplat
