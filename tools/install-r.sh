#!/bin/sh
# Installs R and its build tools where they are missing and apt is there.
set -eu

if ! command -v Rscript >/dev/null && command -v apt-get >/dev/null; then
  echo "Installing R"
  sh tools/apt-install.sh r-base-core r-base-dev
fi
if ! command -v Rscript >/dev/null; then
  echo "R was not found. Install it from https://www.r-project.org, and put Rscript on the PATH." >&2
  exit 1
fi
