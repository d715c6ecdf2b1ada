// Optical flow and blurring on the GPU. A block owns a tile of 32 x 8 pixels of one item, and a
// thread owns one pixel. Nothing is in shared memory: neighbours' windows overlap, so L1 serves
// them.
#include "kernelyard/cuda.cuh"
#include "motion.h"

namespace kernelyard::fastblend {
namespace {

constexpr int kThreads = 256;
constexpr int kTileRows = kThreads / kWarp;

template <class Job>
__global__ void __launch_bounds__(kThreads)
    plane_kernel(const __grid_constant__ Job job, unsigned tiles_across, unsigned tiles_down) {
  const int row = blockIdx.x / tiles_across % tiles_down * kTileRows + threadIdx.x / kWarp;
  const int column = blockIdx.x % tiles_across * kWarp + threadIdx.x % kWarp;
  if (row < job.planes.height && column < job.planes.width) {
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
