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
                 Size size) {
  Dim images{"images"}, count{"N"};
  Boxes boxes{};
  boxes.means = call.get<float>(means2d, "means2d", {images, count, 2});
  boxes.radii = call.get<int>(radii, "radii", {images, count, 2});
  boxes.depths = call.get<float>(depths, "depths", {images, count});
  if (images * count > kMaxRows) fail("means2d: at most ", kMaxRows, " Gaussians in all images");
  boxes.screen = make_screen(images, size);
  boxes.per_image = count;
  return boxes;
}

void count_entries(const Call& call, const Tensor& means2d, const Tensor& radii,
                   const Tensor& depths, Size size, const Tensor& total) {
  const CountEntries job{make_boxes(call, means2d, radii, depths, size),
                         call.get<int64_t>(total, "total", {1})};
  call.run([&](const auto& backend) { run(backend, job); });
}

void bin_tiles(const Call& call, const Tensor& means2d, const Tensor& radii, const Tensor& depths,
               Size size, const MaybeTensor& flag, const Tensor& ranges, const Tensor& indices) {
  Dim capacity{"capacity"};
  BinTiles job{};
  job.boxes = make_boxes(call, means2d, radii, depths, size);
  const Screen& screen = job.boxes.screen;
  job.ranges = call.get<int>(ranges, "ranges", {screen.images, screen.rows(), screen.columns(), 2});
  job.indices = call.get<int>(indices, "indices", {capacity});
  job.capacity = capacity;
  job.flag = call.flag(flag);
  call.run([&](const auto& backend) { run(backend, job); });
}

// means2d, conics, colors, opacities, background, ranges, indices
using SceneTensors = std::tuple<Tensor, Tensor, Tensor, Tensor, MaybeTensor, Tensor, Tensor>;

Scene make_scene(const Call& call, const SceneTensors& tensors, Size size,
                 const DialectFields& dialect, const MaybeTensor& flag) {
  const auto& [means2d, conics, colors, opacities, background, ranges, indices] = tensors;
  Dim count{"N"}, channels{"D", kMaxChannels}, images{"images"}, entries{"M"};
  const Screen one = make_screen(1, size);
  Dim rows{"ceil(height/16)", kMaxRows, one.rows()},
      columns{"ceil(width/16)", kMaxRows, one.columns()};
  Scene scene{};
  scene.means = call.get<float>(means2d, "means2d", {count, 2});
  scene.conics = call.get<float>(conics, "conics", {count, 3});
  scene.colors = call.get<float>(colors, "colors", {count, channels});
  scene.opacities = call.get<float>(opacities, "opacities", {count});
  scene.ranges = call.get<int>(ranges, "ranges", {images, rows, columns, 2});
  scene.indices = call.get<int>(indices, "indices", {entries});
  scene.background = call.get<float>(background, "background", {images, channels});
  if (channels < 1) fail("colors: expected at least one channel");
  scene.screen = make_screen(images, size);
  scene.dialect = make_dialect(dialect);
  scene.gaussians = count, scene.channels = channels, scene.entries = entries;
  scene.flag = call.flag(flag);
  return scene;
}

template <class T, class Given>
T* image(const Call& call, const Screen& screen, const Given& tensor, const char* name,
         int channels) {
  return call.get<T>(tensor, name, {screen.images, screen.height, screen.width, channels});
}

void rasterize(const Call& call, const Tensor& means2d, const Tensor& conics, const Tensor& colors,
               const Tensor& opacities, const MaybeTensor& background, const Tensor& ranges,
               const Tensor& indices, Size size, const DialectFields& dialect,
               const MaybeTensor& flag, const Tensor& out_colors, const Tensor& alphas,
               const Tensor& transmittance, const Tensor& counts) {
  const Scene scene = make_scene(
      call, {means2d, conics, colors, opacities, background, ranges, indices}, size, dialect, flag);
  const Rasterize job{scene, image<float>(call, scene.screen, out_colors, "image", scene.channels),
                      image<float>(call, scene.screen, alphas, "alphas", 1),
                      image<float>(call, scene.screen, transmittance, "transmittance", 1),
                      image<int>(call, scene.screen, counts, "counts", 1)};
  call.run([&](const auto& backend) { run(backend, job); });
}

void rasterize_backward(const Call& call, const Tensor& means2d, const Tensor& conics,
                        const Tensor& colors, const Tensor& opacities,
                        const MaybeTensor& background, const Tensor& ranges, const Tensor& indices,
                        Size size, const DialectFields& dialect, const MaybeTensor& flag,
                        const Tensor& transmittance, const Tensor& counts,
                        const MaybeTensor& grad_image, const MaybeTensor& grad_alphas,
                        const Tensor& grad_means, const Tensor& grad_conics,
                        const Tensor& grad_colors, const Tensor& grad_opacities,
                        const MaybeTensor& absgrad) {
  const Scene scene = make_scene(
      call, {means2d, conics, colors, opacities, background, ranges, indices}, size, dialect, flag);
  const int count = scene.gaussians;
  // An absolute value does not add up over passes.
  if (absgrad && scene.channels > kMaxPassChannels) {
    fail("absgrad: colors may have at most ", kMaxPassChannels, " channels, got ", scene.channels);
  }
  const RasterizeBackward job{
      scene,
      image<float>(call, scene.screen, transmittance, "transmittance", 1),
      image<int>(call, scene.screen, counts, "counts", 1),
      image<float>(call, scene.screen, grad_image, "grad_image", scene.channels),
      image<float>(call, scene.screen, grad_alphas, "grad_alphas", 1),
      call.get<float>(grad_means, "grad_means", {count, 2}),
      call.get<float>(grad_conics, "grad_conics", {count, 3}),
      call.get<float>(grad_opacities, "grad_opacities", {count}),
      call.get<float>(grad_colors, "grad_colors", {count, scene.channels}),
      call.get<float>(absgrad, "absgrad", {count, 2})};
  call.run([&](const auto& backend) { run(backend, job); });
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
