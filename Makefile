PYTHON ?= python3
PORT ?= 3000
# More options for `lookalike-train`, as in TRAIN="--method byol --minutes 5".
TRAIN ?=

BIN := .venv/bin
# The shell reads the folder from the environment, so any character in its name is safe.
override IMAGES := $(value IMAGES)
export IMAGES

.PHONY: run demo install test

ifeq ($(IMAGES),)
run: demo
else
# A folder that a collection already holds needs no training.
run: install
	@set -e; case "$$IMAGES" in "~/"*) IMAGES="$$HOME/$${IMAGES#??}";; esac; \
	place=$$($(BIN)/python -m index place "$$IMAGES"); name=$${place#* }; \
	if [ "$${place%% *}" = new ]; then $(BIN)/python -m train.run "$$IMAGES" $(TRAIN); fi; \
	$(BIN)/python -m index add "$$IMAGES" --collection "$$name"; \
	LOOKALIKE_COLLECTION="$$name" exec $(BIN)/bentoml serve --port $(PORT)
endif

# In a home of its own, so that its model never becomes the newest of yours.
demo: install
	@test -d lookalike-data/demo/sample || $(BIN)/python -m train.sample lookalike-data/demo/sample
	@LOOKALIKE_HOME=lookalike-data/demo $(MAKE) --no-print-directory run \
		IMAGES=lookalike-data/demo/sample TRAIN="--minutes 2 $(TRAIN)"

install: .venv/installed

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[train,dev]"
	touch $@

.venv/node: | install
	npm install --silent --no-audit --no-fund --prefix $@ typescript@5.9

test: install .venv/node
	.venv/node/node_modules/.bin/tsc --project serve/static/jsconfig.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile
