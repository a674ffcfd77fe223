package config

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v4"

	"fitgate/internal/jsonscan"
)

// clientsOwn are the parameters that say what is asked and in which form the
// answer is read. A default for one would answer another question.
var clientsOwn = []string{"model", "stream", "messages", "prompt", "input", "query", "documents"}

// maxParamSize bounds one default, which aliases could otherwise blow up.
const maxParamSize = 1 << 20

func (l *loader) decodeParams(node *yaml.Node, key string) (params Params) {
	for _, e := range l.entries(node, key) {
		name := strings.ToLower(e.name)
		path := l.enter(key, name, e.line)
		if slices.Contains(clientsOwn, name) {
			l.report(path, "only the client can set this; remove it")
		}
		if slices.ContainsFunc(params, func(p Param) bool { return p.Name == name }) {
			l.report(path, "written twice, in different letter case; remove one")
		}
		if !isNull(e.value) {
			params = append(params, Param{name, l.appendJSON(nil, e.value, path)})
		}
	}
	return params
}

// appendJSON keeps the order of keys, which decides the order in which an
// engine generates a schema's properties.
func (l *loader) appendJSON(dst []byte, node *yaml.Node, key string) []byte {
	if node = l.follow(node, key); node == nil {
		return dst
	}
	if len(dst) > maxParamSize {
		l.report(key, "larger than %d MiB", maxParamSize>>20)
		return dst
	}
	defer l.descend()()
	switch node.Kind {
	case yaml.MappingNode:
		dst = append(dst, '{')
		for i, e := range l.entries(node, key) {
			dst = append(jsonscan.AppendQuote(separate(dst, i), e.name), ':')
			dst = l.appendJSON(dst, e.value, key)
		}
		return append(dst, '}')
	case yaml.SequenceNode:
		dst = append(dst, '[')
		for i, item := range node.Content {
			dst = l.appendJSON(separate(dst, i), item, key)
		}
		return append(dst, ']')
	}
	return l.appendScalarJSON(dst, node, key)
}

// appendScalarJSON types an unquoted value after expansion, so that ${TEMPERATURE} can be a number.
func (l *loader) appendScalarJSON(dst []byte, node *yaml.Node, key string) []byte {
	text := l.expand(node.Value, key)
	if node.Style != 0 {
		return jsonscan.AppendQuote(dst, text)
	}
	if raw := jsontext.Value(text); raw.IsValid() && raw.Kind() == '0' {
		return append(dst, text...) // as written, so that no digit is lost
	}
	switch word := strings.ToLower(text); word {
	case "true", "false", "null":
		return append(dst, word...)
	case "", "~":
		return append(dst, "null"...)
	case "yes", "no", "on", "off":
		l.report(key, "%s could be a word or a truth value; write true or false, or quote it", text)
	}
	if number, err := strconv.ParseFloat(text, 64); err == nil && !math.IsInf(number, 0) && !math.IsNaN(number) {
		return strconv.AppendFloat(dst, number, 'f', -1, 64) // YAML also allows .5 and +1
	}
	return jsonscan.AppendQuote(dst, text)
}

func separate(dst []byte, index int) []byte {
	if index > 0 {
		return append(dst, ',')
	}
	return dst
}
