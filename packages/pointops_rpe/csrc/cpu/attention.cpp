// Attention. A task is one head over a range of queries, so that head's tables stay in the cache.
// A query's pairs go in batches: scores with a lane to each channel, their softmax with a lane to
// each pair, then the sums. The backward pass finds the weights again rather than store them.
#include "attention.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"

namespace kernelyard::pointops {
namespace {

using Floats = Vec<float>;

constexpr int kBatch = 64, kAhead = 4;
constexpr int64_t kTaskPairs = 1 << 14;

// e^x for x <= 0. The product keeps a NaN, which the clamp inside would hide.
KY_INLINE Floats exp_lanes(Floats x) { return exp2_lanes(x * 1.44269504f) + 0.f * x; }

// Operands whose tables are [heads, rows, size], with each axis's rows in turn.
struct Packed {
  float *q, *k, *v, *table_q, *table_k, *table_v;
};

// Room for the tables of some operands in that layout.
template <class Bin>
class Repacking {
 public:
  Repacking(const Attend<Bin>& job, const Operands& given)
      : job_(job), given_(given), tables_(kTerms * table_floats()) {}

  Packed packed() const {
    const auto floats = [](void* data) { return static_cast<float*>(data); };
    return {floats(given_.q), floats(given_.k), floats(given_.v), table(0), table(1), table(2)};
  }

  Packed read() const {
    return for_elements([](float& own, float& given) { own = given; }), packed();
  }

  void write() const {
    for (int term = 0; term < kTerms; ++term) {
      std::fill_n(given_.tables[term], job_.in_table(job_.table_lengths[term], 0, 0, 0), 0.f);
    }
    for_elements([](float& own, float& given) { given = own; });
  }

 private:
  int64_t table_floats() const { return int64_t(job_.heads) * job_.rows * job_.size; }

  float* table(int term) const {
    return given_.tables[term] ? tables_ + term * table_floats() : nullptr;
  }

  template <class Body>
  void for_elements(Body body) const {
    for (int term = 0; term < kTerms; ++term) {
      float* own = table(term);
      for (int head = 0; own && head < job_.heads; ++head) {
        for (int axis = 0; axis < job_.plan.axes; ++axis) {
          for (int bin = 0; bin < job_.plan.lengths[axis]; ++bin) {
            float* given = given_.tables[term] + job_.in_table(bin, head, 0, axis);
            for (int c = 0; c < job_.size; ++c) body(*own++, given[int64_t(c) * job_.plan.axes]);
          }
        }
      }
    }
  }

  const Attend<Bin>& job_;
  const Operands& given_;
  const Buffer<float> tables_;
};

// One head of a job. kSize and kAxes are the usual values as constants, or 0 for any.
template <class Bin, int kSize, int kAxes>
struct Head {
  struct Pair {
    int key;
    int rows[kAxes ? kAxes : kMaxAxes];  // offsets into the head's tables
  };

  const Attend<Bin> job;
  const Packed in;
  const int head;

  KY_INLINE int size() const { return kSize ? kSize : job.size; }
  KY_INLINE int axes() const { return kAxes ? kAxes : job.plan.axes; }

  // The offset of this head's part of a point, in a dense tensor.
  KY_INLINE int64_t point(int64_t index) const { return (index * job.heads + head) * size(); }

  // This head's part of a point, in q, k or v.
  KY_INLINE const float* input(const float* data, unsigned stride, int64_t point) const {
    const char* start = reinterpret_cast<const char*>(data + head * size());
    return reinterpret_cast<const float*>(start + point * stride);
  }
  KY_INLINE const float* q_of(int query) const { return input(in.q, job.strides.q, query); }
  KY_INLINE const float* k_of(int key) const { return input(in.k, job.strides.k, key); }
  KY_INLINE const float* v_of(int key) const { return input(in.v, job.strides.v, key); }

  KY_INLINE float* table(float* all) const {
    return all ? all + int64_t(head) * job.rows * size() : nullptr;
  }

