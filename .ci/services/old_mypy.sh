# Sourced by .ci/run: the oldest mypy that the plugin supports, as docs/types.md states it.
export NOETIC_TEST_OLD_MYPY="$PWD/.cache/mypy-2.2.0"
[ -d "$NOETIC_TEST_OLD_MYPY/mypy" ] ||
    .venv/bin/uv pip install --quiet --python .venv --target "$NOETIC_TEST_OLD_MYPY" mypy==2.2.0
