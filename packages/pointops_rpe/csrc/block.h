// A whole block of Point Transformer V3 as one job, which only a GPU needs: there a step's time is
// otherwise the host's, for some 100 small calls a block.
//
//   x += cpe_norm(cpe(convolution(convolved)))
//   x += kept[0] * scale1 * proj(attention(qkv(norm1(x))))
//   x += kept[1] * scale2 * fc2(gelu(fc1(norm2(x))))
#pragma once

#include "convolution.h"
#include "patches.h"

namespace kernelyard::pointops {

constexpr int kMaxBlockChannels = 512;

struct Affine {
  float *weight, *bias;
};

// The parameters, or their gradients. qkv's bias, the table and the scales may be null.
struct BlockParameters {
  Affine convolution, cpe, cpe_norm, norm1, qkv, proj, norm2, fc1, fc2;
  float *scale1, *scale2, *table;
};

// What the forward pass keeps for the backward pass. Each has a row for each point.
struct BlockState {
  // In the block's precision. Each is the result of the layer that it is named for.
  void *convolution, *cpe, *norm1, *qkv, *attention, *proj, *norm2, *fc1, *gelu, *fc2;
  float *after_cpe, *after_attention;  // x
  float* normalizer;

  // The values of both kinds for each point. _ops/block.py allocates as many.
  static int64_t operands(int channels, int hidden) { return 10 * channels + 2 * hidden; }
  static int64_t floats(int channels, int heads) { return 2 * channels + heads; }
};

struct Block {
  int points, channels, hidden;
  Precision precision;
  Convolution table;
  const int* owners;         // as in FindNeighbourCells, or null; a cell's points lie side by side
  PatchAttention attention;  // all but its arrays of floats
  BlockParameters parameters;
  float epsilon[3];       // of cpe_norm, norm1 and norm2
  const float* kept;      // [2, points], or null for ones
  const void* convolved;  // [points, channels], in the block's precision
  BlockState state;
};

struct BlockForward : Block {
  const float* features;
  float* out;
  void* rounded;  // `out` in the block's precision, for the next block's convolution
};

struct BlockBackward : Block {
  const float* grad_out;     // null for zeros
  const void* grad_rounded;  // likewise
  float* grad_features;
  void* grad_convolved;
  BlockParameters gradients;
};

void run(const Cuda& cuda, const BlockForward& job);
void run(const Cuda& cuda, const BlockBackward& job);

}  // namespace kernelyard::pointops
