package gateway

import (
	"context"
	"errors"
	"maps"
	"os"
	"time"

	"fitgate/internal/config"
)

// filePoll is how often the config's files are read. Reading works on every file
// system and through Kubernetes' swapped links, which change events do not.
const filePoll = 500 * time.Millisecond

// WatchConfig reloads the config on each signal, and when one of its files has
// changed and then stayed the same for one poll, so that a half-written one is not used.
func (g *Gateway) WatchConfig(ctx context.Context, source config.Source, signals <-chan os.Signal) {
	loaded := g.current.Load().config.Files
	seen := loaded
	poll := time.NewTicker(filePoll)
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
		case <-poll.C:
			before := seen
			if seen = loaded.Now(); maps.Equal(seen, loaded) || !maps.Equal(seen, before) {
				continue
			}
		}
		loaded = g.reload(source)
	}
}

// reload puts the config on disk into use, or says why not. It returns the files that it read.
func (g *Gateway) reload(source config.Source) (files config.Files) {
	cfg, err := source.Load()
	var invalid *config.Error
	if errors.As(err, &invalid) {
		files = invalid.Files
	} else {
		files, err = cfg.Files, needsRestart(g.current.Load().config, cfg)
	}
	if err != nil {
		g.reloadError.Store(new(err.Error()))
		g.Log.Error("config not reloaded; the old one stays in use", "error", err.Error())
		return files
	}
	g.rebuild(cfg)
	g.reloadError.Store(nil)
	g.Log.Info("config reloaded")
	return files
}

// needsRestart refuses the whole file, since its keys were checked against its own address, not the open one.
func needsRestart(running, next *config.Config) error {
	switch {
	case next.Listen != running.Listen:
		return errors.New("listen: a new address needs a restart")
	case (next.TLS.Certificate == nil) != (running.TLS.Certificate == nil):
		return errors.New("tls: turning it on or off needs a restart")
	case next.Limits.HeaderTimeout != running.Limits.HeaderTimeout:
		return errors.New("limits.header_timeout: a new value needs a restart")
	}
	return nil
}
