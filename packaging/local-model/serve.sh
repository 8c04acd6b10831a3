# shellcheck shell=bash
# Sourced after prerequisites.sh: a small model on loopback, fetched into the cache on first use.

: "${cache:?}" "${project:?}"
hub=${HF_ENDPOINT:-https://huggingface.co}
qwen=$cache/models/Qwen3-1.7B-Q8_0.gguf
qwen_sha256=061b54daade076b5d3362dac252678d17da8c68f07560be70818cace6590cb1a
smollm=$cache/models/SmolLM2-1.7B-Instruct-Q8_0.gguf

# download REPOSITORY FILE DIR: goes on from where an earlier attempt stopped.
download() {
    [ ! -e "$3/$2" ] || return 0
    mkdir -p "$3"
    curl -fL --retry 3 --progress-bar -C - -o "$3/$2.part" "$hub/$1/resolve/main/$2" && mv "$3/$2.part" "$3/$2"
}

# Of the models that two cores can run, this one answers best, and its makers publish it as GGUF under Apache-2.0.
fetch_qwen() {
    curl -fsIL -m 30 -o /dev/null "$hub/Qwen/Qwen3-1.7B-GGUF/resolve/main/${qwen##*/}" || return 1
    say "Fetching Qwen3-1.7B (1.8 GB) into $cache/models."
    download Qwen/Qwen3-1.7B-GGUF "${qwen##*/}" "$cache/download" || return 1
    sha256sum --check --status <<<"$qwen_sha256  $cache/download/${qwen##*/}" || return 1
    mv "$cache/download/${qwen##*/}" "$qwen"
}

fetch_smollm() {
    local file
    say "Qwen3-1.7B is not to be had. Fetching SmolLM2-1.7B-Instruct (3.4 GB) into $cache/models."
    for file in config.json tokenizer.json tokenizer_config.json model.safetensors; do
        download HuggingFaceTB/SmolLM2-1.7B-Instruct "$file" "$cache/download/smollm2" ||
            die "cannot fetch a model from $hub; set a provider's key, or start Ollama"
    done
    say "Converting it for llama.cpp."
    python_environment "$cache/download/python" "$project/packaging/local-model/requirements.txt"
    "$cache/download/python/bin/python" "$project/packaging/local-model/to_gguf.py" "$cache/download/smollm2" "$smollm.part"
    mv "$smollm.part" "$smollm"
}

# Sets model_name, model_url and model_pid. The caller stops the process.
# shellcheck disable=SC2034
serve_local_model() {
    local model=$qwen options=() port log=$cache/llama-server.log
    need curl certificates python setsid
    mkdir -p "$cache/models"
    if [ ! -e "$qwen" ] && [ ! -e "$smollm" ]; then
        fetch_qwen || fetch_smollm
        rm -rf "$cache/download"
    fi
    if [ ! -e "$qwen" ]; then
        model=$smollm options=(--chat-template-file "$project/packaging/local-model/smollm2.jinja")
    fi
    from_conda_forge llama.cpp 'llama.cpp=*=cpu*'
    port=$(free_port)
    model_name=$(basename "$model" -Q8_0.gguf) model_url=http://127.0.0.1:$port/v1
    # In a session of its own, so that Ctrl-C stops a reply and not the server.
    LLAMA_ARG_REASONING=off setsid "$cache/llama.cpp/bin/llama-server" --model "$model" --host 127.0.0.1 --port "$port" \
        --ctx-size 8192 --parallel 1 --temp 0.2 --jinja --no-webui "${options[@]}" </dev/null >"$log" 2>&1 &
    model_pid=$!
    until curl -fs --noproxy '*' -o /dev/null "http://127.0.0.1:$port/health"; do
        kill -0 "$model_pid" 2>/dev/null || die "llama.cpp did not start; see $log"
        sleep 0.2
    done
}
