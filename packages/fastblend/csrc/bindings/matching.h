// The checks on the steps of PatchMatch.
#pragma once

#include <array>

#include "../matching.h"
#include "kernelyard/python.h"

namespace kernelyard::fastblend {

// height, width, the border, the guide's channels, and the patch size
using LevelFields = std::array<int, 5>;

class LevelAxes {
 public:
  LevelAxes(const Call& call, const LevelFields& fields) : call_(call) {
    const auto [height, width, pad, guide_channels, patch] = fields;
    if (!in_range(height - 1, kMaxMatchSide) || !in_range(width - 1, kMaxMatchSide)) {
      fail("images: expected sides of 1 to ", kMaxMatchSide, ", got ", height, " x ", width);
    }
    if (!in_range(patch - 1, kMaxMatchPatch) || pad < patch / 2 || pad > kMaxMatchPatch) {
      fail("patch_size: expected 1 to ", kMaxMatchPatch, " and within the border, got ", patch);
    }
    level_ = {{0, height, width, 0, pad, (patch - 1) / 2}, guide_channels};
  }

  template <class T>
  T* image(const Tensor& tensor, const char* name) {
    T* data = call_.get<T>(tensor, name,
                           {batch, level_.padded_height(), level_.padded_width(), channels_});
    const int guides = level_.guide_channels;
    const bool is_wide = channels_ == sizeof(WideTexel);
    const bool is_texel =
        (is_wide || channels_ == sizeof(Texel)) && guides + kPackedChannels == channels_;
    if (std::is_same_v<T, float> ? guides < 0 || guides > channels_ : !is_texel) {
      fail(name, ": expected a guide's channels and a style's");
    }
    if (!std::is_same_v<T, float> && is_wide && level_.patch() > kMaxWidePatch) {
      fail("patch_size: expected at most ", kMaxWidePatch, " with more than four guide channels");
    }
    return data;
  }

  Spot* field(const MaybeTensor& tensor, const char* name) {
    return reinterpret_cast<Spot*>(
        call_.get<int16_t>(tensor, name, {batch, level_.height, level_.width, 2}));
  }

  float* per_pixel(const MaybeTensor& tensor, const char* name) {
    return call_.get<float>(tensor, name, {batch, level_.height, level_.width});
  }

  Level level() {
    level_.batch = batch, level_.channels = channels_;
    return level_;
  }

  Dim batch{"B"};