  // Queries lie scattered. What a later one needs first, and what a sooner one needs next.
  KY_INLINE void prefetch(int later, int sooner) const {
    const Plan<Bin>& plan = job.plan;
    if (!in_range(later, plan.queries) || !in_range(sooner, plan.queries)) return;
    __builtin_prefetch(plan.offsets + later), __builtin_prefetch(q_of(later));
    __builtin_prefetch(job.out + point(later));
    __builtin_prefetch(job.normalizer + 2 * (int64_t(later) * job.heads + head));
    if (const int64_t m = plan.offsets[sooner]; m >= 0 && m + 16 < plan.pairs) {
      __builtin_prefetch(plan.columns + m), __builtin_prefetch(plan.columns + m + 16);
      __builtin_prefetch(plan.bins + m * axes()), __builtin_prefetch(plan.bins + (m + 16) * axes());
    }
  }

  // Calls body(pairs, count) for each batch of a query's pairs. Bad ones are left out.
  template <class Body>
  KY_INLINE void for_batches(int query, Body&& body) const {
    const Plan<Bin>& plan = job.plan;
    const int begin = plan.offsets[query], end = plan.offsets[query + 1];
    if (begin < 0 || end < begin || end > plan.pairs) return plan.flag.raise(kPlan);
    for (int64_t m = begin; m < end;) {
      Pair pairs[kBatch];
      int count = 0;
      for (const int64_t stop = lesser<int64_t>(end, m + kBatch); m < stop; ++m) {
        bool sound = in_range(plan.columns[m], plan.keys);
        pairs[count].key = plan.columns[m];
        for (unsigned axis = 0, first = 0; int(axis) < axes(); first += plan.lengths[axis++]) {
          const int bin = plan.bins[m * axes() + axis];
          sound &= in_range(bin, plan.lengths[axis]);
          pairs[count].rows[axis] = (first + bin) * size();
        }
        if (!sound) plan.flag.raise(kPlan);
        count += sound;
      }
      if (count) body(pairs, count);
    }
  }

  // sum + E(pair), over one vector of channels.
  template <class Read>
  KY_INLINE Floats plus(Floats sum, const float* rows, const Pair& pair, int64_t at,
                        Read read) const {
    for (int axis = 0; rows && axis < axes(); ++axis) sum += read(rows + at + pair.rows[axis]);
    return sum;
  }

  // sums[i] = the sum of term(pairs[i], at, read) over the channels. The last pair is repeated to
  // the end of a vector.
  template <class Term>
  KY_INLINE void sum_channels(const Pair* pairs, int count, float* sums, Term term) const {
    int i = 0;
    do {
      Floats four[4] = {};
#pragma GCC unroll 4
      for (int n = 0; n < 4; ++n) {
        const Pair& pair = pairs[lesser(i + n, count - 1)];
        for_vectors<float>(size(),
                           [&](int64_t at, auto read, auto) { four[n] += term(pair, at, read); });
      }
      sum_lanes_of_four(four, sums + i);
    } while ((i += 4) < count);
    store(sums + i, splat(sums[i - 1]));
  }

  KY_INLINE void score(const float* q, const Pair* pairs, int count, float* scores) const {
    const float *table_q = table(in.table_q), *table_k = table(in.table_k);
    sum_channels(pairs, count, scores, [&](const Pair& pair, int64_t at, auto read) {
      const Floats k = read(k_of(pair.key) + at);
      return read(q + at) * plus(k, table_q, pair, at, read) +
             k * plus(Floats{}, table_k, pair, at, read);
    });
  }

