// Linked into every plugin: the mailboxes of reply.cuh.
#include <atomic>
#include <chrono>
#include <thread>

#include "kernelyard/reply.cuh"

namespace kernelyard {
namespace {

// How often a waiting host asks the driver whether the stream has failed.
constexpr std::chrono::microseconds kAskEvery{100};

__device__ Quorum quorums[kOwnFlags];
std::mutex leases[kOwnFlags];

// All GPUs share them. They are allocated at the first need, and last as long as the process.
Message* messages() {
  static Message* const all = [] {
    // In the default mode, allocating would spoil a graph that another thread is capturing.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    check(cudaThreadExchangeStreamCaptureMode(&mode));
    Message* memory = nullptr;
    const cudaError_t status = cudaHostAlloc(&memory, kOwnFlags * sizeof(Message),
                                             cudaHostAllocPortable | cudaHostAllocMapped);
    check(cudaThreadExchangeStreamCaptureMode(&mode));
    check(status);
    return memory;
  }();
  return all;
}

// Throws if the stream's work has failed.
bool is_idle(const Cuda& cuda) {
  const cudaError_t status = cudaStreamQuery(stream_of(cuda));
  if (status != cudaErrorNotReady) {
    check(status);
    return true;
  }
  cudaGetLastError();  // or the next launch would report it
  return false;
}

}  // namespace

Reply::Reply(const Cuda& cuda) : cuda_(cuda), lease_(leases[slot_of_this_thread()]) {
  const unsigned slot = slot_of_this_thread();
  mailbox_ = {messages() + slot, address_on_device<Quorum>(cuda, quorums) + slot};
  mailbox_.message->posted = 0;
}

Reply::~Reply() {
  // After an exception, a kernel may still post. The mailbox's next user must not get that.
  if (!mailbox_.message->posted && cudaStreamSynchronize(stream_of(cuda_))) cudaGetLastError();
}

const unsigned* Reply::wait_for_words() {
  using Clock = std::chrono::steady_clock;
  for (auto asked = Clock::now(); !mailbox_.message->posted;) {
    if (Clock::now() - asked < kAskEvery) continue;
    if (is_idle(cuda_) && !mailbox_.message->posted) {
      throw std::logic_error("a kernel ended without the reply that it owed");
    }
    std::this_thread::yield();
    asked = Clock::now();
  }
  std::atomic_thread_fence(std::memory_order_acquire);
  return const_cast<const unsigned*>(mailbox_.message->words);
}

}  // namespace kernelyard
