# Two vLLM replicas, with a small Ollama model to fall back on, open to the network behind keys.
listen: 0.0.0.0:4000

backends:
  big-a: {url: "http://spark-1:8000", model: openai/gpt-oss-120b, api_key: "${VLLM_KEY}"}
  big-b: {url: "http://spark-2:8000", model: openai/gpt-oss-120b, api_key: "${VLLM_KEY}"}
  small: {url: "http://127.0.0.1:11434", model: "qwen3:8b"}

profiles:
  triage:
    backends: [big-a, big-b]
    fallback: [small]
    defaults: {temperature: 0}
  chat:
    backends: [big-a, big-b]

keys:
  soc: {secret: "${SOC_KEY}", profiles: [triage]}
  ops: {secret: "${OPS_KEY}", admin: true}
