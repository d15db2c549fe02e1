# The tools come from the environment that Tools/test.sh makes, so they match CI's.
repos:
  - repo: local
    hooks:
      - { id: ruff, name: ruff, entry: .venv/bin/ruff check --fix, language: system, types: [python] }
      - { id: format, name: format, entry: .venv/bin/ruff format, language: system, types: [python] }
      - { id: mypy, name: mypy, entry: .venv/bin/mypy, language: system, types: [python], pass_filenames: false }
      - { id: imports, name: imports, entry: .venv/bin/lint-imports, language: system, types: [python], pass_filenames: false }
