package status_test

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/status"
	"github.com/allsum-go/allsum/internal/job/monitor"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/store"
)

func TestMain(m *testing.M) {
	jobtest.Serve(map[string]jobtest.Program{
		"late": jobtest.Joined(late), "slow": jobtest.Joined(slow), "cycle": jobtest.Joined(cycle), "mismatch": jobtest.Joined(mismatch),
		"posted": jobtest.Joined(posted),
	})
	m.Run()
}

// site returns the call site that is so many lines below its caller.
func site(below int) string {
	_, _, line, _ := runtime.Caller(1)
	return fmt.Sprint("status/status_test.go:", line+below)
}

func barrier(ctx context.Context, g *allsum.Group, notify bool) error {
	if notify {
		jobtest.Notify("barrier " + site(2))
	}
	return g.Do(ctx, allsum.Barrier())
}

// late makes 600 calls, from two lines in turn, and a ring of sends. Then one
// rank waits until the test resumes it.
func late(ctx context.Context, g *allsum.Group, args []string) error {
	for i := range 300 {
		if err := g.Do(ctx, allsum.Barrier()); err != nil {
			return err
		}
		if err := barrier(ctx, g, i == 0); err != nil {
			return err
		}
	}
	next, prev := (g.Rank()+1)%g.Size(), (g.Rank()+g.Size()-1)%g.Size()
	jobtest.Notify("ring " + site(1))
	if err := g.Start(ctx, allsum.Send([]int32{1}, next), allsum.Recv([]int32{0}, prev)).Wait(); err != nil {
		return err
	}
	if strconv.Itoa(g.Rank()) == args[0] {
		jobtest.Pause()
	}
	jobtest.Notify("sum " + site(1))
	return g.Do(ctx, allsum.AllReduce(make([]float32, 4), allsum.Sum))
}

// slow makes calls, to which rank 2 comes last, until the test resumes rank 2.
func slow(ctx context.Context, g *allsum.Group, _ []string) error {
	resumed := make(chan struct{})
	go func() {
		jobtest.Pause()
		close(resumed)
	}()
	for stop := []int32{0}; stop[0] == 0; {
		if g.Rank() == 2 {
			select {
			case <-resumed:
				stop[0] = 1
			case <-time.After(100 * time.Millisecond):
			}
		}
		if err := g.Do(ctx, allsum.AllReduce(stop, allsum.Max)); err != nil {
			return err
		}
	}
	return nil
}

// cycle has ranks 1 and 2 wait for each other in a split group, and rank 0 for both.
func cycle(ctx context.Context, g *allsum.Group, _ []string) error {
	pair, err := g.Split(ctx, min(g.Rank(), 1), 0)
	if err != nil {
		return err
	}
	if g.Rank() == 0 {
		return g.Do(ctx, allsum.Barrier())
	}
	return pair.Do(ctx, allsum.Recv([]int32{0}, 1-pair.Rank()))
}

// mismatch has rank 1 make another call, and stays until the test resumes it.
func mismatch(ctx context.Context, g *allsum.Group, _ []string) error {
	defer jobtest.Pause()
	if g.Rank() == 1 {
		jobtest.Notify("call " + site(1))
		return g.Do(ctx, allsum.AllReduce([]int32{0}, allsum.Sum))
	}
	jobtest.Notify("call " + site(1))
	return g.Do(ctx, allsum.AllReduce([]float32{0}, allsum.Sum))
}

func observer(addr string) *status.Observer {
	return &status.Observer{Addr: addr, Timeout: time.Second}
}

// await observes until the text matches all patterns. A busy machine only delays that.
func await(t *testing.T, o *status.Observer, patterns ...string) *status.View {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(50 * time.Millisecond) {
		v := o.Observe(t.Context())
		var text strings.Builder
		if err := v.WriteText(&text, -1); err != nil {
			t.Fatal(err)
		}
		missing := slices.IndexFunc(patterns, func(p string) bool { return !regexp.MustCompile(p).MatchString(text.String()) })
		if missing < 0 {
			t.Log("\n" + text.String())
			return v
		}
		if time.Now().After(deadline) {
			t.Fatalf("no match for %q in\n%s", patterns[missing], &text)
		}
	}
}

func wantFinding(t *testing.T, j status.Job, id string, ranks ...int) {
	t.Helper()
	if len(j.Findings) == 0 || j.Findings[0].ID != id || !slices.Equal(j.Findings[0].Ranks, ranks) {
		t.Errorf("the findings are %+v, want first %s with ranks %v", j.Findings, id, ranks)
	}
}

func wantRanks(t *testing.T, what string, got []int, want ...int) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: %v, want %v", what, got, want)
	}
}

func succeed(ranks ...*jobtest.Rank) {
	for _, r := range ranks {
		r.Succeeds()
	}
}

// launcherStore serves a store, and returns its address and a client.
func launcherStore(t *testing.T) (string, *store.Client) {
	server, err := store.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	client, err := store.Dial(t.Context(), server.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return server.Addr().String(), client
}

const (
	agentStore     = "TORCHELASTIC_USE_AGENT_STORE=True"
	noSilenceLimit = "ALLSUM_SILENCE=-1"
	callSites      = "ALLSUM_CALL_SITES=1"
)

func TestLateRank(t *testing.T) {
	t.Parallel()
	for _, transport := range []string{"auto", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			job := jobtest.Job{Program: "late", Args: []string{"2"}, Size: 4, Env: []string{callSites, "ALLSUM_TRANSPORT=" + transport}}
			ranks := job.StartAll(t)
			barrier, ring, sum := ranks[0].Await("barrier "), ranks[0].Await("ring "), ranks[0].Await("sum ")
			j := await(t, observer(job.Addr),
				`^WAITING  for rank 2 .*its last was recv\(1 x int32, from 1\) at `+ring,
				`ranks 0,1,3 .* waiting .* for rank 2, in call 601, allreduce\(sum, 4 x float32\) at `+sum,
				`rank 2 .* outside .* since recv`,
				fmt.Sprint(`Rank 2 is pid `, ranks[2].PID()),
				`done +call 595, barrier(.*\n){5}.*done +call 600, barrier\(\) at `+barrier+`\n.*done +send\(1 x int32, to 3\) at `+ring,
			).Jobs[0]
			wantRanks(t, "culprits", j.Culprits, 2)
			wantFinding(t, j, "job.stuck-rank", 2)
			if calls := j.Ranks[0].Calls; calls[len(calls)-1].State != monitor.InProgress || calls[len(calls)-2].State != monitor.Done {
				t.Errorf("the calls of rank 0: %v", calls)
			}
			ranks[2].Resume()
			succeed(ranks...)
		})
	}
}

func TestStoppedRank0UnderALauncher(t *testing.T) {
	t.Parallel()
	addr, _ := launcherStore(t)
	job := jobtest.Job{Program: "late", Args: []string{"0"}, Size: 3, Addr: addr, Env: []string{agentStore, noSilenceLimit}}
	ranks := job.StartAll(t)
	await(t, observer(addr), `ranks 1,2 .* waiting .* for rank 0`)
	ranks[0].Signal(syscall.SIGSTOP)
	j := await(t, observer(addr), `^WAITING  for rank 0 .*frozen`, `rank 0 .* silent`, `ranks 1,2 .* waiting .* for rank 0`).Jobs[0]
	wantRanks(t, "culprits", j.Culprits, 0)
	ranks[0].Signal(syscall.SIGCONT)
	ranks[0].Resume()
	succeed(ranks...)
}

