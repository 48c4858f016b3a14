#!/bin/sh
# Makes a copy of a source tarball that holds its Rust crates: release.sh TARBALL FOLDER
set -eu

mkdir -p "$2"
output=$(cd "$2" && pwd)
tarball=$(basename "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

tar -xzf "$1" -C "$work"
cd "$work/smiDE/src/rust"
cargo vendor --quiet --locked --versioned-dirs vendor >/dev/null
tar -cJf vendor.tar.xz vendor
rm -r vendor
# Cargo resolves the directory against the parent of the folder that holds this file.
cat >vendor-config.toml <<'TOML'
[source.crates-io]
replace-with = "vendored-sources"

[source.vendored-sources]
directory = "rust/vendor"
TOML

mkdir -p ../../inst
{
  echo "smiDE is built with these Rust crates. Each keeps its own license; the texts and copyright"
  echo "notices are beside the sources in src/rust/vendor.tar.xz."
  echo
  cargo tree --locked --target all --all-features --prefix none --no-dedupe --format '{p}: {l} {r}' |
    grep -v '^smide' | sed 's/ (proc-macro)//' | sort -u
} >../../inst/COPYRIGHTS

cd "$work"
tar -czf "$output/$tarball" smiDE
echo "Built $output/$tarball"
