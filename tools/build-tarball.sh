#!/bin/sh
# Runs R CMD build on the package, leaving the tarball in an existing folder: build-tarball.sh FOLDER
set -eu

# R CMD build would copy gigabytes of build output before it reads .Rbuildignore.
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage/smiDE"
tar -cf - --exclude=./build --exclude=./.git --exclude=./src/rust/target . | tar -xf - -C "$stage/smiDE"
cd "$1"
R CMD build "$stage/smiDE"