 private:
  const Call& call_;
  Level level_;
  Dim channels_{"C", 1 << 16};
};

template <class Body>
void with_pixel_type(const Tensor& image, Body&& body) {
  image.holds<uint8_t>() ? body(uint8_t{}) : body(float{});
}

inline void shrink(const Call& call, const LevelFields& fields, const Tensor& guide,
                   const MaybeTensor& style, const MaybeTensor& gains, const Tensor& result) {
  with_pixel_type(result, [&](auto zero) {
    using T = decltype(zero);
    LevelAxes axes(call, fields);
    Shrink<T> job{};
    job.result = axes.image<T>(result, "result"), job.level = axes.level();
    Dim height{"H", kMaxMatchSide}, width{"W", kMaxMatchSide};
    Dim guides{"C", job.level.guide_channels}, styles{"C", job.level.style_channels()};
    job.given[0] = call.get<T>(guide, "guide", {axes.batch, height, width, guides});
    job.given[1] = call.get<T>(style, "style", {axes.batch, height, width, styles});
    job.gains = call.get<float>(gains, "gains", {axes.batch, guides});
    if (height < job.level.height || width < job.level.width) fail("guide: it is too small");
    job.full_height = height, job.full_width = width;
    job.given_channels[0] = guides, job.given_channels[1] = styles;
    call.submit(EachPixel<Shrink<T>>{job});
  });
}

inline void start(const Call& call, const LevelFields& fields, const MaybeTensor& coarse,
                  bool random, bool stretch, uint32_t seed, const Tensor& result) {
  LevelAxes axes(call, fields);
  Spot* field = axes.field(result, "result");
  const Level level = axes.level();
  const int height = level.height / 2, width = level.width / 2;
  if (coarse && !(height && width)) fail("nnf: a side of 1 has no coarser level");
  const int16_t* before = call.get<int16_t>(coarse, "nnf", {axes.batch, height, width, 2});
  call.submit(EachPixel<Start>{
      {level, reinterpret_cast<const Spot*>(before), height, width, random, stretch, seed, field}});
}

inline void improve(const Call& call, const LevelFields& fields, const Tensor& source,
                    const Tensor& target, const Tensor& field, const MaybeTensor& given,
                    const std::vector<std::array<int, 3>>& moves, bool rescore, bool pairwise,
                    float guide_weight, const MaybeTensor& errors, const Tensor& result) {
  with_pixel_type(source, [&](auto zero) {
    using T = decltype(zero);
    LevelAxes axes(call, fields);
    Improve<T> job{};
    job.source = axes.image<T>(source, "source"), job.target = axes.image<T>(target, "target");
    job.field = axes.field(field, "nnf"), job.given = axes.field(given, "given");
    job.result = axes.field(result, "result"), job.errors = axes.per_pixel(errors, "errors");
    job.level = axes.level();
    job.rescore = rescore, job.pairwise = pairwise, job.guide_weight = guide_weight;
    if (pairwise && (axes.batch % 2 || !errors)) fail("source: expected an even batch");
    if (moves.size() > kMaxMoves) fail("moves: expected at most ", kMaxMoves);
    for (const auto [kind, a, b] : moves) {
      const auto near = [](int step) { return in_range(step + kMaxMatchSide, 2 * kMaxMatchSide); };
      if (!in_range(kind, Move::kGiven + bool(given)) || !near(a) ||
          (kind == Move::kRandom ? a < 0 : !near(b))) {
        fail("moves: expected steps of less than ", kMaxMatchSide, " pixels");
      }
      job.moves[job.move_count++] = {Move::Kind(kind), a, b};
    }
    call.submit(job);
  });
}

inline void vote(const Call& call, const LevelFields& fields, const Tensor& source,
                 const Tensor& field, const Tensor& target) {
  with_pixel_type(source, [&](auto zero) {
    using T = decltype(zero);
    LevelAxes axes(call, fields);
    Vote<T> job{{},
                axes.image<T>(source, "source"),
                axes.field(field, "nnf"),
                axes.image<T>(target, "target")};
    job.level = axes.level();
    call.submit(EachPixel<Vote<T>>{job});
  });
}

inline void blend(const Call& call, const LevelFields& fields, const Tensor& source,
                  const Tensor& target, const MaybeTensor& deep_style, const Tensor& field,
                  const MaybeTensor& errors, float per_error, float per_difference,
                  const Tensor& result, const MaybeTensor& trust) {
  with_pixel_type(source, [&](auto zero) {
    using T = decltype(zero);
    LevelAxes axes(call, fields);
    const T *from = axes.image<T>(source, "source"), *to = axes.image<T>(target, "target");
    const Level level = axes.level();
    const auto submit = [&](auto job) {
      job.level = level, job.field = axes.field(field, "nnf");
      job.source = reinterpret_cast<decltype(job.source)>(from);
      job.target = reinterpret_cast<decltype(job.target)>(to);
      job.errors = axes.per_pixel(errors, "errors"), job.trust = axes.per_pixel(trust, "trust");
      job.per_error = per_error, job.per_difference = per_difference;
      Dim channels{"C", level.style_channels()};
      job.deep_style = call.get<float>(deep_style, "deep_style",
                                       {axes.batch, level.height, level.width, channels});
      job.result =
          call.get<float>(result, "result", {axes.batch, level.height, level.width, channels});
      job.channels = channels;
      call.submit(EachPixel<decltype(job)>{job});
    };
    if constexpr (std::is_same_v<T, float>) {
      if (deep_style) fail("deep_style: expected none for images in floats");
      submit(Blend<float>{});
    } else if (level.is_wide()) {
      deep_style ? submit(Blend<WideTexel, true>{}) : submit(Blend<WideTexel>{});
    } else {
      deep_style ? submit(Blend<Texel, true>{}) : submit(Blend<Texel>{});
    }
  });
}

}  // namespace kernelyard::fastblend
