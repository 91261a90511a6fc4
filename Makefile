# The commands that people type. The build itself is in CMakePresets.json.
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
PEERS = .cache/peers/bin/python

export CMAKE_BUILD_PARALLEL_LEVEL = $(JOBS)

# $(call build,PRESET,TARGETS)
build = cmake --preset $(1) --log-level=WARNING && cmake --build --preset $(1) --target $(2)

.PHONY: all demo test test-all bench models operations lint install clean
.NOTPARALLEL:

all:
	@scripts/setup build
	$(call build,plain,all)

demo:
	@scripts/setup demo
	$(call build,plain,fashion_mnist)
	@build/plain/bin/fashion_mnist build/fashion_mnist.tape

test:
	@scripts/setup test
	$(call build,release,all)
	ctest --preset release --parallel $(JOBS)
	.venv/bin/python -m pytest

test-all: test
	@scripts/setup peers
	$(PEERS) -m pytest -m "pytorch or packaging or large"
	$(call build,sanitize,all)
	ctest --preset sanitize --parallel $(JOBS)

# ONLY="resnet minilm" times the cases whose names hold one of these words.
bench:
	@scripts/setup peers
	$(call build,release,spool_python)
	@PYTHONPATH=build/release/python $(PEERS) -m bench $(ONLY)

# Real models beside ONNX Runtime. ONLY="gpt whisper" picks some, and may hold --no-timing.
models:
	@scripts/setup peers
	$(call build,release,spool_python)
	@PYTHONPATH=build/release/python $(PEERS) -m zoo $(ONLY)

# After a change in include/spool/ops: the Python functions and docs/operations.md.
operations:
	cd python && python3 -B -m generator

lint:
	@scripts/setup lint
	$(call build,release,all)
	scripts/lint

install: all
	cmake --install build/plain --prefix "$(PREFIX)"

clean:
	rm -rf build dist
