package config

import (
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v4"
)

// maxValues stops a small file from growing without bound through aliases.
const maxValues = 1_000_000

// unsupported settings are refused by name: ignoring one would promise a
// protection that is not there.
var unsupported = []string{"nodes", "valkey", "max_concurrency", "require", "priority", "rpm", "tpm"}

// decode fills out from the node at a key path. The YAML library's own decoder
// is not used because its errors name Go types and repeat values, secrets included.
func (l *loader) decode(node *yaml.Node, out reflect.Value, key string) {
	if _, known := l.lines[key]; !known {
		l.lines[key] = node.Line
	}
	if node = l.follow(node, key); node == nil || isNull(node) {
		return
	}
	switch target := out.Addr().Interface().(type) {
	case *Params:
		*target = l.decodeParams(node, key)
	case *[]string:
		*target = l.decodeList(node, key)
	case *Address:
		l.decodeScalar(node, out, key)
	default:
		switch out.Kind() {
		case reflect.Struct:
			l.decodeStruct(node, out, key)
		case reflect.Map:
			out.Set(reflect.MakeMap(out.Type()))
			for _, e := range l.entries(node, key) {
				item := reflect.New(out.Type().Elem()).Elem()
				l.decode(e.value, item, l.enter(key, e.name, e.line))
				out.SetMapIndex(reflect.ValueOf(e.name), item)
			}
		case reflect.Pointer:
			out.Set(reflect.New(out.Type().Elem()))
			l.decodeScalar(node, out.Elem(), key)
		default:
			l.decodeScalar(node, out, key)
		}
	}
}

func (l *loader) decodeStruct(node *yaml.Node, out reflect.Value, key string) {
	fields := map[string]reflect.Value{}
	for field, value := range out.Fields() {
		if name := field.Tag.Get("yaml"); name != "" {
			fields[name] = value
		}
	}
	seen := map[string]bool{}
	for _, e := range l.entries(node, key) {
		name := strings.ToLower(e.name)
		path := l.enter(key, name, e.line)
		switch field, known := fields[name]; {
		case seen[name]:
			l.report(path, "written twice, in different letter case; remove one")
		case known:
			l.decode(e.value, field, path)
		case key == "" && strings.HasPrefix(name, "x-"): // a place for anchors
		case slices.Contains(unsupported, name):
			l.report(path, "this version of fitgate cannot enforce this setting; remove it")
		default:
			l.report(path, "unknown key; %s", suggest(name, slices.Collect(maps.Keys(fields))))
		}
		seen[name] = true
	}
}

// decodeList takes a lone value as a list of one.
func (l *loader) decodeList(node *yaml.Node, key string) []string {
	items := node.Content
	if node.Kind != yaml.SequenceNode {
		items = []*yaml.Node{node}
	}
	list := make([]string, len(items))
	for i, item := range items {
		l.decode(item, reflect.ValueOf(&list[i]).Elem(), itemKey(key, i))
	}
	return list
}

func (l *loader) decodeScalar(node *yaml.Node, out reflect.Value, key string) {
	if node.Kind != yaml.ScalarNode {
		l.report(key, "expected a single value, not a list or a block")
		return
	}
	text := strings.TrimSpace(l.expand(node.Value, key))
	var err error
	switch target := out.Addr().Interface().(type) {
	case *Address:
		if *target, err = ParseAddress(text); err != nil {
			l.report(key, "%v", err)
		}
	case *time.Duration:
		if *target, err = time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", ""))); err != nil || *target <= 0 {
			l.report(key, "expected a time above zero with its unit, such as 30s, 5m or 1h")
		}
	case *Size:
		size, err := humanize.ParseBytes(text)
		if err != nil || size < 1<<10 || size > 1<<30 {
			l.report(key, "expected a size from 1KiB to 1GiB, such as 64MiB")
		}
		*target = Size(min(size, 1<<30))
	case *bool:
		word := strings.ToLower(text)
		*target = word == "true" || word == "yes" || word == "on"
		if !*target && word != "false" && word != "no" && word != "off" {
			l.report(key, "expected true or false")
		}
	default:
		out.SetString(text)
	}
}