func TestFrozenStore(t *testing.T) {
	t.Parallel()
	job := jobtest.Job{Program: "late", Args: []string{"0"}, Size: 3, Env: []string{noSilenceLimit}}
	ranks := job.StartAll(t)
	watcher := observer(job.Addr)
	await(t, watcher, `ranks 1,2 .* waiting .* for rank 0`)
	ranks[0].Signal(syscall.SIGSTOP)
	holder := ""
	if runtime.GOOS == "linux" {
		holder = fmt.Sprint("pid ", ranks[0].PID())
	}
	await(t, observer(job.Addr), holder+`.* is stopped or frozen.*rank 0`)
	await(t, watcher, `is stopped or frozen`, `rank 0 .* silent`, `ranks 1,2 .* waiting .* for rank 0`)
	ranks[0].Signal(syscall.SIGCONT)
	ranks[0].Resume()
	succeed(ranks...)
	await(t, watcher, `nothing listens there`, `ENDED`)
}

func TestJobsThatShareAStore(t *testing.T) {
	t.Parallel()
	addr, client := launcherStore(t)
	await(t, observer(addr), `knows of no allsum job`)
	formed := jobtest.Job{Program: "late", Args: []string{"1"}, Size: 2, Addr: addr, Env: []string{agentStore, "ALLSUM_JOB_ID=a/\x1b[2J"}}
	joining := jobtest.Job{Program: "late", Args: []string{"none"}, Size: 3, Addr: addr, Env: []string{agentStore, "ALLSUM_JOB_ID=b"}}
	ranks := append(formed.StartAll(t), joining.Start(t, 0), joining.Start(t, 2))
	v := await(t, observer(addr), `WAITING  for rank 1 .*\[job a/\x{fffd}\[2J, 2 ranks\]`,
		`JOINING  waiting for rank 1: 2 of 3 ranks have joined  \[job b`, `ranks 0,2 .* joined`, `rank 1 .* missing`)
	wantRanks(t, "missing", v.Jobs[1].Culprits, 1)
	only := observer(addr)
	only.JobID = "b"
	only.Only = true
	if v := await(t, only, `JOINING`); len(v.Jobs) != 1 {
		t.Errorf("%d jobs with the id b", len(v.Jobs))
	}
	ranks[1].Resume()
	succeed(append(ranks, joining.Start(t, 1))...)
	if keys, err := client.ListKeys(t.Context()); len(keys) > 0 || err != nil {
		t.Errorf("the store still has %q (%v)", keys, err)
	}
}

func TestStatusNeedsTheToken(t *testing.T) {
	t.Parallel()
	job := jobtest.Job{Program: "late", Args: []string{"1"}, Size: 2, Env: []string{"ALLSUM_TOKEN=secret"}}
	first := job.Start(t, 0)
	withoutToken, withToken := observer(job.Addr), observer(job.Addr)
	withToken.Token = "secret"
	expect := func(state string) {
		await(t, withToken, state)
		if j := await(t, withoutToken, `UNREACHABLE .*ALLSUM_TOKEN`).Jobs[0]; len(j.Ranks) > 0 {
			t.Errorf("without the token, it shows %v", j.Ranks)
		}
	}
	expect(`JOINING`)
	second := job.Start(t, 1)
	expect(`WAITING  for rank 1`)
	second.Resume()
	succeed(first, second)
}

func TestCycleInASplitGroup(t *testing.T) {
	t.Parallel()
	job := jobtest.Job{Program: "cycle", Size: 3}
	job.StartAll(t)
	j := await(t, observer(job.Addr), `^WAITING  for ranks that wait for each other in a cycle`,
		`rank 0 .* for ranks 1,2, in call 2, barrier`, `rank 1 .* for rank 2, in recv\(.*\) of group`, `rank 2 .* for rank 1, in recv`).Jobs[0]
	wantRanks(t, "culprits", j.Culprits, 1, 2)
	wantFinding(t, j, "job.deadlock", 1, 2)
}

// posted has rank 0 wait for a message from any rank, beside one that it does not wait for yet.
func posted(ctx context.Context, g *allsum.Group, _ []string) error {
	if g.Rank() != 0 {
		if g.Rank() == 1 { // rank 0 takes this last
			g.Post(ctx, allsum.Send([]int32{0}, 0).Tagged(9))
		}
		jobtest.Pause()
		return g.Do(ctx, allsum.Send([]int32{0}, 0).Tagged(6+g.Rank()))
	}
	jobtest.Notify("post " + site(1))
	later := g.Post(ctx, allsum.Recv([]int32{0}, 2).Tagged(8))
	return cmp.Or(g.Post(ctx, allsum.Recv([]int32{0}, allsum.AnyRank).Tagged(7)).Wait(), later.Wait(), g.Do(ctx, allsum.Recv([]int32{0}, 1).Tagged(9)))
}

