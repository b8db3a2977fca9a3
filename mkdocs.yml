site_name: sprylearn
strict: true
theme: readthedocs
exclude_docs: "*.py"
hooks: [docs/reference.py]
markdown_extensions: [toc: {permalink: true}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            docstring_section_style: list
            inherited_members: true
            extensions: [docs/reference.py]
            filters: ["!^_", "!_request$", "!metadata_routing"]
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - installing.md
  - choosing.md
  - examples.md
  - tables.md
  - Evaluation:
      - metrics.md
      - model_selection.md
      - calibration.md
      - feature_selection.md
  - Supervised learning:
      - linear_model.md
      - discriminant_analysis.md
      - naive_bayes.md
      - neighbors.md
      - svm.md
      - trees.md
      - boosting.md
      - neural_network.md
  - Unsupervised learning:
      - distances.md
      - clustering.md
      - mixture.md
      - decomposition.md
      - hmm.md
      - graphical.md
  - Other learning tasks:
      - semi_supervised.md
      - association.md
      - reinforcement.md
  - Deployment and development:
      - performance.md
      - dask.md
      - differences.md
      - model-files.md
      - architecture.md
