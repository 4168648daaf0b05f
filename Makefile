PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench card

demo: .venv/.base
	mkdir -p demo
	$(BIN)/python examples/demo.py demo/car.jpg
	$(BIN)/gpu-lpd detect demo/car.jpg --draw demo/marked --overwrite
	@echo "Open demo/marked/car.jpg"

test: .venv/.dev
	$(BIN)/pytest -n auto --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The cv2.HOGDescriptor baseline needs OpenCV 4, so the benchmark has a separate environment.
bench: .venv-bench/.installed
	.venv-bench/bin/python bench/speed $(ARGS)

# Validate on a GPU. $(PYTHON) must already have CuPy and pytest: nothing is downloaded.
card:
	$(PYTHON) bench/gpu_validation.py $(ARGS)

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

.venv-bench/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q -e ".[bench,video$(if $(CUDA),$(comma)cuda$(CUDA))]"
	touch $@

comma := ,
