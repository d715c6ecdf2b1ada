// Where a sweep of attention keeps its head's tables, and how it sums their gradients: three
// layouts with one interface, from the fastest to the most general. None depends on the order in
// which threads run.
#pragma once

#include "features.cuh"

namespace kernelyard::pointops {

constexpr int kChunk = 4;  // pairs of a point in flight, and the fewest lanes in a group

constexpr int kNoTag = 0;  // stands for the first bin of each axis

// Tells each lane what all four of its quad have.
template <class T>
__device__ __forceinline__ void share(T own, T (&all)[kChunk]) {
#pragma unroll
  for (int n = 0; n < kChunk; ++n) all[n] = __shfl_sync(kAllLanes, own, n, kChunk);
}

// The row pass owns queries, as the forward does, and the column pass owns keys.
enum class Pass { kForward, kRows, kColumns };

// The tables that a pass differentiates: the query's and the value's, or the key's.
KY_INLINE constexpr int gradients_of(Pass pass) {
  return pass == Pass::kForward ? 0 : pass == Pass::kRows ? 2 : 1;
}

KY_INLINE constexpr int term_of(Pass pass, int gradient) {
  return pass == Pass::kRows ? 2 * gradient : 1;
}

template <class Bin>
struct Sweep : Attend<Bin> {  // in the column pass, its plan is the transpose
  int lanes;                  // in a crew, which spans the channels
  int crews;                  // in a group, which has a point; they take its chunks in turn
  bool doubled;               // whether UsualTables keeps its third axis twice
  int warps;                  // that have points; any others only help to sum the histograms
  int slices;                 // of 4 * lanes channels
  int parts;                  // blocks that share a head's points
  int firsts[kMaxAxes];       // each axis's first row
  const float* grad_out;
  Operands grads;
  float4* softmax;  // [queries, heads]: the largest score, 1 / sum, and <grad_out, out>
  float* partials;  // [kTerms, heads, parts, padded rows, width]: of the tables' gradients

  KY_INLINE int padded_rows() const { return round_up(this->rows, 16); }
  KY_INLINE int width() const { return 4 * lanes * slices; }

  KY_INLINE int64_t in_partials(int term, int head, int part) const {
    return ((int64_t(term) * this->heads + head) * parts + part) * padded_rows() * width();
  }
};

// Which head, points and channels a thread works on.
struct ThreadLayout {
  int head;
  int part;           // which of the blocks that share the head
  int group, groups;  // of lanes in the block; each group has a point
  int crew, crews;    // within the group
  int lane, lanes;    // within the crew
  int channel;        // the first of this lane's four
};

// For each term, four channels of the sum of a pair's table rows.
struct Encodings {
  float4 of[kTerms];
};

// What each pair of a chunk weighs in the gradients of a pass's tables.
using ChunkWeights = float[2][kChunk];

// A row's gradient is the sum, over points, of the point's features times the weights of its pairs
// in that bin. So a pair adds one number for each axis to its point's histogram, and after each
// round of points the block multiplies histograms by features.
template <Pass kPass, class Bin>
class Histograms {
 public:
  static constexpr int kCount = gradients_of(kPass);

  // Features, then bins. An odd number of quads keeps the groups in different banks.
  KY_INLINE static int64_t floats_per_group(const Sweep<Bin>& job) {
    return kCount && job.rows ? kCount * (int64_t(job.padded_rows()) + 4 * job.lanes) + 4 : 0;
  }

  __device__ Histograms(const Sweep<Bin>& job, const ThreadLayout& thread, float* memory)
      : job_(job),
        thread_(thread),
        stride_(floats_per_group(job)),
        warp_quads_(thread.groups / job.warps * stride_ / 4),
        all_(memory) {}

  __device__ void begin(const float4 (&features)[2]) const {
    if (thread_.group >= thread_.groups) return;
    float4* of_warp = reinterpret_cast<float4*>(all_) + threadIdx.x / kWarp * warp_quads_;
    for (int i = threadIdx.x % kWarp; i < warp_quads_; i += kWarp) of_warp[i] = {};
    __syncwarp();
    float4* own = reinterpret_cast<float4*>(all_ + thread_.group * stride_);
    if (thread_.crew) return;
    for (int i = 0; i < kCount; ++i) own[i * thread_.lanes + thread_.lane] = features[i];
  }

