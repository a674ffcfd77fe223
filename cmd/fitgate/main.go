// Command fitgate is an OpenAI-compatible gateway for vLLM, llama.cpp and Ollama.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

const (
	exitFailedCheck = 1
	exitCouldNotRun = 2
)

// failedCheck is an error from a command that ran and did not like what it found.
type failedCheck struct{ error }

func main() {
	root := &cobra.Command{
		Use:           "fitgate",
		Short:         "An OpenAI-compatible gateway for vLLM, llama.cpp and Ollama",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(serveCommand(), checkCommand(), statusCommand(), demoCommand(), versionCommand())
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		if errors.As(err, new(failedCheck)) {
			os.Exit(exitFailedCheck)
		}
		os.Exit(exitCouldNotRun)
	}
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run: func(*cobra.Command, []string) {
			build, _ := debug.ReadBuildInfo()
			fmt.Printf("fitgate %s, %s, %s/%s\n", build.Main.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
