# shellcheck shell=bash
# Installs what is missing, and builds. launch/run and tests/run source this.
# It keeps standard input and output free for the job, and stays off the network when it needs nothing.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${MAILFAB_BUILD_DIR:-$root/build}

# The camera engine's packages, less those of a library that MAILFAB_CMAKE_ARGS turns off.
site_packages=()
is_off() { [[ ${MAILFAB_CMAKE_ARGS:-} == *"-DMAILFAB_$1=OFF"* ]]; }
is_off FFMPEG || site_packages+=(libavformat-dev libavcodec-dev libavdevice-dev libswscale-dev)
is_off JANSSON || site_packages+=(libjansson-dev)
is_off CSV || site_packages+=(libcsv-dev)
is_off YAML || site_packages+=(libyaml-dev)
is_off MICROHTTPD || site_packages+=(libmicrohttpd-dev)
is_off ZEROMQ || site_packages+=(libzmq3-dev libsodium-dev)

say() { echo "mailfab: $*" >&2; }
has() { command -v "$1" >/dev/null; }

# usage: python_has PYTHON MODULE...
python_has() {
  "$1" -c 'import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))' "${@:2}" 2>/dev/null
}

# Like CMake, has_library and has_header also look under each folder of CMAKE_PREFIX_PATH.
has_library() {
  local prefix prefixes path=${PKG_CONFIG_PATH:-}
  IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:-}"
  for prefix in "${prefixes[@]}"; do
    path+=$(printf ':%s/pkgconfig' "$prefix"/{lib,lib64,share,"lib/$(uname -m)-linux-gnu"})
  done
  has pkg-config && PKG_CONFIG_PATH=$path pkg-config --exists "$1"
}

has_header() {
  local prefixes
  IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:-}"
  prefixes=("${prefixes[@]/%//include}")
  "${CC:-cc}" "${prefixes[@]/#/-I}" -include "$1" -E -x c /dev/null &>/dev/null
}

is_present() {
  local name=${1%-dev}
  case $1 in
  build-essential) has "${CC:-cc}" && has "${CXX:-c++}" && has make ;;
  openmpi-bin) has mpirun ;;
  libopenmpi-dev) has mpicc && echo '#include <mpi.h>' | mpicc -E -x c - &>/dev/null ;;
  libhwloc-dev) has_library hwloc ;;
  libavformat-dev | libavcodec-dev | libavdevice-dev) has_library "$name >= 59" ;;
  libswscale-dev) has_library libswscale ;;
  libjansson-dev) has_library 'jansson >= 2.11' ;;
  libcsv-dev) has_header csv.h ;;
  libyaml-dev) has_library yaml-0.1 ;;
  libmicrohttpd-dev) has_library 'libmicrohttpd >= 0.9.71' ;;
  libzmq3-dev) has_library 'libzmq >= 4.3.3' ;;
  libsodium-dev) has_library libsodium ;;
  prometheus) has prometheus && has promtool ;;
  check) has_library check ;;
  libck-dev) has_library ck ;;
  iproute2) has ip ;;
  gcc-aarch64-linux-gnu) has aarch64-linux-gnu-gcc ;;
  libc6-dev-arm64-cross) [ -e /usr/aarch64-linux-gnu/include/stdio.h ] ;;
  qemu-user) has qemu-aarch64 ;;
  python3-dev) has python3 && [ -e "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ] ;;
  python3-venv) python_has python3 ensurepip ;;
  *) has "$1" ;;
  esac
}

missing_among() {
  local package
  for package; do
    is_present "$package" || echo "$package"
  done
}

apt_install() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Acquire::Retries=0 -o Acquire::http::Timeout=10
    -o DPkg::Lock::Timeout=120)
  has apt-get || return
  if [ "$(id -u)" != 0 ]; then
    has sudo || return
    apt=(sudo "${apt[@]}")
  fi
  say "installing $*"
  {
    "${apt[@]}" update || true # one broken list must not stop the rest
    "${apt[@]}" install -y --no-install-recommends "$@"
  } </dev/null &>>"$build/install.log"
}

