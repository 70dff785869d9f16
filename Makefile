# Every nox session is a target: make build-vllm, make smoke-sglang, make lint. `make` alone lists them.
# Options go in ARGS: make build-vllm ARGS="--builder dockerfile"
PYTHON ?= python3
NOX := .venv/bin/nox

.PHONY: help setup test
.SUFFIXES:

help: setup
	@$(NOX) --list

setup:
	@$(PYTHON) scripts/tool_environment.py install

test: setup
	@$(NOX) --session tests -- $(ARGS)

Makefile: ;

%: setup
	@$(NOX) --session $@ -- $(ARGS)
