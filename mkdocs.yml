site_name: hrleval
site_description: How good a reinforcement-learning agent really is, what breaks it and why.
use_directory_urls: false  # So that the site also opens from a folder, with no server.

theme:
  name: material
  font: false  # Web fonts would be fetched from another host.
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight
extra_css: [style.css]

hooks: [scripts/docs_hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            separate_signature: true
            members_order: source
            heading_level: 3
            filters: ["!^_"]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

nav:
  - Start:
      - index.md
      - installing.md
      - Tutorial: tutorial.md
      - Tutorial in Python: python.md
      - evaluating.md
      - watching.md
      - glossary.md
  - Your own agents:
      - sb3.md
      - checkpoints.md
      - external-agents.md
      - periodic-evaluation.md
      - extending.md
  - Environments:
      - environments.md
      - batches.md
      - goals.md
      - robots.md
      - bipedal.md
      - suites.md
      - driving.md
      - navigation-metrics.md
      - faults.md
  - Breaking an agent:
      - perturbations.md
      - dynamics.md
      - breaking-points.md
      - failing-regions.md
      - diagnosing.md
      - hierarchy.md
  - Results:
      - statistics.md
      - reports.md
      - papers.md
      - gate.md
      - sweeps.md
      - reproducing.md
      - wandb.md
  - Built-in methods:
      - training.md
      - hsd3.md
      - baselines.md
      - own-robot.md
      - meta-dt.md
      - multipolar.md
      - unreal.md
  - Reference:
      - settings.md
      - api.md
      - formats.md
      - limits.md
      - performance.md
      - gpu.md
      - changelog.md
  - Working on hrleval:
      - architecture.md
      - contributing.md
