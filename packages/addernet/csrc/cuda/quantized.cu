// The 8-bit forward pass. A thread packs four channels of one pixel or tap into a word, and the
// words, laid out as NCHW, go through the float kernels' gather.
#include "adder.h"
#include "kernelyard/cuda.cuh"

namespace kernelyard::addernet {
namespace {

using Word = uint32_t;

__global__ void pack_kernel(QuantizedForward job, int64_t inputs, Word* __restrict__ source,
                            Word* __restrict__ weights, int* has_nan) {
  const Layer& layer = job.layer;
  const Layer packed = job.in_words<Word>();
  if (const int64_t number = thread_index() - inputs; number >= 0) {
    if (number >= packed.weights()) return;
    const Pixel at(number, packed.channels, layer.taps());
    weights[number] = job.weight_word<Word>(at.image, at.row, at.column);
    return;
  }
  const int64_t plane = layer.input_plane(), line = thread_index() / plane;
  const int64_t owner = line / packed.channels;  // an image's group
  const int first = (line - owner * packed.channels) * sizeof(Word);
  const float* from = job.input + (owner * layer.channels + first - line) * plane + thread_index();
  const float per_step = 1 / *job.step, zero = *job.zero_point;
  Word bytes = 0;
#pragma unroll
  for (int i = 0; i < int(sizeof(Word)); ++i) {
    const float value = first + i < layer.channels ? from[i * plane] : 0.f;
    if (isnan(value)) has_nan[owner / layer.groups] = 1;
    bytes |= Word(clamp(rintf(value * per_step) + zero, 0.f, 255.f)) << 8 * i;
  }
  source[thread_index()] = bytes;
}

}  // namespace

void run(const Cuda& cuda, const QuantizedForward& job) {
  const Layer layer = job.in_words<Word>();
  const int64_t inputs = layer.batch * layer.groups * layer.channels * layer.input_plane();
  const auto [source, weights, has_nan] =
      cuda.scratch<Word, Word, int>(inputs, layer.weights(), layer.batch);
  fill_zero(cuda, has_nan, layer.batch);
  launch(cuda, pack_kernel, thread_per(inputs + layer.weights()), job, inputs, source, weights,
         has_nan);
  run(cuda, PackedGather<Word>{{layer, source, weights, nullptr, job.offset, job.result},
                               job.step,
                               job.zero_point,
                               has_nan});
}

}  // namespace kernelyard::addernet
