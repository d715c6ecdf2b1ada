// One pass of attention. A block keeps one head's tables, and takes that head's points in rounds:
// a group of lanes to a point, and four channels to a lane. Points come longest first, so those of
// a round end together. Each pass finds the scores again, and writes only what its points own, so
// nothing is stored for a pair and no sum needs an atomic. Reading shared memory sets the pace.
//
// A backward pass keeps a histogram for each point of a round. Where shared memory holds too few of
// those to occupy a multiprocessor, a group is two crews of lanes, which take its pairs in turn.
#pragma once

#include "tables.cuh"

namespace kernelyard::pointops {

// As many as leave each thread the registers to have a chunk's loads in flight.
KY_INLINE constexpr int most_threads(Pass pass) { return pass == Pass::kForward ? 640 : 384; }

// From each lane's shares of four sums to the whole of one: lane n of each quad gets sum n.
__device__ __forceinline__ float sum_across(const float (&shares)[kChunk], int lanes) {
  float sum = trade(trade(shares[0], shares[1], 1), trade(shares[2], shares[3], 1), 2);
  for (int step = kChunk; step < lanes; step *= 2) sum += __shfl_xor_sync(kAllLanes, sum, step);
  return sum;
}

template <Pass kPass, class Tables>
class Sweeper {
  using Job = Sweep<typename Tables::Bin>;
  using Rows = typename Tables::Rows;
  static constexpr bool kByKey = kPass == Pass::kColumns;

 public:
  __device__ Sweeper(const Job& job, const ThreadLayout& thread, float* memory)
      : job_(job), thread_(thread), tables_(job, thread, memory) {}

  // A point's number is fetched two rounds early and its offsets one, so that a round starts
  // without waiting.
  __device__ void run() {
    Row next = row_of(point_at(0));
    int later = point_at(1);
    const int rounds = ceil_div(int64_t(job_.plan.queries), thread_.groups);
    for (int turn = 0; turn == 0 || round_at(turn) < rounds; ++turn) {
      const Row row = checked(next);
      next = row_of(later), later = point_at(turn + 2);
      if constexpr (kPass == Pass::kForward) {
        attend(open(row));
      } else {
        differentiate(open(row)), prefetch(next);
        if (job_.rows) tables_.gradients.end(turn == 0);
      }
    }
  }

 private:
  struct Row {
    int point, begin, end;  // the point is negative if there is none
  };

  // What belongs to a query, or to a key.
  struct Features {
    float4 first, second;  // q and grad_out, or k and v
  };

  // A row, and what is loaded for it before anything else.
  struct Opening {
    Row row;
    Features own;
    int2 first_pair;    // of this lane
    float4 out;         // only in the row pass,
    float2 normalizer;  // as is this
  };

  // Four pairs of a row. Each lane of a quad answers for one of them.
  struct Chunk {
    int tags[kChunk];
    float4 directions[kChunk];  // v + E_v; in a backward pass, the score's gradient for q or k
    Features others[kChunk];
    bool counts;
    float score, slope;  // the slope is <grad_out, v + E_v>
    float4 softmax;      // only in the column pass
  };

  __device__ int size() const { return Tables::kSize ? Tables::kSize : job_.size; }
  __device__ int64_t in_heads(int point) const {
    return int64_t(point) * job_.heads + thread_.head;
  }

  // Four channels of this head's part of a point, in q, k or v. All but the point's own term is the
  // same for every pair, which leaves one multiply-add for each load.
  __device__ const void* input(const void* data, unsigned stride, int point, int channel) const {
    const char* start = static_cast<const char*>(data) +
                        (thread_.head * size() + channel) * Rows::element_bytes(job_.precision);
    return start + uint64_t(unsigned(point)) * stride;
  }

