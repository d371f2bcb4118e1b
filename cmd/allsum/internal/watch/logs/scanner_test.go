package logs

import (
	"bytes"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
)

func read(t testing.TB, text string) *Log {
	t.Helper()
	log, err := Read(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return log
}

// failed returns the processes that have an error.
func (l *Log) failed() (all []*Process) {
	for _, p := range l.Processes {
		if p.Error != nil {
			all = append(all, p)
		}
	}
	return all
}

func TestPrefixesGiveTheOrigin(t *testing.T) {
	for prefix, change := range map[string]func(*Origin){
		"":                               func(*Origin) {},
		"[rank12]: ":                     func(o *Origin) { o.Rank = 12 },
		" 3: ":                           func(o *Origin) { o.Task = 3 },
		"[1,3]<stderr>:":                 func(o *Origin) { o.Task = 3 },
		"[prterun-a-7@1,3]<stderr>: ":    func(o *Origin) { o.Task = 3 },
		"1: [default4]:[rank12]: ":       func(o *Origin) { o.Task, o.LocalRank, o.Rank = 1, 4, 12 },
		"2026-01-02T03:04:05Z stderr F ": func(*Origin) {},
		"any words [rank12]: ":           func(o *Origin) { o.Rank = 12 },

		"[pod/b/main] 2026-01-02T03:04:05.678Z ":       func(o *Origin) { o.Name, o.Host = "b", "b" },
		"\x1b[36m(Worker pid=47, ip=10.0.0.2)\x1b[0m ": func(o *Origin) { o.Name, o.Host, o.PID = "47@10.0.0.2", "10.0.0.2", 47 },
	} {
		want := noOutput.origin()
		change(&want)
		text := prefixed(prefix, traceback("load", 12, "ValueError: bad batch"))
		for _, text := range []string{text, strings.ReplaceAll(text, "\n", "\r\n")} {
			got := read(t, text).failed()
			if len(got) != 1 || got[0].Origin != want || got[0].Error.Text != "ValueError: bad batch" || len(got[0].Error.Stack) != 2 {
				t.Errorf("with the prefix %q, got %+v, want one error from %+v", prefix, got, want)
			}
		}
	}
}

func TestInterleavedRanksAreKeptApart(t *testing.T) {
	first := strings.SplitAfter(prefixed("[rank0]: ", traceback("step", 21, peerLost)), "\n")
	second := strings.SplitAfter(prefixed("[rank1]: ", traceback("load", 12, "ValueError: bad batch")), "\n")
	var text string
	for i := range first {
		text += strings.TrimSuffix(first[i], "\n") + second[i]
	}
	got := read(t, text).failed()
	if len(got) != 2 || got[0].Error.Text != peerLost || got[1].Error.Stack[0].Function != "load" {
		t.Errorf("got %+v", got)
	}
}

func TestWatchdogsLinesGiveTheWork(t *testing.T) {
	for _, counts := range []string{
		"[PG ID 1 PG GUID 3(tp) Rank 0]  failure detected by watchdog at work sequence id: 6 PG status: last enqueued work: 8, last completed work: 5",
		"[PG 3 (tp) Rank 0] Timeout at NCCL work: 6, last enqueued NCCL work: 8, last completed NCCL work: 5.",
	} {
		text := errorLog + "[Rank 0] " + timedOut + "\n" + errorLog + counts + "\n" +
			errorLog + "[PG ID 0 PG GUID 0(default_pg) Rank 2] Received a dump signal. Last enqueued NCCL work: -1, last completed NCCL work: -1.\n"
		want := []Work{
			{Group: "3", Description: "tp", Enqueued: 8, Completed: 5, Failed: 6, Call: judge.Call{Kind: "all_reduce", Count: 8}},
			{Group: "0", Description: "default_pg", GroupRank: 2},
		}
		got := read(t, text+text).Processes
		if len(got) != 1 || got[0].Rank != 2 {
			t.Fatalf("got %+v, want only rank 2", got)
		}
		if diff := cmp.Diff(want, got[0].Work); diff != "" {
			t.Errorf("-want +got:\n%s", diff)
		}
	}
}

func TestOnlyASecondFailureOfOneLauncherIsARestart(t *testing.T) {
	attempt := func(launcher, rank int) string {
		return fmt.Sprintf("[rank%d]: ValueError: x\nE0102 03:04:05.6 %d api.py:1] failed (exitcode: 1) local_rank: 0 (pid: 9%[1]d) of binary: python\n", rank, launcher)
	}
	for name, c := range map[string]struct {
		text             string
		restarts, failed int
	}{
		"two nodes":       {attempt(10, 0) + attempt(20, 1), 0, 2},
		"a repeated line": {attempt(10, 0) + attempt(10, 0), 0, 2},
		"three attempts":  {attempt(10, 0) + attempt(10, 1) + attempt(10, 2), 2, 1},
	} {
		if log := read(t, c.text); log.Restarts != c.restarts || len(log.failed()) != c.failed {
			t.Errorf("%s: got %d restarts and %d errors, want %+v", name, log.Restarts, len(log.failed()), c)
		}
	}
}

// ordinary is what a job prints while all is well.
const ordinary = `3: [default1]:step 1200 | loss 2.3456 | lr 3.0e-04 | 41234 tokens/s | grad norm 0.912 | memory 61.2 GiB
3: node3:4711:4790 [1] NCCL INFO AllReduce: opCount 1f sendbuff 0x7f00 recvbuff 0x7f00 count 1024 datatype 7 op 0 root 0 comm 0x55 [nranks=32] stream 0x56
`

// repeated reads as a text that is repeated to about that size.
func repeated(text string, size int) io.Reader {
	block := []byte(strings.Repeat(text, 1<<20/len(text)))
	var blocks []io.Reader
	for range size >> 20 {
		blocks = append(blocks, bytes.NewReader(block))
	}
	return io.MultiReader(blocks...)
}

func TestLongLogIsNotKept(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	log, err := Read(io.MultiReader(
		repeated("no end of line ", 8<<20),
		repeated(ordinary+traceback("retry", 3, "OSError: caught"), 4<<20),
		repeated(ordinary, 8<<20),
		strings.NewReader("[rank2]: ValueError: bad batch"),
	))
	if grown := heap() - before; grown > 1<<20 || err != nil {
		t.Errorf("the log holds %d bytes; error %v", grown, err)
	}
	if got := log.failed(); got[len(got)-1].Rank != 2 {
		t.Errorf("got %+v, want rank 2's error last", got)
	}
}

func BenchmarkRead(b *testing.B) {
	for name, text := range map[string]string{
		"ordinary":   ordinary,
		"tracebacks": ordinary + prefixed("3: [default1]:", traceback("retry", 3, "OSError: caught")),
	} {
		b.Run(name, func(b *testing.B) {
			const size = 32 << 20
			b.SetBytes(size)
			for b.Loop() {
				log, err := Read(io.MultiReader(repeated(text, size), strings.NewReader("[rank2]: ValueError: bad batch")))
				if err != nil || len(log.failed()) == 0 {
					b.Fatalf("got %+v, %v", log, err)
				}
			}
		})
	}
}

func FuzzLastError(f *testing.F) {
	f.Add(prefixed("[rank2]: ", traceback("load", 12, "ValueError: bad batch")+during+traceback("close", 1, peerLost)))
	f.Add(errorLog + timedOut + "\nStack trace of the failed collective: \n#0 f from a.py:1\n" + remoteError + cppFrames)
	f.Add("Fatal Python error: Aborted\nCurrent thread 0x1 (most recent call first):\n  File \"a.py\", line 1 in f\n")
	f.Fuzz(func(t *testing.T, output string) {
		e := LastError([]byte(output))
		if e != nil && (e.Text == "" || !utf8.ValidString(e.Text) || len(e.Text) > 2*maxMessageLines*maxText || len(e.Stack) > maxFrames) {
			t.Errorf("got %+v", e)
		}
	})
}
