// The steps of PatchMatch, as what one pixel does. Both back ends run this code, and bring only
// their own way to compare two patches, so in 8 bits they find the same fields.
//
// An image holds a guide's channels and then a style's, with a border of zeros as wide as the
// largest patch's radius. T is float, or uint8_t with four channels of each: a texel of 8 bytes.
#pragma once

#include <type_traits>

#include "patches.h"

namespace kernelyard::fastblend {

constexpr int kMaxMatchSide = INT16_MAX, kMaxMatchPatch = 127;  // a patch's 8-bit sums fit 32 bits
constexpr int kPackedChannels = 4, kMaxMoves = 16;

struct alignas(8) Texel {
  uint32_t guide, style;
};

// sum + the squared distance between two pixels of four bytes.
KY_INLINE uint32_t squared_distance(uint32_t a, uint32_t b, uint32_t sum = 0) {
#ifdef __CUDA_ARCH__
  const uint32_t gaps = __vabsdiffu4(a, b);
  return __dp4a(gaps, gaps, sum);
#else
  for (int shift = 0; shift < 32; shift += 8) {
    const int gap = int(a >> shift & 0xff) - int(b >> shift & 0xff);
    sum += gap * gap;
  }
  return sum;
#endif
}

// An entry of a field.
struct alignas(4) Spot {
  int16_t row, column;

  KY_INLINE bool operator==(Spot other) const { return bits() == other.bits(); }
  KY_INLINE uint32_t bits() const { return uint16_t(row) | uint32_t(uint16_t(column)) << 16; }
};

// One level of a pyramid.
struct Level : Frames {
  int guide_channels;

  KY_INLINE int style_channels() const { return channels - guide_channels; }
  KY_INLINE Spot clamped(int row, int column) const {
    return {int16_t(clamp(row, 0, height - 1)), int16_t(clamp(column, 0, width - 1))};
  }
  KY_INLINE int64_t corner(int64_t item, int row, int column) const {
    return offset(item, {row - radius, column - radius});
  }
};

// It does not depend on the item, so a pair's result does not depend on its batch.
template <class Words>
KY_INLINE Words random_bits(uint32_t seed, uint32_t row, Words column) {
  Words x = seed * 0x9e3779b9u + (row << 16 | column);
  x = (x ^ x >> 16) * 0x85ebca6bu;
  x = (x ^ x >> 13) * 0xc2b2ae35u;
  return x ^ x >> 16;
}

// Two numbers, in [0, rows) and [0, columns).
KY_INLINE Point random_point(uint32_t bits, uint32_t rows, uint32_t columns) {
  return {int((bits >> 16) * rows >> 16), int((bits & 0xffff) * columns >> 16)};
}

template <class T>
KY_INLINE T mean_of(std::conditional_t<std::is_same_v<T, float>, float, uint64_t> sum,
                    uint64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    return sum / float(count);
  } else {  // the narrow division is far quicker
    return sum >> 31 ? (sum + count / 2) / count : uint32_t(sum + count / 2) / uint32_t(count);
  }
}

// Makes a level's image from full-size pictures, by adaptive average pooling.
template <class T>
struct Shrink {
  Level level;
  int full_height, full_width, given_channels[2];
  const T* given[2];  // the guide, and the style or null
  T* result;

  KY_INLINE int border() const { return level.pad; }

  KY_INLINE void operator()(int64_t item, Point at) const {
    T* to = result + level.offset(item, at);
    for (int c = 0; c < level.channels; ++c) to[c] = 0;
    if (!level.in_image(at)) return;
    const unsigned height = level.height, width = level.width;
    const int top = at.row * full_height / height, left = at.column * full_width / width;
    const int rows = ceil_div((at.row + 1) * full_height, height) - top;
    const int columns = ceil_div((at.column + 1) * full_width, width) - left;
    for (int part = 0; part < 2 && given[part]; to += level.guide_channels, ++part) {
      const int channels = given_channels[part];
      const T* from = given[part] + ((item * full_height + top) * full_width + left) * channels;
      for (int c = 0; c < channels; ++c) {
        std::conditional_t<std::is_same_v<T, float>, float, uint64_t> sum = 0;
        for (int64_t y = 0; y < rows; ++y) {
          for (int x = 0; x < columns; ++x) sum += from[(y * full_width + x) * channels + c];
        }
        to[c] = rows * columns == 1 ? T(sum) : mean_of<T>(sum, rows * columns);
      }
    }
  }
};

// A level's first field: the coarser one's, doubled; or else the identity, or random.
struct Start {
  Level level;
  const Spot* coarse;
  int coarse_height, coarse_width;
  bool random;
  bool stretch;  // whether an odd side is reached as FastBlend does it, which shifts the matches
  uint32_t seed;
  Spot* result;