  // Adds a chunk's weights to its rows on one axis. The whole warp calls this, and the lanes that
  // are `active` in a crew have different axes. Crews that share a point take turns at each of its
  // histograms.
  __device__ void add(bool active, const int (&rows)[kChunk], const ChunkWeights& weights) const {
    float* bins = all_ + thread_.group * stride_ + kCount * 4 * thread_.lanes;
    if (thread_.crews == 1) {
      if (!active) return;
      Pack<float, kCount> terms[kChunk];
      for (int n = 0; n < kChunk; ++n) {
        for (int i = 0; i < kCount; ++i) terms[n].at[i] = weights[i][n];
      }
      return add_to(bins, rows, terms);
    }
#pragma unroll
    for (int turn = 0; turn < thread_.crews; ++turn) {
      const int gradient = turn ^ thread_.crew;
      Pack<float, 1> terms[kChunk];
      for (int n = 0; n < kChunk; ++n)
        terms[n] = {gradient ? weights[kCount - 1][n] : weights[0][n]};
      if (active && gradient < kCount) add_to(bins + gradient, rows, terms);
      __syncwarp();
    }
  }

  // A task is eight floats of the histograms and four channels; a few lanes share its points.
  // Lanes next to each other read the same features, and lanes two apart the same bins, which
  // halves the loads' cost.
  __device__ void end(bool first_round) const {
    constexpr int kSharers = 4 / kCount, kTasksOfWarp = kWarp / kSharers;
    const int lanes = thread_.lanes, half = kCount * job_.padded_rows() / 8, tasks = half * lanes;
    const int sharer = threadIdx.x % kWarp / kTasksOfWarp;
    __syncthreads();
    for (int first = threadIdx.x / kWarp * kTasksOfWarp; first < tasks;
         first += blockDim.x / kSharers) {
      const int task = first + threadIdx.x % kTasksOfWarp;
      const int lane = task / 2 % lanes, quad = task / 2 / lanes * 2 + task % 2;
      const auto target = [&](int i) {
        const int row = (4 * (quad + i / 4 * half) + i % 4) / kCount;
        const int64_t own =
            job_.in_partials(term_of(kPass, i % kCount), thread_.head, thread_.part);
        return reinterpret_cast<float4*>(job_.partials + own) + row * lanes + lane;
      };
      // Each sharer keeps its own few of the eight sums.
      constexpr int kKept = 8 / kSharers;
      float4 sums[8] = {}, before[kKept] = {};
      for (int i = 0; i < kKept && !first_round; ++i) before[i] = *target(sharer * kKept + i);
#pragma unroll 4
      for (int n = sharer; n < thread_.groups; n += kSharers) {
        const float4* group = reinterpret_cast<const float4*>(all_ + n * stride_);
        const float4 even = group[lane], odd = group[(kCount - 1) * lanes + lane];
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const float4 bins = group[kCount * lanes + quad + i * half];
          add_scaled(sums[4 * i], bins.x, even), add_scaled(sums[4 * i + 1], bins.y, odd);
          add_scaled(sums[4 * i + 2], bins.z, even), add_scaled(sums[4 * i + 3], bins.w, odd);
        }
      }
#pragma unroll
      for (int left = 4; left >= kKept; left /= 2) {
#pragma unroll
        for (int i = 0; i < left; ++i) sums[i] = trade(sums[i], sums[left + i], 4 * left);
      }
#pragma unroll
      for (int i = 0; i < kKept; ++i) *target(sharer * kKept + i) = before[i] + sums[i];
    }
    __syncthreads();
  }

 private:
  // All four bins are read before any is written, so a pair starts from the sum of the last one
  // before it that has the same bin.
  template <int kWidth>
  __device__ void add_to(float* bins, const int (&rows)[kChunk],
                         const Pack<float, kWidth> (&terms)[kChunk]) const {
    using Sum = Pack<float, kWidth>;
    const auto bin = [&](int n) { return reinterpret_cast<Sum*>(bins + rows[n] * kCount); };
    Sum sums[kChunk];
    for (int n = 0; n < kChunk; ++n) sums[n] = *bin(n);
#pragma unroll
    for (int n = 0; n < kChunk; ++n) {
#pragma unroll
      for (int earlier = 0; earlier < n; ++earlier) {
        if (rows[earlier] == rows[n]) sums[n] = sums[earlier];
      }
      for (int i = 0; i < kWidth; ++i) sums[n].at[i] += terms[n].at[i];
      *bin(n) = sums[n];
    }
  }

  const Sweep<Bin>& job_;
  const ThreadLayout& thread_;
  const int stride_, warp_quads_;
  float* const all_;
};

// Heads of 16 channels, and three axes. A row is half of the banks, and two crews read at once.
// So the first two axes lie side by side, and odd crews read them in the other order. Where there
// is room the third is `doubled`, with a copy in each half, and no read meets a conflict.
template <Pass kPass, class T>
class UsualTables {
 public:
  using Bin = uint8_t;
  using Rows = WholeRows<T>;
  static constexpr int kLanes = 4, kSize = 16;
  static constexpr bool kSliced = false;
  static constexpr int kBinQuads = kTerms * kLanes;  // of one axis

