#!/bin/sh
# Makes a Python environment: install-python.sh FOLDER REQUIREMENTS
set -eu

if cmp -s "$2" "$1/requirements.txt"; then
  exit 0
fi
if ! python3 -c 'import ensurepip' 2>/dev/null && command -v apt-get >/dev/null; then
  sh tools/apt-install.sh python3-venv
fi
python3 -m venv "$1"
"$1/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$2"
cp "$2" "$1/requirements.txt"
