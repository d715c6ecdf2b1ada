// Optical flow and blurring on the CPU. A task is a few rows of pixels.
#include "motion.h"

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"

namespace kernelyard::fastblend {
namespace {

constexpr int kTaskPixels = 1 << 14;

template <class Job>
KY_INLINE void run_row(const Job& job, int64_t item, int row) {
  for (int column = 0; column < job.planes.width; ++column) job(item, row, column);
}

// Pixels whose windows meet no edge of their row share their weights, and go a vector at a time.
KY_INLINE void run_row(const Blur& job, int64_t plane, int row) {
  const int width = job.planes.width, stride = job.down ? width : 1;
  const int margin = job.down ? 0 : lesser(job.radius, width);
  const int first = job.down ? -lesser(job.radius, row) : -job.radius;
  const int last = job.down ? lesser(job.radius, job.planes.height - 1 - row) : job.radius;
  const int64_t start = plane * job.planes.area() + row * width;
  float total = 0;
  for (int step = first; step <= last; ++step) total += job.weight(step);
  int column = 0;
  for (; column < margin; ++column) job(plane, row, column);
  for (; column + kLanes<float> <= width - margin; column += kLanes<float>) {
    Vec<float> sum{};
    for (int step = first; step <= last; ++step) {
      sum += job.weight(step) * load(job.source + start + column + step * stride);
    }
    store(job.result + start + column, sum / total);
  }
  for (; column < width; ++column) job(plane, row, column);
}

}  // namespace

template <Isa kIsa, class Job>
void run(const Cpu<kIsa>& cpu, const OverPlanes<Job>& over) {
  const Planes planes = over.job.planes;
  const int rows = ceil_div(kTaskPixels, planes.width);
  parallel_ranges(cpu.threads, planes.batch * planes.height, rows, [&](int64_t begin, int64_t end) {
    const Job job = over.job;  // so that the compiler knows that no store changes it
    for (int64_t line = begin; line < end; ++line) {
      run_row(job, line / planes.height, line % planes.height);
    }
  });
}

template void run(const Host&, const OverPlanes<Blur>&);
template void run(const Host&, const OverPlanes<Linearise>&);
template void run(const Host&, const OverPlanes<Solve>&);

}  // namespace kernelyard::fastblend
