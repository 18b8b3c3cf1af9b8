#!/usr/bin/env bash
# Cross-compile the Arm kernels, and test them under qemu-user with Debian's arm64 Python.
# Usage: tools/test-neon.sh PYTHON [pytest arguments]. PYTHON must have the build requirements.
# Needs Debian or a relative, with gcc-aarch64-linux-gnu and qemu-user; it does not need root.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1
work=$PWD/build/neon
root=$work/root

if [ ! -d "$root" ]; then
  mkdir -p "$work/apt/lists/partial" "$work/apt/archives/partial"
  touch "$work/apt/status"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o Debug::NoLocking=1
    -o Dir::State="$work/apt" -o Dir::State::status="$work/apt/status" -o Dir::Cache="$work/apt")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends \
    python3-minimal libpython3-dev libstdc++6
  for package in "$work"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root.new"; done
  mv "$root.new" "$root"
fi
version=$(basename "$root"/usr/include/python3.* | cut -c7-)
if [ ! -d "$work/packages" ]; then
  "$python" -m pip install --quiet --target "$work/packages" --python-version "$version" \
    --only-binary :all: --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    numpy tqdm pytest hypothesis
fi

_PYTHON_HOST_PLATFORM=linux-aarch64 SETUPTOOLS_EXT_SUFFIX=.so \
  CC=aarch64-linux-gnu-gcc LDSHARED="aarch64-linux-gnu-gcc -shared" \
  CFLAGS="-DNDEBUG -I$root/usr/include/python$version -idirafter $root/usr/include" \
  "$python" setup.py --quiet build --build-lib "$work/lib" --build-temp "$work/temp"

cp -r tests pyproject.toml "$work/lib"
cd "$work/lib"
# Naming the level makes a failed build of it an error; the tests still visit every level.
KNNKERN_ISA=neon PYTHONPATH=$work/packages \
  qemu-aarch64 -cpu neoverse-n1 -L "$root" "$root/usr/bin/python$version" -m pytest "${@:2}"
