# Sourced by .ci/run: fetches the local model once, before the tests start side by side.
.venv/bin/python -c 'import noetic; noetic.AgentHarness().run_sync(noetic.embed("local"), ["ready"])'
