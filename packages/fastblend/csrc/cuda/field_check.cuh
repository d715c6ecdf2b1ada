// Checks the fields' indices ahead of the work that uses them. A kernel's first blocks only read
// the fields and tell the host what they found, so the host goes on while the other blocks still
// run.
#pragma once

#include "kernelyard/reply.cuh"
#include "patches.h"

namespace kernelyard::fastblend {

struct FieldCheck {
  unsigned blocks;  // at the start of the grid; 0 if the host is not waiting
  Mailbox host;

  // A block's and a thread's number among those that come after the checking blocks.
  __device__ __forceinline__ unsigned worker_block() const { return blockIdx.x - blocks; }
  __device__ __forceinline__ int64_t worker_index() const {
    return int64_t(worker_block()) * blockDim.x + threadIdx.x;
  }

  // Every thread of the checking blocks calls this.
  template <class... Fields>
  __device__ __forceinline__ void run(const Frames& frames, const Fields&... fields) const {
    const int bits =
        ((__syncthreads_or(finds_bad(frames, fields)) ? 1 << fields.argument : 0) | ...);
    if (threadIdx.x == 0) host.post_union(bits, blocks);
  }

 private:
  // Over this thread's share of the field, two entries at a time.
  __device__ __forceinline__ bool finds_bad(const Frames& frames, const Field& field) const {
    constexpr int kInFlight = 4;  // more would cost the whole kernel registers
    if (!field.points) return false;
    const int64_t count = frames.pixels(), step = 2 * int64_t(blocks) * blockDim.x;
    bool bad = !frames.in_image(field.points[count - 1]);  // an odd last entry has no partner
#pragma unroll 1
    for (int64_t first = 2 * thread_index(); first < count; first += kInFlight * step) {
      Pack<Point, 2> entries[kInFlight] = {};
#pragma unroll
      for (int n = 0; n < kInFlight; ++n) {
        const int64_t at = first + n * step;
        if (at + 1 < count) entries[n] = load_pack<2>(field.points + at);
      }
#pragma unroll
      for (const auto& two : entries)
        bad |= !frames.in_image(two.at[0]) | !frames.in_image(two.at[1]);
    }
    return bad;
  }
};

// Launches kernel(job, check, arguments...) on `grid`. If the job asks which fields are bad, this
// adds the blocks that check them, and waits for those blocks alone.
template <class Kernel, class Job, class... Arguments>
void launch_and_check(const Cuda& cuda, Kernel kernel, Grid grid, const Job& job,
                      const Arguments&... arguments) {
  constexpr int kThreadsPerMultiprocessor = 512;  // enough loads in flight to keep memory busy
  constexpr int kLeastEntriesPerThread = 8;
  if (!job.bad_fields || !job.frames.pixels()) {
    return launch(cuda, kernel, grid, job, FieldCheck{}, arguments...);
  }
  const int64_t threads = lesser<int64_t>(kThreadsPerMultiprocessor * multiprocessors(cuda),
                                          ceil_div(job.frames.pixels(), kLeastEntriesPerThread));
  Reply reply(cuda);
  const FieldCheck check{unsigned(ceil_div(threads, grid.threads)), reply.mailbox()};
  grid.blocks += check.blocks;
  launch(cuda, kernel, grid, job, check, arguments...);
  *job.bad_fields = reply.wait<int>();
}

}  // namespace kernelyard::fastblend
