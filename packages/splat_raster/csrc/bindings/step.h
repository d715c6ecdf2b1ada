// All that training does with one photograph, in one call: its target, the rendering, the loss, the
// backward passes and the strategy's tallies. The call ends with the gradients, or with a step of
// Adam. Issued one by one from Python, these kernels would take the host longer than the GPU.
#pragma once

#include <memory>

#include "../descent.h"
#include "operands.h"
#include "projection.h"
#include "training.h"

namespace kernelyard::splats {

using Colour = std::array<float, 3>;
// image, alpha, mask; the background that the image shows; the one to lay it over; and shrink
using PhotographFields = std::tuple<Tensor, MaybeTensor, MaybeTensor, Colour, Colour, int>;
// ssim_weight, dropout, its seed, and covered
using StepOptions = std::tuple<float, float, uint64_t, float>;
// totals, absgrad and blame
using TallyFields = std::tuple<MaybeTensor, bool, bool>;
// log_gains and their gradient
using ExposureTensors = std::optional<std::pair<Tensor, Tensor>>;
// _ops/step.py explains this, and the four above.
using Lesson = std::tuple<GaussianTensors, CameraTensors, RuleNumbers, RuleChoices, DialectFields,
                          PhotographFields, StepOptions, ExposureTensors, TallyFields>;

// Takes a photograph as far as the gradients of the splats.
class ViewPass {
 public:
  StageOperands in;

  ViewPass(const Call& call, const Lesson& lesson, bool repeatable, const Tensor& loss,
           const Allocator<Tensor>& allocate_indices)
      : in(call, std::get<GaussianTensors>(lesson), std::get<CameraTensors>(lesson),
           shrunk_size(call, std::get<PhotographFields>(lesson)),
           make_rules(std::get<RuleNumbers>(lesson), std::get<RuleChoices>(lesson))),
        call_(call),
        memory_(call.cuda),
        repeatable_(repeatable) {
    const Screen& screen = in.stage.screen;
    if (in.images.ndim || !in.count.size || !in.stage.given.opacities || !in.stage.colored()) {
      fail("gaussians: expected one camera, and at least one Gaussian with opacity and colour");
    }
    if (!call.on_gpu()) memory_.allocate = [this](size_t bytes) { return host_memory(bytes); };
    count_ = in.count, pixels_ = int64_t(screen.width) * screen.height;
    const auto [ssim_weight, dropout, seed, covered] = std::get<StepOptions>(lesson);
    const auto& exposure = std::get<ExposureTensors>(lesson);
    const float* log_gains =
        exposure ? call.get<float>(exposure->first, "log_gains", {3}) : nullptr;
    const auto& [totals, of_absgrad, blame] = std::get<TallyFields>(lesson);
    float* pulls = of_absgrad ? call.get<float>(totals, "totals", {3 * count_})
                              : call.get<float>(totals, "totals", {count_, 2});

    allocate(std::get<PhotographFields>(lesson), pulls && of_absgrad);
    target_.clipped = exposure.has_value();  // or blown-out photographs would get too low a gain
    const MakeTarget target = set_stage(std::get<PhotographFields>(lesson));
    call.submit(Project{in.stage, means2d_, splats_, &radii_->x});
    if (dropout > 0 || log_gains) {
      call.submit(AdjustSplats{count_, dropout, seed, log_gains, splats_, radii_});
    }
    bin(make_dialect(std::get<DialectFields>(lesson)), allocate_indices, target);
    drawn_.covered = covered, drawn_.stretches = &stretches_;
    call.submit(drawn_);
    compare(ssim_weight, call.get<float>(loss, "loss", {}));
    draw_backward(grad_alphas_, grad_means2d_, grad_splats_, absgrad_);
    if (pulls) {
      call.submit(Tally{count_, of_absgrad ? absgrad_ : grad_means2d_, &radii_->x,
                        screen.width / 2.f, screen.height / 2.f, pulls});
    }
    if (absgrad_ && blame) tally_blames(pulls + 2 * count_);
    if (exposure) {
      Quad* sums = reinterpret_cast<Quad*>(call.get<float>(exposure->second, "grad_gains", {4}));
      call.submit(ExposureBackward{count_, log_gains, splats_, grad_splats_, radii_, sums});
    }
  }

