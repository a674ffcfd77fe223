package engine

import (
	"bytes"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"fitgate/internal/jsonscan"
	"fitgate/internal/wire"
)

// This file rewords a chat, responses or messages request as Ollama itself does,
// so that a FitCheck measures the same prompt. No answer is ever made from it.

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
	toolNames map[string]string // by call id
}

func nativeMessages(r *wire.Request) []nativeMessage {
	c := conversation{toolNames: map[string]string{}}
	items := r.Get("messages")
	if r.Route != wire.Chat {
		c.addContent(nativeMessage{Role: "system"}, r.Get("instructions"))
		c.addContent(nativeMessage{Role: "system"}, r.Get("system"))
	}
	if r.Route == wire.Responses {
		if items = r.Get("input"); jsonscan.Text(items) != nil {
			c.addContent(nativeMessage{Role: "user"}, items)
		}
	}
	for item := range jsonscan.Items(items) {
		m := nativeMessage{Role: text(item, "role"), Thinking: text(item, "reasoning"), ToolCallID: text(item, "tool_call_id")}
		if m.Role == "" { // a responses item that is not a message
			m.Role = "assistant"
			c.addPart(&m, item)
			c.add(m)
			continue
		}
		for call := range jsonscan.Items(field(item, "tool_calls")) {
			c.addCall(&m, call)
		}
		content := field(item, "content")
		if r.Route == wire.Chat { // each part becomes a message of its own
			for part := range jsonscan.Items(content) {
				alone := nativeMessage{Role: m.Role, ToolCallID: m.ToolCallID}
				c.addPart(&alone, part)
				c.add(alone)
				content = nil
			}
		}
		c.addContent(m, content)
	}
	return c.messages
}

func (c *conversation) add(m nativeMessage) {
	if m.Content != "" || m.Thinking != "" || m.Images != nil || m.ToolCalls != nil || m.ToolCallID != "" {
		m.ToolName = c.toolNames[m.ToolCallID]
		c.messages = append(c.messages, m)
	}
}

// addContent adds m with content that is a string or a list of parts.
func (c *conversation) addContent(m nativeMessage, content []byte) {
	var texts []string
	m.Content = string(jsonscan.Text(content))
	for part := range jsonscan.Items(content) {
		c.addPart(&m, part)
		texts, m.Content = append(texts, m.Content), ""
	}
	m.Content += strings.Join(texts, "")
	c.add(m)
}

func (c *conversation) addPart(m *nativeMessage, part []byte) {
	switch text(part, "type") {
	case "tool_use", "function_call":
		c.addCall(m, part)
	case "tool_result", "function_call_output":
		c.addContent(nativeMessage{Role: "tool", ToolCallID: text(part, "tool_use_id", "call_id")}, field(part, "content", "output"))
	case "thinking", "reasoning":
		m.Thinking = text(part, "thinking", "encrypted_content")
	case "image", "image_url", "input_image", "input_audio":
		source := field(part, "source", "image_url", "input_audio")
		data := string(jsonscan.Text(source)) + text(source, "url", "data")
		m.Images = append(m.Images, data[strings.LastIndexByte(data, ',')+1:])
	default:
		m.Content = text(part, "text")
	}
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
