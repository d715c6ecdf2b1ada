// A warp's matrix product. From Ampere on, float32 runs on the tensor cores.
//
// They take 10 bits of mantissa at most, so each factor is split into a high part of that size and
// a low remainder. high * high is one TF32 instruction. high * low + low * high needs few bits, and
// is one bfloat16 instruction of twice the depth. A product is then right to about 1e-6. Tensor
// cores truncate their sums, which would bias a long one, so short sums are added outside them.
#pragma once

#include "kernelyard/cuda.cuh"

namespace kernelyard::addernet {

constexpr int kProductRows = 16, kProductColumns = 8, kProductDepth = 32;

// One row of a factor in shared memory. It has 16 spare bytes, so that eight lines cover all banks.
template <class T>
using ProductLine = T[kProductDepth + 16 / sizeof(T)];

// Where a lane's four sums lie in a tile.
__device__ __forceinline__ int product_row(int i) { return threadIdx.x % kWarp / 4 + i / 2 * 8; }
__device__ __forceinline__ int product_column(int i) { return threadIdx.x % 4 * 2 + i % 2; }

#if __CUDA_ARCH__ >= 800
struct Factor {
  uint32_t high, halves;  // `halves` is both parts in bfloat16, in opposite orders on the two sides
};

// Loads and splits four blocks of 8 lines by 4 values. Each lane names one line, and gets one value
// of each block.
template <bool kLeft>
__device__ __forceinline__ void load_factors(Factor (&factors)[4], const float* line) {
  uint32_t bits[4];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits[0]), "=r"(bits[1]), "=r"(bits[2]), "=r"(bits[3])
               : "r"(unsigned(__cvta_generic_to_shared(line))));
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    factors[i].high = bits[i] & 0xffffe000;
    const float high = __uint_as_float(factors[i].high), low = __uint_as_float(bits[i]) - high;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;"
        : "=r"(factors[i].halves)
        : "f"(kLeft ? high : low), "f"(kLeft ? low : high));
  }
}

__device__ __forceinline__ void multiply(float (&sums)[4], const Factor (&a)[4], Factor b0,
                                         Factor b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0].halves), "r"(a[1].halves), "r"(a[2].halves), "r"(a[3].halves), "r"(b0.halves),
        "r"(b1.halves));
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0].high), "r"(a[1].high), "r"(a[2].high), "r"(a[3].high), "r"(b0.high), "r"(b1.high));
}

// The general add_products below, for float32 on tensor cores.
template <int kDown, int kAcross>
__device__ __forceinline__ void add_products(float (&sums)[kDown][kAcross][4],
                                             const ProductLine<float>* left,
                                             const ProductLine<float>* right) {
  const int lane = threadIdx.x % kWarp;
#pragma unroll 1
  for (int at = 0; at < kProductDepth; at += 16) {
    Factor a[kDown][2][4];
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) {
      const float* line = left[i / 2 * kProductRows + lane % 16];
      load_factors<true>(a[i / 2][i % 2], line + at + i % 2 * 8 + lane / 16 * 4);
    }
#pragma unroll
    for (int n = 0; n < kAcross; ++n) {
      Factor b[4];
      load_factors<false>(b, right[n * kProductColumns + lane % 8] + at + lane / 8 * 4);
#pragma unroll
      for (int m = 0; m < kDown; ++m) {
        float part[4] = {};
        multiply(part, a[m][0], b[0], b[1]);
        multiply(part, a[m][1], b[2], b[3]);
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[m][n][i] += part[i];
      }
    }
  }
}
#endif

// Adds the dot product of every left line with every right line, for kDown by kAcross tiles.
template <int kDown, int kAcross, class T>
__device__ __forceinline__ void add_products(T (&sums)[kDown][kAcross][4],
                                             const ProductLine<T>* left,
                                             const ProductLine<T>* right) {
  constexpr int kRun = 16 / sizeof(T);
#pragma unroll 2
  for (int at = 0; at < kProductDepth; at += kRun) {
#pragma unroll
    for (int j = 0; j < kDown * kAcross * 4; ++j) {
      const int m = j / 4 % kDown, n = j / 4 / kDown, i = j % 4;
      const auto a = load_pack<kRun>(&left[m * kProductRows + product_row(i)][at]);
      const auto b = load_pack<kRun>(&right[n * kProductColumns + product_column(i)][at]);
#pragma unroll
      for (int k = 0; k < kRun; ++k) sums[m][n][i] += a.at[k] * b.at[k];
    }
  }
}

}  // namespace kernelyard::addernet
