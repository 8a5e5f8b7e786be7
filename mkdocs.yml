site_name: iltn
site_description: Differentiable first-order logic for PyTorch
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Getting started: index.md
  - Guide:
      - Which should I use?: which.md
      - The rule language: language.md
      - Groundings: groundings.md
      - Choosing a semantics: semantics.md
      - The reasoner: reasoner.md
      - A learned loop: learned-loop.md
      - Exact probabilities: exact.md
      - Solving: solve.md
      - Learning rules: learning.md
      - Plug-ins: plugins.md
      - Tagging and sequences: tagging.md
      - Scheduling: scheduling.md
      - Auditing rules: audit.md
      - Your training loop: training.md
      - Coming from LTNtorch: from-ltntorch.md
  - Results:
      - Examples: examples.md
      - Puzzles: puzzles.md
      - The paper's study: study.md
      - Performance: performance.md
      - Solving speed: solving-speed.md
  - Reference:
      - API: api/index.html
      - Limits: limits.md
      - Architecture: architecture.md
