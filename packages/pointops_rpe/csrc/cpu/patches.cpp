// Patch attention. A task owns one head of one patch. It takes 16 queries at a time, and its
// vectors run along the keys.
//
// On one axis, queries with the same coordinate have the same bias for every key. So the table is
// read once for each distinct coordinate, into a line of biases, and a query adds three lines. The
// table's gradient is summed in lines of the same shape.
#include "../patches.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernelyard/parallel.h"
#include "products.h"

namespace kernelyard::pointops {
namespace {

constexpr int kQueries = 16;
constexpr int kQueriesPerRun = 256;  // that share lines; this bounds the lines' memory
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A matrix of zeros.
struct Matrix {
  int64_t columns;
  Buffer<float> values;

  Matrix(int64_t rows, int64_t columns) : columns(columns), values(rows * columns) {
    std::fill_n(&values[0], rows * columns, 0.f);
  }

  float* operator[](int64_t row) const { return values + row * columns; }
  DenseRows<float> rows() const { return {values, columns}; }
};

// out = left @ right, and out += left's transpose @ right.
void set_product(const Matrix& out, const Matrix& left, const Matrix& right) {
  const DenseRows<float> factors = left.rows();
  multiply<false>(
      kQueries, out.columns, left.columns, [=](int i, int k) { return factors(i)[k]; },
      right.rows(), out.rows());
}

void add_transposed_product(const Matrix& out, const Matrix& left, const Matrix& right) {
  const DenseRows<float> factors = left.rows();
  multiply<true>(
      left.columns, out.columns, kQueries, [=](int i, int k) { return factors(k)[i]; },
      right.rows(), out.rows());
}

// 2^x, which is NaN for NaN and 0 far below zero.
KY_INLINE Vec<float> weight_of(Vec<float> x) {
  return x > -60.f ? exp2_lanes(x) : (x == x ? Vec<float>{} : x);
}

// One head of one patch.
struct PatchHead {
  const PatchAttention& job;
  Patch patch;
  int head;
  int width = round_up(patch.keys(), kColumnStep);

  int index_at(int place) const {
    const int index = job.curve[place].index;
    return in_range(index, job.points) ? index : -1;
  }

  // The keys (part 1) or the values (2), as [width, head_size] and as its transpose.
  void gather_keys(int part, const Matrix* by_key, const Matrix* by_channel) const {
    for (int key = 0; key < patch.keys(); ++key) {
      const int index = index_at(patch.first_key + key);
      if (index < 0) continue;
      const float* row = static_cast<const float*>(job.qkv) + job.in_qkv(index, part, head);
      if (by_key) std::copy_n(row, job.head_size, (*by_key)[key]);
      for (int c = 0; by_channel && c < job.head_size; ++c) (*by_channel)[c][key] = row[c];
    }
  }

  // Fills `rows` from row_of(index) for `count` places, and with zeros after them.
  template <class RowOf>
  void gather_queries(int first, int count, const Matrix& rows, RowOf&& row_of) const {
    for (int i = 0; i < kQueries; ++i) {
      const int index = i < count ? index_at(first + i) : -1;
      index < 0 ? std::fill_n(rows[i], job.head_size, 0.f)
                : std::copy_n(row_of(index), job.head_size, rows[i]);
    }
  }

  const float* query_row(int index) const {
    return static_cast<const float*>(job.qkv) + job.in_qkv(index, 0, head);
  }
};

// The lines of biases of a run of queries. Without a table there are none.
class BiasLines {
 public:
  BiasLines(const PatchHead& task, int first, int end, bool with_gradient)
      : task_(task), first_(first) {
    const PatchAttention& job = task.job;
    if (!job.table) return;
    for (int axis = 0; axis < 3; ++axis) {
      const size_t own = lines_.size();
      for (int place = first; place < end; ++place) {
        const int coordinate = job.curve[place].cell[axis];
        size_t line = lines_.size();  // neighbours on the curve are alike, so look back from here
        while (line > own && lines_[line - 1].coordinate != coordinate) --line;
        if (line == own) lines_.push_back({axis, coordinate}), line = lines_.size();
        line_of_[place - first][axis] = line - 1;
      }
    }
    biases_.resize(lines_.size() * task.width);
    if (with_gradient) gradients_.resize(biases_.size());
    float table[3 * (2 * kMaxReach + 1)];
    for (int row = 0; row < 3 * job.rows_per_axis(); ++row) {
      table[row] = kLog2OfE * job.table[row * job.heads + task.head];
    }
    for_each_entry([&](size_t at, int row) { biases_[at] = table[row]; });
  }

