// Optical flow and blurring on the GPU. A block owns a tile of 32 x 16 pixels of one item, and a
// thread owns four in a column, which share the work of finding it. Nothing is in shared memory:
// neighbours' windows overlap, so L1 serves them.
#include "kernelyard/cuda.cuh"
#include "motion.h"

namespace kernelyard::fastblend {
namespace {

constexpr int kThreads = 128;
constexpr int kThreadRows = 4;
constexpr int kTileRows = kThreads / kWarp * kThreadRows;

template <class Job>
__global__ void __launch_bounds__(kThreads)
    plane_kernel(const __grid_constant__ Job job, unsigned tiles_across, unsigned tiles_down) {
  const int top =
      blockIdx.x / tiles_across % tiles_down * kTileRows + threadIdx.x / kWarp * kThreadRows;
  const int column = blockIdx.x % tiles_across * kWarp + threadIdx.x % kWarp;
  if (column >= job.planes.width) return;
#pragma unroll 1
  for (int row = top; row < lesser(top + kThreadRows, job.planes.height); ++row) {
    job(blockIdx.x / tiles_across / tiles_down, row, column);
  }
}

}  // namespace

template <class Job>
void run(const Cuda& cuda, const OverPlanes<Job>& over) {
  const Planes& planes = over.job.planes;
  const unsigned across = ceil_div(planes.width, kWarp), down = ceil_div(planes.height, kTileRows);
  launch(cuda, plane_kernel<Job>, Grid{planes.batch * across * down, kThreads}, over.job, across,
         down);
}

template void run(const Cuda&, const OverPlanes<Blur>&);
template void run(const Cuda&, const OverPlanes<Linearise>&);
template void run(const Cuda&, const OverPlanes<Solve>&);

}  // namespace kernelyard::fastblend
