PYTHON ?= python3
NEWEST_PYTHON := 3.14
BIN := .venv/bin
JARS := deploy/kafka/jars/fetched
PARALLEL := --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo install test test-newest test-slow test-kafka test-postgres test-stack test-page test-mqtt test-slim smoke kafka lint docs figures constraints

demo: install
	@$(BIN)/onstream demo

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest $(PARALLEL) -m 'not slow'

test-newest: .venv-newest/installed
	.venv-newest/bin/pytest $(PARALLEL) -m 'not slow'

test-slow: .venv/installed-dev
	$(BIN)/pytest $(PARALLEL) -m slow

test-kafka: .venv/installed-dev $(JARS)
	$(BIN)/pytest $(PARALLEL) --kafka --kills 2 -m 'kafka or kills'

test-postgres: .venv/installed-dev
	$(BIN)/pytest --postgres -m postgres

test-stack: .venv/installed-dev $(JARS)
	$(BIN)/pytest --stack -m stack

test-page: .venv/installed-dev
	$(BIN)/pytest --page -m page

test-mqtt: .venv/installed-dev .home-assistant/installed
	$(BIN)/pytest --mqtt -m mqtt

test-slim: .venv/installed-dev
	$(BIN)/pytest --slim -m slim tests/deploy

smoke:
	@$(PYTHON) deploy/smoke.py

kafka: $(JARS)
	@$(PYTHON) deploy/kafka/broker.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/python scripts/settings_page.py
	$(BIN)/python scripts/dashboards.py

figures: .venv/installed-dev
	$(BIN)/python benchmarks/measure.py $(or $(DATA),$(error give DATA=FOLDER: see docs/figures.md)) $(ONLY)

constraints: .venv/installed-dev
	$(BIN)/python scripts/constraints.py > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("onstream needs Python 3.11 to 3.14: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[dev]'
	@touch .venv/installed $@

.venv-newest/installed: pyproject.toml | .venv/installed-dev
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge python=$(NEWEST_PYTHON)
	$(BIN)/uv pip install --quiet --system-certs --python $(@D)/bin/python --editable '.[dev]'
	@touch $@

# Home Assistant pins every library, so it has an environment of its own.
.home-assistant/installed: | .venv/installed-dev
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge 'python>=3.14.2,<3.15'
	$(BIN)/uv pip install --quiet --system-certs --python $(@D)/bin/python \
		homeassistant==2026.12.4 paho-mqtt==2.1.0 aiohasupervisor==0.11.0
	@touch $@

$(JARS): deploy/kafka/pom.xml
	@command -v mvn > /dev/null || { echo "Kafka needs Java 17 or later, and Maven: install both"; exit 2; }
	rm -rf $(@D)
	mvn --quiet --batch-mode --file $< dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory=jars
	@touch $@
