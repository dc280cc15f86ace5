site_name: fissure
site_description: Find where one statistical model stops fitting the data, and how sure that is.
use_directory_urls: false
exclude_docs: "*.py"

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.highlight

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
            heading_level: 3
            filters: ["!^_"]

nav:
  - Start from your question: index.md
  - What is wrong with a model:
      - Diagnose a regression: diagnose.md
      - Audit any model: audit.md
      - Breaks over time: breaks.md
  - Segments:
      - From a file to SQL: segments.md
      - FIRM trees: firm.md
      - Large data: large-data.md
  - For whom a model differs:
      - Model trees: model-trees.md
      - Treatment effects and forests: effects.md
      - Clustered and repeated data: clustered-data.md
      - GLMs: glms.md
      - Survival: survival.md
      - Paired comparisons: paired-comparisons.md
      - Item response: item-response.md
      - Multivariate normal: multivariate-normal.md
      - Your own model: custom-models.md
  - Outliers:
      - Linear regression: forward-search.md
      - GLMs and nonlinear models: forward-glms.md
      - Multivariate data: forward-multivariate.md
  - How sure:
      - Intervals and p-values: inference.md
      - Validation and stability: trust.md
      - Validity: validity.md
  - In and out:
      - Data and formulas: data.md
      - Pictures: gallery.md
      - Reports: reports.md
      - Scoring elsewhere: scoring.md
      - The model file: model-file.md
      - scikit-learn: scikit-learn.md
      - The command line: command-line.md
  - Coming from:
      - R: from-r.md
      - FIRM and SPSS: from-firm-and-spss.md
      - FSDA: from-fsda.md
  - Reference:
      - Python: reference.md
      - Methods and sources: methods.md
      - Speed: speed.md
      - Architecture: architecture.md
