// Segment reductions. A team of threads owns one channel of one segment, and its members take turns
// along the rows. Short segments get teams of one. A team's shares are joined in a fixed order.
#include "../segments.h"
#include "kernelyard/cuda.cuh"

namespace kernelyard::pointops {
namespace {

constexpr int kThreads = 256;
constexpr int kRowsPerThread = 16;  // of an average segment, above which teams grow

// A block's threads lie side by side along the results, so that their loads are too.
struct Teams {
  int size;

  explicit Teams(const Segments& job) : size(1) {
    while (size < kThreads && int64_t(job.count) * size * kRowsPerThread < job.rows) size *= 2;
  }

  __host__ __device__ int per_block() const { return kThreads / size; }
  __device__ int member() const { return threadIdx.x / per_block(); }
  __device__ int64_t result() const {
    return int64_t(blockIdx.x) * per_block() + threadIdx.x % per_block();
  }

  // With no channels, the bounds are still checked.
  Grid grid(const Segments& job) const {
    return {ceil_div(int64_t(job.count) * greater(job.channels, 1), per_block()), kThreads};
  }
};

// One result's rows and channel. A thread past the last result has no rows.
struct Column {
  Segments::Range range{0, 0};
  int channel = 0;
  bool exists = false;

  __device__ Column(const Segments& job, int64_t result) {
    const int64_t segment = result / greater(job.channels, 1);
    if (segment >= job.count) return;
    const Segments::Range rows = job.range(segment);
    if (job.channels) range = rows, channel = result - segment * job.channels, exists = true;
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads) reduce_kernel(ReduceSegments<T> job, Teams teams) {
  __shared__ T values[kThreads];
  __shared__ int rows[kThreads];
  const Column column(job, teams.result());
  T total = 0;
  int winner = -1;
  for (int64_t row = int64_t(column.range.begin) + teams.member(); row < column.range.end;
       row += teams.size) {
    const T value = job.features[row * job.channels + column.channel];
    if (!job.picks()) {
      total += value;
    } else if (winner < 0 || job.beats(value, total)) {
      total = value, winner = row;
    }
  }
  for (int half = teams.size / 2; half > 0; half /= 2) {
    values[threadIdx.x] = total, rows[threadIdx.x] = winner;
    __syncthreads();
    if (teams.member() < half) {
      const T value = values[threadIdx.x + half * teams.per_block()];
      const int row = rows[threadIdx.x + half * teams.per_block()];
      if (!job.picks()) {
        total += value;
      } else if (row >= 0 && (winner < 0 || (winner < row ? job.beats(value, total)
                                                          : !job.beats(total, value)))) {
        total = value, winner = row;
      }
    }
    __syncthreads();
  }
  if (!column.exists || teams.member() > 0) return;
  job.out[teams.result()] = total / job.divisor(column.range);
  if (job.picks()) job.winners[teams.result()] = winner;
}

template <class T>
__global__ void __launch_bounds__(kThreads) spread_kernel(SpreadSegments<T> job, Teams teams) {
  const Column column(job, teams.result());
  if (!column.exists) return;
  const T grad = job.grad_out[teams.result()] / job.divisor(column.range);
  const int winner = job.picks() ? job.winners[teams.result()] : -1;
  for (int64_t row = int64_t(column.range.begin) + teams.member(); row < column.range.end;
       row += teams.size) {
    if (!job.picks() || row == winner)
      job.grad_features[row * job.channels + column.channel] = grad;
  }
}

}  // namespace

template <class T>
void run(const Cuda& cuda, const ReduceSegments<T>& job) {
  const Teams teams(job);
  launch(cuda, reduce_kernel<T>, teams.grid(job), job, teams);
}

template <class T>
void run(const Cuda& cuda, const SpreadSegments<T>& job) {
  const Teams teams(job);
  fill_zero(cuda, job.grad_features, int64_t(job.rows) * job.channels);
  launch(cuda, spread_kernel<T>, teams.grid(job), job, teams);
}

template void run(const Cuda&, const ReduceSegments<float>&);
template void run(const Cuda&, const ReduceSegments<double>&);
template void run(const Cuda&, const SpreadSegments<float>&);
template void run(const Cuda&, const SpreadSegments<double>&);

}  // namespace kernelyard::pointops
