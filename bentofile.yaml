service: serve.service:Lookalike
# `bentoml build` ignores .gitignore: this list keeps images, models and collections out of a bento.
include:
  - /embed/*.py
  - /index/*.py
  - /serve/*.py
  - /serve/page.*
python:
  requirements_txt: requirements.txt
  # Locking would write the builder's package index, with any password in it, into the bento.
  lock_packages: false
# For the container alone.
docker:
  env:
    BENTOML_HOST: 0.0.0.0
    BENTOML_DO_NOT_TRACK: "True"
    LOOKALIKE_HOME: /data
