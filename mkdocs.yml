site_name: dynax
strict: true
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}

theme: readthedocs
extra_css: [style.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: public
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_source: false
            merge_init_into_class: true

nav:
  - Get started: index.md
  - Tutorial: tutorial.md
  - Simulate:
      - simulate.md
      - reaction-diffusion.md
      - tissue.md
      - electromechanics.md
      - kuramoto-sivashinsky.md
      - ode.md
      - cylinder-flow.md
      - boids.md
      - lyapunov.md
  - Add a model: add-a-model.md
  - Fit: [fit.md, analysis.md]
  - Restore: [restore.md, training.md, reservoir.md, feedback.md]
  - Depth: depth.md
  - Forecast: [forecast.md, hybrid.md]
  - Track: [track.md, cameras.md, track-3d.md]
  - Discover: discover.md
  - Scale out: scale-out.md
  - commands.md
  - files.md
  - results.md
  - departures.md
  - architecture.md
  - API reference:
      - api/core.md
      - api/observe.md
      - api/systems.md
      - api/assimilation.md
      - api/reconstruct.md
      - api/forecast.md
      - api/tracking.md
      - api/cameras.md
      - api/discover.md
      - api/analysis.md
      - api/feedback.md
      - api/nn.md
      - api/training.md
      - api/stencil.md
      - api/io.md
      - api/plot.md
      - api/studies.md
