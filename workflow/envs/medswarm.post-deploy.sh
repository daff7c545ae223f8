#!/usr/bin/env bash
# Runs in the study's directory. A `pip:` section would resolve this path from --conda-prefix instead.
set -euo pipefail
export UV_SYSTEM_CERTS="${UV_SYSTEM_CERTS:-1}"
uv pip install --python "$CONDA_PREFIX/bin/python" --compile-bytecode --no-deps -r workflow/envs/requirements.txt
