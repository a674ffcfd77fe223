package status

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/jedib0t/go-pretty/v6/table"
)

// Down lists the profiles that have no backend serving.
func (r Report) Down() (profiles []string) {
	for _, name := range slices.Sorted(maps.Keys(r.Profiles)) {
		if !r.Profiles[name].Serving {
			profiles = append(profiles, name)
		}
	}
	return profiles
}

// Text lays the report out for a terminal.
func (r Report) Text() string {
	var notes []string
	backends := newTable("backend", "state", "engine", "model", "context", "in flight")
	for _, name := range slices.Sorted(maps.Keys(r.Backends)) {
		b, context := r.Backends[name], ""
		if b.ContextLength > 0 {
			context = fmt.Sprint(b.ContextLength)
		} else if b.MaxContextLength > 0 {
			context = fmt.Sprint("up to ", b.MaxContextLength)
		}
		backends.AppendRow(table.Row{name, state(b.Serving), b.Engine + " " + b.Version, b.Model, context, b.InFlight})
		if !b.Serving {
			notes = append(notes, fmt.Sprintf("%s (%s): %s\n", name, b.URL, b.Reason))
		}
	}
	profiles := newTable("profile", "state", "backends", "fallback")
	for _, name := range slices.Sorted(maps.Keys(r.Profiles)) {
		p := r.Profiles[name]
		profiles.AppendRow(table.Row{name, state(p.Serving), strings.Join(p.Backends, ", "), strings.Join(p.Fallback, ", ")})
	}
	if r.Draining {
		notes = append(notes, "The gateway is draining and takes no new requests.\n")
	}
	if r.ReloadError != "" {
		notes = append(notes, "The config on disk is not in use:\n"+r.ReloadError+"\n")
	}
	text := backends.Render() + "\n\n" + profiles.Render() + "\n"
	if len(notes) > 0 {
		text += "\n" + strings.Join(notes, "")
	}
	// Names come from engines, and must not be able to steer the terminal.
	return strings.Map(func(c rune) rune {
		if unicode.IsControl(c) && c != '\n' {
			return '?'
		}
		return c
	}, text)
}

func newTable(header ...any) table.Writer {
	t := table.NewWriter()
	t.AppendHeader(header)
	t.Style().Options = table.OptionsNoBordersAndSeparators
	t.Style().Box.PaddingLeft, t.Style().Box.PaddingRight = "", "  "
	t.SuppressTrailingSpaces()
	return t
}

func state(serving bool) string {
	if serving {
		return "serving"
	}
	return "OUT"
}