  void attend(int query) const {
    const float *q = q_of(query), *table_v = table(in.table_v);
    float* out = job.out + point(query);
    std::fill_n(out, size(), 0.f);
    float peak = -INFINITY, total = 0;
    for_batches(query, [&](const Pair* pairs, int count) {
      float weights[kBatch + kLanes<float>];
      score(q, pairs, count, weights);
      const float before = peak;
      for (int i = 0; i < count; ++i) peak = greater(weights[i], peak);
      const float fade = before == -INFINITY ? 0 : expf(before - peak);
      total *= fade;
      for (int i = 0; i < count; i += kLanes<float>)
        store(weights + i, exp_lanes(load(weights + i) - peak));
      for_vectors<float>(
          count, [&](int64_t i, auto read, auto) { total += sum_lanes(read(weights + i)); });
      for_vectors<float>(size(), [&](int64_t at, auto read, auto write) {
        Floats sum{};
        for (int i = 0; i < count; ++i) {
          sum += weights[i] * plus(read(v_of(pairs[i].key) + at), table_v, pairs[i], at, read);
        }
        write(out + at, read(out + at) * fade + sum);
      });
    });
    const float scale = total == 0 ? 0 : 1 / total;
    for (int c = 0; c < size(); ++c) out[c] *= scale;
    float* normalizer = job.normalizer + 2 * (int64_t(query) * job.heads + head);
    normalizer[0] = total == 0 ? 0 : peak, normalizer[1] = total;
  }