var variable = regexp.MustCompile(`\$\$\{|\$\{[^}]*\}?`)
var variableParts = regexp.MustCompile(`^\$\{([A-Za-z_]\w*)(:-[^}]*)?\}$`)

// expand replaces ${NAME} and ${NAME:-default} in one value. The result is
// never read as YAML, so a secret may hold any character.
func (l *loader) expand(text, key string) string {
	return variable.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$${" {
			return "${"
		}
		parts := variableParts.FindStringSubmatch(match)
		if parts == nil {
			l.report(key, "a variable is written ${NAME} or ${NAME:-default}; write $${ for a plain ${")
			return ""
		}
		value, set := os.LookupEnv(parts[1])
		if value == "" && parts[2] != "" {
			return parts[2][len(":-"):]
		}
		if !set {
			l.report(key, "the variable %s is not set; export it, or write ${%[1]s:-default}", parts[1])
		}
		return value
	})
}

type entry struct {
	name  string
	line  int
	value *yaml.Node
}

// entries lists a mapping's keys in order, then those that it merges in with <<.
func (l *loader) entries(node *yaml.Node, key string) []entry {
	if node.Kind != yaml.MappingNode {
		l.report(key, "expected a block of `name: value` lines")
		return nil
	}
	var own, merged []entry
	firstAt := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		if len(l.problems) >= maxProblems {
			break
		}
		name, value := pair[0], pair[1]
		switch line, repeated := firstAt[name.Value]; {
		case name.ShortTag() == "!!merge":
			merged = append(merged, l.mergedEntries(value, key)...)
		case node.Style == yaml.FlowStyle && isNull(value) && value.Value == "", strings.ContainsAny(name.Value, `"'{}[]`):
			// A value, perhaps a secret, may have become part of the key, so the key is not shown.
			l.problems = append(l.problems, Problem{name.Line, key, fmt.Sprintf(
				"the entry at column %d is not `name: value`; check its colon, the space after that, and its value", name.Column)})
		case repeated:
			l.report(l.enter(key, name.Value, name.Line), "already written on line %d; remove or rename one", line)
		default:
			firstAt[name.Value] = name.Line
			own = append(own, entry{name.Value, name.Line, value})
		}
	}
	for _, e := range merged {
		if _, overridden := firstAt[e.name]; !overridden {
			firstAt[e.name] = e.line
			own = append(own, e)
		}
	}
	return own
}

func (l *loader) mergedEntries(node *yaml.Node, key string) (merged []entry) {
	if node = l.follow(node, key); node == nil {
		return nil
	}
	defer l.descend()()
	if node.Kind != yaml.SequenceNode {
		return l.entries(node, key)
	}
	for _, item := range node.Content {
		merged = append(merged, l.mergedEntries(item, key)...)
	}
	return merged
}

// follow resolves an alias. It returns nil once aliases have run away.
func (l *loader) follow(node *yaml.Node, key string) *yaml.Node {
	if l.values++; l.values > maxValues || l.depth > maxDepth {
		l.values = maxValues
		l.report(key, "nested too deep or too large once aliases are expanded; look for an alias inside its own anchor")
		return nil
	}
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

const maxDepth = 100

func (l *loader) descend() (ascend func()) {
	l.depth++
	return func() { l.depth-- }
}

// enter returns the path of a key below another and notes its line.
func (l *loader) enter(parent, name string, line int) string {
	path := strings.TrimPrefix(parent+"."+name, ".")
	l.lines[path] = line
	return path
}

func itemKey(key string, i int) string { return fmt.Sprintf("%s[%d]", key, i) }

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

// suggest names the likeliest of the choices, or lists them.
func suggest(wrong string, choices []string) string {
	slices.Sort(choices)
	best, bestDistance := "", max(2, len(wrong)/3)+1
	for _, choice := range choices {
		if d := levenshtein.ComputeDistance(strings.ToLower(wrong), strings.ToLower(choice)); d < bestDistance {
			best, bestDistance = choice, d
		}
	}
	switch {
	case best != "":
		return fmt.Sprintf("did you mean %q?", best)
	case len(choices) == 0:
		return "there are none; define it first"
	case len(choices) > 15:
		choices = append(choices[:15], "…")
	}
	return "use one of: " + strings.Join(choices, ", ")
}
