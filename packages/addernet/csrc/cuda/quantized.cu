// The 8-bit forward pass. A thread packs each four channels of a pixel or tap into a word, and the
// words, laid out as NCHW, go through the float kernels' gather.
#include "adder.h"
#include "kernelyard/cuda.cuh"

namespace kernelyard::addernet {
namespace {

using Word = uint32_t;
constexpr int kThreadWords = 4;  // of one pixel, so that they share the divisions that find it

__global__ void pack_kernel(QuantizedForward job, int64_t input_threads, Word* __restrict__ source,
                            Word* __restrict__ weights, int* has_nan) {
  const Layer& layer = job.layer;
  const Layer packed = job.in_words<Word>();
  if (const int64_t number = thread_index() - input_threads; number >= 0) {
    if (number >= packed.weights()) return;
    const Pixel at(number, packed.channels, layer.taps());
    weights[number] = job.weight_word<Word>(at.image, at.row, at.column);
    return;
  }
  const int64_t plane = layer.input_plane(), line = thread_index() / plane;
  const int runs = ceil_div(packed.channels, kThreadWords);
  const int64_t pixel = thread_index() - line * plane, owner = line / runs;  // an image's group
  const int first_word = (line - owner * runs) * kThreadWords, first = first_word * sizeof(Word);
  const float* from = job.input + (owner * layer.channels + first) * plane + pixel;
  float values[kThreadWords * sizeof(Word)];
  bool any_nan = false;
#pragma unroll
  for (int i = 0; i < int(kThreadWords * sizeof(Word)); ++i, from += plane) {
    values[i] = first + i < layer.channels ? *from : 0.f;
    any_nan |= isnan(values[i]);
  }
  if (any_nan) has_nan[owner / layer.groups] = 1;
  const float per_step = 1 / *job.step, zero = *job.zero_point;
  source += (owner * packed.channels + first_word) * plane + pixel;
#pragma unroll
  for (int word = 0; word < kThreadWords; ++word, source += plane) {
    Word bytes = 0;
#pragma unroll
    for (int i = 0; i < int(sizeof(Word)); ++i) {
      const float steps = rintf(values[word * sizeof(Word) + i] * per_step);
      bytes |= Word(clamp(steps + zero, 0.f, 255.f)) << 8 * i;
    }
    if (first_word + word < packed.channels) *source = bytes;
  }
}

}  // namespace

void run(const Cuda& cuda, const QuantizedForward& job) {
  const Layer layer = job.in_words<Word>();
  const int64_t pixels = layer.batch * layer.groups * layer.input_plane();
  const int64_t threads = pixels * ceil_div(layer.channels, kThreadWords);
  const auto [source, weights, has_nan] =
      cuda.scratch<Word, Word, int>(pixels * layer.channels, layer.weights(), layer.batch);
  fill_zero(cuda, has_nan, layer.batch);
  launch(cuda, pack_kernel, thread_per(threads + layer.weights()), job, threads, source, weights,
         has_nan);
  run(cuda, PackedGather<Word>{{layer, source, weights, nullptr, job.offset, job.result},
                               job.step,
                               job.zero_point,
                               has_nan});
}

}  // namespace kernelyard::addernet
