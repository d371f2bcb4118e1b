package faulttest

import (
	"context"
	"net"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/store"
)

const (
	token      = "ALLSUM_TOKEN=secret-right"
	otherToken = "ALLSUM_TOKEN=secret-wrong"
)

func TestRankWithAnotherTokenDoesNotJoin(t *testing.T) {
	eachStore(t, 3, func(t *testing.T, job *jobtest.Job) {
		job.Env = append(job.Env, token)
		all := start(t, job, 0, 1)
		logs(t, all[1], "waiting for rank 2")
		// One asks for a rank that is taken, and one for the rank that is free. Both give up.
		outsiders := []*jobtest.Rank{job.Start(t, 1, "ALLSUM_TOKEN=", "WORLD_SIZE=5", shortTimeout), job.Start(t, 2, otherToken, shortTimeout)}
		for _, o := range ends(t, outsiders...) {
			verdict(fault.TokenMismatch, nil, "ALLSUM_TOKEN", job.Addr).check(t, o)
			if strings.Contains(o.Text, "secret") {
				t.Errorf("a token is in %q", o.Text)
			}
		}
		logs(t, all[1], "rank 2 came with another ALLSUM_TOKEN")
		succeed(t, append(all, job.Start(t, 2))...)
	})
}

func TestJobsWithOneIDAndTwoTokensShareAStore(t *testing.T) {
	t.Parallel()
	job := newJob("sum", 2)
	launcherStore(t, job)
	coordinators := []*jobtest.Rank{job.Start(t, 0, token), job.Start(t, 0, otherToken)}
	for _, r := range coordinators {
		logs(t, r, "waiting for")
	}
	succeed(t, append(coordinators, job.Start(t, 1, token), job.Start(t, 1, otherToken))...)
}

func TestUnsignedEntriesAreIgnored(t *testing.T) {
	eachStore(t, 3, func(t *testing.T, job *jobtest.Job) {
		job.Env = append(job.Env, token)
		all := start(t, job, 0, 1)
		logs(t, all[1], "waiting for rank 2")
		client, err := store.Dial(t.Context(), job.Addr)
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		keys, err := client.ListKeys(t.Context())
		signature := strings.Repeat("0", 32)
		for _, key := range keys {
			if err == nil && strings.HasSuffix(key, "/log") {
				err = client.Append(t.Context(), key, []byte(signature+`{"Card":{"ID":"x","Rank":2,"Size":3},"Quit":{}}`+"\nhalf a line"))
			} else if err == nil {
				err = client.Set(t.Context(), key, []byte(signature+signature))
			}
		}
		if err != nil || len(keys) == 0 {
			t.Fatal(keys, err)
		}
		succeed(t, append(all, job.Start(t, 2))...)
	})
}

// openIdleConns opens connections that say nothing, too little, or the wrong thing, and leaves them open.
func openIdleConns(t *testing.T, addr string, n int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), hangAfter)
	defer cancel()
	for i := range n {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		switch i % 20 {
		case 0:
			conn.Close() // a port scan
		case 1:
			_, _ = conn.Write([]byte("GET /healthz HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n"))
		case 2:
			_, _ = conn.Write([]byte{0})
		}
	}
}

// Rank 0 has fewer descriptors than there are idle connections, at its store and at its own port.
func TestIdleConnectionsUseUpNoDescriptors(t *testing.T) {
	t.Parallel()
	_, port, _ := net.SplitHostPort(jobtest.FreeAddr(t))
	job := newJob("limited", 2, "ALLSUM_TRANSPORT=tcp")
	job.Args = []string{"all"}
	first := job.Start(t, 0, limitVariable+"=files 64", "ALLSUM_PORTS="+port)
	logs(t, first, "waiting for rank 1")
	openIdleConns(t, job.Addr, 80)
	openIdleConns(t, "127.0.0.1:"+port, 80)
	succeed(t, first, job.Start(t, 1))
}
