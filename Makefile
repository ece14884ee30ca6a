# `make demo` and `make test` need only Python 3.11+, git and make.

PYTHON ?= python3
JOBS ?= 4
BIN := .venv/bin
export PATH := $(PATH):$(CURDIR)/.tools/temporal/bin

.PHONY: demo test quick slow tools lint soak oracle bench live constraints
.PHONY: github-schemas llama mcp-servers temporal agents copilot gemini opencode s3 gitea new-git base-image deploy-tools
.PHONY: kubernetes typescript

demo: .venv/installed
	@$(MAKE) --silent temporal || true
	@$(BIN)/outpost-temporal demo

PYTEST := $(BIN)/pytest -n $(JOBS) --dist worksteal

# The tests that need Kubernetes have a run of their own, so that no cluster idles beside the others.
# They run one at a time, since some stop the API server. Docker builds the image of the worker.
CLUSTER_PYTEST := tests/loopback-only tests/with-docker tests/with-kubernetes $(BIN)/pytest
# pytest exits with 5 when it selects no test.
OR_NONE := || [ $$? = 5 ]

# Runs all that the machine can, but for the slow tests. It names what it skipped, and how to get it.
test: tools
	tests/loopback-only tests/with-docker $(PYTEST) -m 'not cluster and not online and not slow'
	$(CLUSTER_PYTEST) -m 'cluster and not slow' $(OR_NONE)
	$(BIN)/pytest -n 2 -m 'online and not slow'

# The linters, and the tests that need no server or other tool.
quick: lint
	tests/loopback-only $(BIN)/pytest -n 2 --dist worksteal -m 'not needs and not online and not slow'

slow: tools
	@$(MAKE) --silent gemini opencode || echo "'make gemini opencode' failed. The tests that need them will be skipped."
	tests/loopback-only tests/with-docker $(PYTEST) -m 'slow and not cluster'
	$(CLUSTER_PYTEST) -m 'slow and cluster' $(OR_NONE)

# Fetches every tool of the tests that takes no root, and goes on without those that it cannot get.
FETCHABLE := temporal release
FETCHABLE += $(if $(shell command -v npm),agents copilot mcp-servers github-schemas typescript)
FETCHABLE += $(if $(shell command -v micromamba),s3 gitea new-git deploy-tools llama)

tools: .venv/installed
	@echo 'Fetching what the tests need. The first time takes a few minutes.'
	@for tool in $(FETCHABLE); do \
		$(MAKE) --silent $$tool || echo "'make $$tool' failed. The tests that need it will be skipped."; \
	done

# The agent CLIs that the tests run, at pinned versions. This needs npm.
agents: .tools/agents/installed

.tools/agents/installed: deploy/agent-clis.txt
	npm install --silent --prefix .tools/agents $$(cat $<)
	touch $@

# The ACP agents, likewise. Only the slow tests run Gemini CLI and OpenCode.
copilot gemini opencode: %: .tools/%/installed

.tools/copilot/installed .tools/gemini/installed .tools/opencode/installed: .tools/%/installed: tests/acp-clis.txt
	npm install --silent --prefix $(@D) $$(grep $* $<)
	touch $@

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.public_api

SEED ?= 1
DISPATCHES ?= 200

soak: .venv/installed temporal agents base-image
	tests/loopback-only tests/with-docker $(BIN)/python -m tests.soak --dispatches $(DISPATCHES) --seed $(SEED)

SEQUENCES ?= 2000

oracle: .venv/installed temporal base-image
	tests/loopback-only tests/with-docker $(BIN)/python -m tests.oracle --sequences $(SEQUENCES) --seed $(SEED)

# Only the benchmark `pods` gets a cluster, which would disturb the figures of the others.
bench: .venv/installed .tools/peers/installed temporal
ifneq ($(strip $(ONLY)),pods)
	tests/loopback-only tests/with-docker $(BIN)/python -m benchmarks $(filter-out pods,$(ONLY))
endif
ifneq ($(filter pods,$(or $(ONLY),pods)),)
	tests/loopback-only tests/with-kubernetes $(BIN)/python -m benchmarks pods
endif

# Makes docs/terminal.svg again, from a real run with the scripted model.
.PHONY: picture
picture: .venv/installed temporal
	tests/loopback-only $(BIN)/python -m tests.picture docs/terminal.svg

CONFIG ?= outpost.toml

# Gives small tasks to the agents of a config, with their real models. This spends money.
live: .venv/installed temporal
	$(BIN)/python -m benchmarks.live '$(CONFIG)' --agents '$(AGENTS)' --tasks '$(TASKS)'

# The libraries that the benchmarks compare us with, kept apart so that their pins never meet ours.
.tools/peers/installed: benchmarks/peers/requirements.txt | .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python --requirement $<
	touch $@

# Release 0.1.0 with the dependencies that it had, for the tests of an upgrade. This needs the git history.
.PHONY: release
release: .tools/release-0.1.0/installed

.tools/release-0.1.0/installed: | .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	git archive --prefix=source/ --output=$(@D)/source.tar f57409e1381b3dfda80368bf1052866b8a5f7c5a
	tar -C $(@D) -xf $(@D)/source.tar && rm $(@D)/source.tar
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python \
		--constraint $(@D)/source/constraints.txt $(@D)/source
	touch $@

