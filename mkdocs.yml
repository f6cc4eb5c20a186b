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
  - Starting: [choosing.md, coming-from.md, data.md]
  - Times to an event: [trial.md, observational.md, prognosis.md, outcomes.md, states.md]
  - Other outcomes: [mixed.md, regression.md, multitask.md]
  - Running a fit: [diagnostics.md, long-runs.md, saving.md, density.md]
  - Looking up: [formulas.md, priors.md, plots.md, survival.md, networks.md]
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
