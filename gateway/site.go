package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"fitgate/gateway/upstream"
	"fitgate/internal/config"
	"fitgate/internal/engine"
)

const (
	surveyEvery     = 2 * time.Second
	surveyWhileDown = time.Second
	surveyGap       = 50 * time.Millisecond
	surveyTimeout   = 6 * time.Second // longer than a dial, so that a lost host shows as one
	// surveyWait is how long a request waits for a survey.
	surveyWait = 2 * time.Second
)

type siteKey struct {
	address     config.Address
	apiKey      config.Secret
	caDigest    [sha256.Size]byte
	allowPublic bool
	generic     bool
}

// A site is one engine address: its connections and what it says it serves.
// The backends of an engine with several models share one.
type site struct {
	siteKey
	gateway *Gateway
	pool    *upstream.Pool
	state   atomic.Pointer[siteState]
	wake    chan struct{}
	// nextDone is closed at the end of the next survey to start.
	nextDone  atomic.Pointer[chan struct{}]
	firstDone <-chan struct{}
	life      context.Context
	retire    context.CancelFunc
}

type siteState struct {
	// survey is nil until the engine has first answered.
	survey *engine.Survey
	// down says why nothing can be sent; detail adds what only an operator may see.
	down, detail string
	// mute is set for a server that takes connections but has never answered a
	// survey. It is used as a generic one for as long as that lasts.
	mute bool
	// unsure is set if that is only because it, or a proxy before it, is unavailable for now.
	unsure bool
	// frozen is set for a server that used to answer surveys and has now let one time out.
	frozen bool
	// offered are the models that discovery may offer. They stay while the engine
	// is away, so that its clients are told 503 and not 404.
	offered []string
}

func newSite(g *Gateway, key siteKey, roots *x509.CertPool) *site {
	s := &site{siteKey: key, gateway: g, wake: make(chan struct{}, 1)}
	s.nextDone.Store(new(make(chan struct{})))
	s.firstDone = *s.nextDone.Load()
	s.pool = upstream.NewPool(key.address, upstream.Options{APIKey: key.apiKey, RootCAs: roots, AllowPublic: key.allowPublic})
	s.life, s.retire = context.WithCancel(g.life)
	context.AfterFunc(s.life, s.pool.CloseIdle)
	if key.generic {
		s.state.Store(&siteState{survey: &engine.Survey{Kind: engine.Generic}})
	} else {
		s.state.Store(&siteState{})
		g.background.Go(s.watch)
	}
	return s
}

func (s *site) watch() {
	surveyor := engine.Surveyor{Client: s.pool.Client(), BaseURL: s.address.String(), APIKey: string(s.apiKey)}
	for {
		done := s.nextDone.Swap(new(make(chan struct{})))
		s.survey(surveyor)
		close(*done)

		pause := surveyEvery
		if s.state.Load().down != "" {
			pause = surveyWhileDown
		}
		// However many failing requests ask for surveys, they stay this far apart.
		if !sleep(s.life, surveyGap) {
			return
		}
		select {
		case <-s.wake:
		case <-time.After(pause - surveyGap):
		case <-s.life.Done():
			return
		}
	}
}

func (s *site) survey(surveyor engine.Surveyor) {
	ctx, cancel := context.WithTimeout(s.life, surveyTimeout)
	defer cancel()
	last := s.state.Load()
	survey, err := surveyor.Survey(ctx, last.survey)
	if s.life.Err() != nil {
		return
	}
	next := &siteState{survey: survey, offered: last.offered}
	var unreachable *upstream.DialError
	switch {
	case errors.As(err, &unreachable):
		next.survey, next.down, next.detail = last.survey, "unreachable", unreachable.Error()
	case err != nil:
		// It takes connections. Some servers answer nothing but chat, so only real requests can judge it.
		if last.survey != nil && !last.survey.Loading {
			next.survey = last.survey
		}
		next.mute, next.frozen = next.survey == nil, next.survey != nil && ctx.Err() != nil
		next.unsure = next.mute && errors.Is(err, engine.ErrUnavailable)
	case survey.Loading:
		next.down = "loading its model"
	case strings.HasPrefix(survey.RequestID, s.gateway.idPrefix):
		next.down, next.offered = "the address is this gateway's own", nil
	case !survey.Listed && survey.Kind == engine.Generic && last.survey != nil:
		survey.Kind = last.survey.Kind // losing its list does not change which form it needs
	case survey.Listed:
		next.offered = nil
		for _, m := range survey.Models {
			if !m.Remote && !engine.IsCloudName(m.ID) && survey.Kind != engine.Gateway {
				next.offered = append(next.offered, m.ID)
			}
		}
		slices.Sort(next.offered)
	}
	s.state.Store(next)
	newModels := !slices.Equal(next.offered, last.offered)
	if newModels || next.down != last.down || next.mute != last.mute || (next.survey == nil) != (last.survey == nil) {
		s.gateway.siteChanged(s, newModels)
	}
}

// resurvey asks for a survey that starts after this call. The channel is closed at its end.
func (s *site) resurvey() <-chan struct{} {
	done := *s.nextDone.Load()
	select {
	case s.wake <- struct{}{}:
	default:
	}
	return done
}

// refresh waits, for a short while, for a fresh survey.
func (s *site) refresh(ctx context.Context) {
	if !s.generic {
		s.await(ctx, s.resurvey(), surveyWait)
	}
}

// identify waits until the engine has had its chance to say what it is, since a
// request in the wrong engine's form can be answered wrongly. A limit of 0 waits the survey out.
func (s *site) identify(ctx context.Context, limit time.Duration) {
	s.await(ctx, s.firstDone, cmp.Or(limit, 2*surveyTimeout))
	if s.state.Load().unsure {
		s.refresh(ctx)
	}
}

func (s *site) await(ctx context.Context, survey <-chan struct{}, limit time.Duration) {
	select {
	case <-survey:
	case <-time.After(limit):
	case <-s.life.Done():
	case <-ctx.Done():
	}
}