func TestPostedCalls(t *testing.T) {
	t.Parallel()
	job := jobtest.Job{Program: "posted", Size: 3, Env: []string{callSites}}
	ranks := job.StartAll(t)
	at := ranks[0].Await("post ")
	j := await(t, observer(job.Addr), `^WAITING  for any one of `, `has not received rank 1's send\(1 x int32, to 0, tag 9\)`,
		`rank 0 .* in recv\(1 x int32, from any rank, tag 7\)`).Jobs[0]
	wantRanks(t, "culprits", j.Culprits)
	wantFinding(t, j, "job.stuck-rank")
	isLater := func(c status.Call) bool {
		return c.Call == "recv(1 x int32, from 2, tag 8)" && c.State == "posted" && c.Site == at
	}
	if !slices.ContainsFunc(j.Ranks[0].Calls, isLater) {
		t.Errorf("the calls of rank 0 are %+v", j.Ranks[0].Calls)
	}

	ranks[1].Resume()
	j = await(t, observer(job.Addr), `^WAITING  for rank 2`, `rank 0 .* in recv\(1 x int32, from 2, tag 8\)`).Jobs[0]
	wantFinding(t, j, "job.stuck-rank", 2)
	ranks[2].Resume()
	succeed(ranks...)
}

// The job must also end well, although several observers ask it all the time.
func TestLastToArrive(t *testing.T) {
	t.Parallel()
	job := jobtest.Job{Program: "slow", Size: 4}
	ranks := job.StartAll(t)
	ctx, cancel := context.WithCancel(t.Context())
	var others sync.WaitGroup
	defer others.Wait()
	defer cancel()
	for range 3 {
		others.Go(func() {
			for o := observer(job.Addr); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
				o.Observe(ctx)
			}
		})
	}
	j := await(t, observer(job.Addr), `^RUNNING`, `ranks 0-3 .* running`, `Last to arrive most often: rank 2 `).Jobs[0]
	wantRanks(t, "last to arrive", j.LastToArrive, 2)
	ranks[2].Resume()
	succeed(ranks...)
}

func TestSitesInAMismatch(t *testing.T) {
	t.Parallel()
	job := jobtest.Job{Program: "mismatch", Size: 2, Env: []string{callSites}}
	ranks := job.StartAll(t)
	want := fmt.Sprintf(`rank 1 .* called allreduce\(sum, 1 x int32\) at %s; rank 0 called allreduce\(sum, 1 x float32\) at %s`,
		ranks[1].Await("call "), ranks[0].Await("call "))
	await(t, observer(job.Addr), `^FAILED .*`+want)
	for _, r := range ranks {
		r.Resume()
		if text := r.Wait().Text; !regexp.MustCompile(want).MatchString(text) {
			t.Errorf("%q does not match %q", text, want)
		}
	}
}

func TestSitesInATimeout(t *testing.T) {
	t.Parallel()
	job := jobtest.Job{Program: "late", Args: []string{"1"}, Size: 2, Env: []string{callSites, "ALLSUM_TIMEOUT=8"}}
	ranks := job.StartAll(t)
	ring, sum := ranks[0].Await("ring "), ranks[0].Await("sum ")
	text := ranks[0].Wait().Text
	if !strings.Contains(text, "its last was recv(1 x int32, from 0) at "+ring) || !strings.Contains(text, "the call is at "+sum) {
		t.Errorf("%q lacks %s or %s", text, ring, sum)
	}
}

func TestAnotherProgramOnThePort(t *testing.T) {
	t.Parallel()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			conn.Close()
		}
	}()
	await(t, observer(ln.Addr().String()), `another program holds that port`)
}
