// The steps of PatchMatch. Each is a job that says what one pixel does. Both back ends run that
// code, and bring only their own way to compare two patches, so in 8 bits they find the same
// fields.
#pragma once

#include "moves.h"
#include "pyramid.h"
#include "vote.h"

namespace kernelyard::fastblend {

// Asks a back end to call job(item, at) for every pixel of every item, and for job.border() pixels
// around it. Job is Shrink, Start, Vote or Blend.
template <class Job>
struct EachPixel {
  Job job;
};

template <Isa kIsa, class Job>
void run(const Cpu<kIsa>& cpu, const EachPixel<Job>& each);
template <class Job>
void run(const Cuda& cuda, const EachPixel<Job>& each);

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const Improve<T>& job);
template <class T>
void run(const Cuda& cuda, const Improve<T>& job);

}  // namespace kernelyard::fastblend
