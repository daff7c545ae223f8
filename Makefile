PYTHON ?= python3
LOCK := workflow/envs/requirements.txt
UV := .venv/uv/bin/uv
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Behind a TLS proxy, uv needs the system's certificates.
export UV_SYSTEM_CERTS ?= 1

.PHONY: run test install lock

run: install
	.venv/bin/medswarm run

test: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache
	.venv/bin/snakemake --lint
	.venv/bin/pytest -n 2 --dist worksteal

install: .venv/installed

# Any current Python can install uv. It runs outside the checkout, where pyenv does not read .python-version.
$(UV):
	directory="$$PWD" && cd / && $(PYTHON) -m venv "$$directory/.venv/uv"
	.venv/uv/bin/python -m pip install --quiet uv

# uv finds the interpreter that .python-version names, or downloads it.
.venv/installed: $(LOCK) pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --quiet --python .venv --exact --compile-bytecode --no-deps -r $(LOCK) -e .
	touch $@

# Snakemake rebuilds a conda environment only when its file changes, so that file holds the lock's hash.
lock: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --python-version $$(cat .python-version) --extra dev \
		--no-header --no-annotate pyproject.toml -o $(LOCK)
	sed -i.bak "s/^# lock: .*/# lock: $$(git hash-object $(LOCK))/" workflow/envs/medswarm.yaml
	rm workflow/envs/medswarm.yaml.bak
