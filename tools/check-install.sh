#!/usr/bin/env bash
# Install the last commit in three ways, each into a fresh environment outside the checkout.
# Usage: tools/check-install.sh [wheel] [sdist] [git]
#   wheel  built by PYTHON and CC; the oldest dependencies; also on emulated old x86-64 CPUs
#   sdist  built by OTHER_PYTHON and OTHER_CC; the newest dependencies
#   git    built with the oldest build requirements, by a compiler that lacks one level
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
work=${WORK:-$(mktemp -d)}
[ -n "${WORK:-}" ] || trap 'rm -rf "$work"' EXIT
cd "$work"
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1
# OPENBLAS_CORETYPE would make NumPy use instructions that an emulated CPU lacks.
unset PYTHONPATH KNNKERN_ISA KNNKERN_BUILD_ISAS OPENBLAS_CORETYPE

# Each package's first lower limit in pyproject.toml, as an exact version.
git clone --quiet "$checkout" source
grep -oE '"[][A-Za-z0-9,_-]+>=[0-9.]+"' source/pyproject.toml |
  sed -E 's/"//g; s/\[.*\]//; s/>=/==/' | awk -F == '!seen[$1]++' >oldest.txt
"$python" -m venv builder
builder/bin/pip install build
builder/bin/python -m build --sdist --outdir dist source >sdist.log
sdist=$(echo "$work"/dist/*.tar.gz)
tar -xzf "$sdist" --strip-components=1 --wildcards '*/tests' '*/pyproject.toml'

# Usage: check ENVIRONMENT [the level that must be missing]
check() {
  echo "== $1: $("$1/bin/python" --version)"
  "$1/bin/python" source/tools/check_package.py "${@:2}"
  "$1/bin/knnkern" info
  "$1/bin/knnkern" study --quick --out "$1/report" >"$1/study.log"
  "$1/bin/python" -m pytest --quiet tests/test_search.py
}

wheel() {
  builder/bin/pip wheel --no-deps --no-cache-dir --wheel-dir dist "$sdist"
  "$python" -m venv wheel
  wheel/bin/pip install --constraint oldest.txt "$(echo dist/*.whl)[study]" pytest
  check wheel
  [ "$(uname -m)" = x86_64 ] || return 0
  for pair in Nehalem:portable Haswell:avx2; do
    echo "== wheel on an emulated ${pair%:*}"
    emulated=(qemu-x86_64 -cpu "${pair%:*},check=off" wheel/bin/python)
    test "$("${emulated[@]}" -c 'import knnkern; print(knnkern._kernels.active.ISA)')" = "${pair#*:}"
    "${emulated[@]}" -m pytest --quiet tests/test_search.py -k "${pair#*:} and not minkowski"
  done
}

sdist() {
  "${OTHER_PYTHON:-$python}" -m venv sdist
  CC=${OTHER_CC:-clang} sdist/bin/pip install "$sdist[study]" pytest
  check sdist
}

git_url() {
  cat >old-cc <<'END'
#!/bin/sh
case " $* " in *" -mavxvnni "* | *"+dotprod "*) echo "unrecognized option" >&2; exit 1 ;; esac
exec cc "$@"
END
  chmod +x old-cc
  "$python" -m venv git
  git/bin/pip install --constraint oldest.txt setuptools Cython numpy
  CC=$work/old-cc git/bin/pip install --no-build-isolation --no-cache-dir --constraint oldest.txt \
    "knnkern[study] @ git+file://localhost$checkout" pytest
  check git "$([ "$(uname -m)" = x86_64 ] && echo avx_vnni || echo neon)"
}

for way in ${*:-wheel sdist git}; do "${way/git/git_url}"; done
echo "== every installation works"