  // Turns a query's products with the keys into its scores. Past the last key they are -infinity.
  void finish_scores(int place, float* scores) const {
    const float factor = task_.job.scale * kLog2OfE;
    if (lines_.empty()) {
      for (int key = 0; key < task_.width; key += kFloats) {
        store(scores + key, factor * load(scores + key));
      }
    } else {
      const float *x = &biases_[start(place, 0)], *y = &biases_[start(place, 1)];
      const float* z = &biases_[start(place, 2)];
      for (int key = 0; key < task_.width; key += kFloats) {
        store(scores + key,
              factor * load(scores + key) + load(x + key) + load(y + key) + load(z + key));
      }
    }
    std::fill(scores + task_.patch.keys(), scores + task_.width, -kInfinity);
  }

  void add_gradient(int place, const float* grad_scores) {
    for (int axis = 0; axis < 3 && !gradients_.empty(); ++axis) {
      float* line = &gradients_[start(place, axis)];
      for (int key = 0; key < task_.width; key += kFloats) {
        store(line + key, load(line + key) + load(grad_scores + key));
      }
    }
  }

  void fold_gradient_into(double* grad_table) const {
    if (!gradients_.empty())
      for_each_entry([&](size_t at, int row) { grad_table[row] += gradients_[at]; });
  }

 private:
  struct Line {
    int axis, coordinate;
  };

  size_t start(int place, int axis) const {
    return size_t(line_of_[place - first_][axis]) * task_.width;
  }

  // Calls body(the place in the lines, the table's row) for each line and key.
  template <class Body>
  void for_each_entry(Body&& body) const {
    const int64_t reach = task_.job.reach;
    const CurvePoint* keys = task_.job.curve + task_.patch.first_key;
    for (size_t line = 0; line < lines_.size(); ++line) {
      const int axis = lines_[line].axis, centre = axis * task_.job.rows_per_axis() + reach;
      const int64_t coordinate = lines_[line].coordinate;
      for (int key = 0; key < task_.patch.keys(); ++key) {
        body(line * task_.width + key,
             centre + clamp(coordinate - keys[key].cell[axis], -reach, reach));
      }
    }
  }

