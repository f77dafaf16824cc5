// Queues a recorded list of commands on a GPU, with this call's addresses and floats patched in.
//
// The driver's functions arrive as addresses, so nothing here needs a CUDA toolkit, and the tests'
// emulator can put its own in their place.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <vector>

namespace tilesplat {

using Address = uint64_t;  // a pointer on the card, or one of the driver's handles

struct Driver {
  Address context;
  int (*push_context)(Address context);
  int (*pop_context)(Address* context);
  int (*launch_kernel)(Address function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                       unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                       Address stream, void** parameters, void** extra);
  int (*set_words)(Address memory, unsigned value, size_t count, Address stream);
  int (*copy_to_host)(Address host, Address memory, size_t size, Address stream);
  int (*record_event)(Address event, Address stream);
};

// Where a command's struct takes one of the call's arguments.
struct Patch {
  size_t place;   // in the struct, in bytes
  size_t index;   // of the argument
  size_t amount;  // bytes to add to an address, or the number of floats
};

enum class Operation { launch, clear, read_back };

struct Command {
  Operation operation;
  Address function;  // of a launch
  size_t size;       // blocks to launch, words to clear, or bytes to read back
  unsigned threads;
  std::vector<char> job;  // a kernel's struct, or the address that is cleared or read
  std::vector<Patch> addresses, floats;
};

// Page-locked memory that takes the read-backs one after another, and the event that follows them.
struct Mailbox {
  Address memory, event;
};

class Replay {
 public:
  using Addresses = std::vector<Address>;
  using Floats = std::vector<std::vector<float>>;

  explicit Replay(const Driver& driver) : driver_(driver) {}

  void add(Command command) {
    const size_t size = command.job.size();
    require(size >= sizeof(Address) && size <= kMaxJobBytes);
    for (const Patch& patch : command.addresses) require(patch.place + sizeof(Address) <= size);
    for (const Patch& patch : command.floats) {
      require(patch.place + patch.amount * sizeof(float) <= size);
    }
    if (command.operation == Operation::read_back) read_back_bytes_ += command.size;
    commands_.push_back(std::move(command));
  }

  // Returns the driver's first error, or zero. Threads may run one Replay at the same time.
  int run(Address stream, const Addresses& addresses, const Floats& floats, Mailbox mailbox) const {
    for (const Command& command : commands_) {
      for (const Patch& patch : command.addresses) require(patch.index < addresses.size());
      for (const Patch& patch : command.floats) {
        require(patch.index < floats.size() && floats[patch.index].size() == patch.amount);
      }
    }
    int status = driver_.push_context(driver_.context);
    if (status) return status;
    size_t bytes_read = 0;
    for (const Command& command : commands_) {
      alignas(16) char job[kMaxJobBytes];
      fill(job, command, addresses, floats);
      status = queue(command, job, stream, mailbox, bytes_read);
      if (status) break;
    }
    Address popped;
    driver_.pop_context(&popped);
    return status;
  }

 private:
  static constexpr size_t kMaxJobBytes = 4096;  // CUDA's limit on a kernel's parameters

  static void require(bool condition) {
    if (!condition) throw std::invalid_argument("the arguments do not fit the recording");
  }

  static void fill(char* job, const Command& command, const Addresses& addresses,
                   const Floats& floats) {
    std::memcpy(job, command.job.data(), command.job.size());
    for (const Patch& patch : command.addresses) {
      const Address address = addresses[patch.index] + patch.amount;
      std::memcpy(job + patch.place, &address, sizeof address);
    }
    for (const Patch& patch : command.floats) {
      std::memcpy(job + patch.place, floats[patch.index].data(), patch.amount * sizeof(float));
    }
  }

  int queue(const Command& command, void* job, Address stream, Mailbox mailbox,
            size_t& bytes_read) const {
    if (command.operation == Operation::launch) {
      return driver_.launch_kernel(command.function, unsigned(command.size), 1, 1, command.threads,
                                   1, 1, 0, stream, &job, nullptr);
    }
    Address memory;
    std::memcpy(&memory, job, sizeof memory);
    if (command.operation == Operation::clear) {
      return driver_.set_words(memory, 0, command.size, stream);
    }
    const int status =
        driver_.copy_to_host(mailbox.memory + bytes_read, memory, command.size, stream);
    bytes_read += command.size;
    if (status || bytes_read < read_back_bytes_) return status;
    return driver_.record_event(mailbox.event, stream);
  }

  Driver driver_;
  std::vector<Command> commands_;
  size_t read_back_bytes_ = 0;
};

}  // namespace tilesplat