  // Dealing to and fro evens out the blocks' work. But sparse keys have far the longest rows, so
  // the block that gets those gets the shortest of every later turn.
  __device__ int64_t round_at(int turn) const {
    const bool reversed = kByKey ? turn > 0 : turn % 2;
    return int64_t(turn) * job_.parts + (reversed ? job_.parts - 1 - thread_.part : thread_.part);
  }

  __device__ int point_at(int turn) const {
    const int64_t place = round_at(turn) * thread_.groups + thread_.group;
    return thread_.group < thread_.groups && place < job_.plan.queries ? job_.plan.order[place]
                                                                       : -1;
  }

  __device__ Row row_of(int point) const {
    if (!in_range(point, job_.plan.queries)) return {point, 0, point == -1 ? 0 : -1};
    return {point, job_.plan.offsets[point], job_.plan.offsets[point + 1]};
  }

  __device__ Row checked(Row row) const {
    if (0 <= row.begin && row.begin <= row.end && row.end <= job_.plan.pairs) return row;
    job_.plan.flag.raise(kPlan);
    return {in_range(row.point, job_.plan.queries) ? row.point : -1, 0, 0};
  }

  // What the next round needs first. Each lane of a quad asks for a part.
  __device__ void prefetch(const Row& row) const {
    if (row.point < 0 || !in_range(row.begin, job_.plan.pairs)) return;
    const int slot = threadIdx.x % kChunk;
    const void* part = job_.plan.record(row.begin);
    if (slot == 1)
      part = kByKey ? input(job_.in.k, job_.strides.k, row.point, 0)
                    : input(job_.in.q, job_.strides.q, row.point, 0);
    if (slot == 2 && kByKey) part = input(job_.in.v, job_.strides.v, row.point, 0);
    if (slot >= 2 && !kByKey)
      part = (slot == 2 ? job_.grad_out : job_.out) + in_heads(row.point) * size();
    asm volatile("prefetch.global.L2 [%0];" ::"l"(part));
  }

  __device__ float4 load(const void* data, unsigned stride, int point, int channel) const {
    return Rows::load(input(data, stride, point, channel), 0, size() - channel, job_.precision);
  }

  __device__ float4 load_floats(const float* data, int point, int channel) const {
    using Floats = std::conditional_t<Tables::kSize != 0, WholeRows<float>, AnyRows>;
    return Floats::load(data, in_heads(point) * size() + channel, size() - channel,
                        Precision::kFloat32);
  }

  __device__ void store(void* data, int point, float4 value) const {
    using Own =
        std::conditional_t<kPass == Pass::kForward && Tables::kSize, WholeRows<float>, Rows>;
    Own::store(data, in_heads(point) * size() + thread_.channel, size() - thread_.channel,
               kPass == Pass::kForward ? Precision::kFloat32 : job_.precision, value);
  }

  __device__ Features features(bool of_key, int point, int channel) const {
    if (of_key) {
      return {load(job_.in.k, job_.strides.k, point, channel),
              load(job_.in.v, job_.strides.v, point, channel)};
    }
    const float4 q = load(job_.in.q, job_.strides.q, point, channel);
    return {q, kPass == Pass::kForward ? float4{} : load_floats(job_.grad_out, point, channel)};
  }

  // A point with no pairs takes no part, whatever it holds.
  __device__ Features own_features(const Row& row, int channel) const {
    return row.begin < row.end ? features(kByKey, row.point, channel) : Features{};
  }

  // This lane's place among the pairs that its group takes at once.
  __device__ int slot() const { return kChunk * thread_.crew + threadIdx.x % kChunk; }

  // This lane's pair among those from `at` on, or the row's last.
  __device__ int2 fetch(const Row& row, unsigned at) const {
    return tables_.fetch(row.begin + lesser<unsigned>(at + slot(), row.end - row.begin - 1));
  }