  KY_INLINE static int longest(const Sweep<Bin>& job) {
    return greater(job.plan.lengths[0], greater(job.plan.lengths[1], job.plan.lengths[2]));
  }

  KY_INLINE static int64_t table_floats(const Sweep<Bin>& job) {
    return 4 * kBinQuads * (kAxes + job.doubled) * greater(longest(job), 1);
  }

  __device__ UsualTables(const Sweep<Bin>& job, const ThreadLayout& thread, float* memory)
      : gradients(job, thread, memory + table_floats(job)),
        job_(job),
        lane_(thread.lane),
        odd_(threadIdx.x / kLanes % 2),
        rows_(reinterpret_cast<const float4*>(memory) + thread.lane),
        third_rows_(rows_ + kBinQuads * (2 * greater(longest(job), 1) + job.doubled * odd_)),
        third_stride_(kBinQuads << job.doubled),
        first_row_(job.firsts[thread.lane % kAxes]) {
    for (int i = threadIdx.x; i < longest(job) * kTerms * kSize; i += blockDim.x) {
      const int channel = i % kSize, term = i / kSize % kTerms, bin = i / (kSize * kTerms);
      float values[kAxes] = {};
      if (const float* table = job.in.tables[term]) {
        for (int axis = 0; axis < kAxes; ++axis) {
          values[axis] = table[job.in_table(bin, thread.head, channel, axis)];
        }
      }
      float* two = memory + 2 * kSize * (bin * kTerms + term) + channel;
      two[0] = values[0], two[kSize] = values[1];
      float* third = memory + 4 * (2 * kBinQuads * longest(job) + third_stride_ * bin);
      third += term * kSize + channel;
      third[0] = third[job.doubled * kTerms * kSize] = values[2];
    }
    __syncthreads();
  }

  // A pair's column, and a tag from which its bins can be found.
  __device__ int2 fetch(int pair) const {
    return reinterpret_cast<const int2*>(job_.plan.columns)[pair];
  }

  __device__ bool is_sound(int tag) const {
    const int* lengths = job_.plan.lengths;
    return bin(tag, 0) < lengths[0] & bin(tag, 1) < lengths[1] & bin(tag, 2) < lengths[2];
  }

  __device__ void encode(const int (&tags)[kChunk], int, Encodings (&sums)[kChunk]) const {
#pragma unroll
    for (int n = 0; n < kChunk; ++n) {
      const float4* a = rows_ + bin(tags[n], odd_) * 2 * kBinQuads + odd_ * kLanes;
      const float4* b = rows_ + bin(tags[n], !odd_) * 2 * kBinQuads + !odd_ * kLanes;
      const float4* c = third_rows_ + bin(tags[n], 2) * third_stride_;
#pragma unroll
      for (int term = 0; term < kTerms; ++term) {
        sums[n].of[term] = a[2 * kLanes * term] + b[2 * kLanes * term] + c[kLanes * term];
      }
    }
  }

  __device__ void add_gradient(const int (&tags)[kChunk], const ChunkWeights& weights) const {
    int rows[kChunk];
    for (int n = 0; n < kChunk; ++n) rows[n] = first_row_ + bin(tags[n], lane_);
    gradients.add(lane_ < kAxes, rows, weights);
  }

  const Histograms<kPass, Bin> gradients;

 private:
  __device__ static int bin(int tag, int axis) { return __byte_perm(tag, 0, 0x4440 + axis); }

  const Sweep<Bin>& job_;
  const int lane_, odd_;
  const float4 *const rows_, *const third_rows_;
  const int third_stride_, first_row_;
};

// What the layouts for any number of axes share. A pair's tag is its number, from 1.
template <class AnyBin>
class AnyAxes {
 public:
  using Bin = AnyBin;
  using Rows = AnyRows;
  static constexpr int kLanes = 0, kSize = 0;

  __device__ AnyAxes(const Sweep<Bin>& job, const ThreadLayout& thread)
      : job_(job), thread_(thread) {}

  __device__ int2 fetch(int pair) const { return {*job_.plan.record(pair), pair + 1}; }

  __device__ bool is_sound(int tag) const {
    bool sound = true;
    for (int axis = 0; axis < job_.plan.axes; ++axis) {
      sound &= in_range(bin(tag, axis), job_.plan.lengths[axis]);
    }
    return sound;
  }

 protected:
  __device__ int bin(int tag, int axis) const {
    return tag == kNoTag ? 0 : job_.plan.recorded_bins(tag - 1)[axis];
  }

  const Sweep<Bin>& job_;
  const ThreadLayout& thread_;
};

// Any tables that fit in shared memory, as [rows, kTerms, width].
template <Pass kPass>
class StagedTables : public AnyAxes<uint8_t> {
 public:
  static constexpr bool kSliced = false;

