# Needs only Python 3.11 or later and make. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# The kernels are threaded themselves, and the matrices are too small for a threaded BLAS to help.
export OPENBLAS_NUM_THREADS ?= 1

.PHONY: demo test test-oldest lint docs benchmark gallery

demo: .venv/.installed
	$(BIN)/fissure diagnose data/wool.csv "cycles ~ len + amp + load"
	$(BIN)/fissure firm data/firm_head_injury_emv.csv "outcome ~ emv" --type emv=floating
	$(BIN)/fissure mob data/titanic.csv "Survived ~ Treatment | Age + Gender + Class" --model logistic --prune bic
	$(BIN)/fissure forward data/mandible.csv "length ~ age"

test: lint docs
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# The estimators under the oldest scikit-learn that pyproject.toml allows.
test-oldest: .venv/.developing
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .venv/oldest "scikit-learn==1.7.*" threadpoolctl
	PYTHONPATH=.venv/oldest $(BIN)/pytest tests/test_sklearn.py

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
