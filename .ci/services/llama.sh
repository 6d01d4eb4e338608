# Sourced by .ci/run: a real llama-server on loopback, with a tiny model.
conda_program llama.cpp
[ -f .cache/smollm2.gguf ] || .venv/bin/python .ci/llama/convert.py .cache/smollm2.gguf

llama_port=$(free_port)
.cache/llama.cpp/bin/llama-server --model .cache/smollm2.gguf --alias smollm2 \
    --host 127.0.0.1 --port "$llama_port" --threads 1 --parallel 2 --ctx-size 8192 \
    --n-predict 512 --cache-ram 0 --embeddings --pooling mean \
    --jinja --chat-template-file .ci/llama/tools.jinja > .cache/llama.log 2>&1 &
started+=($!)
export NOETIC_TEST_LLAMA_URL="http://127.0.0.1:$llama_port"

for _ in $(seq 240); do
    grep -q "listening on" .cache/llama.log && break
    kill -0 "${started[-1]}" || break
    sleep 0.5
done
.venv/bin/python -c 'import httpx, sys; httpx.get(sys.argv[1], trust_env=False).raise_for_status()' \
    "$NOETIC_TEST_LLAMA_URL/health" || { cat .cache/llama.log; exit 1; }
