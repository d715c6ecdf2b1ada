// CUB's sort and scan. They are slow to compile, so this is the only file that includes them.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "sort.cuh"

namespace kernelyard::pointops {
namespace {

__global__ void iota_kernel(int* numbers, int count) {
  if (thread_index() < count) numbers[thread_index()] = thread_index();
}

}  // namespace

template <class Key>
Sorted<Key> sort_keys(const Cuda& cuda, const Key* keys, int64_t count, int bits) {
  if (count > INT32_MAX) throw std::invalid_argument("there are too many points to sort");
  size_t bytes = 0;
  const auto sort = [&](void* workspace, Key* sorted, const int* numbers, int* sources) {
    check(cub::DeviceRadixSort::SortPairs(workspace, bytes, keys, sorted, numbers, sources,
                                          int(count), 0, greater(bits, 1), stream_of(cuda)));
  };
  sort(nullptr, nullptr, nullptr, nullptr);  // with no workspace, CUB only sets `bytes`
  const auto [sorted, numbers, sources, workspace] =
      cuda.scratch<Key, int, int, char>(count, count, count, bytes);
  launch(cuda, iota_kernel, thread_per(count), numbers, int(count));
  sort(workspace, sorted, numbers, sources);
  return {sorted, sources};
}

template Sorted<uint32_t> sort_keys(const Cuda&, const uint32_t*, int64_t, int);
template Sorted<uint64_t> sort_keys(const Cuda&, const uint64_t*, int64_t, int);

void exclusive_sum(const Cuda& cuda, int64_t* values, int count) {
  size_t bytes = 0;
  const auto scan = [&](void* workspace) {
    check(cub::DeviceScan::ExclusiveSum(workspace, bytes, values, values, count, stream_of(cuda)));
  };
  scan(nullptr);
  scan(std::get<0>(cuda.scratch<char>(bytes)));
}

}  // namespace kernelyard::pointops
