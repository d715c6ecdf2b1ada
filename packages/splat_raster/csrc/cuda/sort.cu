// A bitonic network, with eight keys in each thread's registers. Keys change places within a
// thread, by shuffles within a warp, and through shared memory beyond it.
#include "sort.cuh"

namespace kernelyard::splats {
namespace {

constexpr int kKeys = 8, kThreads = kPiece / kKeys;
constexpr int kMergeWays = 8;

// The network is bound by the integer units, so GPUs with quick doubles compare those.
__device__ __forceinline__ bool below(Key a, Key b) {
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
  return __longlong_as_double(a) < __longlong_as_double(b);
#else
  return a < b;
#endif
}

__device__ __forceinline__ void order_pair(Key& low, Key& high) {
  // The compiler would make a minimum and a maximum of this, and compare twice.
  asm("{ .reg .pred p; .reg .b64 t; setp.ne.b32 p, %2, 0; selp.b64 t, %1, %0, p;"
      " selp.b64 %1, %0, %1, p; mov.b64 %0, t; }"
      : "+l"(low), "+l"(high)
      : "r"(int(below(high, low))));
}

// Orders each of a thread's keys with the one whose number differs by `mask`.
__device__ __forceinline__ void order_own(Key (&keys)[kKeys], int mask) {
#pragma unroll
  for (int i = 0; i < kKeys; ++i) {
    if (i < (i ^ mask)) order_pair(keys[i], keys[i ^ mask]);
  }
}

// The same with another thread's keys, which kMirror takes in reverse.
template <bool kMirror>
__device__ __forceinline__ void order_with(Key (&keys)[kKeys], int partner, Key* shared) {
  Key theirs[kKeys];
  if ((partner ^ threadIdx.x) < kWarp) {
#pragma unroll
    for (int i = 0; i < kKeys; ++i) theirs[i] = __shfl_sync(kAllLanes, keys[i], partner);
  } else {
#pragma unroll
    for (int i = 0; i < kKeys; ++i) shared[i * kThreads + threadIdx.x] = keys[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kKeys; ++i) theirs[i] = shared[i * kThreads + partner];
    __syncthreads();
  }
  const bool lower = threadIdx.x < partner;
#pragma unroll
  for (int i = 0; i < kKeys; ++i) {
    const Key other = theirs[kMirror ? kKeys - 1 - i : i];
    if (below(other, keys[i]) == lower) keys[i] = other;
  }
}

// Sorts the keys of each aligned team of threads.
__device__ __forceinline__ void sort_teams(Key (&keys)[kKeys], int team, Key* shared) {
  order_own(keys, 1);
  order_own(keys, 3), order_own(keys, 1);
  order_own(keys, 7), order_own(keys, 2), order_own(keys, 1);
  for (int size = 2; size <= team; size *= 2) {
    order_with<true>(keys, threadIdx.x ^ (size - 1), shared);
    for (int step = size / 4; step; step /= 2) order_with<false>(keys, threadIdx.x ^ step, shared);
    order_own(keys, 4), order_own(keys, 2), order_own(keys, 1);
  }
}

__global__ void __launch_bounds__(kThreads) sort_kernel(Lists lists) {
  __shared__ Key shared[kPiece + kThreads];
  // The blocks take the classes in turn, longest first.
  int kind = -1, first = 0, count = 0, block = blockIdx.x;
#pragma unroll
  for (int k = 0; k < kClasses; ++k) {
    const unsigned pieces = lists.pieces.counts[k], per_block = kPiece / Pieces::length_of(k);
    if (block >= 0) kind = k, first = block * per_block, count = pieces;
    block -= ceil_div(pieces, per_block);
  }
  if (block >= 0) return;

  const int team = Pieces::length_of(kind) / kKeys, member = threadIdx.x & (team - 1);
  int begin = 0, length = 0;
  if (const int number = first + threadIdx.x / team; number < count) {
    const Piece piece = lists.pieces.of(kind)[number];
    begin = lists.ranges[2 * piece.tile] + piece.offset;
    length = lists.ranges[2 * piece.tile + 1] - begin;
  }
  Key keys[kKeys];
#pragma unroll
  for (int i = 0, at = member; i < kKeys; ++i, at += team) {
    keys[i] = at < length ? lists.keys[begin + at] : kNoKey;
  }
  sort_teams(keys, team, shared);

  // A thread holds consecutive keys, but should not store them.
  const auto padded = [](unsigned at) { return at + at / kKeys; };
#pragma unroll
  for (int i = 0; i < kKeys; ++i) shared[padded(threadIdx.x * kKeys) + i] = keys[i];
  __syncthreads();
#pragma unroll
  for (int i = 0, at = member; i < kKeys; ++i, at += team) {
    if (at >= length) break;
    const Key key = shared[padded((threadIdx.x - member) * kKeys + at)];
    if (kind) {
      lists.indices[begin + at] = row_in(key);
    } else {
      lists.keys[begin + at] = key;
    }
  }
}

__device__ int count_below(const Key* keys, int count, Key key) {
  int begin = 0;
  for (int end = count; begin < end;) {
    const int middle = begin + (end - begin) / 2;
    if (keys[middle] < key) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

// Merges sorted runs, kMergeWays at a time. A thread takes a key and counts those below it.
__global__ void __launch_bounds__(kThreads) merge_kernel(Lists lists, int64_t run, Key* merged) {
  for (int task = blockIdx.x; task < lists.pieces.counts[0] * kKeys; task += gridDim.x) {
    const Piece piece = lists.pieces.of(0)[task / kKeys];
    const int begin = lists.ranges[2 * piece.tile];
    const int64_t length = lists.ranges[2 * piece.tile + 1] - begin;
    const int64_t at = int64_t(piece.offset) + task % kKeys * kThreads + threadIdx.x;
    if (length <= run || at >= length) continue;
    const Key* keys = lists.keys + begin;
    const Key key = keys[at];
    const int64_t own = at & -run, first = at & -(run * kMergeWays);
    int64_t place = first + at - own;
    for (int64_t other = first; other < lesser(first + run * kMergeWays, length); other += run) {
      if (other != own) place += count_below(keys + other, lesser(run, length - other), key);
    }
    if (length <= run * kMergeWays) {
      lists.indices[begin + place] = row_in(key);
    } else {
      merged[begin + place] = key;
    }
  }
}

}  // namespace

void sort_lists(const Cuda& cuda, const Lists& given, int entries, int longest) {
  Lists lists = given;
  // Padding at most doubles a list, or brings it to the shortest class.
  const int64_t padded = 2 * int64_t(entries) + int64_t(lists.pieces.tiles) * kShortestClass;
  launch(cuda, sort_kernel, {padded / kPiece + kClasses, kThreads}, lists);
  if (longest <= kPiece) return;
  auto [merged] = cuda.scratch<Key>(longest > kPiece * kMergeWays ? entries : 0);
  for (int64_t run = kPiece; run < longest; run *= kMergeWays, std::swap(lists.keys, merged)) {
    launch(cuda, merge_kernel, {8 * multiprocessors(cuda), kThreads}, lists, run, merged);
  }
}

}  // namespace kernelyard::splats