  // Writes the query's gradient, and adds to the others.
  void differentiate(int query, const float* grad_out, const Packed& grads) const {
    const float *q = q_of(query), *g = grad_out + point(query);
    const float *table_q = table(in.table_q), *table_k = table(in.table_k);
    const float* table_v = table(in.table_v);
    float *grad_table_q = table(grads.table_q), *grad_table_k = table(grads.table_k);
    float *grad_table_v = table(grads.table_v), *grad_q = grads.q + point(query);
    const float* normalizer = job.normalizer + 2 * (int64_t(query) * job.heads + head);
    Floats products{};
    for_vectors<float>(size(), [&](int64_t at, auto read, auto write) {
      products += read(g + at) * read(job.out + point(query) + at), write(grad_q + at, Floats{});
    });
    const float mean = sum_lanes(products);

    for_batches(query, [&](const Pair* pairs, int count) {
      float weights[kBatch + kLanes<float>], grad_scores[kBatch + kLanes<float>];
      score(q, pairs, count, weights);
      sum_channels(pairs, count, grad_scores, [&](const Pair& pair, int64_t at, auto read) {
        return read(g + at) * plus(read(v_of(pair.key) + at), table_v, pair, at, read);
      });
      for (int i = 0; i < count; i += kLanes<float>) {
        const Floats weight = exp_lanes(load(weights + i) - normalizer[0]) * (1 / normalizer[1]);
        store(weights + i, weight), store(grad_scores + i, weight * (load(grad_scores + i) - mean));
      }
      for_vectors<float>(size(), [&](int64_t at, auto read, auto write) {
        const auto add = [&](float* to, Floats value) { write(to + at, read(to + at) + value); };
        const Floats own = read(q + at), incoming = read(g + at);
        Floats sum{};
        for (int i = 0; i < count; ++i) {
          const Pair pair = pairs[i];
          const auto spread = [&](float* rows, Floats value) {
            for (int axis = 0; rows && axis < axes(); ++axis) add(rows + pair.rows[axis], value);
          };
          const float ds = grad_scores[i];
          const Floats k = read(k_of(pair.key) + at), message = weights[i] * incoming;
          sum += ds * plus(k, table_q, pair, at, read);
          add(grads.k + point(pair.key), ds * plus(own, table_k, pair, at, read));
          add(grads.v + point(pair.key), message);
          spread(grad_table_q, ds * own), spread(grad_table_k, ds * k),
              spread(grad_table_v, message);
        }
        add(grad_q, sum);
      });
    });
  }
};

// Calls body(head, part, query) for everything, with the queries cut into parts of equal pairs.
template <class Bin, class Body>
void for_queries(int threads, const Attend<Bin>& job, int parts, Body body) {
  const Plan<Bin>& plan = job.plan;
  const Repacking<Bin> inputs(job, job.in);
  const Packed in = inputs.read();
  std::vector<int> bounds(parts + 1, plan.queries);
  bounds[0] = 0;
  for (int64_t part = 1, at = 0, pairs = 0; part < parts; bounds[part++] = at) {
    for (; at < plan.queries && pairs < plan.pairs * part / parts; ++at) {
      const int query = plan.order[at];
      if (in_range(query, plan.queries))
        pairs += int64_t(plan.offsets[query + 1]) - plan.offsets[query];
    }
  }
  parallel_for(threads, int64_t(parts) * job.heads, [&](int64_t task) {
    const int head = task / parts, part = task % parts;
    const auto sweep = [&](const auto& one) {
      for (int at = bounds[part]; at < bounds[part + 1]; ++at) {
        if (at + kAhead < plan.queries)
          one.prefetch(plan.order[at + kAhead], plan.order[at + kAhead / 2]);
        in_range(plan.order[at], plan.queries) ? body(one, part, plan.order[at])
                                               : plan.flag.raise(kPlan);
      }
    };
    if (job.size == 16 && plan.axes == 3) return sweep(Head<Bin, 16, 3>{job, in, head});
    if (job.size == 16) return sweep(Head<Bin, 16, 0>{job, in, head});
    sweep(Head<Bin, 0, 0>{job, in, head});
  });
}

}  // namespace

template <Isa kIsa, class Bin>
void run(const Cpu<kIsa>& cpu, const Attend<Bin>& job) {
  prefer_huge_pages(job.out, int64_t(job.plan.queries) * job.heads * job.size);
  const int parts = clamp<int64_t>(job.plan.pairs / kTaskPairs, 1, 4 * cpu.threads);
  for_queries(cpu.threads, job, parts,
              [](const auto& head, int, int query) { head.attend(query); });
}

// Heads share nothing. Threads beyond one a head need sums of their own, which are added in order.
template <Isa kIsa, class Bin>
void run(const Cpu<kIsa>& cpu, const AttendBackward<Bin>& job) {
  const Attend<Bin>& in = job.forward;
  const int parts =
      clamp<int64_t>(in.plan.pairs / kTaskPairs, 1, greater(1, cpu.threads / in.heads));
  const int64_t key_floats = int64_t(in.plan.keys) * in.heads * in.size;
  const int64_t table_floats = int64_t(in.rows) * in.heads * in.size;
  const std::pair<float* Packed::*, int64_t> shared[] = {{&Packed::k, key_floats},
                                                         {&Packed::v, key_floats},
                                                         {&Packed::table_q, table_floats},
                                                         {&Packed::table_k, table_floats},
                                                         {&Packed::table_v, table_floats}};
  const Buffer<float> spare((parts - 1) * (2 * key_floats + 3 * table_floats));
  const Repacking<Bin> results(in, job.grads);
  const Packed grads = results.packed();
  std::vector<Packed> sums(parts, grads);
  float* next = spare;
  for (int part = 1; part < parts; ++part) {
    for (const auto& [member, floats] : shared) {
      if (grads.*member) sums[part].*member = std::exchange(next, next + floats);
    }
  }
  prefer_huge_pages(grads.q, int64_t(in.plan.queries) * in.heads * in.size);
  for (const Packed& own : sums)
    prefer_huge_pages(own.k, key_floats), prefer_huge_pages(own.v, key_floats);
  const auto for_stretches = [&](auto body) {
    parallel_for(cpu.threads, key_floats > kTaskPairs ? cpu.threads : 1, [&](int64_t task) {
      const int tasks = key_floats > kTaskPairs ? cpu.threads : 1;
      for (const auto& [member, floats] : shared) {
        if (grads.*member) body(member, floats * task / tasks, floats * (task + 1) / tasks);
      }
    });
  };

  for_stretches([&](auto member, int64_t begin, int64_t end) {
    for (const Packed& own : sums) std::fill(own.*member + begin, own.*member + end, 0.f);
  });
  for_queries(cpu.threads, in, parts, [&](const auto& head, int part, int query) {
    head.differentiate(query, job.grad_out, sums[part]);
  });
  for_stretches([&](auto member, int64_t begin, int64_t end) {
    for (int part = 1; part < parts; ++part) {
      for (int64_t i = begin; i < end; ++i) (grads.*member)[i] += (sums[part].*member)[i];
    }
  });
  results.write();
}

template void run(const Host&, const Attend<uint8_t>&);
template void run(const Host&, const Attend<int>&);
template void run(const Host&, const AttendBackward<uint8_t>&);
template void run(const Host&, const AttendBackward<int>&);

}  // namespace kernelyard::pointops
