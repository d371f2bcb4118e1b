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
	token      = "ALLSUM_TOKEN=hush-right"
	otherToken = "ALLSUM_TOKEN=hush-wrong"
)

func TestRankWithAnotherTokenTakesNoPlace(t *testing.T) {
	eachStore(t, 3, func(t *testing.T, job *jobtest.Job) {
		job.Env = append(job.Env, token)
		all := start(t, job, 0, 1)
		logs(t, all[1], "waiting for rank 2")
		// One claims a rank that is taken, and one the rank that is free. Both give up.
		strangers := []*jobtest.Rank{job.Start(t, 1, "ALLSUM_TOKEN=", "WORLD_SIZE=5", shortTimeout), job.Start(t, 2, otherToken, shortTimeout)}
		for _, o := range ends(t, strangers...) {
			if verdict(fault.TokenMismatch, nil, "ALLSUM_TOKEN", job.Addr).check(t, o); strings.Contains(o.Text, "hush") {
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
	chairs := []*jobtest.Rank{job.Start(t, 0, token), job.Start(t, 0, otherToken)}
	for _, r := range chairs {
		logs(t, r, "waiting for")
	}
	succeed(t, append(chairs, job.Start(t, 1, token), job.Start(t, 1, otherToken))...)
}

func TestUnsealedEntriesAreNotBelieved(t *testing.T) {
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
		seal := strings.Repeat("0", 32)
		for _, key := range keys {
			if err == nil && strings.HasSuffix(key, "/log") {
				err = client.Append(t.Context(), key, []byte(seal+`{"Card":{"ID":"x","Rank":2,"Size":3},"Quit":{}}`+"\nhalf a line"))
			} else if err == nil {
				err = client.Set(t.Context(), key, []byte(seal+seal))
			}
		}
		if err != nil || len(keys) == 0 {
			t.Fatal(keys, err)
		}
		succeed(t, append(all, job.Start(t, 2))...)
	})
}

// loiter opens connections that say nothing, too little, or the wrong thing, and leaves them open.
func loiter(t *testing.T, addr string, n int) {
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

// Rank 0 has fewer descriptors than there are strangers, at its store and at its own port.
func TestSilentConnectionsUseUpNoDescriptors(t *testing.T) {
	t.Parallel()
	_, port, _ := net.SplitHostPort(jobtest.FreeAddr(t))
	job := newJob("limited", 2, "ALLSUM_TRANSPORT=tcp")
	job.Args = []string{"all"}
	first := job.Start(t, 0, limitVariable+"=files 64", "ALLSUM_PORTS="+port)
	logs(t, first, "waiting for rank 1")
	loiter(t, job.Addr, 80)
	loiter(t, "127.0.0.1:"+port, 80)
	succeed(t, first, job.Start(t, 1))
}
