// Spherical harmonics on their own. A task is a run of directions.
#include "coefficients.h"
#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"

namespace kernelyard::splats {
namespace {

// Calls body(row, sight, coefficients) for each direction.
template <class Body>
void for_sights(int threads, const Harmonics& job, Body body) {
  parallel_ranges(threads, job.count, 2048, [&](int64_t begin, int64_t end) {
    CoefficientRow coefficients(floats_for(job.degree));
    for (int64_t row = begin; row < end; ++row) {
      coefficients.fetch(job.coefficients, row);
      body(row, LineOfSight(job.degree, Float3::at(job.directions + 3 * row)), coefficients);
    }
  });
}

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Harmonics& job) {
  for_sights(cpu.threads, job,
             [&](int64_t row, const LineOfSight& sight, CoefficientRow& coefficients) {
               sight.color(coefficients.values).put(job.colors + 3 * row);
             });
}

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const HarmonicsBackward& job) {
  const Harmonics& in = job.forward;
  for_sights(cpu.threads, in,
             [&](int64_t row, const LineOfSight& sight, CoefficientRow& coefficients) {
               sight.backward(coefficients.values, Float3::at(in.colors + 3 * row))
                   .put(job.grad_directions + 3 * row);
               clear_rows(job.grad_coefficients, row, 1);
               coefficients.add_to(job.grad_coefficients, row);
             });
}

template void run(const Host&, const Harmonics&);
template void run(const Host&, const HarmonicsBackward&);

}  // namespace kernelyard::splats
