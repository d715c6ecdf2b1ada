# The manual. `nox -s docs` builds it into site/.
site_name: Kernelyard
strict: true
use_directory_urls: false  # so that the pages also open from the disk
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths:
            - packages/addernet/src
            - packages/fastblend/src
            - packages/pointops_rpe/src
            - packages/splat_raster/src
          options:
            # One entry of a docstring may cover several arguments, as in `width, height: ...`.
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false

nav:
  - index.md
  - Guides:
      - guides/train-a-scene.md
      - guides/view-and-share.md
      - guides/switch-from-gsplat.md
      - guides/switch-from-pointcept.md
      - guides/label-a-survey.md
      - guides/steady-a-video.md
      - guides/carry-a-painting.md
      - guides/train-an-adder-network.md
  - install.md
  - troubleshooting.md
  - Reference:
      - splat_raster:
          - reference/splat_raster.md
          - reference/splat-captures.md
          - reference/splat-training.md
          - reference/splat-files.md
          - reference/splat-inference.md
          - reference/splat-dropins.md
      - pointops_rpe:
          - reference/pointops_rpe.md
          - reference/point-transformer-v3.md
          - reference/point-dropins.md
          - reference/lidar.md
      - fastblend:
          - reference/fastblend.md
          - reference/fastblend-paint.md
          - reference/fastblend-files.md
      - addernet:
          - reference/addernet.md
          - reference/addernet-export.md
      - reference/commands.md
      - reference/media.md
      - reference/pytorch.md
      - reference/distributed.md
  - API and options:
      - api/splat_raster.md
      - api/kernelyard-splat.md
      - api/pointops_rpe.md
      - api/kernelyard-points.md
      - api/fastblend.md
      - api/kernelyard-fastblend.md
      - api/addernet.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/splat_raster.md
      - benchmarks/pointops_rpe.md
      - benchmarks/fastblend.md
      - benchmarks/addernet.md
  - Internals:
      - internals/architecture.md
      - internals/testing.md
