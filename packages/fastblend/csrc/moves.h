// The search itself: making candidate matches for a pixel, and keeping the best.
#pragma once

#include "random_bits.h"
#include "texel.h"

namespace kernelyard::fastblend {

constexpr int kMaxMoves = 16;  // in one launch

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

}  // namespace kernelyard::fastblend
