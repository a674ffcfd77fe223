//go:build linux

// Command bench compares fitgate's CPU time with HAProxy's. Each runs in turn,
// alone on one core, before the same simulated engine; the engine and the
// clients share the other cores. Run it from the checkout's root.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"
)

var (
	rounds   = flag.Int("rounds", 5, "runs of each proxy for each row")
	duration = flag.Duration("time", 4*time.Second, "length of one run")
	only     = flag.String("only", "", "measure only the rows whose name holds this")
	binary   = flag.String("fitgate", "", "measure this binary instead of building one")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	met, err := run()
	if err != nil {
		log.Print(err)
		os.Exit(2)
	}
	if !met {
		os.Exit(1)
	}
}

const pinned = "FITGATE_BENCH_PINNED"

func run() (met bool, err error) {
	if os.Getenv(pinned) == "" {
		return false, leaveCoreZero()
	}
	dir, err := os.MkdirTemp("", "fitgate-bench")
	if err != nil {
		return false, err
	}
	defer os.RemoveAll(dir)
	if *binary == "" {
		*binary = filepath.Join(dir, "fitgate")
		if out, err := exec.Command("go", "build", "-o", *binary, "./cmd/fitgate").CombinedOutput(); err != nil {
			return false, fmt.Errorf("cannot build fitgate: %w\n%s", err, out)
		}
	}
	met = true
	costs := newTable("work (simulated engine)", "HAProxy µs", "fitgate µs", "ratio", "range", "limit", "fitgate peak MiB")
	for _, w := range workloads {
		if !strings.Contains(w.name, *only) {
			continue
		}
		row, ok, err := compare(dir, w)
		if err != nil {
			return false, fmt.Errorf("%s: %w", w.name, err)
		}
		costs.AppendRow(row)
		met = met && ok
	}
	delays := newTable("reaction (simulated engine)", "median", "worst", "limit")
	for _, r := range reactions {
		if !strings.Contains(r.name, *only) {
			continue
		}
		log.Print(r.name)
		times, err := r.time(dir)
		if err != nil {
			return false, fmt.Errorf("%s: %w", r.name, err)
		}
		worst := slices.Max(times)
		delays.AppendRow(table.Row{r.name, median(times).Round(10 * time.Microsecond), worst.Round(10 * time.Microsecond), r.limit})
		met = met && worst <= r.limit
	}
	fmt.Printf("%s\n\n%s\n", costs.RenderMarkdown(), delays.RenderMarkdown())
	return met, nil
}

// leaveCoreZero starts this program again on the other cores.
func leaveCoreZero() error {
	taskset, err := exec.LookPath("taskset")
	if _, noHAProxy := exec.LookPath("haproxy"); err != nil || noHAProxy != nil || runtime.NumCPU() < 2 {
		return fmt.Errorf("the benchmark needs two cores, and haproxy and taskset on the PATH")
	}
	args := append([]string{taskset, "-c", fmt.Sprint("1-", runtime.NumCPU()-1)}, os.Args...)
	return syscall.Exec(taskset, args, append(os.Environ(), pinned+"=1"))
}

// compare alternates the two proxies, so that a drift in the machine's speed reaches both.
func compare(dir string, w workload) (row table.Row, met bool, err error) {
	var theirs, ours, ratios []float64
	peak := 0.0
	for round := range *rounds {
		haproxy, err := w.measure(dir, startHAProxy)
		if err != nil {
			return nil, false, err
		}
		fitgate, err := w.measure(dir, startFitgate)
		if err != nil {
			return nil, false, err
		}
		log.Printf("%s, round %d: HAProxy %.1f µs at %.0f/s, fitgate %.1f µs at %.0f/s",
			w.name, round+1, haproxy.microseconds, haproxy.perSecond, fitgate.microseconds, fitgate.perSecond)
		theirs, ours = append(theirs, haproxy.microseconds), append(ours, fitgate.microseconds)
		ratios, peak = append(ratios, fitgate.microseconds/haproxy.microseconds), max(peak, fitgate.peakMiB)
	}
	limit := ""
	if w.limit > 0 {
		limit = fmt.Sprint(w.limit, "×")
	}
	if w.limitMiB > 0 {
		limit += fmt.Sprint(", ", w.limitMiB, " MiB")
	}
	met = (w.limit == 0 || median(ratios) <= w.limit) && (w.limitMiB == 0 || peak <= w.limitMiB)
	return table.Row{
		w.name, fmt.Sprintf("%.1f", median(theirs)), fmt.Sprintf("%.1f", median(ours)), fmt.Sprintf("%.2f×", median(ratios)),
		fmt.Sprintf("%.2f–%.2f", slices.Min(ratios), slices.Max(ratios)), limit, fmt.Sprintf("%.0f", peak),
	}, met, nil
}

func median[T float64 | time.Duration](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

func newTable(header ...any) table.Writer {
	t := table.NewWriter()
	t.AppendHeader(header)
	return t
}