  KY_INLINE static int64_t table_floats(const Sweep<Bin>& job) {
    return int64_t(job.rows) * kTerms * job.width();
  }

  __device__ StagedTables(const Sweep<Bin>& job, const ThreadLayout& thread, float* memory)
      : AnyAxes(job, thread),
        gradients(job, thread, memory + table_floats(job)),
        rows_(reinterpret_cast<const float4*>(memory) + thread.lane) {
    const int width = job.width();
    for (int axis = 0; axis < job.plan.axes; ++axis) {
      float* to = memory + job.firsts[axis] * kTerms * width;
      for (int i = threadIdx.x; i < job.plan.lengths[axis] * kTerms * width; i += blockDim.x) {
        const int channel = i % width, bin = i / width / kTerms;
        const float* table = job.in.tables[i / width % kTerms];
        const bool present = table && channel < job.size;
        to[i] = present ? table[job.in_table(bin, thread.head, channel, axis)] : 0;
      }
    }
    __syncthreads();
  }

  __device__ void encode(const int (&tags)[kChunk], int, Encodings (&sums)[kChunk]) const {
    for (Encodings& sum : sums) sum = {};
    for (int axis = 0; axis < job_.plan.axes; ++axis) {
#pragma unroll
      for (int n = 0; n < kChunk; ++n) {
        const float4* row =
            rows_ + (job_.firsts[axis] + bin(tags[n], axis)) * kTerms * thread_.lanes;
#pragma unroll
        for (int term = 0; term < kTerms; ++term) {
          sums[n].of[term] = sums[n].of[term] + row[term * thread_.lanes];
        }
      }
    }
  }

  __device__ void add_gradient(const int (&tags)[kChunk], const ChunkWeights& weights) const {
    for (int first = 0; first < job_.plan.axes; first += thread_.lanes) {
      const int axis = lesser(first + thread_.lane, job_.plan.axes - 1);
      int rows[kChunk];
      for (int n = 0; n < kChunk; ++n) rows[n] = job_.firsts[axis] + bin(tags[n], axis);
      gradients.add(axis == first + thread_.lane, rows, weights);
    }
  }

  const Histograms<kPass, Bin> gradients;

 private:
  const float4* const rows_;
};

// Tables of any size, read where they are. In a backward pass a block is one group, so only one
// lane ever adds to an element of the block's partial gradient.
template <Pass kPass, class AnyBin>
class GlobalTables : public AnyAxes<AnyBin> {
  using AnyAxes<AnyBin>::job_;
  using AnyAxes<AnyBin>::thread_;

 public:
  static constexpr bool kSliced = true;

  struct Gradients {
    float4 features[2];

    __device__ void begin(const float4 (&own)[2]) { features[0] = own[0], features[1] = own[1]; }
    __device__ void end(bool) const {}
  } gradients;

  __device__ GlobalTables(const Sweep<AnyBin>& job, const ThreadLayout& thread, float*)
      : AnyAxes<AnyBin>(job, thread) {}

  __device__ void encode(const int (&tags)[kChunk], int channel, Encodings (&sums)[kChunk]) const {
    for (Encodings& sum : sums) sum = {};
    const int axes = job_.plan.axes, left = job_.size - channel;
    for (int axis = 0; left > 0 && axis < axes; ++axis) {
#pragma unroll
      for (int n = 0; n < kChunk; ++n) {
        const int64_t at = job_.in_table(this->bin(tags[n], axis), thread_.head, channel, axis);
#pragma unroll
        for (int term = 0; term < kTerms; ++term) {
          const float* table = job_.in.tables[term];
          const auto one = [&](int i) { return table && i < left ? table[at + i * axes] : 0; };
          sums[n].of[term] = sums[n].of[term] + float4{one(0), one(1), one(2), one(3)};
        }
      }
    }
  }

  __device__ void add_gradient(const int (&tags)[kChunk], const ChunkWeights& weights) const {
#pragma unroll
    for (int n = 0; n < kChunk; ++n) add_pair(tags[n], {weights[0][n], weights[1][n]});
  }

 private:
  __device__ void add_pair(int tag, const float (&weights)[2]) const {
    for (int axis = 0; thread_.channel < job_.size && axis < job_.plan.axes; ++axis) {
      const int64_t row = job_.firsts[axis] + this->bin(tag, axis);
#pragma unroll
      for (int i = 0; i < gradients_of(kPass); ++i) {
        float* own =
            job_.partials + job_.in_partials(term_of(kPass, i), thread_.head, thread_.part);
        float* sum = own + row * job_.width() + thread_.channel;
        const float4 term = weights[i] * gradients.features[i];
        add_global(sum, term.x), add_global(sum + 1, term.y);
        add_global(sum + 2, term.z), add_global(sum + 3, term.w);
      }
    }
  }
};

}  // namespace kernelyard::pointops
