site_name: lightning_graphtrust
site_description: Lightning callbacks that make a graph neural network private, certified and able to forget
site_dir: build/site
strict: true
use_directory_urls: false  # So that the site opens from the disk, without a server.
hooks: [docs/site/pages.py]
exclude_docs: /site/*.py
extra_css: [site/extra.css]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: teal}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # The anchors that GitHub gives.

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warnings: false}
            extensions: [docs/site/docstrings.py]
            filters: ["!^_", "!^on_", "!_(step|dataloader)$", "!^(setup|teardown|configure_.*|(load_)?state_dict)$"]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            docstring_section_style: list

nav:
  - Home: index.md
  - Tutorials:
      - From two CSV files: tutorial.md
      - An existing project: tutorial-existing-project.md
  - Task guides:
      - choosing.md
      - your-data.md
      - data-sets.md
      - own-module.md
      - models.md
      - graph-classification.md
      - embeddings.md
      - updates.md
      - combining.md
      - report.md
      - wandb.md
      - devices.md
      - cli.md
  - What each guarantee means:
      - privacy.md
      - class-sums.md
      - edge-privacy.md
      - certificates.md
      - pagerank.md
      - collective.md
      - attack.md
      - unlearning.md
  - Reference:
      - api.md
      - commands.md
      - formats.md
      - store.md
      - architecture.md
      - CONTRIBUTING.md
  - Results:
      - results.md
      - performance.md
