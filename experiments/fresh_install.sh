#!/usr/bin/env bash
# Installs the committed jaxrl outside the checkout, from a wheel and from a git URL. With each, it runs the README's
# commands and its Python as they stand, with no display and empty caches.
set -euo pipefail
checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset DISPLAY WAYLAND_DISPLAY MUJOCO_GL PYTHONPATH

git clone --quiet "$checkout" "$work/clone"
python3 -m pip wheel --quiet --no-deps --wheel-dir "$work" "$work/clone"
for source in "file://$(echo "$work"/jaxrl-*.whl)" "git+file://localhost$work/clone"; do
  (
    cd "$(mktemp -d -p "$work")"
    python3 -m venv env
    env/bin/pip install --quiet "jaxrl[all] @ $source"
    export PATH="$PWD/env/bin:$PATH" JAXRL_CACHE_DIR="$PWD/cache"
    grep '^jaxrl ' "$work/clone/README.md" >tour.sh
    bash -ex tour.sh
    sed -n '/^```python$/,/^```$/{/^```/!p}' "$work/clone/README.md" | python -
    ls -l report.html clip.mp4 policy.onnx
  )
done
