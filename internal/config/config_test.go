package config

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"pgregory.net/rapid"
)

func load(dir, text string) (*Config, error) {
	file := filepath.Join(dir, "f.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		return nil, err
	}
	cfg, err := Source{File: file}.Load()
	if cfg != nil {
		cfg.Files = nil
	}
	return cfg, err
}

const clean = `backends:
  a: {url: "http://spark-1:8000/v1", model: m, api_key: "${CONFIG_TEST_KEY}"}
profiles:
  p:
    backends: [a]
    defaults: {temperature: 0.5, seed: 9007199254740993, extra: {z: [1.0, x], a: true}}
    timeouts: {stall: 45s}
limits: {max_body: 8MiB}
access_log: false
`

func TestFileAsPeopleSaveIt(t *testing.T) {
	t.Setenv("CONFIG_TEST_KEY", `a"b: #c ${d}`)
	want := defaults()
	want.Backends = map[string]Backend{"a": {URL: Address{Host: "spark-1:8000"}, Model: "m", APIKey: `a"b: #c ${d}`}}
	want.Profiles = map[string]Profile{"p": {Backends: []string{"a"}, Timeouts: Timeouts{Stall: 45 * time.Second}, Defaults: Params{
		{"temperature", []byte("0.5")}, {"seed", []byte("9007199254740993")}, {"extra", []byte(`{"z":[1.0,"x"],"a":true}`)},
	}}}
	want.Limits.MaxBody, want.AccessLog, want.Files = 8<<20, false, nil

	wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+clean)))
	for name, text := range map[string]string{
		"clean":          clean,
		"BOM and CRLF":   "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":         string(wide),
		"blank lines":    "\n\n" + strings.ReplaceAll(clean, "\n", "  \n\n"),
		"markers":        "# ${UNSET} in a comment\n---\n" + clean + "---\n",
		"letter case":    strings.NewReplacer("backends", "Backends", "url: \"http://spark", "URL: \"HTTP://Spark", "45s", "45S", "false", "FALSE").Replace(clean),
		"other spelling": strings.NewReplacer("[a]", "a", "/v1", "/", "0.5", ".5", "8MiB", "8 mib", "false", "off", "45s", `"${UNSET:-45 s}"`).Replace(clean),
		"anchors":        "x-common: &common {model: m, url: overridden}\n" + strings.Replace(clean, "model: m", "<<: *common", 1),
	} {
		if got, err := load(t.TempDir(), text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestMistakesAreNamedWithLineKeyAndFix(t *testing.T) {
	t.Setenv("CONFIG_TEST_EMPTY", "")
	const base = "backends:\n  big: {url: 'http://h'}\nprofiles:\n  p: {backends: [big]}\n"
	backend := func(settings string) string { return strings.Replace(base, "url: 'http://h'", settings, 1) }
	profile := func(settings string) string { return strings.Replace(base, "backends: [big]", settings, 1) }
	bomb := "x-0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 10))
	}
	for _, c := range []struct{ text, want string }{
		{"", ":1: the file is empty"},
		{"- a", ":1: expected a block"},
		{"listen: 127.0.0.1:1", ":1: backends: at least one is needed"},
		{base + "---\n" + base, ":5: a second YAML document"},
		{"backends:\n\tbig: 1", ":2: not valid YAML (found character that cannot start any token); indent with spaces"},
		{"```yaml\n" + base, "remove the Markdown fence"},
		{"listen:\u00a0127.0.0.1:1\n" + base, "no-break space"},
		{backend("url: ${URL}"), `quote a variable: "${NAME}"`},
		{base + "listn: x", `:5: listn: unknown key; did you mean "listen"?`},
		{base + "Profiles: {}", ":5: profiles: written twice, in different letter case"},
		{base + "  p: {backends: [big]}", ":5: profiles.p: already written on line 4"},
		{base + "listen: 4000", ":5: listen: expected host:port"},
		{base + "listen: ':4000'", ":5: listen: :4000 is open to other machines and there are no keys"},
		{base + "keys:", ":5: keys: empty, which would let everyone in"},
		{base + "keys: {k: {secret: '${CONFIG_TEST_EMPTY}'}}", ":5: keys.k.secret: missing or empty"},
		{base + "keys: {k: {secret: '${CONFIG_TEST_UNSET}'}}", ":5: keys.k.secret: the variable CONFIG_TEST_UNSET is not set"},
		{base + "keys: {k: {secret: s}, l: {secret: s}}", `:5: keys.l.secret: the same as that of key "k"`},
		{base + "keys:\n  k:\n    secret: s\n    profiles:", ":8: keys.k.profiles: has no value"},
		{base + "keys: {k: {secret:s}}", ":5: keys.k: the entry at column 12 is not `name: value`"},
		{base + "keys: {k: {secret: s, profiles: [P]}}", `:5: keys.k.profiles[0]: no profile is named "P"; did you mean "p"?`},
		{base + "keys: {k: {secret: s, rpm: 5}}", ":5: keys.k.rpm: this version of fitgate cannot enforce"},
		{base + "cors: {origins: ['*']}", ":5: cors.origins[0]: with no keys, * lets any web page"},
		{base + "tls: {cert_file: c.pem}", ":5: tls: needs both"},
		{base + "tls: {cert_file: c.pem, key_file: k.pem}", "c.pem: no such file"},
		{base + "limits: {max_body: lots}", ":5: limits.max_body: expected a size"},
		{backend("model: m"), ":2: backends.big.url: missing"},
		{backend("url: 'spark:8000'"), ":2: backends.big.url: not an HTTP address"},
		{backend("url: 'http://h/v1/chat/completions'"), "cut it off after /v1"},
		{backend("url: 'http://203.0.113.7'"), ":2: backends.big.url: this is a public address"},
		{backend("url: 'http://h', external: true"), ":2: backends.big.external: this version of fitgate cannot redact"},
		{backend("url: 'http://h', ca_file: f.yaml"), ":2: backends.big.ca_file: has no effect on plain HTTP"},
		{backend("url: 'https://h', ca_file: f.yaml"), ":2: backends.big.ca_file: holds no PEM certificate"},
		{profile("backends: [bigg]"), `:4: profiles.p.backends[0]: no backend is named "bigg"; did you mean "big"?`},
		{profile("backends: [big], fallback: [elsewhere]"), `no backend or profile is named "elsewhere"; use one of: big, p`},
		{profile("backends: [big], timeouts: {stall: 30}"), ":4: profiles.p.timeouts.stall: expected a time above zero with its unit"},
		{profile("backends: [big], defaults: {stream: true}"), ":4: profiles.p.defaults.stream: only the client can set this"},
		{profile("backends: [big], defaults: {think: no}"), "write true or false, or quote it"},
		{profile("backends: [big], defaults: {a: &loop [*loop]}"), "nested too deep"},
		{bomb + profile("backends: [big], defaults: {a: *a12}"), "profiles.p.defaults.a: "},
	} {
		if _, err := load(t.TempDir(), c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.200s\ngot %v\nwant %s", c.text, err, c.want)
		}
	}
}

func TestDamagedFileGivesAConfigOrALineAndNeverTheSecret(t *testing.T) {
	dir, source := t.TempDir(), strings.Replace(clean, "${CONFIG_TEST_KEY}", "hunter2", 1)
	rapid.Check(t, func(t *rapid.T) {
		text := source
		for range rapid.IntRange(1, 4).Draw(t, "edits") {
			at := rapid.IntRange(0, len(text)-1).Draw(t, "at")
			junk := rapid.SampledFrom([]string{"", "\n", "\t", " ", ":", "- ", "[", "}", "&a ", "*a", "!!int ", "${", "<<: ", "? ", "\xff", "~"})
			text = text[:at] + junk.Draw(t, "junk") + text[at+rapid.IntRange(0, 1).Draw(t, "cut"):]
		}
		var invalid *Error
		if _, err := load(dir, text); errors.As(err, &invalid) {
			if invalid.Problems[0].Line == 0 || strings.Contains(err.Error(), "hunter2") {
				t.Fatalf("%s\n%v", text, err)
			}
		}
	})
}

func TestIsPublic(t *testing.T) {
	for address, want := range map[string]bool{
		"127.0.0.1": false, "10.1.2.3": false, "192.168.0.9": false, "100.100.1.1": false, "169.254.1.1": false, "0.0.0.0": false,
		"::1": false, "fd00::1": false, "::ffff:10.0.0.1": false, "203.0.113.7": true, "::ffff:203.0.113.7": true, "2001:db8::1": true,
	} {
		if got := IsPublic(netip.MustParseAddr(address)); got != want {
			t.Errorf("IsPublic(%s) = %v", address, got)
		}
	}
}
