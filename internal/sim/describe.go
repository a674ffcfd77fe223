package sim

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"

	"fitgate/internal/engine"
	"fitgate/internal/jsonscan"
)

// describe answers what is not inference: the routes by which an engine is
// recognised, and Ollama's own, as far as they measure a prompt.
func (o *Options) describe(w http.ResponseWriter, path string, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	list := func(key, entry string) {
		entries := make([]string, len(o.Models))
		for i, model := range o.Models {
			entries[i] = strings.NewReplacer("NAME", string(jsonscan.Quote(model)), "CONTEXT", fmt.Sprint(o.Context)).Replace(entry)
			if strings.HasPrefix(model, "remote") {
				entries[i] = `{"remote_host":"https://cloud.example",` + entries[i][1:]
			}
		}
		fmt.Fprintf(w, `{"object":"list",%q:[%s]}`, key, strings.Join(entries, ","))
	}
	switch string(o.Kind) + " " + path {
	case "vllm /v1/models":
		list("data", `{"id":NAME,"object":"model","owned_by":"vllm","max_model_len":CONTEXT}`)
	case "llama.cpp /v1/models":
		list("data", `{"id":NAME,"object":"model","owned_by":"llamacpp","meta":{"n_ctx":CONTEXT,"n_embd":3}}`)
	case "ollama /v1/models":
		list("data", `{"id":NAME,"object":"model","owned_by":"library"}`)
	case "ollama /api/tags", "ollama /api/ps":
		list("models", `{"name":NAME,"digest":NAME,"context_length":CONTEXT}`)
	case "vllm /version", "llama.cpp /props", "ollama /api/version":
		fmt.Fprint(w, `{"version":"0.24.0-simulated","build_info":"simulated"}`)
	case "ollama /api/show":
		fmt.Fprint(w, `{"capabilities":["completion","tools"],"model_info":{"general.architecture":"sim","sim.context_length":131072}}`)
	case "ollama /api/chat", "ollama /api/generate", "ollama /api/embed":
		tokens := countTokens(body)
		if tokens > o.Context && string(jsonscan.Get(body, "truncate")) == "false" {
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, `{"error":"the input length exceeds the context length"}`)
			return
		}
		fmt.Fprintf(w, `{"done":true,"prompt_eval_count":%d}`, min(tokens, o.Context))
	default:
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprint(w, `{"detail":"Not Found"}`)
	}
}

func countTokens(body []byte) int { return bytes.Count(body, []byte(" ")) + 1 }

// overflows reports whether the engine would refuse the prompt. Ollama cuts it instead.
func (o *Options) overflows(body []byte) bool {
	return o.Kind != engine.Ollama && len(body) > o.Context && countTokens(body) > o.Context
}
