package faulttest

import (
	"context"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/shrinktest"
)

func TestMain(m *testing.M) {
	jobtest.Serve(map[string]jobtest.Program{
		"sum":                     jobtest.Joined(func(ctx context.Context, g *allsum.Group, _ []string) error { return sum(ctx, g, 100) }),
		"scenario":                jobtest.Joined(runScenario),
		"pause":                   jobtest.Joined(sumAfterPause),
		"spin":                    jobtest.Joined(sumAfterSpinning),
		"stop":                    jobtest.Joined(sumAfterStop),
		"exit":                    runWithExit,
		"broadcastAfterPause":     jobtest.Joined(broadcastAfterPause),
		"recvAfterPause":          jobtest.Joined(recvAfterPause),
		"shrink":                  shrinktest.Program,
		"limited":                 limited,
		"continueWithoutRankZero": jobtest.Joined(continueWithoutRankZero),
		"sendThenBroadcast":       jobtest.Joined(sendThenBroadcast),
	})
	if err := flag.Set("test.parallel", "12"); err != nil { // these tests mostly wait
		panic(err)
	}
	os.Exit(m.Run())
}

// Settings for the tests of timeouts and of silence. All other tests keep the defaults, so
// that a verdict which comes only at the timeout counts as a hang.
const (
	shortTimeout = "ALLSUM_TIMEOUT=4"
	shortSilence = "ALLSUM_SILENCE=3"
	hangAfter    = time.Minute
)

// A want describes a verdict.
type want struct {
	reason   fault.Reason
	culprits []int
	says     []string // parts of its text
	deadline bool
}

func verdict(reason fault.Reason, culprits []int, says ...string) want {
	return want{reason: reason, culprits: culprits, says: says}
}

func ranks(numbers ...int) []int { return numbers }

func (w want) check(t *testing.T, o jobtest.Outcome) {
	t.Helper()
	if o.Reason != w.reason || !slices.Equal(o.Culprits, w.culprits) || o.Deadline != w.deadline {
		t.Errorf("got %q with culprits %v (deadline: %t), want %q with %v: %s", o.Reason, o.Culprits, o.Deadline, w.reason, w.culprits, o.Text)
	}
	for _, part := range w.says {
		if !strings.Contains(o.Text, part) {
			t.Errorf("%q is not in: %s", part, o.Text)
		}
	}
}

// shared checks that all outcomes are this verdict, with exactly the same text.
func (w want) shared(t *testing.T, outcomes ...jobtest.Outcome) {
	t.Helper()
	t.Log(outcomes[0].Text)
	w.check(t, outcomes[0])
	for _, o := range outcomes[1:] {
		if o.Verdict != outcomes[0].Verdict || !slices.Equal(o.Culprits, outcomes[0].Culprits) {
			t.Errorf("verdicts differ:\n%s\n%s", outcomes[0].Text, o.Text)
		}
	}
}

// each checks ranks that cannot share a verdict, and so each reach their own.
func (w want) each(t *testing.T, outcomes ...jobtest.Outcome) {
	t.Helper()
	for _, o := range outcomes {
		w.shared(t, o)
	}
}

// ends waits for ranks that must end by themselves, and without leaks.
func ends(t *testing.T, processes ...*jobtest.Rank) []jobtest.Outcome {
	t.Helper()
	var outcomes []jobtest.Outcome
	for _, r := range processes {
		if !r.EndsWithin(hangAfter) {
			t.Fatalf("a rank hangs:\n%s", r.Stderr())
		}
		o := r.Wait()
		if !o.Reported {
			t.Fatalf("a rank crashed:\n%s", r.Stderr())
		}
		if len(o.Leaks) > 0 {
			t.Errorf("leaked:\n%s", strings.Join(o.Leaks, "\n"))
		}
		outcomes = append(outcomes, o)
	}
	return outcomes
}

func succeed(t *testing.T, processes ...*jobtest.Rank) {
	t.Helper()
	for _, o := range ends(t, processes...) {
		if o.Text != "" {
			t.Error(o.Text)
		}
	}
}

// eventually waits until a condition holds.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(hangAfter); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func logs(t *testing.T, r *jobtest.Rank, text string) {
	t.Helper()
	eventually(t, "a log line with "+text, func() bool { return strings.Contains(r.Stderr(), text) })
}

func parallel(t *testing.T, name string, test func(t *testing.T)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t)
	})
}

// eachTransport runs a test with the variable that chooses each transport.
func eachTransport(t *testing.T, test func(t *testing.T, transport string)) {
	t.Parallel()
	parallel(t, "shm", func(t *testing.T) { test(t, "ALLSUM_TRANSPORT=auto") })
	parallel(t, "tcp", func(t *testing.T) { test(t, "ALLSUM_TRANSPORT=tcp") })
}

func newJob(program string, size int, env ...string) *jobtest.Job {
	return &jobtest.Job{Program: program, Size: size, Env: append(env, jobtest.CheckLeaks)}
}

// start starts some ranks of a job together. A rank may be given twice.
func start(t *testing.T, job *jobtest.Job, numbers ...int) []*jobtest.Rank {
	t.Helper()
	var processes []*jobtest.Rank
	for _, rank := range numbers {
		processes = append(processes, job.StartPaused(t, rank))
	}
	jobtest.ResumeAll(processes...)
	return processes
}

// except returns all elements but those at the given indexes.
func except[T jobtest.Outcome | *jobtest.Rank](all []T, indexes ...int) []T {
	var rest []T
	for i, element := range all {
		if !slices.Contains(indexes, i) {
			rest = append(rest, element)
		}
	}
	return rest
}
