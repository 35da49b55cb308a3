PYTHON ?= python3
BIN := .venv/bin
SAM := .venv-sam/bin/sam
# The policy that `sam build` packs. Each stack may have its own, outside the checkout.
NODEMEDIC_POLICY ?= infra/policy.yaml
# `sam build` runs make itself, so the hint names a way that works for both.
CHECK_PYTHON = $(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "nodemedic needs Python 3.11 or newer. Name one and try again: export PYTHON=python3.12")'
export SAM_CLI_TELEMETRY := 0
# A Python with PyTorch, for the real training run.
export NODEMEDIC_TORCH_PYTHON := $(CURDIR)/.venv-training/bin/python
# Tests start hundreds of interpreters, each of which would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE
# Sets of strings then have one order, so a run in memory is the same each time.
export PYTHONHASHSEED := 0

.PHONY: install install-tools demo test-quick test test-slow simulate test-peers test-callbacks test-kills lint bench sam-build release test-build template schema dashboard

install: .venv/.installed

# What the build and the peers' tests need besides, which they would otherwise install themselves.
install-tools: .venv-training/.installed $(SAM) .venv-build/.installed

.venv/.installed: requirements.txt requirements-dev.txt pyproject.toml
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile -r requirements-dev.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	@# Compiling only what is used halves the install.
	@$(BIN)/python -c 'import boto3, kubernetes, nodemedic.cli.main, nodemedic_sandbox.commands'
	@touch $@

.venv-build/.installed: requirements.txt requirements-build.txt
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv-build
	.venv-build/bin/python -m pip install --quiet --no-compile -r requirements-build.txt
	@touch $@

$(SAM): requirements-sam.txt
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv-sam
	.venv-sam/bin/python -m pip install --quiet --no-compile -r requirements-sam.txt
	@touch $@

.venv-training/.installed: requirements-training.txt
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv-training
	.venv-training/bin/python -m pip install --quiet --no-compile -r requirements-training.txt
	@.venv-training/bin/python -c 'import torch._dynamo, torch.distributed.run'
	@touch $@

demo: install $(if $(filter training,$(SCENE)),.venv-training/.installed)
	@$(BIN)/nodemedic demo $(SCENE)

# Each remedy's ladder, in memory. It fails if some rung is never climbed.
test-quick: install
	CHECK_RUNGS=1 $(BIN)/pytest -n 2 --dist worksteal -m "not (sandbox or slow or thorough)" tests/ladders

FOLDERS := $(addprefix tests/,contract engine ladders sandbox scenarios simulate unit wording)
# Tests on the sandbox mostly wait, so more workers than cores pay off.
PYTEST := $(BIN)/python -m nodemedic_sandbox.binaries && $(BIN)/pytest --dist worksteal
test: export CHECK_RUNGS := 1
test: install
	$(PYTEST) -n 3 -m "not slow" $(FOLDERS)

test-slow: install
	$(PYTEST) -n 4 -m slow $(FOLDERS)

# SEED may be a range, such as 1-1000, which JOBS processes share.
simulate: install
	$(BIN)/python -m tests.simulate $(or $(SEED),1) $(or $(DAYS),1) --jobs $(or $(JOBS),1)

# Against real programs, which must be installed. docs/contributing.md lists them.
test-peers: install .venv-training/.installed
	$(BIN)/pytest tests/peers

# Too large for CI: the example callbacks, under the real Lightning and Hugging Face Trainer.
test-callbacks: install .venv-training/.installed
	$(NODEMEDIC_TORCH_PYTHON) -m pip install --quiet -r requirements-callbacks.txt
	$(BIN)/pytest tests/callbacks

# Too slow for CI: each remedy once for each of its writes, with the worker killed there.
test-kills: install
	KILL_AT_EVERY_WRITE=1 $(BIN)/pytest -n 2 -m "not sandbox" tests/scenarios/test_kills.py tests/scenarios/test_rule_kills.py \
		tests/scenarios/test_growth_kills.py \
		tests/scenarios/test_repeats.py::test_count_and_page_survive_a_kill_in_every_round \
		tests/ladders/test_return_to_spot.py::test_try_that_finds_no_node_leaves_nothing_wherever_its_worker_is_killed \
		tests/scenarios/test_tasks.py::test_task_runs_once_though_its_worker_dies \
		tests/ladders/test_reclaim.py::test_it_is_stopped_once_and_started_again_wherever_a_worker_is_killed \
		tests/scenarios/test_events_out.py::test_no_event_is_lost_though_a_worker_dies

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/cfn-lint template.yaml

bench: install $(if $(filter training roll-job,$(or $(CASES),training)),.venv-training/.installed)
	$(BIN)/python -m tests.bench $(CASES)

# `sam build --parallel` and `make -j` start several builds at once. They fill the same .venv-build
# and the same cache of dependencies, so they take turns.
TAKE_TURN = $(PYTHON) infra/take_turn.py .aws-sam/build.lock
RUN_BUILD = PYTHONPATH=functions:infra/sandbox $(TAKE_TURN) .venv-build/bin/python

# With a recent check on record, the SAM CLI does not ask PyPI for its newest version.
sam-build: export __SAM_CLI_APP_DIR := $(CURDIR)/.venv-sam
sam-build: $(SAM) .venv-build/.installed
	@echo "{\"lastVersionCheck\": $$(date +%s)}" > .venv-sam/metadata.json
	$(SAM) validate --lint --region us-east-1
	$(SAM) build

# A zip and a template that deploy with no SAM and no compiler. docs/release.md has the steps.
release: $(SAM) .venv-build/.installed
	$(RUN_BUILD) infra/build_release.py .venv-sam/bin/python dist/release

# The built artifact and the release, their deploys, the template in every region, and the installs.
test-build: install sam-build release
	$(BIN)/pytest tests/build

template: install
	$(BIN)/python infra/embed_script.py

schema: install
	$(BIN)/python infra/policy_reference.py
	$(BIN)/python infra/permissions_reference.py

dashboard: install
	$(BIN)/python infra/grafana_dashboard.py

# `sam build` calls one of these for each function.
build-%Function:
	@$(TAKE_TURN) $(MAKE) --silent .venv-build/.installed
	$(RUN_BUILD) infra/build_lambda.py "$(NODEMEDIC_POLICY)" "$(ARTIFACTS_DIR)"
