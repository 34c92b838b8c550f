site_name: Cipherpool
site_description: One SQL question over several organisations' tables, with nobody seeing anyone's rows
site_dir: build/site
use_directory_urls: false # So that the site can also be read from a folder.

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__/
not_in_nav: /repository/

theme:
  name: material
  font: false # The theme's fonts would come from another host.
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [clients/python, core]
          options:
            filters: # Only the rest of Cipherpool calls these.
              - "!^(_|note_)"
              - "!^(model_config|pack|unpack|of|of_all|spelled|same_as|mark_restored|restored_from|make_up)$"
              - "!^(adopt|save_profile|keep|kept|forget|releases_read|revision|is_spoilt)$"
              - "!^(is_overdue|has_first_minimum|with_first_minimum|options|error)$"
            heading_level: 2
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            preload_modules: [cipherpool_core]
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - README.md
  - Getting started:
      - install.md
      - tutorial.md
  - Guides:
      - guides/hospitals.md
      - guides/campaign.md
      - guides/agent.md
      - guides/telemetry.md
      - guides/deploying.md
      - guides/upgrading.md
  - data-protection.md
  - Reference:
      - Studies:
          - study-file.md
          - data-files.md
          - sql.md
          - joins.md
          - analyses.md
          - disclosure.md
          - differential-privacy.md
          - protocols.md
      - Members:
          - identities.md
          - agent.md
          - console.md
      - Interfaces:
          - cli.md
          - sdk.md
          - sdk-reference.md
          - typescript.md
          - api.md
      - Servers:
          - operations.md
          - deployment.md
          - The chart's values: repository/deploy/helm/cipherpool/README.md
          - monitoring.md
      - security.md
      - performance.md
      - glossary.md
  - The papers' protocols:
      - prefhe.md
      - sgx.md
      - aes.md
      - prio.md
      - unlynx.md
      - stored-tables.md
      - selected-sums.md
      - custody.md
      - papers.md
  - The project:
      - repository/CHANGELOG.md
      - repository/CONTRIBUTING.md
      - architecture.md
      - Reporting a fault: repository/SECURITY.md