  __device__ Opening open(const Row& row) const {
    Opening opening{row, own_features(row, thread_.channel), {0, kNoTag}, {}, {}};
    if (row.begin < row.end) opening.first_pair = fetch(row, 0);
    if (kPass == Pass::kRows && row.point >= 0) {
      opening.out = load_floats(job_.out, row.point, thread_.channel);
      opening.normalizer = reinterpret_cast<const float2*>(job_.normalizer)[in_heads(row.point)];
    }
    return opening;
  }

  // Fills in the chunk's share of four channels, and adds to this lane's share of its sums.
  __device__ void add_terms(const Features& own, const int (&others)[kChunk], int channel,
                            Chunk& chunk, float (&scores)[kChunk], float (&slopes)[kChunk]) const {
#pragma unroll
    for (int n = 0; n < kChunk; ++n) chunk.others[n] = features(!kByKey, others[n], channel);
    __syncwarp();  // or the compiler would put off each load until it is needed
    Encodings encodings[kChunk];
    tables_.encode(chunk.tags, channel, encodings);
#pragma unroll
    for (int n = 0; n < kChunk; ++n) {
      const Features &query = kByKey ? chunk.others[n] : own, &key = kByKey ? own : chunk.others[n];
      const float4* e = encodings[n].of;
      const float4 keyed = key.first + e[0], value = key.second + e[2];
      scores[n] = add_dot(add_dot(scores[n], query.first, keyed), key.first, e[1]);
      slopes[n] = add_dot(slopes[n], query.second, value);
      chunk.directions[n] = kPass == Pass::kForward ? value : kByKey ? query.first + e[1] : keyed;
    }
  }

  // Calls body(chunk) until the warp's longest row ends. A shorter one repeats its last pair with
  // no weight, so that it reads no NaN that it would not have read anyway.
  template <class Body>
  __device__ void for_chunks(const Opening& opening, Body&& body) const {
    const Row& row = opening.row;
    const int count = row.end - row.begin, step = kChunk * thread_.crews;
    int2 next = opening.first_pair;
    const unsigned longest = warp_max(count);
    for (unsigned at = 0; at < longest; at += step) {
      int other = next.x, tag = next.y;
      if (count) next = fetch(row, at + step);
      Chunk chunk;
      chunk.counts = at + slot() < unsigned(count);
      if (!tables_.is_sound(tag) || !in_range(other, job_.plan.keys)) {
        job_.plan.flag.raise(kPlan);
        chunk.counts = false, other = 0, tag = kNoTag;
      }
      if constexpr (kByKey) chunk.softmax = job_.softmax[in_heads(other)];
      int others[kChunk];
      share(other, others), share(tag, chunk.tags);
      float scores[kChunk] = {}, slopes[kChunk] = {};
      if constexpr (Tables::kSliced) {
        Chunk slice = chunk;
        for (int n = 0; n < job_.slices; ++n) {
          const int channel = 4 * (n * thread_.lanes + thread_.lane);
          add_terms(own_features(row, channel), others, channel, slice, scores, slopes);
          if (n == 0 || channel == thread_.channel) chunk = slice;
        }
      } else {
        add_terms(opening.own, others, thread_.channel, chunk, scores, slopes);
      }
      chunk.score = sum_across(scores, thread_.lanes);
      if constexpr (kPass != Pass::kForward) chunk.slope = sum_across(slopes, thread_.lanes);
      body(chunk);
    }
  }

  __device__ void attend(const Opening& opening) const {
    const Row& row = opening.row;
    float peak = -INFINITY, total = 0;
    float4 sum{};
    for_chunks(opening, [&](const Chunk& chunk) {
      float scores[kChunk];
      share(chunk.counts ? chunk.score : -INFINITY, scores);
      const float before = peak;
      for (float score : scores) peak = greater(peak, score);
      const float base = peak == -INFINITY ? 0 : peak, fade = __expf(before - base);
      total *= fade, sum = fade * sum;
#pragma unroll
      for (int n = 0; n < kChunk; ++n) {
        const float weight = __expf(scores[n] - base);
        total += weight, add_scaled(sum, weight, chunk.directions[n]);
      }
    });
    if (row.point < 0) return;
    store(job_.out, row.point, total == 0 ? float4{} : 1 / total * sum);
    if (thread_.channel) return;
    reinterpret_cast<float2*>(job_.normalizer)[in_heads(row.point)] = {total == 0 ? 0 : peak,
                                                                       total};
  }