# The image that the tests' containers run. This needs root and debootstrap.
base-image: .tools/base-image.tar

.tools/base-image.tar:
	rm -rf .tools/base-image && mkdir -p .tools
	debootstrap --variant=minbase --include=git,python3 bookworm .tools/base-image >/dev/null
	tar -C .tools/base-image --exclude='./var/cache/apt/archives/*.deb' -cf $@.draft .
	rm -rf .tools/base-image && mv $@.draft $@

# The programs and images of tests/with-kubernetes. This needs micromamba, busybox-static and the base image.
kubernetes: .tools/kubernetes/bin/kubelet .tools/kubernetes-images/pause.tar .tools/kubernetes-images/base.tar

.tools/kubernetes/bin/kubelet:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/kubernetes --channel conda-forge \
		kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd

.tools/kubernetes-images/base.tar: .tools/base-image.tar
	mkdir -p $(@D)
	$(PYTHON) tests/cluster/make-image $@ localhost/outpost-test-base:1 $< bash

# Each pod has a container of this image, which holds its namespaces. A shell reaps orphans, as the real one does.
.tools/kubernetes-images/pause.tar:
	mkdir -p $(@D)
	tar -C /bin -cf $@.files busybox
	$(PYTHON) tests/cluster/make-image $@ localhost/outpost-test-pause:1 $@.files \
		/busybox sh -c 'while true; do /busybox sleep 3600; done'
	rm $@.files

# What the tests need to check deploy/, and to build its images with no network. This needs micromamba.
deploy-tools: .tools/compose/bin/docker-compose .tools/offline/node/ready .tools/offline/wheels/ready

.tools/compose/bin/docker-compose:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/compose --channel conda-forge docker-compose

# npm files what it caches under the registry's address, so an offline install must be told the same one.
.tools/offline/node/ready: deploy/agent-clis.txt
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D)/runtime --channel conda-forge nodejs=22
	export PATH="$(CURDIR)/$(@D)/runtime/bin:$$PATH" && npm config get registry >$(@D)/registry && \
		npm install --silent --global --ignore-scripts --prefix $(@D)/scratch --cache $(@D)/cache $$(cat $<)
	rm -rf $(@D)/scratch && touch $@

.tools/offline/wheels/ready: .venv/installed
	rm -rf $(@D)
	$(BIN)/pip download --quiet --dest $(@D) --constraint constraints.txt --only-binary :all: \
		--python-version 3.11 '.[kubernetes]' hatchling pip
	touch $@

# An S3 server for the tests of a shared store. This needs micromamba.
s3: .tools/s3/bin/weed

.tools/s3/bin/weed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/s3 --channel conda-forge seaweedfs

# A git server, and the git-lfs client that the tests check it with. This needs micromamba.
gitea: .tools/gitea/bin/gitea

.tools/gitea/bin/gitea:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/gitea --channel conda-forge gitea=1.25.5 git-lfs

# A git that can read reftable repositories. This needs micromamba.
new-git: .tools/new-git/bin/git

.tools/new-git/bin/git:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/new-git --channel conda-forge 'git>=2.45'

# A real model and its server, for the tests of the providers. This needs micromamba, and downloads 700 MB.
llama: .tools/llama/bin/llama-server .tools/smollm/model.gguf

.tools/llama/bin/llama-server:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/llama --channel conda-forge 'llama.cpp=9222=cpu*'

.tools/smollm/model.gguf: | .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python gguf huggingface_hub ml_dtypes safetensors
	$(@D)/bin/python tests/llama/convert.py $@

# The Model Context Protocol's reference servers. This needs npm.
mcp-servers: .tools/mcp-servers/installed

.tools/mcp-servers/installed: tests/mcp-servers.txt
	npm install --silent --prefix $(@D) $$(cat $<)
	touch $@

# The packages of examples/typescript. This needs npm.
typescript: .tools/typescript/installed

.tools/typescript/installed: examples/typescript/package.json
	rm -rf $(@D) && mkdir -p $(@D) && cp $< $(@D)
	npm install --silent --ignore-scripts --include=dev --prefix $(@D)
	touch $@

# GitHub's published schemas, which its stand-in is checked against. This needs npm. Two of the REST ones are kept.
github-schemas: .tools/github-schemas/installed

.tools/github-schemas/installed: tests/github-schemas.txt
	rm -rf $(@D)
	npm install --silent --ignore-scripts --prefix $(@D) $$(cat $<)
	cd $(@D)/node_modules/@octokit && mv openapi/generated/api.github.com.json openapi/generated/ghes-3.17.json ../.. && rm -r openapi
	touch $@

# Pins every dependency, after a change to pyproject.toml.
constraints:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml -o constraints.txt

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	touch $@

# The server is `temporal` on PATH, else conda-forge's, else the one that the SDK downloads.
# The tests cannot leave that download to the SDK, because they run with no network.
temporal: .venv/installed
	@if command -v temporal >/dev/null; then \
		true; \
	elif command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix $(CURDIR)/.tools/temporal --channel conda-forge temporalio-cli; \
	else \
		mkdir -p .tools/temporal/bin && $(BIN)/python -m tests.rig.download_temporal .tools/temporal/bin/temporal; \
	fi
