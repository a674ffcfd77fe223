"""Make calls with the official Python SDKs on behalf of the Go tests.

Prints the loopback port it listens on, and ends with its standard input. A POST
holds a call and is answered with a line of JSON for each piece that the SDK
yields. Both shapes are declared in clients_test.go.
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai


def chat(sdk, call):
    raw = sdk.chat.completions.with_raw_response.create(
        messages=[{"role": "user", "content": call["prompt"]}],
        max_completion_tokens=call["limit"],
        **sampling(call),
    )
    for item in (yield from unwrap(raw, call)):
        for choice in item.choices:
            message = choice.delta if call["stream"] else choice.message
            yield {"model": item.model, "text": message.content, "ended": bool(choice.finish_reason)}


def completions(sdk, call):
    raw = sdk.completions.with_raw_response.create(prompt=call["prompt"], max_tokens=call["limit"], **sampling(call))
    for item in (yield from unwrap(raw, call)):
        for choice in item.choices:
            yield {"model": item.model, "text": choice.text, "ended": bool(choice.finish_reason)}


def responses(sdk, call):
    raw = sdk.responses.with_raw_response.create(input=call["prompt"], max_output_tokens=call["limit"], **sampling(call))
    for item in (yield from unwrap(raw, call)):
        if not call["stream"]:
            yield {"model": item.model, "text": item.output_text, "ended": item.status in ("completed", "incomplete")}
        elif item.type == "response.output_text.delta":
            yield {"text": item.delta}
        elif item.type in ("response.completed", "response.incomplete"):
            yield {"model": item.response.model, "ended": True}


def messages(sdk, call):
    raw = sdk.messages.with_raw_response.create(
        messages=[{"role": "user", "content": call["prompt"]}],
        max_tokens=call["limit"],
        **sampling(call),
    )
    for item in (yield from unwrap(raw, call)):
        if not call["stream"]:
            yield {"model": item.model, "text": item.content[0].text, "ended": bool(item.stop_reason)}
        elif item.type == "message_start":
            yield {"model": item.message.model}
        elif item.type == "content_block_delta":
            yield {"text": item.delta.text}
        elif item.type == "message_stop":
            yield {"ended": True}


def embeddings(sdk, call):
    answer = sdk.embeddings.create(model=call["profile"], input=call["inputs"])
    yield {"model": answer.model, "vectors": [item.embedding for item in answer.data]}


def models(sdk, _):
    for model in sdk.models.list():
        yield {"text": model.id + " "}


ROUTES = {route.__name__: route for route in (chat, completions, responses, messages, embeddings, models)}


def sampling(call):
    return {"model": call["profile"], "stream": call["stream"], "extra_body": {"temperature": 0}}


def unwrap(raw, call):
    """Yield who answered, then return the answer's parts."""
    yield {"backend": raw.headers["X-Fitgate-Backend"], "attempts": int(raw.headers["X-Fitgate-Attempts"])}
    return raw.parse() if call["stream"] else [raw.parse()]


# Retries are off, so that no failure is hidden.
SETTINGS = {"api_key": "unused", "max_retries": 0, "timeout": 90}
OPENAI, ANTHROPIC = openai.OpenAI(**SETTINGS), anthropic.Anthropic(**SETTINGS)


def pieces(call):
    if call["route"] == "messages":
        sdk = ANTHROPIC.with_options(base_url=call["url"])
    else:
        sdk = OPENAI.with_options(base_url=call["url"] + "/v1")
    try:
        yield from ROUTES[call["route"]](sdk, call)
    except Exception as error:  # the test judges it
        yield {"error": f"{type(error).__name__}: {error}"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response_only(200)
        self.end_headers()
        for piece in pieces(call):
            self.wfile.write(json.dumps(piece).encode() + b"\n")


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()
