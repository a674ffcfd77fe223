package engine

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"fitgate/internal/jsonscan"
	"fitgate/internal/wire"
)

// This file rewords a chat, responses or messages request as Ollama itself does,
// so that a FitCheck measures the same prompt. No answer is ever made from it.
// What it does not know, it passes on as JSON text: too high a count gives an
// error, but too low a count lets a prompt be cut.

type nativeMessage struct {
	Role       string       `json:"role"`
	Content    string       `json:"content"`
	Thinking   string       `json:"thinking,omitzero"`
	Images     []string     `json:"images,omitzero"`
	ToolCalls  []nativeCall `json:"tool_calls,omitzero"`
	ToolName   string       `json:"tool_name,omitzero"`
	ToolCallID string       `json:"tool_call_id,omitzero"`
}

type nativeCall struct {
	ID       string `json:"id,omitzero"`
	Function struct {
		Name      string         `json:"name"`
		Arguments jsontext.Value `json:"arguments"`
	} `json:"function"`
}

type nativeTool struct {
	Type     string `json:"type"`
	Function struct {
		Name        string         `json:"name"`
		Description string         `json:"description,omitzero"`
		Parameters  jsontext.Value `json:"parameters,omitzero"`
	} `json:"function"`
}

// field returns the first of the keys that an object has a value for.
func field(object []byte, keys ...string) []byte {
	for _, key := range keys {
		if value := jsonscan.Get(object, key); !jsonscan.Empty(value) {
			return value
		}
	}
	return nil
}

func text(object []byte, keys ...string) string { return string(jsonscan.Text(field(object, keys...))) }

// function returns the object that holds a tool's or a call's name.
func function(object []byte) []byte {
	if inner := field(object, "function"); inner != nil {
		return inner
	}
	return object
}

func nativeTools(r *wire.Request) (tools []nativeTool) {
	for tool := range jsonscan.Items(r.Get("tools")) {
		t, f := nativeTool{Type: "function"}, function(tool)
		t.Function.Name, t.Function.Description = text(f, "name"), text(f, "description")
		t.Function.Parameters = field(f, "parameters", "input_schema")
		if kind := text(tool, "type"); kind != "" && kind != "function" && t.Function.Parameters == nil {
			t.Function.Description = string(tool)
		}
		tools = append(tools, t)
	}
	return tools
}

func nativeThink(r *wire.Request) jsontext.Value {
	effort := r.Get("reasoning_effort")
	if effort == nil {
		effort = field(r.Get("reasoning"), "effort")
	}
	if string(effort) == `"none"` || text(r.Get("thinking"), "type") == "disabled" {
		return jsontext.Value("false")
	}
	return nil
}

// conversation gathers native messages.
type conversation struct {
	messages  []nativeMessage
	turn      int               // the first of the last messages that share a role
	toolNames map[string]string // by call id
}

func nativeMessages(r *wire.Request) []nativeMessage {
	c := conversation{toolNames: map[string]string{}}
	if r.Route == wire.Chat {
		for message := range jsonscan.Items(r.Get("messages")) {
			c.addChatMessage(message)
		}
		return c.messages
	}
	system, items := r.Get("system"), r.Get("messages")
	if r.Route == wire.Responses {
		system, items = r.Get("instructions"), r.Get("input")
	}
	if !jsonscan.Empty(system) {
		c.add(nativeMessage{Role: "system"}, system)
	}
	if jsonscan.Text(items) != nil {
		c.add(nativeMessage{Role: "user"}, items)
	}
	for item := range jsonscan.Items(items) {
		if role := text(item, "role"); role != "" {
			c.add(nativeMessage{Role: role}, field(item, "content"))
		} else { // a call, its result or reasoning, which responses has as items of their own
			c.add(nativeMessage{Role: "assistant"}, jsonscan.List(item))
		}
	}
	return c.messages
}

