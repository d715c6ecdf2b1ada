#include "kernelyard/python.h"
#include "raster.h"

namespace kernelyard::splats {
namespace {

constexpr int64_t kMaxSide = 1 << 20;  // a float still resolves an eighth of a pixel
constexpr int64_t kMaxTiles = 1 << 28, kMaxChannels = 1 << 16;

using Size = std::pair<int64_t, int64_t>;  // width, height

// The fields of the Python class Dialect.
using DialectFields = std::tuple<float, float, float, bool, bool>;

Screen make_screen(int64_t images, Size size) {
  const auto [width, height] = size;
  if (width < 0 || width > kMaxSide || height < 0 || height > kMaxSide) {
    fail("width, height: expected 0 to ", kMaxSide, ", got ", width, ", ", height);
  }
  if (double(images) * ceil_div(width, kTile) * ceil_div(height, kTile) > kMaxTiles) {
    fail("width, height: the images may have at most ", kMaxTiles, " tiles together");
  }
  return {int(images), int(width), int(height)};
}

int count_rows(const Batch& sets, int64_t count) {
  if (double(sets.size()) * count > kMaxRows)
    fail("means2d: expected at most ", kMaxRows, " Gaussians");
  return sets.size() * count;
}

Dialect make_dialect(const DialectFields& fields) {
  const auto [center, max_alpha, min_transmittance, through_cap, logits] = fields;
  if (!std::isfinite(center)) fail("dialect.pixel_center: expected a finite number, got ", center);
  if (!(max_alpha > 0 && max_alpha < 1)) {
    fail("dialect.max_alpha: expected a number between 0 and 1, got ", max_alpha);
  }
  // The gradient divides its way back from the last transmittance, which must not underflow.
  if (!(min_transmittance >= 1e-20f && min_transmittance < 1)) {
    fail("dialect.min_transmittance: expected 1e-20 to 1, got ", min_transmittance);
  }
  return {center, max_alpha, min_transmittance, through_cap ? INFINITY : max_alpha, logits};
}

Boxes make_boxes(const Call& call, const Tensor& means2d, const Tensor& radii, const Tensor& depths,
                 Size size, Batch& images) {
  Dim count{"N"};
  Boxes boxes{};
  boxes.means = call.get<float>(means2d, "means2d", images, {count, 2});
  boxes.radii = call.get<int>(radii, "radii", images, {count, 2});
  boxes.depths = call.get<float>(depths, "depths", images, {count});
  count_rows(images, count);
  boxes.screen = make_screen(images.size(), size);
  boxes.per_image = count;
  return boxes;
}

void count_entries(const Call& call, const Tensor& means2d, const Tensor& radii,
                   const Tensor& depths, Size size, const Tensor& total) {
  Batch images;
  call.submit(CountEntries{make_boxes(call, means2d, radii, depths, size, images),
                           call.get<int64_t>(total, "total", {1})});
}

void bin_tiles(const Call& call, const Tensor& means2d, const Tensor& radii, const Tensor& depths,
               Size size, const Tensor& ranges, const Tensor& indices) {
  Batch images;
  Dim capacity{"capacity"};
  BinTiles job{};
  job.boxes = make_boxes(call, means2d, radii, depths, size, images);
  const Screen& screen = job.boxes.screen;
  job.ranges = call.get<int>(ranges, "ranges", images, {screen.rows(), screen.columns(), 2});
  job.indices = call.get<int>(indices, "indices", {capacity});
  job.capacity = capacity;
  job.flag = call.flag();
  call.submit(job);
}

// The tensors that both directions of rasterization take, and the shapes that they set.
struct Operands {
  const Call& call;
  Batch sets, images;
  Dim count{"N"}, channels{"D", kMaxChannels}, entries{"M"};
  Scene scene{};