require() {
  local missing
  mkdir -p "$build"
  mapfile -t missing < <(missing_among "$@")
  if [ ${#missing[@]} -gt 0 ] && ! apt_install "${missing[@]}"; then
    say "cannot install ${missing[*]}; install them as root, and run this again (see $build/install.log)"
    exit 1
  fi
}

# For packages that only some jobs need. An install that does not help is tried once for each build folder.
want() {
  local missing
  mapfile -t missing < <(missing_among "$@")
  if [ ${#missing[@]} = 0 ] || grep -qsxF "${missing[*]}" "$build/unavailable"; then
    return
  fi
  apt_install "${missing[@]}" || true
  mapfile -t missing < <(missing_among "$@")
  if [ ${#missing[@]} -gt 0 ]; then
    say "going on without ${missing[*]}"
    echo "${missing[*]}" >>"$build/unavailable"
  fi
}

# usage: require_from_conda_forge PREFIX PACKAGE...   Only for the checks with other versions than Debian's.
require_from_conda_forge() {
  [ ! -e "$1/complete" ] || return 0
  if ! micromamba create --yes --channel conda-forge --prefix "$@" </dev/null &>"$1.log"; then
    tail -n 40 "$1.log" >&2
    say "micromamba cannot install ${*:2}"
    exit 1
  fi
  touch "$1/complete"
}

require_toolchain() {
  require build-essential cmake pkg-config libopenmpi-dev openmpi-bin libhwloc-dev
  want "${site_packages[@]}"
}

# usage: pip_install ENVIRONMENT PACKAGE...   The environment lies in the build folder, and sees python3's modules.
pip_install() {
  say "installing ${*:2} in $build/$1"
  {
    [ -x "$build/$1/bin/pip" ] || python3 -m venv --system-site-packages "$build/$1"
    "$build/$1/bin/python" -m pip install --disable-pip-version-check "${@:2}"
  } </dev/null &>>"$build/install.log"
}

# usage: want_modules MODULE...   Puts a python3 that has them first on the PATH, or goes on without them.
want_modules() {
  local environment=$build/tools-venv
  ! python_has python3 "$@" || return 0
  if ! python_has "$environment/bin/python" "$@"; then
    want python3-venv
    PIP_RETRIES=0 pip_install tools-venv "$@" || { say "going on without $*; see $build/install.log" && return 0; }
  fi
  export PATH=$environment/bin:$PATH
}

# usage: require_model MODEL   Exports MAILFAB_MODEL_PYTHON: a Python that has what the model needs.
# A Python that the user has named, or that has it all, is left as it is.
require_model() {
  local modules=(numpy) python=$build/model-venv/bin/python
  case ${1,,} in
  hf:*) modules+=(torch transformers timm) ;;
  *.onnx | *.ort) [ ! -e "$1" ] || modules+=(onnxruntime) ;; # the command tells of a missing file
  esac
  require python3 python3-dev
  if [ -n "${MAILFAB_MODEL_PYTHON:-}" ] || python_has python3 "${modules[@]}"; then
    return
  fi
  export MAILFAB_MODEL_PYTHON=$python
  ! python_has "$python" "${modules[@]}" || return 0
  require python3-venv
  if [ "${modules[1]:-}" = onnxruntime ] && nvidia-smi --list-gpus &>/dev/null &&
    pip_install model-venv numpy 'onnxruntime-gpu[cuda,cudnn]'; then
    return
  fi
  if ! pip_install model-venv "${modules[@]}"; then
    say "cannot install ${modules[*]}; see $build/install.log, or set MAILFAB_MODEL_PYTHON to a Python that has them"
    exit 1
  fi
}

# CMake looks for a library only when it configures, so it must run again once a missing package has come.
is_configured_for() {
  [[ -e $build/Makefile || -e $build/build.ninja ]] && grep -qsxF "$1" "$build/configured"
}

# usage: build_target TARGET [CMAKE OPTION...]
build_target() {
  local target=$1 options state
  read -ra options <<<"${MAILFAB_CMAKE_ARGS:-}"
  options+=("${@:2}")
  state="without: $(missing_among "${site_packages[@]}" python3-dev | xargs)"
  [ -x "$build/bin/mailfab" ] || say "building in $build"
  {
    if ! is_configured_for "$state" || [ ${#options[@]} -gt 0 ]; then
      cmake -S "$root" -B "$build" "${options[@]}" && echo "$state" >"$build/configured"
    fi && cmake --build "$build" --parallel "$(nproc)" --target "$target"
  } </dev/null &>"$build/build.log" && return
  tail -n 40 "$build/build.log" >&2
  say "the build failed; see $build/build.log"
  exit 1
}
