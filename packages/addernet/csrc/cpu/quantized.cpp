// The 8-bit forward pass, on the tiles of gather.h. A lane is a word of eight channels, because
// that is what one sum of absolute differences takes.
#include <vector>

#include "gather.h"

namespace kernelyard::addernet {
namespace {

using Word = uint64_t;

struct ByteDistance {
  KY_INLINE void add(Vec<Word>& sum, Vec<Word> a, Vec<Word> b, const Word*) const {
#if defined(__AVX512F__)
    sum += Vec<Word>(_mm512_sad_epu8(__m512i(a), __m512i(b)));
#elif defined(__AVX2__)
    sum += Vec<Word>(_mm256_sad_epu8(__m256i(a), __m256i(b)));
#elif defined(__x86_64__)
    sum += Vec<Word>(_mm_sad_epu8(__m128i(a), __m128i(b)));
#else
    const auto x = Vec<uint8_t>(a), y = Vec<uint8_t>(b), gaps = greater(x, y) - lesser(x, y);
    for (int i = 0; i < kVectorBytes; ++i) sum[i / sizeof(Word)] += gaps[i];
#endif
  }
};

// Rounds `count` pixels of up to eight planes into words. Returns whether any was NaN.
bool pack(const QuantizedForward& job, const float* from, int channels, int count, Word* words) {
  constexpr float kRounder = 12582912.f;  // 1.5 * 2^23: adding it leaves round(x) in the low bits
  const int zero = *job.zero_point;
  const int64_t plane = job.layer.input_plane();
  const Vec<float> per_step = splat(1 / *job.step);
  const Vec<float> low = splat<float>(-zero), high = splat<float>(255 - zero);
  Vec<int> nans{};
  for_vectors<float>(count, [&](int64_t at, auto read, auto) {
    Vec<unsigned> halves[2] = {};
#pragma GCC unroll 8
    for (int i = 0; i < int(sizeof(Word)); ++i) {
      const Vec<float> value = i < channels ? read(from + i * plane + at) : Vec<float>{};
      nans |= value != value;
      const Vec<float> rounded = clamp(value * per_step, low, high) + kRounder;
      halves[i / 4] |= ((Vec<unsigned>(rounded) + zero) & 255) << i % 4 * 8;
    }
    for (int i = 0; i < kLanes<float>; ++i) words[at + i] = Word(halves[1][i]) << 32 | halves[0][i];
  });
  return lane_bits(nans);
}

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const QuantizedForward& job) {
  const Layer layer = job.in_words<Word>();
  std::vector<int> has_nan(layer.batch);
  const PackedGather<Word> gather{{layer, nullptr, nullptr, nullptr, job.offset, job.result},
                                  job.step,
                                  job.zero_point,
                                  has_nan.data()};
  const auto read = [&](int64_t image, int group, int word, int64_t at, int count, Word* words) {
    const int channels = job.layer.channels, first = word * sizeof(Word);
    const int64_t plane = (image * layer.groups + group) * channels + first;
    if (pack(job, job.input + plane * layer.input_plane() + at, channels - first, count, words)) {
      __atomic_store_n(&has_nan[image], 1, __ATOMIC_RELAXED);
    }
    return words;
  };
  const auto weight_at = [&](int group, int word, int filter, int tap) {
    return job.weight_word<Word>(group * layer.filters + filter, word, tap);
  };
  with_lanes<Word>(layer.groups, layer.filters, [&](auto tag) {
    using Lanes = typename decltype(tag)::type;
    using Source = ChannelsLast<Word, Lanes::kAcross>;
    static_assert(Source::kRun % kLanes<float> == 0, "pack writes whole vectors");
    const Source source(cpu.threads, layer.batch, layer.groups, layer.channels, layer.input_plane(),
                        gather.outside(), read);
    TiledGather<PackedGather<Word>, Lanes, ByteDistance>(cpu.threads, gather, source, weight_at)
        .run(cpu.threads);
  });
}

template void run(const Host&, const QuantizedForward&);

}  // namespace kernelyard::addernet
