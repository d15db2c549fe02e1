#!/usr/bin/env bash
# Set up the environments and run the tests: Tools/test.sh [current|slicer|oldest] [pytest options]
# Without an environment name, it runs `current` and `slicer` in parallel, with one thread each.
set -euo pipefail
cd "$(dirname "$0")/.."

# Off-screen rendering, Qt, the extension's build and the DICOM validator need these.
system_packages=(libosmesa6 libgl1 libegl1 libxkbcommon-x11-0 libdbus-1-3 fonts-dejavu-core cmake dicom3tools)
if command -v apt-get >/dev/null && ! dpkg -s "${system_packages[@]}" >/dev/null 2>&1; then
  sudo=; [[ $EUID == 0 ]] || sudo=sudo
  $sudo apt-get update -qq
  $sudo apt-get install -qq -y --no-install-recommends "${system_packages[@]}" >/dev/null
fi

# create_environment DIRECTORY PYTHON_VERSION PIP_ARGUMENTS...
create_environment() {
  local directory=$1 version=$2
  shift 2
  # PYENV_VERSION overrides .python-version, which would hide 3.12 from pyenv users.
  if [[ ! -d $directory ]] && ! PYENV_VERSION=$version "python$version" -m venv "$directory" 2>/dev/null; then
    echo "python$version is not installed. Getting it with uv." >&2
    python3 -m venv ".venv-uv/$version"
    ".venv-uv/$version/bin/pip" install -q uv
    ".venv-uv/$version/bin/uv" venv --clear --seed --python "$version" "$directory"
  fi
  "$directory/bin/pip" install -q --no-compile "$@"
}

set_up_environment() {
  case $1 in
    current) create_environment .venv "$(<.python-version)" nanodrr -e '.[test,lint]' ;;
    slicer) # The Python and libraries that Slicer 5.12 bundles.
      create_environment .venv-slicer 3.12 'numpy==2.4.*' 'pydicom==3.0.*' 'SimpleITK==2.5.*' -e '.[test,test-slicer]' ;;
    oldest) # Slicer for macOS.
      create_environment .venv-oldest 3.12 'torch==2.2.*' 'numpy==1.26.*' 'pydicom==2.4.*' -e '.[test,test-slicer]' ;;
  esac
}

run_tests() {
  local environment=$1
  shift
  case $environment in
    current) .venv/bin/python -m pytest --ignore=Testing/test_slicer "$@" ;;
    slicer) .venv-slicer/bin/python -m pytest -o testpaths=Testing/test_slicer "$@" ;;
    oldest) .venv-oldest/bin/python -m pytest "$@" ;;
  esac
}

if [[ "${1:-}" =~ ^(current|slicer|oldest)$ ]]; then
  set_up_environment "$1"
  run_tests "$@"
elif [[ -n "${1:-}" && $1 != -* ]]; then
  echo "Expected current, slicer or oldest before the test path '$1'." >&2
  exit 2
else
  export OMP_NUM_THREADS=1
  second_log=$(mktemp)
  trap 'rm -f "$second_log"' EXIT
  { set_up_environment slicer && run_tests slicer "$@"; } >"$second_log" 2>&1 &
  slicer_pid=$!
  exit_code=0
  set_up_environment current
  run_tests current --ignore=Testing/test_study "$@" &
  current_pid=$!
  wait $slicer_pid || exit_code=$?
  # The Slicer tests end first, which frees a core for the study's.
  run_tests current -o testpaths=Testing/test_study "$@" >>"$second_log" 2>&1 || exit_code=$?
  wait $current_pid || exit_code=$?
  cat "$second_log"
  exit $exit_code
fi
