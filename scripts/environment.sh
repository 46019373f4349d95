# Functions for the other scripts.

# A virtual environment. On Linux with no GPU it gets the CPU build of PyTorch, since the usual
# wheel brings 5 GB of CUDA.
make_environment() {
  [ -x "$1/bin/python" ] || "${PYTHON:-python3}" -m venv "$1"
  local pip=("$1/bin/python" -m pip --quiet --disable-pip-version-check)
  if [ "$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1 && ! "${pip[@]}" show torch 2>/dev/null; then
    echo "Installing the CPU build of PyTorch" >&2
    "${pip[@]}" install "torch==2.13.0+cpu" 2>/dev/null ||
      "${pip[@]}" install torch --index-url https://download.pytorch.org/whl/cpu ||
      echo "Found no CPU build, so the usual one will be installed" >&2
  fi
}

# Uses uv where there is one, as it is several times as fast.
install_into() {
  if command -v uv >/dev/null; then
    uv pip install --quiet --python "$1/bin/python" "${@:2}"
  else
    "$1/bin/python" -m pip install --quiet "${@:2}"
  fi
}
