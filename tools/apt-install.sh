#!/bin/sh
# Installs those of the named Debian packages that the machine's apt sources offer.
set -eu

apt_get() {
  if [ "$(id -u)" -eq 0 ]; then
    DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"
  else
    sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"
  fi
}

# A third-party source that is down must not stop the packages that the others have.
apt_get update || echo "Some apt sources could not be updated." >&2
offered=$(apt-cache pkgnames | grep -Fx "$(printf '%s\n' "$@")" || true)
if [ -n "$offered" ]; then
  # shellcheck disable=SC2086 # one word per package
  apt_get install --yes --no-install-recommends $offered
fi
