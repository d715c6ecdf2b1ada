// The steps of a convolution on a GPU, for callers that run several layers in one call. A
// Convolution with no table and one tap is a linear layer: each point reads its own row.
#pragma once

#include <vector>

#include "../convolution.h"
#include "kernelyard/cuda.cuh"

namespace kernelyard::pointops {

// Several tasks of one launch. Each owns a range of its blocks.
template <class Task, int kMost>
struct TaskList {
  Task tasks[kMost];
  int ends[kMost];
  int count = 0;

  int blocks() const { return count ? ends[count - 1] : 0; }

  void add(const Task& task, int64_t own_blocks) {
    if (count == kMost || blocks() + own_blocks > INT32_MAX) {
      throw std::invalid_argument("the input is too large for one launch");
    }
    tasks[count] = task, ends[count] = blocks() + own_blocks;
    ++count;
  }

  // This block's task, and its number among that task's blocks.
  __device__ const Task& find(int& block) const {
    int number = 0;
    while (int(blockIdx.x) >= ends[number]) ++number;
    block = blockIdx.x - (number ? ends[number - 1] : 0);
    return tasks[number];
  }
};

constexpr int kMaxLayers = 6;  // of one call

// A Convolve whose weights have been rounded to its precision, and laid out for the kernel.
struct Product : Convolve {
  const void* packed;  // [outputs, taps, inputs]
  // A GELU that goes with the product, if either is given. Both have the shape of `out`.
  void* activated = nullptr;          // gets the GELU of `out`
  const void* before_gelu = nullptr;  // `out` is multiplied by the GELU's slope at these values
};

// Packs all the layers' weights in one launch, into the call's scratch memory.
std::vector<Product> pack_weights(const Cuda& cuda, const std::vector<Convolve>& layers);

void run(const Cuda& cuda, const Product& product);

// Sums that blocks have left in shares, which one launch then adds up, each in a fixed order.
class Shares {
 public:
  struct Sum {
    const float* shares;  // [count, size]
    float* total;         // [size], a multiple of 4
    int64_t size;
    int count;
    int team;  // the threads that share four values of the total
  };

  void add(const float* shares, int count, int64_t size, float* total);
  void finish(const Cuda& cuda) const;

 private:
  TaskList<Sum, 4 * kMaxLayers> sums_;
};

// Starts all the layers' gradients in one launch. They are whole once `shares` has finished.
void start_weight_gradients(const Cuda& cuda, const std::vector<LayerGradient>& layers,
                            Shares& shares);

}  // namespace kernelyard::pointops
