site_name: gibbs
site_description: The distribution that any loss induces
copyright: Copyright © The gibbs authors. MIT licence.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow, toc.integrate]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, toggle: {icon: material/weather-night, name: Dark}}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, toggle: {icon: material/weather-sunny, name: Light}}

extra_css: [assets/manual.css]
extra:
  polyfills: [assets/iframe-worker.js]

exclude_docs: "*.py"

nav:
  - Start: [Overview: index.md, installing.md, tutorial.md]
  - Check my network's loss: [diagnostics.md, comparing-models.md]
  - Pick a family: [families.md, losses.md]
  - Fit and test: [fitting.md, formulas.md, inference.md, scikit-learn.md, dask.md]
  - Boost a distribution: [boosted-distributions.md, boosting.md, conformal.md]
  - Train on a device: [pytorch.md, jax.md]
  - Write my own loss: [custom-losses.md, supports.md, gallery.md]
  - Reference:
      - api.md
      - conventions.md
      - distributions.md
      - moments.md
      - information.md
      - methods.md
      - integration.md
      - several-dimensions.md
      - simulations.md
      - performance.md
      - architecture.md

validation:
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  # The site is read and searched straight from the disk, and asks no other host for anything.
  - offline
  - mkdocstrings:
      handlers:
        python:
          # The source is read, not imported, so the site needs neither a build nor a framework.
          paths: [src]
          options:
            allow_inspection: false
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            extensions: [tools/shared_parameters.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
