# Every nox session is a target: make build-vllm, make smoke-sglang, make lint. `make` alone lists them.
# Options go in ARGS: make build-vllm ARGS="--builder dockerfile"
# The first Python that is new enough: on Rocky 8, python3 is 3.6.
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11, 4))' 2>/dev/null && echo $$name && break; done)
NOX := .venv/bin/nox

.PHONY: help setup test
.SUFFIXES:

help: setup
	@$(NOX) --list

setup:
	@test -n "$(PYTHON)" || { echo "rlbake needs Python 3.11.4 or later. Name one: make PYTHON=/path/to/python" >&2; exit 3; }
	@$(PYTHON) scripts/tool_environment.py install

test: setup
	@$(NOX) --session tests -- $(ARGS)

Makefile: ;

%: setup
	@$(NOX) --session $@ -- $(ARGS)
