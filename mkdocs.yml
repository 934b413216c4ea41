site_name: gpukde
theme: {name: readthedocs, highlightjs: false}
use_directory_urls: false
validation: {anchors: warn, omitted_files: warn}
nav:
  - index.md
  - guide.md
  - plots.md
  - command-line.md
  - bandwidth.md
  - estimators.md
  - local.md
  - features.md
  - prediction.md
  - maps.md
  - plates.md
  - cytometry.md
  - moving.md
  - gpu.md
  - containers.md
  - gallery.md
  - accuracy.md
  - benchmarks.md
  - methods.md
  - reference.md
  - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: false
            show_source: false