  const PatchHead& task_;
  int first_;
  std::vector<Line> lines_;
  int line_of_[kQueriesPerRun][3];
  std::vector<float> biases_, gradients_;
};

// Calls body(lines, first place, count) for each group of queries. `grad_table` may be null.
template <class Body>
void for_query_groups(const PatchHead& task, double* grad_table, Body&& body) {
  for (int64_t run = task.patch.first_query; run < task.patch.end; run += kQueriesPerRun) {
    const int end = lesser<int64_t>(run + kQueriesPerRun, task.patch.end);
    BiasLines lines(task, run, end, grad_table);
    for (int64_t first = run; first < end; first += kQueries) {
      body(lines, int(first), int(lesser<int64_t>(end - first, kQueries)));
    }
    lines.fold_gradient_into(grad_table);
  }
}

float largest_of(const float* scores, int width) {
  Vec<float> lanes = splat(-kInfinity);
  for (int key = 0; key < width; key += kFloats) lanes = greater(load(scores + key), lanes);
  float largest = lanes[0];
  for (int lane = 1; lane < kFloats; ++lane) largest = greater(lanes[lane], largest);
  return largest;
}

void attend(const PatchHead& task) {
  const PatchAttention& job = task.job;
  const int size = job.head_size, width = task.width;
  const Matrix keys(size, width), values(width, size);
  const Matrix queries(kQueries, size), weights(kQueries, width), sums(kQueries, size);
  task.gather_keys(1, nullptr, &keys);
  task.gather_keys(2, &values, nullptr);
  for_query_groups(task, nullptr, [&](const BiasLines& lines, int first, int count) {
    task.gather_queries(first, count, queries, [&](int index) { return task.query_row(index); });
    set_product(weights, queries, keys);
    float divisors[kQueries];
    for (int i = 0; i < count; ++i) {
      lines.finish_scores(first + i, weights[i]);
      const float largest = largest_of(weights[i], width);
      Vec<float> total{};
      for (float* at = weights[i]; at < weights[i] + width; at += kFloats) {
        const Vec<float> weight = weight_of(load(at) - largest);
        store(at, weight);
        total += weight;
      }
      divisors[i] = sum_lanes(total);
      job.normalizer[int64_t(task.head) * job.points + first + i] =
          largest + std::log2(divisors[i]);
    }
    set_product(sums, weights, values);
    for (int i = 0; i < count; ++i) {
      const int index = task.index_at(first + i);
      if (index < 0) continue;
      float* out = static_cast<float*>(job.out) + job.in_out(index, task.head);
      for (int c = 0; c < size; ++c) out[c] = sums[i][c] / divisors[i];
    }
  });
}

// Writes the gradients of the patch's own points, and adds to those of the keys that it borrows.
void attend_backward(const PatchAttentionBackward& job, const PatchHead& task, double* grad_table) {
  const int size = job.head_size, width = task.width, head = task.head;
  const Matrix keys(width, size), key_channels(size, width), value_channels(size, width);
  const Matrix grad_keys(size, width), grad_values(size, width);
  const Matrix queries(kQueries, size), grad_out(kQueries, size), grad_queries(kQueries, size);
  const Matrix weights(kQueries, width), grad_scores(kQueries, width);
  auto* grad_qkv = static_cast<float*>(job.grad_qkv);
  task.gather_keys(1, &keys, &key_channels);
  task.gather_keys(2, nullptr, &value_channels);
  for_query_groups(task, grad_table, [&](BiasLines& lines, int first, int count) {
    task.gather_queries(first, count, queries, [&](int index) { return task.query_row(index); });
    task.gather_queries(first, count, grad_out, [&](int index) {
      return static_cast<const float*>(job.grad_out) + job.in_out(index, head);
    });
    set_product(weights, queries, key_channels);
    set_product(grad_scores, grad_out, value_channels);
    for (int i = 0; i < count; ++i) {
      const int index = greater(task.index_at(first + i), 0);
      const float* out = static_cast<const float*>(job.out) + job.in_out(index, head);
      float mean = 0;  // of the weights' gradients, under the softmax
      for (int c = 0; c < size; ++c) mean += grad_out[i][c] * out[c];
      const float normalizer = job.normalizer[int64_t(head) * job.points + first + i];
      lines.finish_scores(first + i, weights[i]);
      for (int key = 0; key < width; key += kFloats) {
        const Vec<float> weight = weight_of(load(weights[i] + key) - normalizer);
        store(weights[i] + key, weight);
        store(grad_scores[i] + key, weight * (load(grad_scores[i] + key) - mean));
      }
      lines.add_gradient(first + i, grad_scores[i]);
    }
    add_transposed_product(grad_values, grad_out, weights);
    add_transposed_product(grad_keys, queries, grad_scores);
    set_product(grad_queries, grad_scores, keys);
    for (int i = 0; i < count; ++i) {
      const int index = task.index_at(first + i);
      for (int c = 0; index >= 0 && c < size; ++c) {
        grad_qkv[job.in_qkv(index, 0, head) + c] = job.scale * grad_queries[i][c];
      }
    }
  });
  for (int key = 0; key < task.patch.keys(); ++key) {
    const int place = task.patch.first_key + key, index = task.index_at(place);
    if (index < 0) continue;
    const bool borrowed = place < task.patch.first_query;
    float* of_key = grad_qkv + job.in_qkv(index, 1, head);
    float* of_value = grad_qkv + job.in_qkv(index, 2, head);
    for (int c = 0; c < size; ++c) {
      of_key[c] = (borrowed ? of_key[c] : 0) + job.scale * grad_keys[c][key];
      of_value[c] = (borrowed ? of_value[c] : 0) + grad_values[c][key];
    }
  }
}

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const PatchAttention& job) {
  parallel_for(cpu.threads, int64_t(job.patch_count) * job.heads, [&](int64_t task) {
    attend({job, job.patch(task / job.heads), int(task % job.heads)});
  });
}

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const PatchAttentionBackward& job) {
  const int64_t tasks = int64_t(job.patch_count) * job.heads;
  const int rows = job.grad_table ? 3 * job.rows_per_axis() : 0;
  std::vector<double> shares(tasks * rows);
  parallel_for(cpu.threads, tasks, [&](int64_t task) {
    // A patch that borrows keys adds to their gradients, so the lender's task runs it afterwards.
    int number = task / job.heads;
    if (job.patch(number).borrows()) return;
    double* share = rows ? &shares[task * rows] : nullptr;
    do attend_backward(job, {job, job.patch(number), int(task % job.heads)}, share);
    while (job.patch(++number).borrows());
  });
  for (int64_t task = job.heads; task < tasks; ++task) {
    for (int row = 0; row < rows; ++row)
      shares[task % job.heads * rows + row] += shares[task * rows + row];
  }
  for (int at = 0; at < rows * job.heads; ++at) {
    job.grad_table[at] = tasks ? shares[at % job.heads * rows + at / job.heads] : 0;
  }
}

template void run(const Host&, const PatchAttention&);
template void run(const Host&, const PatchAttentionBackward&);

}  // namespace kernelyard::pointops
