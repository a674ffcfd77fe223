package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"fitgate/internal/config"
)

func checkCommand() *cobra.Command {
	var source config.Source
	cmd := &cobra.Command{
		Use:   "check --config FILE",
		Short: "Check a config as serve would read it, without contacting anything",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if _, err := os.Stat(source.File); err != nil {
				return fmt.Errorf("cannot read the config: %w", err)
			}
			cfg, err := source.Load()
			if err != nil {
				return failedCheck{err}
			}
			fmt.Printf("ok: backends %d, profiles %d, keys %d, listening on %s\n", len(cfg.Backends), len(cfg.Profiles), len(cfg.Keys), cfg.Listen)
			return nil
		},
	}
	addSourceFlags(cmd, &source)
	cobra.CheckErr(cmd.MarkFlagRequired("config"))
	return cmd
}