  KY_INLINE int border() const { return 0; }

  KY_INLINE void operator()(int64_t item, Point at) const {
    Point match = at;
    if (coarse) match = enlarged(item, at);
    if (!coarse && random)
      match =
          random_point(random_bits<uint32_t>(seed, at.row, at.column), level.height, level.width);
    result[level.cell(item, at)] = level.clamped(match.row, match.column);
  }

 private:
  KY_INLINE Point doubled(int64_t item, int row, int column) const {
    const int y = lesser(row / 2, coarse_height - 1), x = lesser(column / 2, coarse_width - 1);
    const Spot spot = coarse[(item * coarse_height + y) * coarse_width + x];
    return {2 * (spot.row - y) + row, 2 * (spot.column - x) + column};
  }

  // Stretching is bilinear. In integers, truncating it is exact.
  KY_INLINE Point enlarged(int64_t item, Point at) const {
    const int rows = 2 * coarse_height, columns = 2 * coarse_width;
    if (!stretch || (rows == level.height && columns == level.width)) {
      return doubled(item, at.row, at.column);
    }
    const int down = 2 * level.height, across = 2 * level.width;
    const int y = clamp((2 * at.row + 1) * rows - level.height, 0, (rows - 1) * down);
    const int x = clamp((2 * at.column + 1) * columns - level.width, 0, (columns - 1) * across);
    int64_t row = 0, column = 0;
    for (int corner = 0; corner < 4; ++corner) {
      const int below = corner / 2, right = corner % 2;
      const int64_t weight =
          int64_t(below ? y % down : down - y % down) * (right ? x % across : across - x % across);
      const Point value = doubled(item, lesser(y / down + below, rows - 1),
                                  lesser(x / across + right, columns - 1));
      row += weight * value.row, column += weight * value.column;
    }
    return {int(row / (int64_t(down) * across)), int(column / (int64_t(down) * across))};
  }
};

// A way to make a candidate for each pixel.
struct Move {
  enum Kind {
    kNeighbour,  // continue the match of the pixel (a, b) before
    kRandom,     // step up to a pixels from the best so far; b seeds it
    kTrack,      // take the match of the item a later
    kGiven,
  } kind;
  int a, b;
};

struct Errors {
  float guide, style;
};

// Compares patches of any kind, from their corners, a channel at a time.
template <class T>
struct PlainComparison {
  const Level& level;

  KY_INLINE Errors operator()(const T* a, const T* b, float, float) const {
    Errors sums{};
    for (int y = 0; y < level.patch(); ++y) {
      Errors row{};
      for (int64_t x = 0, i = y * level.row_size(); x < level.patch(); ++x) {
        for (int c = 0; c < level.channels; ++c, ++i) {
          const float difference = a[i] - b[i];
          (c < level.guide_channels ? row.guide : row.style) += difference * difference;
        }
      }
      sums.guide += row.guide, sums.style += row.style;
    }
    return sums;
  }
};

// Tries each move in turn, and keeps a candidate whose error is strictly lower. Neighbours and
// other items are read as they were before any of the moves.
template <class T>
struct Improve {
  Level level;
  const T *source, *target;
  const Spot *field, *given;
  Spot* result;
  float* errors;  // of the field, then of the result; if null, every candidate is taken unscored
  bool rescore;   // whether the errors are out of date
  bool pairwise;  // whether items 2n and 2n + 1 compare their styles with each other
  float guide_weight;
  int move_count;
  Move moves[kMaxMoves];

  KY_INLINE int64_t tasks() const { return level.batch >> pairwise; }

  // compare(a, b, guide_weight, bound) may stop once the weighted sum has reached the bound.
  template <class Compare>
  KY_INLINE void improve_one(int64_t item, Point at, Compare&& compare) const {
    const int64_t cell = level.cell(item, at);
    const T* own = target + level.corner(item, at.row, at.column);
    const Spot first = level.clamped(field[cell].row, field[cell].column);
    Spot best = first, next = first;
    float least = rescore ? INFINITY : errors[cell];
    // A thread skips to its next new candidate, so that those of a warp compare together.
    for (int n = -rescore; n < move_count; ++n) {
      if (n >= 0) {
        const Spot last = next;
        do {
          next = candidate(moves[n], item, at, best);
        } while (moves[n].kind != Move::kGiven && (next == first || next == last || next == best) &&
                 ++n < move_count);
        if (n == move_count) break;
      }
      const T* other = source + level.corner(item, next.row, next.column);
      const Errors sums = compare(other, own, guide_weight, least);
      const float error = fmaf(guide_weight, sums.guide, sums.style);
      if (error < least) least = error, best = next;
    }
    result[cell] = best, errors[cell] = least;
  }

