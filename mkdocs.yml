site_name: fastlogit
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: { docstring_style: numpy, show_root_heading: true, show_source: false }
nav:
  - index.md
  - installing.md
  - model.md
  - data.md
  - solvers.md
  - penalties.md
  - inference.md
  - formulas.md
  - after-a-fit.md
  - fixed-effects.md
  - other-models.md
  - plots.md
  - saving.md
  - deploying.md
  - many-models.md
  - scans.md
  - large-data.md
  - migrating.md
  - compiled-api.md
  - performance.md
  - regression-tracking.md
  - architecture.md
  - reference.md
