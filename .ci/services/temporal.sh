# Temporal's development server, in memory, on loopback.
conda_program temporalio-cli
temporal_port=$(free_port)
.cache/temporalio-cli/bin/temporal server start-dev --headless --log-level error --ip 127.0.0.1 \
    --port "$temporal_port" --http-port "$(free_port)" --metrics-port "$(free_port)" \
    > .cache/temporal.log 2>&1 &
started+=($!)
export NOETIC_TEST_TEMPORAL="127.0.0.1:$temporal_port"

temporal_is_up() {
    .cache/temporalio-cli/bin/temporal operator namespace describe --namespace default \
        --address "$NOETIC_TEST_TEMPORAL" > /dev/null 2>&1
}
for _ in $(seq 120); do temporal_is_up && break || sleep 0.5; done
temporal_is_up || { echo "Temporal did not start; see .cache/temporal.log" >&2; exit 1; }
