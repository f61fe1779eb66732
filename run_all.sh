#!/usr/bin/env bash
# Set up if needed, then rebuild every table and figure from the records. See --help.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

# Succeeds if the Python $1 has every dependency, in a version that pyproject.toml admits.
has_dependencies() {
    "$1" - "$root/pyproject.toml" 2>/dev/null <<'PYTHON'
import sys, tomllib
from importlib.metadata import version
from packaging.requirements import Requirement

with open(sys.argv[1], "rb") as file:
    project = tomllib.load(file)["project"]
for line in sum(project["optional-dependencies"].values(), project["dependencies"]):
    need = Requirement(line)
    found = version(need.name)
    # Any torch will do: whoever installed it chose the build that suits the machine's GPU.
    if need.name != "torch" and not need.specifier.contains(found, prereleases=True):
        sys.exit(1)
PYTHON
}

make_venv() {
    for base in python3.11 python3 python3.12 python3.13 python ""; do
        if [ -z "$base" ]; then
            echo "gnnlib needs Python 3.11 or newer. Install it, or create environment.yml with conda." >&2
            exit 2
        fi
        "$base" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    echo "Setting up .venv/ with the versions in constraints.txt. This happens once and takes a few minutes." >&2
    "$python" -m pip --version >/dev/null 2>&1 || "$base" -m venv --clear "$root/.venv"
    (cd "$root" && "$python" -m pip install --quiet --constraint constraints.txt --editable ".[notebooks,cluster,test]") >&2
}

python=$(command -v python || command -v python3 || true)
if [ -z "$python" ] || ! has_dependencies "$python"; then
    python="$root/.venv/bin/python"
    has_dependencies "$python" || make_venv
fi
bin=$(dirname "$python")
if ! "$python" -I -c 'import importlib.metadata as m; m.version("gnnlib")' 2>/dev/null; then
    "$python" -m pip install --quiet --no-deps --editable "$root" >&2 ||
        echo "The gnnlib command could not be installed. The rebuild does not need it." >&2
fi

# This checkout's code runs, even where the environment has gnnlib from another.
export PATH="$bin:$PATH" PYTHONPATH="$root${PYTHONPATH:+:$PYTHONPATH}"
exec "$python" -P -m gnnlib.rebuild.command "$@"
