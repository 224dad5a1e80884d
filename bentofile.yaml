service: serve.service:Lookalike
# `bentoml build` ignores .gitignore: this list keeps images, models and collections out of a bento.
include:
  - /embed/*.py
  - /index/*.py
  - /serve/*.py
  - /pyproject.toml
