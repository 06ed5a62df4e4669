# `make help` lists the targets. Each one sets up the environment if it is missing.

PYTHON ?= python3
VENV ?= .venv
TYPE ?=
FLAGS ?=
CASES ?= $(wildcard ../shared/cases/reports.py)

BIN := $(VENV)/bin
CONVERT := $(BIN)/ckpt-convert
READY := $(VENV)/.ready

# Paths reach the shell through the environment, so that no character in them is special.
override SRC := $(value SRC)
override OUT := $(value OUT)
override CHECKPOINT := $(value CHECKPOINT)
override COMFYUI := $(value COMFYUI)
override COMFYUI_GGUF := $(value COMFYUI_GGUF)
override SDCPP := $(value SDCPP)
override PROBE := $(value PROBE)
export SRC OUT CHECKPOINT COMFYUI COMFYUI_GGUF SDCPP PROBE CASES
export MAKE_INPUT = $<
export MAKE_OUTPUT = $@

MAKEFLAGS += --no-builtin-rules
.PHONY: help demo safetensors gguf verify folders test test-platforms test-slow test-sdcpp test-comfyui records checkouts lint fuzz bench clean

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' Makefile
	@echo '  make path/model.safetensors, make path/model.gguf, make path/model.q4_k_m.gguf'
	@echo '                    convert path/model.pth (or .ckpt, .pt, .bin, .pkl, .safetensors)'
	@echo 'FLAGS="..." passes more options to any conversion.'

demo: $(READY) ## quantize a small random model: the verdicts, a GGUF, and guided rounding's gain
	@mkdir -p build/demo
	@$(BIN)/python docs/demo/make_model.py build/demo/model.pkl
	$(CONVERT) build/demo/model.pkl build/demo/model.gguf --type q4_k_m --force
	@printf '\nNearest rounding, as elsewhere. "guided" is the error in the output of the modulation layers:\n'
	$(CONVERT) ladder build/demo/model.pkl -o build/demo/nearest -t q2_k,q4_k_m --rounding nearest
	@printf '\nGuided rounding, at the same sizes:\n'
	$(CONVERT) ladder build/demo/model.pkl -o build/demo/guided -t q2_k,q4_k_m

safetensors: folders $(READY) ## SRC=dir OUT=dir [TYPE=f16]: convert a folder to safetensors
gguf: folders $(READY) ## SRC=dir OUT=dir [TYPE=q8_0]: convert a folder to GGUF
safetensors gguf:
	@$(CONVERT) batch --out-dir "$$OUT" --to $@ $(TYPE:%=--type %) $(FLAGS) -- "$$SRC"

verify: folders $(READY) ## SRC=dir OUT=dir: compare each output with its source
	@$(CONVERT) verify $(TYPE:%=--type %) $(FLAGS) -- "$$SRC" "$$OUT"

folders:
	@test -n "$$SRC" -a -n "$$OUT" || { echo 'name both folders: SRC=dir OUT=dir' >&2; exit 2; }

test: $(READY)-test ## run the quick tests
	$(BIN)/pytest -q -n auto --dist loadfile

test-platforms: $(READY)-platforms ## drive the installed command through every kind of job, with no torch
	$(BIN)/pytest -q -m platforms tests/platforms

test-slow: $(READY)-test $(READY)-slow ## test real models, clean installs and the oldest dependencies
	$(BIN)/pytest -q -m slow

test-sdcpp: $(READY)-test $(READY)-sdcpp ## draw pictures with stable-diffusion.cpp
	$(BIN)/pytest -q -m sdcpp -rP --show-capture=stdout

test-comfyui: checkouts $(READY)-test $(READY)-comfyui ## COMFYUI=dir COMFYUI_GGUF=dir [CASES=script]: load models in these checkouts
	$(BIN)/pytest -q -m comfyui tests/comfyui
	test -z "$$CASES" || CONVERT='$(abspath $(CONVERT))' $(BIN)/python "$$CASES" build/cases

records: checkouts $(READY)-test $(READY)-comfyui ## COMFYUI=dir COMFYUI_GGUF=dir SDCPP=dir PROBE=program [ONLY='Wan LoRA']: ask the loaders again
	@test -n "$$SDCPP" -a -x "$$PROBE" || { echo 'name SDCPP=dir and PROBE=program; see docs/development.md' >&2; exit 2; }
	$(BIN)/python -m tests.loaders "$$COMFYUI" "$$COMFYUI_GGUF" "$$SDCPP" "$$PROBE" $(ONLY)

checkouts:
	@test -n "$$COMFYUI" -a -n "$$COMFYUI_GGUF" || { echo 'name both checkouts: COMFYUI=dir COMFYUI_GGUF=dir' >&2; exit 2; }

lint: $(READY)-test ## run ruff and mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

fuzz: $(READY)-test $(READY)-fuzz ## [SECONDS=600]: fuzz the parsers
	$(BIN)/python -m tests.fuzz build/fuzz $(or $(SECONDS),600)

bench: $(READY)-test $(READY)-sdcpp $(READY)-bench ## [CHECKPOINT=file] [ONLY='main scale limits quantizers layers divergence sensitivity fit lora urls guided pictures decoding ladder']: measure
	$(BIN)/python -m benchmarks $${CHECKPOINT:+--checkpoint "$$CHECKPOINT"} $(ONLY)

clean: ## remove the environment and everything built
	rm -rf $(VENV) build dist *.egg-info

$(READY): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[isolated]'
	@$(BIN)/python -m compileall -q convert readers writers
	@touch $@

$(addprefix $(READY)-,test platforms slow sdcpp comfyui fuzz bench): $(READY)-%: $(READY)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[isolated,$*]'
	@touch $@

# With `::`, make takes a source as it finds it, and never rebuilds one download from another.
define conversion
%.$(1):: %.$(2) | $(READY)
	@$(CONVERT) --force $(3) $$(FLAGS) -- "$$$$MAKE_INPUT" "$$$$MAKE_OUTPUT"
endef
PICKLED := pth ckpt pt bin pkl
# The types come from the package's own rows. Only a GGUF goal needs them, and the environment to list them.
ifneq ($(filter %.gguf,$(MAKECMDGOALS)),)
include $(VENV)/gguf-types.mk
endif
$(VENV)/gguf-types.mk: writers/encodings/known.py convert/mixes.py | $(READY)
	@$(BIN)/python -c 'from convert.mixes import REQUESTS as types; \
	print("GGUF_TYPES :=", *(name for name in types if types[name].file_type is not None))' > $@.$$$$ && mv $@.$$$$ $@
$(foreach from,$(PICKLED),$(eval $(call conversion,safetensors,$(from),$(TYPE:%=--type %))))
$(foreach from,$(PICKLED) safetensors,$(eval $(call conversion,gguf,$(from),$(TYPE:%=--type %))) \
	$(foreach type,$(GGUF_TYPES),$(eval $(call conversion,$(type).gguf,$(from),--type $(type)))))
