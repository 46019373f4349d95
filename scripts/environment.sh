# Functions for the other scripts.

# A virtual environment with uv in it, which installs several times as fast as pip. On Linux with no
# GPU it gets the CPU build of PyTorch, since the usual wheel brings 5 GB of CUDA. pip fetches that
# one, as uv ignores the places that pip is configured to look in.
make_environment() {
  [ -x "$1/bin/python" ] || "${PYTHON:-python3}" -m venv "$1"
  local pip=("$1/bin/python" -m pip --quiet --disable-pip-version-check)
  [ -x "$1/bin/uv" ] || "${pip[@]}" install uv
  if [ "$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1 && ! "${pip[@]}" show torch 2>/dev/null; then
    echo "Installing the CPU build of PyTorch" >&2
    pip+=(install --no-compile --no-deps)
    "${pip[@]}" "torch==2.13.0+cpu" 2>/dev/null ||
      "${pip[@]}" torch --index-url https://download.pytorch.org/whl/cpu ||
      echo "Found no CPU build, so the usual one will be installed" >&2
  fi
}

install_into() {
  "$1/bin/uv" pip install --quiet --python "$1/bin/python" "${@:2}"
}
