site_name: leapnet
site_dir: build/site
theme:
  name: readthedocs
  highlightjs: false
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [pymdownx.highlight, pymdownx.superfences]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # Some docstrings are composed at import, so the installed package is read, not its text.
            force_inspection: true
            docstring_style: numpy
            docstring_options: { warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_", "!^set_.*_request$"]
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Starting: [choosing.md, coming-from.md]
  - Guides: [trial.md, observational.md, prognosis.md, mixed.md, regression.md, multitask.md, long-runs.md, density.md]
  - Survival: [survival.md, formulas.md, outcomes.md, states.md, metrics.md]
  - Networks: [networks.md, smc.md]
  - Every model: [data.md, saving.md, priors.md, diagnostics.md, plots.md, sweep.md]
  - Figures: [performance.md, accuracy.md]
  - API reference:
      - reference/survival.md
      - reference/mixed.md
      - reference/networks.md
      - reference/multitask.md
      - reference/priors.md
      - reference/plots.md
      - reference/metrics.md
      - reference/sampling.md
      - reference/results.md
      - reference/datasets.md
  - CHANGELOG.md
  - Contributors: [architecture.md, internals.md, file-format.md, development.md]