  // Each item accepts alone, so an error may be left from a candidate that the other refused.
  template <class Compare>
  KY_INLINE void improve_two(int64_t pair, Point at, Compare&& compare) const {
    Spot best[2];
    float least[2];
    for (int side = 0; side < 2; ++side) {
      const int64_t cell = level.cell(2 * pair + side, at);
      best[side] = level.clamped(field[cell].row, field[cell].column);
      least[side] = rescore ? INFINITY : errors[cell];
    }
    for (int n = -rescore; n < move_count; ++n) {
      Spot next[2];
      const T* patches[2];
      for (int side = 0; side < 2; ++side) {
        next[side] = n < 0 ? best[side] : candidate(moves[n], 2 * pair + side, at, best[side]);
        patches[side] = source + level.corner(2 * pair + side, next[side].row, next[side].column);
      }
      const float bound = greater(least[0], least[1]);
      const float style = compare(patches[0], patches[1], 0, bound).style;
      for (int side = 0; side < 2; ++side) {
        if (style >= least[side]) continue;
        const T* own = target + level.corner(2 * pair + side, at.row, at.column);
        const float guide = compare(patches[side], own, guide_weight, INFINITY).guide;
        const float error = fmaf(guide_weight, guide, style);
        if (error < least[side]) least[side] = error, best[side] = next[side];
      }
    }
    for (int side = 0; side < 2; ++side) {
      const int64_t cell = level.cell(2 * pair + side, at);
      result[cell] = best[side], errors[cell] = least[side];
    }
  }

  KY_INLINE void propose(int64_t item, Point at) const {
    Spot spot = field[level.cell(item, at)];
    for (int n = 0; n < move_count; ++n) spot = candidate(moves[n], item, at, spot);
    result[level.cell(item, at)] = spot;
  }

  template <class Compare>
  KY_INLINE void operator()(int64_t task, Point at, Compare&& compare) const {
    if (!errors) return propose(task, at);
    pairwise ? improve_two(task, at, compare) : improve_one(task, at, compare);
  }

  KY_INLINE Spot candidate(Move move, int64_t item, Point at, Spot best) const {
    if (move.kind == Move::kRandom) {
      const uint32_t bits =
          random_bits<uint32_t>(move.b + (pairwise & item) * 0x632be5abu, at.row, at.column);
      const Point step = random_point(bits, 2 * move.a + 1, 2 * move.a + 1);
      return level.clamped(best.row + step.row - move.a, best.column + step.column - move.a);
    }
    if (move.kind == Move::kNeighbour) {
      const Spot from = level.clamped(at.row - move.a, at.column - move.b);
      const Spot match = field[level.cell(item, {from.row, from.column})];
      return level.clamped(match.row + move.a, match.column + move.b);
    }
    if (move.kind == Move::kTrack) {
      item = clamp<int64_t>((item >> pairwise) + move.a, 0, tasks() - 1) << pairwise |
             (item & pairwise);
    }
    const Spot match = (move.kind == Move::kGiven ? given : field)[level.cell(item, at)];
    return level.clamped(match.row, match.column);
  }
};

// Calls body(cell, from) for each field entry whose patch covers `at` with a source pixel `from`.
template <class Body>
KY_INLINE void for_votes(const Level& level, const Spot* field, int64_t item, Point at,
                         Body&& body) {
  constexpr int kUsualRadius = 2;
  const int radius = level.radius, top = at.row - radius, left = at.column - radius;
  const auto cast = [&](int64_t cell, int row, int column) {
    const Spot match = field[cell];
    const Point from{match.row + at.row - row, match.column + at.column - column};
    if (level.in_image(from)) body(cell, from);
  };
  if (radius == kUsualRadius && level.in_image({top, left}) &&
      level.in_image({at.row + radius, at.column + radius})) {
    int64_t cell = level.cell(item, {top, left});
    for (int y = 0; y <= 2 * kUsualRadius; ++y, cell += level.width) {
      for (int x = 0; x <= 2 * kUsualRadius; ++x) {
        cast(cell + x, at.row + y - kUsualRadius, at.column + x - kUsualRadius);
      }
    }
    return;
  }
  // Not as offsets from max(-radius, -column): for Hopper, CUDA 13.0 folds that into a three-way
  // maximum and loses a sign.
  for (int y = greater(top, 0); y <= lesser(at.row + radius, level.height - 1); ++y) {
    const int64_t first = level.cell(item, {y, 0});
    for (int x = greater(left, 0); x <= lesser(at.column + radius, level.width - 1); ++x) {
      cast(first + x, y, x);
    }
  }
}

