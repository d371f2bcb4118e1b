package rendezvous

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/store"
)

// redirectPrefix begins a value that stands in place of an announcement. A signed
// address follows it. No attempt's id has small letters.
const redirectPrefix = "redirect "

var errRedirected = errors.New("rank 0 is on another host")

// JoinWithRedirect is Join for a job whose Addr is not on rank 0's host. Two ranks
// call it: one on the host of Addr, which serves a store there for the time of the
// rendezvous, and rank 0, which leaves its own address in that store. All other
// ranks call Join, and need not know of this.
func JoinWithRedirect(ctx context.Context, cfg Config) (*Job, *fault.Fault) {
	if cfg.Rank == 0 {
		addr, f := leaveRedirect(ctx, cfg)
		if f != nil {
			return nil, f
		}
		cfg.Addr = addr
		return Join(ctx, cfg)
	}
	ln, err := listen(ctx, cfg.Listen)
	if err != nil {
		f := cannotServe(cfg.Listen, err)
		f.Text = fmt.Sprintf("rank %d cannot open the master port: %v", cfg.Rank, err)
		f.Alone = true
		return nil, f
	}
	defer store.Serve(ln).Close()
	return Join(ctx, cfg)
}

// leaveRedirect returns the address that it has left at cfg.Addr: the one from which
// this host reaches there, with the same port.
func leaveRedirect(ctx context.Context, cfg Config) (string, *fault.Fault) {
	cfg.Listen = "" // the store that this dials is not rank 0's own
	p := &participant{Config: cfg, keys: jobKeys(cfg.JobID), job: new(Job), began: time.Now()}
	client, err := dial(ctx, cfg.Addr, time.Second, func(err error) { p.logWaitingFor(p.unreachable(err).Text) })
	if err != nil {
		return "", p.giveUp(ctx, p.unreachable(err))
	}
	defer client.Close()
	_, port, _ := net.SplitHostPort(cfg.Addr)
	addr := net.JoinHostPort(ip(client.LocalAddr()).String(), port)
	key := p.keys.attemptKey()
	value := append([]byte(redirectPrefix), cfg.Token.Sign(key, []byte(addr))...)
	if err := client.Set(ctx, key, value); err != nil {
		return "", p.giveUp(ctx, p.unreachable(err))
	}
	return addr, nil
}

// followRedirect reports whether value is a redirect. If so, the store is from now on at its address.
func (p *participant) followRedirect(value []byte) bool {
	signed, isRedirect := bytes.CutPrefix(value, []byte(redirectPrefix))
	if !isRedirect {
		return false
	}
	addr, verified := p.Token.Verify(p.keys.attemptKey(), signed)
	if verified {
		p.Addr = string(addr)
		p.job.StoreAddr = p.Addr
	}
	return verified
}