  ProjectBackward backward(const Parameters& grads, float* grad_cameras) const {
    return {in.stage, &radii_->x, grad_means2d_, grad_splats_, grads, grad_cameras};
  }

 private:
  static Size shrunk_size(const Call& call, const PhotographFields& photograph) {
    constexpr int kMaxShrink = 256;  // keeps a block's sum within an int and a float's digits
    Dim height{"H"}, width{"W"};
    call.get<uint8_t>(std::get<0>(photograph), "image", {height, width, 3});
    const int shrink = std::get<int>(photograph);
    if (shrink < 1 || shrink > kMaxShrink) fail("shrink: expected 1 to ", kMaxShrink);
    require_windows(height / shrink, width / shrink);
    return {width / shrink, height / shrink, kPatch};
  }

  void* host_memory(size_t bytes) {
    return held_.emplace_back(new Quad[ceil_div(bytes, sizeof(Quad))]).get();
  }

  void allocate(const PhotographFields& photograph, bool with_absgrad) {
    const int64_t count = count_, pixels = pixels_;
    const bool has_alpha = std::get<1>(photograph).has_value();
    const bool has_mask = std::get<2>(photograph).has_value();
    std::tie(numbers_, sums_, entries_, ranges_, means2d_, splats_, radii_, grad_means2d_,
             grad_splats_, absgrad_) = memory_.scratch<SetStage::Numbers, Quad, int64_t, int, float,
                                                       float, Radii, float, float, float>(
        1, 1, 1, 2 * in.stage.screen.tiles(), 2 * count, kPackedFloats * count, count, 2 * count,
        kPackedFloats * count, with_absgrad * 2 * count);
    std::tie(target_.colors, target_.alphas, target_.mask, drawn_.colors, drawn_.alphas,
             drawn_.transmittance, drawn_.counts, grad_image_, grad_alphas_) =
        memory_.scratch<float, float, float, float, float, float, int, float, float>(
            3 * pixels, has_alpha * pixels, has_mask * pixels, 3 * pixels, pixels, pixels, pixels,
            3 * pixels, has_alpha * pixels);
    if (!with_absgrad) absgrad_ = nullptr;
    if (!has_alpha) target_.alphas = grad_alphas_ = nullptr;
    if (!has_mask) target_.mask = nullptr;
  }

  MakeTarget set_stage(const PhotographFields& photograph) {
    const auto& [image, alpha, mask, shown, wanted, shrink] = photograph;
    const int64_t height = image.shape[0], width = image.shape[1];
    const Float3 background = Float3::at(wanted.data());
    call_.submit(SetStage{in.stage.intrinsics, shrink, background, numbers_});
    in.stage.intrinsics = numbers_->intrinsics;
    return {pixels_,
            in.stage.screen.width,
            int(width),
            shrink,
            call_.get<uint8_t>(image, "image", {height, width, 3}),
            call_.get<uint8_t>(alpha, "alpha", {height, width}),
            call_.get<uint8_t>(mask, "mask", {height, width}),
            background - Float3::at(shown.data()),
            target_};
  }

  // A GPU makes the target while the host is busy with the count of the lists.
  void bin(const Dialect& dialect, const Allocator<Tensor>& allocate_indices,
           const MakeTarget& target) {
    Scene& scene = drawn_.scene;
    scene.screen = in.stage.screen, scene.dialect = dialect, scene.flag = call_.flag();
    scene.gaussians = count_, scene.channels = 3, scene.across = 1, scene.ranges = ranges_;
    scene.splats = Splats::of_rows(means2d_, splats_), scene.background = {numbers_->background, 0};

    BinTiles binning{};
    const Columns depths{splats_ + kPackedDepth, kPackedFloats};
    binning.boxes = {scene.screen, dialect,    false,  scene.gaussians, scene.gaussians,
                     nullptr,      &radii_->x, depths, scene.splats,    scene.flag};
    binning.capacity = BinTiles::kExact, binning.ranges = ranges_, binning.entries = entries_;
    binning.reserve = [&](int64_t length) {
      int* indices = call_.get<int>(allocate_indices(length), "indices", {length});
      scene.indices = indices, scene.entries = length;
      return indices;
    };
    binning.while_counting = [&] { call_.submit(target); };
    call_.submit(binning);
    if (!call_.on_gpu()) call_.submit(target);
  }