// Remaps the source's style into the target's.
template <class T>
struct Vote {
  Level level;
  const T* source;
  const Spot* field;
  T* target;

  KY_INLINE int border() const { return 0; }

  KY_INLINE void operator()(int64_t item, Point at) const {
    T* to = target + level.offset(item, at) + level.guide_channels;
    const T* origin = source + level.offset(item, {0, 0});
    if constexpr (std::is_same_v<T, float>) {
      for (int c = 0; c < level.style_channels(); ++c) {
        float sum = 0, count = 0;
        for_votes(level, field, item, at, [&](int64_t, Point from) {
          sum += source[level.offset(item, from) + level.guide_channels + c], ++count;
        });
        to[c] = sum / greater(count, 1.f);
      }
    } else {
      // Two channels to each sum, 32 bits apart.
      uint64_t even = 0, odd = 0;
      uint32_t count = 0, packed = 0;
      const Texel* texels = reinterpret_cast<const Texel*>(origin);
      for_votes(level, field, item, at, [&](int64_t, Point from) {
        const uint32_t style = texels[from.row * level.padded_width() + from.column].style;
        const uint64_t spread = uint64_t(style >> 16) << 32 | style;
        even += spread & 0xff'000000ff, odd += spread >> 8 & 0xff'000000ff, ++count;
      });
      const uint32_t sums[] = {uint32_t(even), uint32_t(odd), uint32_t(even >> 32),
                               uint32_t(odd >> 32)};
      for (int c = 0; c < kPackedChannels && count; ++c) {
        packed |= (sums[c] + count / 2) / count << 8 * c;
      }
      *reinterpret_cast<uint32_t*>(to) = packed;
    }
  }
};

// The last vote, in floats. With `errors`, it trusts a vote by how well the guides agree, over its
// patch and at the pixel itself, and reports that trust.
template <class T>
struct Blend {
  Level level;
  const T *source, *target;
  const Spot* field;
  const float* errors;
  float per_error, per_difference;  // make each a mean of squared levels
  int channels;
  float* result;  // [batch, height, width, channels]
  float* trust;   // [batch, height, width], or null

  KY_INLINE int border() const { return 0; }

  KY_INLINE void operator()(int64_t item, Point at) const {
    constexpr bool kPacked = !std::is_same_v<T, float>;
    const int guides = kPacked ? kPackedChannels : level.guide_channels;
    const int64_t cell = level.cell(item, at);
    const T* own = target + level.offset(item, at);
    const T* origin = source + level.offset(item, {0, 0});
    for (int first = 0; first < channels; first += kPackedChannels) {
      float sums[kPackedChannels] = {}, total = 0, count = 0;
      for_votes(level, field, item, at, [&](int64_t voter, Point from) {
        const int place = from.row * level.padded_width() + from.column;
        float apart = 0, style[kPackedChannels];
        if constexpr (kPacked) {
          const Texel texel = reinterpret_cast<const Texel*>(origin)[place];
          apart = squared_distance(texel.guide, reinterpret_cast<const Texel*>(own)->guide);
          for (int c = 0; c < kPackedChannels; ++c) style[c] = texel.style >> 8 * c & 0xff;
        } else {
          const float* pixel = origin + int64_t(place) * level.channels;
          for (int c = 0; errors && c < guides; ++c)
            apart += (pixel[c] - own[c]) * (pixel[c] - own[c]);
          for (int c = 0; c < kPackedChannels; ++c) {
            style[c] = first + c < channels ? pixel[guides + first + c] : 0;
          }
        }
        float weight = 1;
        if (errors) {
          weight = 1 / (1 + per_error * errors[voter] + per_difference * apart);
          weight *= weight;
        }
        for (int c = 0; c < kPackedChannels; ++c) sums[c] += weight * style[c];
        total += weight, ++count;
      });
      for (int c = 0; c < kPackedChannels; ++c) {
        if (first + c < channels)
          result[cell * channels + first + c] = total == 0 ? 0 : sums[c] / total;
      }
      if (trust) trust[cell] = total / greater(count, 1.f);
    }
  }
};

// For Shrink, Start, Vote and Blend: calls the job for every pixel, and those of its border.
template <class Job>
struct EachPixel {
  Job job;
};

template <Isa kIsa, class Job>
void run(const Cpu<kIsa>& cpu, const EachPixel<Job>& each);
template <class Job>
void run(const Cuda& cuda, const EachPixel<Job>& each);

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const Improve<T>& job);
template <class T>
void run(const Cuda& cuda, const Improve<T>& job);

}  // namespace kernelyard::fastblend
