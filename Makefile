# Needs only Python 3.11 or later and make. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
IN_PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test bounds lowest lint docs benchmark gallery

demo: .venv/.installed
	$(BIN)/fissure diagnose data/cps1985.csv "wage ~ education + experience | gender + union + sector"
	$(BIN)/fissure firm data/firm_head_injury_emv.csv "outcome ~ emv" --type emv=floating
	$(BIN)/fissure mob data/titanic.csv "Survived ~ Treatment | Age + Gender + Class" --model logistic --prune bic
	$(BIN)/fissure forward data/mandible.csv "length ~ age" --spread constant

test: lint docs
	$(BIN)/pytest $(IN_PARALLEL)
	$(MAKE) bounds

# The kernels' tests again, with every index checked. Numba's cache does not tell checked code from
# unchecked, so this run has a cache of its own.
bounds: .venv/.developing
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR="$(CURDIR)/.bounds_cache" $(BIN)/pytest $(IN_PARALLEL) -m kernels

# The tests again, in an environment of the lowest versions that pyproject.toml allows.
lowest: .venv/.developing
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --quiet --python .venv/lowest --resolution lowest-direct --editable ".[all]" --group test
	.venv/lowest/bin/pytest $(IN_PARALLEL)

lint: .venv/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.developing
	$(BIN)/mkdocs build --strict --quiet

gallery: .venv/.installed
	$(BIN)/python docs/draw_gallery.py

benchmark: .venv/.developing
	$(BIN)/python -m benchmarks $(ONLY)

.venv/.created:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	touch $@

.venv/.installed: pyproject.toml constraints.txt | .venv/.created
	$(INSTALL) --editable .
	touch $@

.venv/.developing: pyproject.toml constraints.txt | .venv/.created
	$(INSTALL) --editable ".[all]" --group dev
	touch $@ .venv/.installed
