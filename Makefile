# The commands that people type. The build itself is in CMakePresets.json.
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
PEERS = .cache/peers/bin/python
CUDA_PEERS = .cache/cuda-peers/bin/python

export CMAKE_BUILD_PARALLEL_LEVEL = $(JOBS)

# $(call build,PRESET,TARGETS)
build = cmake --preset $(1) --log-level=WARNING && cmake --build --preset $(1) --target $(2)

.PHONY: all demo test test-all sanitize fuzz arm packages bench models gpu lint install clean
.NOTPARALLEL:

all:
	@scripts/setup build
	$(call build,plain,all)

demo:
	@scripts/setup demo
	$(call build,plain,fashion_mnist)
	@build/plain/bin/fashion_mnist build/fashion_mnist.tape

# The last two steps take what the tests leave behind. One compiles the CUDA form of each kernel that
# ran on any GPU device, and the other turns each tape that was written into text and back. The small
# tapes and files stay, as seeds for the fuzzers.
test: export SPOOL_DUMP_SEEDS = $(CURDIR)/build/seeds
test: export SPOOL_DUMP_CUDA = $(CURDIR)/build/cuda-kernels
test: export SPOOL_DUMP_TAPES = $(CURDIR)/build/tapes
test:
	@scripts/setup test
	$(call build,release,all)
	@rm -rf "$$SPOOL_DUMP_CUDA" "$$SPOOL_DUMP_TAPES" "$$SPOOL_DUMP_SEEDS"
	@mkdir "$$SPOOL_DUMP_TAPES" "$$SPOOL_DUMP_SEEDS"
	ctest --preset release --parallel $(JOBS)
	.venv/bin/python -m pytest -n $(JOBS) --dist worksteal
	build/release/bin/compile_cuda "$$SPOOL_DUMP_CUDA"
	build/release/bin/round_trip_tapes "$$SPOOL_DUMP_TAPES"
	@find "$$SPOOL_DUMP_TAPES" -size +32k -type f -delete

test-all: test
	$(MAKE) sanitize ALL=1
	$(call build,threads,spool_tests)
	ctest --preset threads --parallel $(JOBS)
	$(MAKE) fuzz arm packages
	.venv/bin/python -m pytest -m packaging
	@scripts/setup peers
	$(PEERS) -m pytest -m "pytorch or large"

# The tests of the verifier, the parsers and the VM under the address and undefined-behaviour
# sanitizers; with ALL=1, every test.
sanitize:
	@scripts/setup clang
	$(call build,sanitize,all)
	scripts/sanitized $(if $(ALL),all)

# Each fuzz target on the seeds that `make test` has left, briefly and with a fixed seed.
# ONLY="onnx tape --minutes 15" searches for longer.
fuzz:
	@scripts/setup clang
	$(call build,sanitize,fuzzers)
	.venv/bin/python tests/fuzz/run.py $(ONLY)

# The kernels' harness and the VM's tests on NEON, and tapes that were made on x86-64.
arm:
	@scripts/setup test && scripts/setup arm
	$(call build,release,spool_python)
	$(call build,arm,all)
	ctest --preset arm --parallel $(JOBS)
	.venv/bin/python -m pytest -m arm

# The .deb files, the tarball, the wheel and the source distribution, in dist/.
packages:
	@scripts/setup pack
	$(call build,plain,all)
	rm -rf dist
	cpack --config build/plain/CPackConfig.cmake -B dist && rm -r dist/_CPack_Packages
	scripts/wheel

# ONLY="resnet minilm" times the cases whose names hold one of these words, and may hold --rounds 3.
bench:
	@scripts/setup peers
	$(call build,release,spool_python spool_command spool_flutter_ml_engine)
	@PYTHONPATH=build/release/python $(PEERS) -m bench $(ONLY)

# Real models beside ONNX Runtime. ONLY="gpt whisper" picks some, and may hold --no-timing.
models:
	@scripts/setup peers
	$(call build,release,spool_python)
	@PYTHONPATH=build/release/python $(PEERS) -m bench.zoo $(ONLY)

# On an NVIDIA card: the GPU tests, the models, and the benchmark, which ONLY narrows. Each part runs
# even if an earlier one fails.
gpu:
	@nvidia-smi -L || { echo "make gpu needs an NVIDIA card and its driver" >&2; exit 1; }
	@scripts/setup gpu
	$(call build,release,all)
	@export PYTHONPATH=build/release/python; status=0; \
	$(CUDA_PEERS) -m spool devices; \
	build/release/bin/spool_tests --gtest_brief=1 --gtest_filter='*Gpu*' || status=1; \
	$(CUDA_PEERS) -m pytest -m "not packaging and not arm" -k "gpu or cuda" || status=1; \
	$(CUDA_PEERS) -m bench.gpu $(ONLY) || status=1; \
	exit $$status

lint:
	@scripts/setup lint
	$(call build,release,all)
	scripts/lint

install: all
	cmake --install build/plain --prefix "$(PREFIX)"

clean:
	rm -rf build dist
