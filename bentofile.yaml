service: serve.service:Lookalike
# `bentoml build` ignores .gitignore: this list keeps images, models and collections out of a bento.
include:
  - /embed/**/*.py
  - /index/**/*.py
  - /lookalike/*.py
  - /serve/**/*.py
  - /serve/static/**/*
python:
  requirements_txt: requirements.txt
  # Locking would write the builder's package index, with any password in it, into the bento.
  lock_packages: false
# This takes effect in a container alone, where loopback would be out of reach.
envs:
  - name: BENTOML_HOST
    value: 0.0.0.0
