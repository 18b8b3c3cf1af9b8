#!/usr/bin/env bash
# Build the kernels with GCC's AddressSanitizer and UBSan, and test them.
# Usage: tools/sanitize.sh PYTHON [pytest arguments]. PYTHON must have the build requirements.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$(realpath --no-symlinks "$(command -v "$1")")
work=$PWD/build/sanitize
checks="-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"

CC=gcc CFLAGS=$checks LDFLAGS=$checks \
  "$python" setup.py --quiet build --debug --build-lib "$work/lib" --build-temp "$work/temp"

cp -r tests pyproject.toml "$work/lib"
cd "$work/lib"
# Python keeps objects until it exits, so leaks are left to tests/test_memory.py.
# Capturing only Python's streams lets a sanitizer's report through.
LD_PRELOAD=$(gcc -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0 \
  UBSAN_OPTIONS=print_stacktrace=1 "$python" -m pytest --capture=sys "${@:2}"
