site_name: arpo
site_description: Text models that hold up in a new domain and under attack
site_dir: build/site
exclude_docs: |
  *.py
  __pycache__/
watch: [arpo]

theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: public # the names in each __all__
            inherited_members: true
            members_order: alphabetical
            merge_init_into_class: true
            show_root_toc_entry: false
            show_source: false
            extensions: [docs/api/_examples.py]

nav:
  - Home: index.md
  - Tutorial:
      - Your first model: tutorial.md
  - How-to guides:
      - Adapting to a new domain: new-domain.md
      - When to trust a model: trust.md
      - Label shares and thresholds: label-shares.md
      - Label names: label-names.md
      - Respelling: respelling.md
      - Transfer to another task: transfer.md
      - Searching in a run: search-in-a-run.md
      - Comparing methods: compare.md
      - Auditing a classifier: audit.md
      - Serving: serving.md
      - The pipeline: pipeline.md
      - In your own loop: own-loop.md
      - Comparing layers: layers.md
      - Hiding the domain in any features: projection.md
      - Adding a component: research.md
      - Distillation: distill.md
  - Reference:
      - The default recipe: recipe.md
      - Data files: data.md
      - Tasks: tasks.md
      - Models and methods: models.md
      - Rivals: rivals.md
      - Config: config.md
      - Evaluation: evaluation.md
      - The run folder: run-folder.md
      - Estimators: estimators.md
      - Kernels: kernels.md
      - Losses: losses.md
      - Perturbations: perturbations.md
      - Gates: gates.md
      - Search: search.md
      - API reference:
          - arpo: api/arpo.md
          - arpo.data: api/data.md
          - arpo.distill: api/distill.md
          - arpo.errors: api/errors.md
          - arpo.estimators: api/estimators.md
          - arpo.evaluation: api/evaluation.md
          - arpo.gate: api/gate.md
          - arpo.inference: api/inference.md
          - arpo.kernels: api/kernels.md
          - arpo.losses: api/losses.md
          - arpo.models: api/models.md
          - arpo.perturb: api/perturb.md
          - arpo.registry: api/registry.md
          - arpo.rivals: api/rivals.md
          - arpo.search: api/search.md
          - arpo.spelling: api/spelling.md
          - arpo.tasks: api/tasks.md
          - arpo.training: api/training.md
  - Background:
      - Method: method.md
      - Results: results.md
      - Benchmarks: benchmarks.md
      - Limits: limits.md
      - Architecture: architecture.md