  void compare(float ssim_weight, float* loss) {
    const Screen& screen = in.stage.screen;
    const bool weighed = target_.alphas || target_.mask || target_.clipped;
    if (weighed) call_.submit(ApplyMask{pixels_, target_, drawn_.colors, drawn_.alphas, sums_});
    call_.submit(ImageLoss{1, screen.height, screen.width, 3, ssim_weight, drawn_.colors,
                           target_.colors, loss, grad_image_});
    if (!weighed) return;
    call_.submit(WeighLoss{pixels_, target_, drawn_.colors, drawn_.alphas, sums_, loss, grad_image_,
                           grad_alphas_});
  }

  void draw_backward(const float* grad_alphas, float* means2d, float* rows, float* absgrad) {
    call_.submit(RasterizeBackward{drawn_.scene, drawn_.transmittance, drawn_.counts, grad_image_,
                                   grad_alphas, Splats::of_rows(means2d, rows), absgrad,
                                   repeatable_, stretches_});
  }

  void tally_blames(float* totals) {
    const auto [unused, rows] = memory_.scratch<float, float>(2 * count_, kPackedFloats * count_);
    call_.submit(FindErrors{3 * pixels_, drawn_.colors, target_.colors, grad_image_});
    draw_backward(nullptr, unused, rows, nullptr);
    call_.submit(SumBlames{count_, {rows}, sums_});
    call_.submit(TallyBlames{count_, {rows}, sums_, totals});
  }

  const Call& call_;
  Cuda memory_;  // on the CPU it only hands out scratch, from `held_`
  std::vector<std::unique_ptr<Quad[]>> held_;
  const bool repeatable_;
  int64_t count_, pixels_;

  SetStage::Numbers* numbers_;
  Target target_;
  float *means2d_, *splats_;
  Radii* radii_;
  int* ranges_;
  int64_t* entries_;
  Rasterize drawn_{};
  Stretches stretches_{};
  Quad* sums_;
  float *grad_image_, *grad_alphas_, *grad_means2d_, *grad_splats_, *absgrad_;
};

inline void view_gradients(const Call& call, const Lesson& lesson, bool repeatable,
                           const Tensor& loss, Allocator<Tensor> allocate_indices,
                           const GaussianTensors& grads, const MaybeTensor& grad_cameras) {
  ViewPass pass(call, lesson, repeatable, loss, allocate_indices);
  call.submit(pass.backward(pass.in.parameters(grads), pass.in.camera_sums(grad_cameras)));
}

// `rows` are those of the lesson's own tensors, in the order of Field.
inline void view_step(const Call& call, const Lesson& lesson, bool repeatable, const Tensor& loss,
                      Allocator<Tensor> allocate_indices, const std::vector<AdamRow>& rows,
                      int64_t step, std::pair<float, float> penalties) {
  const ViewPass pass(call, lesson, repeatable, loss, allocate_indices);
  const Descend job{
      pass.backward({}, nullptr), {penalties.first, penalties.second}, make_adam(call, rows, step)};
  const Stage& stage = pass.in.stage;
  const int widths[] = {3, 4, 3, 1, 3, stage.color_floats() - 3};
  bool fits = stage.given.quats && stage.given.colors.head.stride == 3 &&
              stage.given.colors.rest.stride == widths[kHarmonics];
  for (int field = 0; field < Adam::kMaxTensors; ++field) {
    fits &= job.adam.tensors[field].count == int64_t(stage.count) * widths[field];
  }
  if (!fits) fail("rows: expected the six tensors of a scene, with no unused harmonics");
  call.submit(job);
}

}  // namespace kernelyard::splats
