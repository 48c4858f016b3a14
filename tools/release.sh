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
# Cargo resolves the directory against the parent of the folder that holds this file.
cat >vendor-config.toml <<'TOML'
[source.crates-io]
replace-with = "vendored-sources"

[source.vendored-sources]
directory = "rust/vendor"
TOML

mkdir -p ../../inst
{
  echo "smiDE comes with these Rust crates. Each keeps its own license; the texts and copyright"
  echo "notices are beside the sources in src/rust/vendor.tar.xz."
  echo
  for crate in vendor/*; do
    echo "${crate#vendor/}: $(sed -n 's/^license = "\(.*\)"/\1/p' "$crate/Cargo.toml")"
  done
} >../../inst/COPYRIGHTS
rm -r vendor

cd "$work"
tar -czf "$output/$tarball" smiDE
echo "Built $output/$tarball"