  Operands(const Call& call, const Tensor& means2d, const Tensor& conics, const Tensor& colors,
           const Tensor& opacities, const MaybeTensor& background, const Tensor& ranges,
           const Tensor& indices, Size size, const DialectFields& dialect)
      : call(call) {
    const Screen one = make_screen(1, size);
    scene.means = per_gaussian(means2d, "means2d", 2);
    scene.conics = per_gaussian(conics, "conics", 3);
    scene.colors = per_gaussian(colors, "colors", channels);
    scene.opacities = per_gaussian(opacities, "opacities");
    scene.ranges = call.get<int>(ranges, "ranges", images, {one.rows(), one.columns(), 2});
    scene.indices = call.get<int>(indices, "indices", {entries});
    const bool shared = background && background->ndim <= 1;
    scene.background = shared ? call.get<float>(background, "background", {channels})
                              : call.get<float>(background, "background", images, {channels});
    scene.background_stride = shared ? 0 : channels.size;
    if (channels < 1) fail("colors: expected at least one channel");
    scene.screen = make_screen(images.size(), size);
    scene.dialect = make_dialect(dialect);
    scene.gaussians = count_rows(sets, count), scene.channels = channels, scene.entries = entries;
    scene.flag = call.flag();
  }

  template <class Given, class... Row>
  float* per_gaussian(const Given& tensor, const char* name, Row&&... row) {
    return call.get<float>(tensor, name, sets, {count, row...});
  }

  float* absgrad(const MaybeTensor& tensor) {
    // An absolute value does not add up over passes.
    if (tensor && channels > kMaxPassChannels) {
      fail("absgrad: colors may have at most ", kMaxPassChannels, " channels, got ", channels);
    }
    return per_gaussian(tensor, "absgrad", 2);
  }

  template <class T, class Given, class... Row>
  T* per_pixel(const Given& tensor, const char* name, Row&&... row) {
    return call.get<T>(tensor, name, images, {scene.screen.height, scene.screen.width, row...});
  }
};

void rasterize(const Call& call, const Tensor& means2d, const Tensor& conics, const Tensor& colors,
               const Tensor& opacities, const MaybeTensor& background, const Tensor& ranges,
               const Tensor& indices, Size size, const DialectFields& dialect,
               const MaybeTensor& absgrad, const Tensor& image, const Tensor& alphas,
               const Tensor& transmittance, const Tensor& counts) {
  Operands in(call, means2d, conics, colors, opacities, background, ranges, indices, size, dialect);
  in.absgrad(absgrad);  // refused now, rather than in the backward pass
  call.submit(Rasterize{in.scene, in.per_pixel<float>(image, "image", in.channels),
                        in.per_pixel<float>(alphas, "alphas", 1),
                        in.per_pixel<float>(transmittance, "transmittance"),
                        in.per_pixel<int>(counts, "counts")});
}

void rasterize_backward(const Call& call, const Tensor& means2d, const Tensor& conics,
                        const Tensor& colors, const Tensor& opacities,
                        const MaybeTensor& background, const Tensor& ranges, const Tensor& indices,
                        Size size, const DialectFields& dialect, const Tensor& transmittance,
                        const Tensor& counts, const MaybeTensor& grad_image,
                        const MaybeTensor& grad_alphas, const Tensor& grad_means,
                        const Tensor& grad_conics, const Tensor& grad_colors,
                        const Tensor& grad_opacities, const MaybeTensor& absgrad) {
  Operands in(call, means2d, conics, colors, opacities, background, ranges, indices, size, dialect);
  call.submit(RasterizeBackward{
      in.scene, in.per_pixel<float>(transmittance, "transmittance"),
      in.per_pixel<int>(counts, "counts"),
      in.per_pixel<float>(grad_image, "grad_image", in.channels),
      in.per_pixel<float>(grad_alphas, "grad_alphas", 1),
      in.per_gaussian(grad_means, "grad_means", 2), in.per_gaussian(grad_conics, "grad_conics", 3),
      in.per_gaussian(grad_opacities, "grad_opacities"),
      in.per_gaussian(grad_colors, "grad_colors", in.channels), in.absgrad(absgrad)});
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  define_runtime(module);
  define_kernel(module, "count_entries", count_entries);
  define_kernel(module, "bin_tiles", bin_tiles);
  define_kernel(module, "rasterize", rasterize);
  define_kernel(module, "rasterize_backward", rasterize_backward);
}

}  // namespace kernelyard::splats
