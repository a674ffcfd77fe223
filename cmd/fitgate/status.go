package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"fitgate/gateway/status"
	"fitgate/internal/config"
)

type statusFlags struct{ url, config, caFile, format string }

func statusCommand() *cobra.Command {
	var f statusFlags
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show which backends of a running gateway are serving, and why not",
		Long: `Show which backends of a running gateway are serving, and why not. The exit
status is 1 if a profile has none. Where there are keys, put an admin key in
FITGATE_KEY, or pass --config.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.format != "text" && f.format != "json" {
				return fmt.Errorf("--format is text or json, not %q", f.format)
			}
			client, err := f.client()
			if err != nil {
				return err
			}
			report, err := client.Fetch(cmd.Context())
			if err != nil {
				return err
			}
			text := []byte(report.Text())
			if f.format == "json" {
				text, err = json.Marshal(report, json.Deterministic(true), jsontext.WithIndent("  "))
			}
			fmt.Println(strings.TrimSpace(string(text)))
			if down := report.Down(); len(down) > 0 {
				return failedCheck{fmt.Errorf("no backend is serving %q", down)}
			}
			return err
		},
	}
	cmd.Flags().StringVar(&f.url, "url", "", "the gateway's `URL` (default: the config's, or http://"+config.DefaultListen+")")
	cmd.Flags().StringVar(&f.config, "config", "", "take the address and an admin key from `FILE`")
	cmd.Flags().StringVar(&f.caFile, "ca-file", "", "trust the CA in `FILE`")
	cmd.Flags().StringVar(&f.format, "format", "text", "text or json")
	return cmd
}

func (f statusFlags) client() (client status.Client, err error) {
	cfg := &config.Config{Listen: config.DefaultListen}
	if f.config != "" {
		if cfg, err = (config.Source{File: f.config}).Load(); err != nil {
			return client, err
		}
	}
	client = status.ClientFor(cfg)
	client.Key = cmp.Or(config.Secret(os.Getenv("FITGATE_KEY")), client.Key)
	if f.url != "" {
		if client.Address, err = config.ParseAddress(f.url); err != nil {
			return client, fmt.Errorf("--url: %w", err)
		}
	}
	if f.caFile != "" {
		err = client.Trust(f.caFile)
	}
	return client, err
}
