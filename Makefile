PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
COMPILE := uv pip compile --quiet --universal --no-header --no-annotate --python-version 3.11 pyproject.toml
LAB := tests/lab/lab
SERVICES ?= docker kubernetes couchdb kafka postgres
ENGINE ?= podman
PINS := pyproject.toml $(wildcard requirements/*.txt)

.PHONY: run test lab lab-test lab-down podman-test runsc-test vm-test matrix
.PHONY: soak lint format sdk bench pins clean

run: $(VENV)/.run
	exec $(BIN)/hotplate serve examples $(ARGS)

# Compiled first, or where PYTHONDONTWRITEBYTECODE is set each of the tests' servers would do it.
test: $(VENV)/.dev
	@$(BIN)/python -m compileall -q src
	$(BIN)/python -m pytest $(or $(ARGS),-n 2 --dist loadscope --no-loadscope-reorder)

# Real services in a private network, for the tests that need them. See tests/lab/README.md.
lab:
	$(LAB) up $(or $(LAB_SERVICES),$(SERVICES))

# The installs come first, since the lab has no way out.
lab-test: $(VENV)/.dev lab
	HOTPLATE_TEST_SERVICES='$(SERVICES)' $(LAB) exec -- $(MAKE) test

lab-down:
	$(LAB) down

# The Docker backend's tests on another engine. ENGINE may also be `rootless`.
podman-test: $(VENV)/.dev
	LAB_ENGINE=$(ENGINE) $(MAKE) lab-test SERVICES=docker LAB_SERVICES=$(ENGINE) \
		ARGS="$(or $(ARGS),$(wildcard tests/backends/test_docker*.py) tests/server/test_docker.py)"

# In a lab of its own, since gVisor is then the runtime of every container.
runsc-test: export LAB_DIR := /var/tmp/lab-runsc
runsc-test: $(VENV)/.dev
	trap '$(LAB) down' EXIT; $(MAKE) lab-test SERVICES=docker LAB_SERVICES=runsc \
		ARGS="$(or $(ARGS),tests/backends/test_docker.py::TestContract)"

# A real host under qemu, with systemd and cgroup v2. See tests/vm/README.md.
vm-test: $(VENV)/.dev
	$(BIN)/python -m tests.vm test $(ARGS)

# The newest and the oldest Python and Node.js. See tests/matrix/README.md.
matrix: $(VENV)/.dev
	tests/matrix/run $(ARGS)

soak: $(VENV)/.dev
	$(BIN)/python -m tests.soak $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix --exit-zero --quiet .
	$(BIN)/ruff format .

# Packages of KRM functions, OpenWhisk and Fission, which tests and the benchmark run, and the
# tools that builds fetch from the tests' own index and registry. It needs npm.
sdk: | $(BIN)/pip
	npm install --silent --no-audit --no-fund --prefix $(VENV)/tools \
		kpt-functions@0.16.1 openwhisk@3.21.9 serialize-error@9.1.0 express@5.2.1 ws@8.21.0 \
		esbuild@0.28.2
	mkdir -p $(VENV)/tools/tarballs
	npm pack --silent --pack-destination $(VENV)/tools/tarballs \
		pnpm@10.34.10 yarn@1.22.22 @yarnpkg/cli-dist@4.13.0
	$(BIN)/python -m pip download --quiet --disable-pip-version-check --dest $(VENV)/tools/wheels \
		poetry==2.5.4 poetry-plugin-export==1.10.1 pipenv

bench: $(VENV)/.dev $(VENV)/.bench sdk
	$(BIN)/python -m bench $(ARGS)

# Needs uv. Run it after changing a dependency in pyproject.toml.
pins:
	$(COMPILE) --group dev --output-file requirements/dev.txt
	$(COMPILE) --group bench --output-file requirements/bench.txt --constraint requirements/dev.txt

clean:
	rm -rf $(VENV) dist .hypothesis .*_cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
		"hotplate needs Python 3.11 or later; name one with make PYTHON=...")'
	@# Debian's Python cannot put pip in a virtual environment without its python3-venv package.
	@$(PYTHON) -m venv $(VENV) >/dev/null 2>&1 \
		|| $(PYTHON) -m pip --python $(BIN)/python install --quiet pip 2>/dev/null \
		|| $(PYTHON) -m venv $(VENV)

$(VENV)/.run: $(PINS) | $(BIN)/pip
	$(INSTALL) --constraint requirements/dev.txt --editable .
	@touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: $(VENV)/.run
	$(INSTALL) --requirement requirements/$*.txt
	@touch $@