  // The row pass works this out, and leaves it for the column pass.
  __device__ float4 softmax_of(const Opening& opening) const {
    const auto& [row, own, first_pair, out, normalizer] = opening;
    float mean = Tables::kSliced ? 0 : add_dot(0, own.second, out);
    for (int n = 0; Tables::kSliced && row.point >= 0 && n < job_.slices; ++n) {
      const int channel = 4 * (n * thread_.lanes + thread_.lane);
      mean = add_dot(mean, own_features(row, channel).second,
                     load_floats(job_.out, row.point, channel));
    }
    const float4 softmax{normalizer.x, 1 / normalizer.y, warp_sum(mean, thread_.lanes), 0};
    if (row.point >= 0 && !thread_.channel && !thread_.crew)
      job_.softmax[in_heads(row.point)] = softmax;
    return softmax;
  }

  __device__ void differentiate(const Opening& opening) {
    const Row& row = opening.row;
    float4 softmax{}, first{}, second{};
    if constexpr (!kByKey) softmax = softmax_of(opening);
    if (job_.rows) tables_.gradients.begin({opening.own.first, opening.own.second});
    for_chunks(opening, [&](const Chunk& chunk) {
      if constexpr (kByKey) softmax = chunk.softmax;
      const float weight = __expf(chunk.score - softmax.x) * softmax.y;
      ChunkWeights both;
      auto& [grad_scores, weights] = both;
      share(chunk.counts ? weight : 0, weights);
      share(chunk.counts ? weight * (chunk.slope - softmax.z) : 0, grad_scores);
#pragma unroll
      for (int n = 0; n < kChunk; ++n) {
        add_scaled(first, grad_scores[n], chunk.directions[n]);
        if constexpr (kByKey) add_scaled(second, weights[n], chunk.others[n].second);
      }
      tables_.add_gradient(chunk.tags, both);
    });
    for (int bit = thread_.lanes; bit < thread_.crews * thread_.lanes; bit *= 2) {
      first = trade(first, first, bit);
      if constexpr (kByKey) second = trade(second, second, bit);
    }
    if (row.point < 0 || thread_.crew) return;
    if (row.begin == row.end) first = second = {};
    store(kByKey ? job_.grads.k : job_.grads.q, row.point, first);
    if constexpr (kByKey) store(job_.grads.v, row.point, second);
  }

  const Job& job_;
  const ThreadLayout& thread_;
  Tables tables_;
};

template <Pass kPass, class Tables, int kCrews>
__global__ void __launch_bounds__(Tables::kSliced ? kWarp : most_threads(kPass))
    sweep_kernel(const __grid_constant__ Sweep<typename Tables::Bin> job) {
  extern __shared__ float4 memory[];
  ThreadLayout thread;
  thread.lanes = Tables::kLanes ? Tables::kLanes : job.lanes,
  thread.lane = threadIdx.x % thread.lanes;
  thread.crews = kCrews;
  thread.crew = threadIdx.x / thread.lanes % kCrews;
  const int group_lanes = thread.crews * thread.lanes;
  thread.groups = job.warps * kWarp / group_lanes, thread.group = threadIdx.x / group_lanes;
  thread.head = blockIdx.x % job.heads, thread.part = blockIdx.x / job.heads % job.parts;
  const int slice = Tables::kSliced ? blockIdx.x / job.heads / job.parts : 0;
  thread.channel = 4 * (slice * thread.lanes + thread.lane);
  Sweeper<kPass, Tables>(job, thread, reinterpret_cast<float*>(memory)).run();
}

}  // namespace kernelyard::pointops
