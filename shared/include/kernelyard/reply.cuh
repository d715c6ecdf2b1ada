// How the host hears from a kernel. The kernel writes to pinned host memory, which the host polls.
// That is quicker than a copy and a synchronisation, and it need not wait for the kernel's end.
#pragma once

#include <cstring>
#include <mutex>

#include "kernelyard/cuda.cuh"

namespace kernelyard {

// In pinned host memory.
struct alignas(128) Message {
  static constexpr int kWords = 31;
  unsigned words[kWords];
  unsigned posted;
};

// In device memory, for blocks that answer together. Both fields are 0 between kernels.
struct Quorum {
  unsigned arrived;
  int bits;
};

// A kernel's end of a Reply. One thread posts to it, once.
struct Mailbox {
  volatile Message* message;  // null if the host is not waiting
  Quorum* quorum;

  template <class T>
  __device__ void post(const T& value) const {
    static_assert(sizeof(T) % sizeof(unsigned) == 0 && sizeof(T) <= sizeof(Message::words));
    unsigned words[sizeof(T) / sizeof(unsigned)];
    memcpy(words, &value, sizeof value);
    for (size_t i = 0; i < sizeof(T) / sizeof(unsigned); ++i) message->words[i] = words[i];
    __threadfence_system();
    message->posted = 1;
  }

  // One thread of each of `blocks` blocks calls this. It is true for the last of them, which can
  // then read what the others wrote before their calls.
  __device__ bool arrives_last(unsigned blocks) const {
    __threadfence();
    if (atomicInc(&quorum->arrived, blocks - 1) != blocks - 1) return false;
    __threadfence();
    return true;
  }

  // One thread of each of `blocks` blocks calls this, and the union of their bits is posted.
  __device__ void post_union(int bits, unsigned blocks) const {
    if (bits) atomicOr(&quorum->bits, bits);
    if (arrives_last(blocks)) post(atomicExch(&quorum->bits, 0));
  }
};

// The host's end. Launch a kernel that posts to mailbox(), and then call wait().
class Reply {
 public:
  explicit Reply(const Cuda& cuda);
  ~Reply();

  Mailbox mailbox() const { return mailbox_; }

  template <class T>
  T wait() {
    T value;
    std::memcpy(&value, wait_for_words(), sizeof value);
    return value;
  }

 private:
  const unsigned* wait_for_words();

  const Cuda& cuda_;
  std::unique_lock<std::mutex> lease_;  // of the mailbox
  Mailbox mailbox_;
};

template <class T>
__global__ void post_kernel(const T* source, Mailbox mailbox) {
  mailbox.post(*source);
}

// The value at a device address, once the stream's earlier work is done.
template <class T>
T read_back(const Cuda& cuda, const T* source) {
  Reply reply(cuda);
  launch(cuda, post_kernel<T>, {1, 1}, source, reply.mailbox());
  return reply.wait<T>();
}

}  // namespace kernelyard
