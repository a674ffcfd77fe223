package main

import (
	"bufio"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"fitgate/gateway/demo"
	"fitgate/internal/config"
)

func demoCommand() *cobra.Command {
	cues := make(chan struct{})
	options := demo.Options{Cues: cues, Out: os.Stdout}
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch the gateway ride out the failure of a simulated engine",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
			defer stop()
			signal.Ignore(syscall.SIGTTIN) // reading Enter must not stop a demo that runs in the background
			go func() {
				for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
					cues <- struct{}{}
				}
			}()
			return demo.Run(ctx, options)
		},
	}
	cmd.Flags().StringVar(&options.Listen, "listen", config.DefaultListen, "listen on `ADDR`")
	cmd.Flags().BoolVar(&options.Once, "once", false, "end after one failure and recovery")
	return cmd
}
