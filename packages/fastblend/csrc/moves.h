// The search itself: making candidate matches for a pixel, and keeping the best.
#pragma once

#include "random_bits.h"
#include "texel.h"

namespace kernelyard::fastblend {

constexpr int kMaxMoves = 16;  // in one launch

// A way to make one candidate for each pixel. Its kind says what the numbers a and b mean.
struct Move {
  enum Kind {
    kNeighbour,  // continue the match of the pixel `a` rows above and `b` columns to the left
    kRandom,     // step up to `a` pixels along each axis from the best so far; `b` is the seed
    kTrack,      // take the same pixel's match in the item `a` later in the batch
    kGiven,      // take the entry of the field Improve::given
  } kind;
  int a, b;
};

// Two patches' sums of squared differences, over the guide's channels and over the style's.
struct Errors {
  float guide, style;
};

// Compares two patches, given by their top left pixels, a channel at a time. It takes any number
// of channels, and never stops early.
template <class T>
struct PlainComparison {
  const Level& level;

  KY_INLINE Errors operator()(const T* a, const T* b, float /*guide_weight*/,
                              float /*bound*/) const {
    Errors sums{};
    for (int y = 0; y < level.patch(); ++y) {
      Errors row{};
      for (int64_t x = 0, i = y * level.row_size(); x < level.patch(); ++x) {
        for (int c = 0; c < level.channels; ++c, ++i) {
          const float difference = a[i] - b[i];
          (c < level.guide_channels ? row.guide : row.style) += difference * difference;
        }
      }
      sums.guide += row.guide;
      sums.style += row.style;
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

  // A task is an item or, if `pairwise`, two of them.
  KY_INLINE int64_t tasks() const { return level.batch >> pairwise; }

  // Improves one pixel's match. compare(a, b, guide_weight, bound) returns two patches' Errors,
  // and may stop once their weighted sum has reached the bound.
  template <class Compare>
  KY_INLINE void improve_one(int64_t item, Point at, Compare&& compare) const {
    const int64_t cell = level.cell(item, at);
    const T* target_patch = target + level.corner(item, at.row, at.column);
    const Spot initial = level.clamped(field[cell].row, field[cell].column);
    Spot best = initial, next = initial;
    float best_error = rescore ? INFINITY : errors[cell];
    // Turn -1 rescores the match that the pixel has. Candidates that are known already are skipped
    // in the inner loop, so that the threads of a warp reach the comparison together.
    for (int n = -rescore; n < move_count; ++n) {
      if (n >= 0) {
        const Spot previous = next;
        do {
          next = candidate(moves[n], item, at, best);
        } while (moves[n].kind != Move::kGiven &&
                 (next == initial || next == previous || next == best) && ++n < move_count);
        if (n == move_count) break;
      }
      const T* source_patch = source + level.corner(item, next.row, next.column);
      const Errors sums = compare(source_patch, target_patch, guide_weight, best_error);
      const float error = fmaf(guide_weight, sums.guide, sums.style);
      if (error < best_error) {
        best_error = error;
        best = next;
      }
    }
    result[cell] = best;
    errors[cell] = best_error;
  }

  // Improves one pixel's matches in both items of a pair, whose style error is that between their
  // two candidates. Each item accepts alone, so its error may stem from a candidate that the
  // other refused.
  template <class Compare>
  KY_INLINE void improve_pair(int64_t pair, Point at, Compare&& compare) const {
    Spot best[2];
    float best_error[2];
    for (int side = 0; side < 2; ++side) {
      const int64_t cell = level.cell(2 * pair + side, at);
      best[side] = level.clamped(field[cell].row, field[cell].column);
      best_error[side] = rescore ? INFINITY : errors[cell];
    }
    for (int n = -rescore; n < move_count; ++n) {
      Spot next[2];
      const T* patches[2];
      for (int side = 0; side < 2; ++side) {
        next[side] = n < 0 ? best[side] : candidate(moves[n], 2 * pair + side, at, best[side]);
        patches[side] = source + level.corner(2 * pair + side, next[side].row, next[side].column);
      }
      const float bound = greater(best_error[0], best_error[1]);
      const float style = compare(patches[0], patches[1], 0, bound).style;
      for (int side = 0; side < 2; ++side) {
        if (style >= best_error[side]) continue;
        const T* target_patch = target + level.corner(2 * pair + side, at.row, at.column);
        const float guide = compare(patches[side], target_patch, guide_weight, INFINITY).guide;
        const float error = fmaf(guide_weight, guide, style);
        if (error < best_error[side]) {
          best_error[side] = error;
          best[side] = next[side];
        }
      }
    }
    for (int side = 0; side < 2; ++side) {
      const int64_t cell = level.cell(2 * pair + side, at);
      result[cell] = best[side];
      errors[cell] = best_error[side];
    }
  }

  // Takes every move's candidate, unscored.
  KY_INLINE void propose(int64_t item, Point at) const {
    Spot spot = field[level.cell(item, at)];
    for (int n = 0; n < move_count; ++n) spot = candidate(moves[n], item, at, spot);
    result[level.cell(item, at)] = spot;
  }

  template <class Compare>
  KY_INLINE void operator()(int64_t task, Point at, Compare&& compare) const {
    if (!errors) return propose(task, at);
    pairwise ? improve_pair(task, at, compare) : improve_one(task, at, compare);
  }

  // What a move offers to a pixel whose best match so far is `best`.
  KY_INLINE Spot candidate(Move move, int64_t item, Point at, Spot best) const {
    if (move.kind == Move::kRandom) {
      // The two items of a pair take different steps.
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
      // With pairs, the distance counts pairs, and an item keeps its side.
      item = clamp<int64_t>((item >> pairwise) + move.a, 0, tasks() - 1) << pairwise |
             (item & pairwise);
    }
    const Spot match = (move.kind == Move::kGiven ? given : field)[level.cell(item, at)];
    return level.clamped(match.row, match.column);
  }
};

}  // namespace kernelyard::fastblend
