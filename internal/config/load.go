package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Source is a config file and the command-line flags that go over it.
type Source struct {
	// File may be empty where Discover is not.
	File                 string
	Listen               string
	Discover             []string
	AllowUnauthenticated bool
}

// UsualAddresses are the default ports of vLLM, llama.cpp, Ollama and SGLang.
var UsualAddresses = []string{"http://127.0.0.1:8000", "http://127.0.0.1:8080", "http://127.0.0.1:11434", "http://127.0.0.1:30000"}

// Problem is one mistake in a config.
type Problem struct {
	Line    int // 0 for a flag, or a file that cannot be read
	Key     string
	Message string
}

// Error lists every mistake found.
type Error struct {
	File     string
	Problems []Problem
	Files    Files
}

func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		if p.Line > 0 {
			lines[i] = fmt.Sprintf("%s:%d: ", e.File, p.Line)
		}
		if p.Key != "" {
			lines[i] += p.Key + ": "
		}
		lines[i] += p.Message
	}
	return strings.Join(lines, "\n")
}

// loader gathers a config and its problems.
type loader struct {
	*Config
	dir      string
	lines    map[string]int // by key path
	problems []Problem
	values   int // how many were read, aliases expanded
	depth    int // of the free-form value or merge being read
}

// Load reads and checks the config. Every error is an *Error.
func (s Source) Load() (*Config, error) {
	l := &loader{Config: defaults(), dir: filepath.Dir(s.File), lines: map[string]int{}}
	if s.File != "" {
		if text, err := l.Files.read(s.File); err != nil {
			l.problems = append(l.problems, Problem{Message: "cannot read the config: " + err.Error()})
		} else if root := l.parse(text); root != nil {
			l.decode(root, reflect.ValueOf(l.Config).Elem(), "")
		}
	}
	l.applyFlags(s)
	if _, parsed := l.lines[""]; parsed || s.File == "" {
		l.validate()
	}
	if len(l.problems) > 0 {
		slices.SortFunc(l.problems, func(a, b Problem) int { return cmp.Or(a.Line-b.Line, strings.Compare(a.Key, b.Key)) })
		return nil, &Error{File: s.File, Problems: l.problems, Files: l.Files}
	}
	return l.Config, nil
}

func (l *loader) applyFlags(s Source) {
	if s.Listen != "" {
		l.Listen = s.Listen
		l.lines["listen"] = 0
	}
	l.AllowUnauthenticated = l.AllowUnauthenticated || s.AllowUnauthenticated
	for _, text := range s.Discover {
		address, err := ParseAddress(text)
		if err != nil {
			l.problems = append(l.problems, Problem{Key: "--discover", Message: err.Error()})
		} else if !slices.Contains(l.Discover, address) {
			l.Discover = append(l.Discover, address)
		}
	}
}

func (l *loader) parse(text []byte) *yaml.Node {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var root *yaml.Node
	for {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		switch {
		case errors.Is(err, io.EOF):
			if root == nil {
				l.problems = append(l.problems, Problem{Line: 1, Message: "the file is empty; it needs backends and profiles"})
			}
			return root
		case err != nil:
			l.problems = append(l.problems, syntaxProblem(err, text))
			return nil
		case isNull(doc.Content[0]):
		case root != nil:
			l.problems = append(l.problems, Problem{Line: doc.Line, Message: "a second YAML document starts here; remove the --- line"})
			return nil
		default:
			root = doc.Content[0]
		}
	}
}

func syntaxProblem(err error, text []byte) Problem {
	var syntax *yaml.LoadError
	if !errors.As(err, &syntax) {
		return Problem{Line: 1, Message: "not valid YAML: " + err.Error()}
	}
	line, fix := max(syntax.Mark.Line, 1), "check the indentation, quotes and brackets here and just above"
	if lines := strings.Split(string(text), "\n"); line <= len(lines) {
		switch source := lines[line-1]; {
		case strings.HasPrefix(strings.TrimLeft(source, " "), "\t"):
			fix = "indent with spaces, not tabs"
		case strings.HasPrefix(source, "```"):
			fix = "remove the Markdown fence"
		case strings.Contains(strings.Join(lines[:line], ""), "\u00a0"):
			fix = "there is a no-break space (U+00A0) here or above; replace it with a plain space"
		case strings.Contains(source, " ${"):
			fix = `inside {…} or […], quote a variable: "${NAME}"`
		}
	}
	if strings.Contains(syntax.Message, "anchor") {
		// The library quotes the name, which may be a secret that starts with a star.
		return Problem{Line: line, Message: "an alias names no anchor; quote a value that starts with *"}
	}
	return Problem{Line: line, Message: fmt.Sprintf("not valid YAML (%s); %s", syntax.Message, fix)}
}

// report records a problem at a key, or at the nearest key above it that was
// written. A key's first problem is the cause of any others, so they are dropped.
func (l *loader) report(key, format string, args ...any) {
	if slices.ContainsFunc(l.problems, func(p Problem) bool { return p.Key == key || strings.HasPrefix(key, p.Key+".") }) {
		return
	}
	above := key
	line, written := l.lines[above]
	for !written && above != "" {
		above = above[:max(strings.LastIndexAny(above, ".["), 0)]
		line, written = l.lines[above]
	}
	if len(l.problems) < maxProblems {
		l.problems = append(l.problems, Problem{Line: line, Key: key, Message: fmt.Sprintf(format, args...)})
	}
}

const maxProblems = 100