// addChatMessage makes a message of each part of the content.
func (c *conversation) addChatMessage(message []byte) {
	m := nativeMessage{Role: text(message, "role"), Thinking: text(message, "reasoning"), ToolCallID: text(message, "tool_call_id")}
	if m.Role == "tool" {
		m.ToolName = cmp.Or(text(message, "name"), c.toolNames[m.ToolCallID])
	}
	for call := range jsonscan.Items(field(message, "tool_calls")) {
		c.addCall(&m, call)
	}
	content := field(message, "content")
	if len(content) == 0 || content[0] != '[' {
		c.add(m, content)
	}
	for part := range jsonscan.Items(content) {
		c.add(m, jsonscan.List(part))
		m = nativeMessage{Role: m.Role}
	}
}

// add adds m with content that is a string or a list of parts.
func (c *conversation) add(m nativeMessage, content []byte) {
	var words strings.Builder
	words.Write(jsonscan.Text(content))
	before := len(c.messages)
	for part := range jsonscan.Items(content) {
		words.WriteString(c.addPart(&m, part))
	}
	m.Content = words.String()
	if len(c.messages) > before && m.Content == "" && m.Images == nil && m.ToolCalls == nil && m.Thinking == "" {
		return // it held only results
	}
	// Ollama's templates join neighbours of one role, and keep only the first one's calls and thinking.
	if c.turn >= len(c.messages) || c.messages[c.turn].Role != m.Role {
		c.turn = len(c.messages)
	} else if first := &c.messages[c.turn]; m.Role == "assistant" {
		first.ToolCalls, first.Thinking = append(first.ToolCalls, m.ToolCalls...), cmp.Or(m.Thinking, first.Thinking)
		if m.ToolCalls, m.Thinking = nil, ""; first.Content == "" {
			first.Content, m.Content = m.Content, ""
		}
		if m.Content == "" && m.Images == nil {
			return
		}
	}
	c.messages = append(c.messages, m)
}

// addPart puts a part where it belongs, and returns its text if that is in m's content.
func (c *conversation) addPart(m *nativeMessage, part []byte) string {
	switch kind := text(part, "type"); {
	case strings.HasSuffix(kind, "text"):
		return text(part, "text")
	case strings.HasSuffix(kind, "tool_use"), kind == "function_call":
		c.addCall(m, part)
	case m.Role != "tool" && (strings.HasSuffix(kind, "tool_result") || kind == "function_call_output"):
		c.add(nativeMessage{Role: "tool", ToolCallID: text(part, "tool_use_id", "call_id")}, field(part, "content", "output"))
	case strings.HasSuffix(kind, "thinking"), kind == "reasoning":
		m.Thinking = text(part, "thinking", "encrypted_content")
	case strings.Contains(kind, "image"), kind == "input_audio":
		source := field(part, "source", "image_url", "input_audio")
		data := string(jsonscan.Text(source)) + text(source, "url", "data")
		m.Images = append(m.Images, data[strings.LastIndexByte(data, ',')+1:])
	default:
		return string(part)
	}
	return ""
}

func (c *conversation) addCall(m *nativeMessage, part []byte) {
	call, f := nativeCall{ID: text(part, "call_id", "id")}, function(part)
	call.Function.Name, call.Function.Arguments = text(f, "name"), field(f, "arguments", "input")
	if inside := jsonscan.Text(call.Function.Arguments); inside != nil {
		call.Function.Arguments = inside
	}
	if !call.Function.Arguments.IsValid() {
		call.Function.Arguments = jsontext.Value("{}")
	}
	c.toolNames[call.ID] = call.Function.Name
	m.ToolCalls = append(m.ToolCalls, call)
}

func hasImage(r *wire.Request) bool {
	// The search spares nearly every request the rewording.
	body := r.Bytes()
	if !r.Route.Generates() || (!bytes.Contains(body, []byte(`"image`)) && !bytes.Contains(body, []byte(`"input_audio"`))) {
		return false
	}
	return slices.ContainsFunc(nativeMessages(r), func(m nativeMessage) bool { return m.Images != nil })
}
