package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"fitgate/gateway"
	"fitgate/internal/config"
)

func serveCommand() *cobra.Command {
	var source config.Source
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway",
		Long: `Run the gateway. With no config, it looks for engines on this machine's usual
ports and offers each of their models.

SIGHUP or a change to the file reloads the config. SIGTERM or Ctrl-C lets the
requests in flight finish; a second one ends them.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("config") && !cmd.Flags().Changed("discover") {
				source.Discover = config.UsualAddresses
			}
			return serve(source)
		},
	}
	addSourceFlags(cmd, &source)
	return cmd
}

func addSourceFlags(cmd *cobra.Command, source *config.Source) {
	flags := cmd.Flags()
	flags.StringVar(&source.File, "config", "", "read the config from `FILE`")
	flags.StringVar(&source.Listen, "listen", "", "listen on `ADDR` (default: the config's, or "+config.DefaultListen+")")
	flags.StringSliceVar(&source.Discover, "discover", nil, "offer the models of the engines at `URL,…`")
	flags.BoolVar(&source.AllowUnauthenticated, "allow-unauthenticated", false, "serve other machines without keys")
}

func serve(source config.Source) error {
	reloads, stops := make(chan os.Signal, 1), make(chan os.Signal, 2)
	signal.Notify(reloads, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE) // a closed log must not end the serving
	cfg, err := source.Load()
	if err != nil {
		return err
	}
	signal.Notify(stops, syscall.SIGTERM, os.Interrupt)
	ln, err := gateway.Listen(cfg)
	if err != nil {
		return err
	}
	g := gateway.New(cfg, os.Stderr)
	ctx, drain := context.WithCancel(context.Background())
	defer drain()
	go g.WatchConfig(ctx, source, reloads)
	go func() {
		<-stops
		drain()
		<-stops
		g.Abort()
	}()
	return g.Serve(ctx, ln)
}
