package explain

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// files has the content of each file in a folder.
type files map[string]string

func (f files) explain(t testing.TB) Explanation {
	t.Helper()
	folder := t.TempDir()
	for name, content := range f {
		path := filepath.Join(folder, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	x, err := Paths([]string{folder}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return x
}

// want checks the first finding, written as "job.crashed[2][b]", and that the report has the phrases.
// A question mark follows a finding that names no cause.
func (x Explanation) want(t testing.TB, finding string, phrases ...string) {
	t.Helper()
	got := ""
	if len(x.Findings) > 0 {
		got = fmt.Sprint(x.Findings[0].ID, fmt.Sprint(x.Findings[0].Ranks), fmt.Sprint(x.Findings[0].Hosts))
	}
	if !x.Named {
		got += "?"
	}
	text := fmt.Sprintf("%+v", *x.Job)
	if got != finding || slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(text, phrase) }) {
		t.Errorf("got %s, want %s and %q, in:\n%s", got, finding, phrases, text)
	}
}

func prefixed(prefix, text string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		b.WriteString(prefix + line)
	}
	return b.String()
}

// each joins a text for each rank.
func each(text func(rank int) string, ranks ...int) (all string) {
	for _, rank := range ranks {
		all += text(rank)
	}
	return all
}

// inCall returns the traceback of an error in a function of torch.distributed.
func inCall(function, exception string) string {
	return `Traceback (most recent call last):
  File "train.py", line 21, in <module>
  File "/lib/torch/distributed/distributed_c10d.py", line 3, in ` + function + "\n" + exception + "\n"
}

var (
	badBatch    = "Traceback (most recent call last):\n  File \"train.py\", line 12, in load\nValueError: bad batch\n"
	peerLost    = inCall("all_reduce", "RuntimeError: [/src/gloo/transport/tcp/pair.cc:1] Connection closed by peer [10.0.0.2]:9")
	glooTimeout = inCall("all_reduce", "RuntimeError: [/src/gloo/transport/tcp/pair.cc:1] Timed out waiting 9ms for recv operation")
)

// printed returns the function that gives a rank's text with PyTorch's prefix.
func printed(text string) func(rank int) string {
	return func(rank int) string { return prefixed(fmt.Sprintf("[rank%d]: ", rank), text) }
}

// timeout returns the watchdog's lines about call 6 in a group.
func timeout(rank int, group string, groupRank int, op string, count int) string {
	return prefixed(fmt.Sprintf("[rank%d]:[E102 03:04:05.6 ProcessGroupNCCL.cpp:1] ", rank), fmt.Sprintf(
		`[Rank %[2]d] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=6, OpType=%[3]s, NumelIn=%[4]d, NumelOut=%[4]d, Timeout(ms)=9) ran for 10 milliseconds before timing out.
[PG ID 0 PG GUID %[1]s Rank %[2]d]  failure detected by watchdog at work sequence id: 6 PG status: last enqueued work: 6, last completed work: 5
`, group, groupRank, op, count))
}

func timedOut(rank int) string { return timeout(rank, "0(default_pg)", rank, "ALLREDUCE", 1024) }

func idle(rank int) string {
	return fmt.Sprintf("[PG ID 0 PG GUID 0(default_pg) Rank %d] Received a dump signal. Last enqueued NCCL work: 5, last completed NCCL work: 5.\n", rank)
}

// torchrun returns what a node's launcher prints at its end. Its ranks, from first, have
// these exit codes, and one that it has stopped has -15.
func torchrun(host string, first int, codes ...int) string {
	var lines, table string
	failed := slices.IndexFunc(codes, func(code int) bool { return code != -15 })
	row := func(local int) string {
		return fmt.Sprintf("[0]:\n  time      : 2026-01-02_03:04:05\n  host      : %s.example\n  rank      : %d (local_rank: %d)\n  exitcode  : %d (pid: %d)\n",
			host, first+local, local, codes[local], 100+local)
	}
	for local, code := range codes {
		if code == -15 {
			lines += fmt.Sprintf("W0102 03:04:05.6 99 api.py:1] Sending process %d closing signal SIGTERM\n", 100+local)
		} else if local != failed {
			table += row(local)
		}
	}
	return lines + fmt.Sprintf("E0102 03:04:05.6 99 api.py:2] failed (exitcode: %d) local_rank: %d (pid: %d) of binary: python\n", codes[failed], failed, 100+failed) +
		"Traceback (most recent call last):\n  File \"torchrun\", line 8, in <module>\ntorch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n" +
		table + "Root Cause (first observed failure):\n" + row(failed)
}

func ncclInfo(host string, pid, rank, size int) string {
	return fmt.Sprintf("%s:%d:1 [0] NCCL INFO ncclCommInitRank comm 0x1f rank %d nranks %d cudaDev 0 - Init COMPLETE\n", host, pid, rank, size)
}

func TestLogs(t *testing.T) {
	nodeA := each(printed(peerLost), 0, 1) + torchrun("a", 0, 1, 1)
	nodeB := printed(badBatch)(3) + torchrun("b", 2, -15, 1)
	const oom = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0. Some of the step tasks have been OOM Killed.\n"
	const stall = "allsum run: rank 2 on b is stuck outside any collective, for 61 s\n  train.py:12 in load\n"
	inCopy := func(rank int) string { return timeout(rank, "1", rank, "ALLREDUCE", 8) }
	for name, c := range map[string]struct {
		files   files
		finding string
		phrase  string
	}{
		"a file for each node": {files{"a.log": nodeA, "b.log": nodeB}, "job.crashed[3][b]", "train.py:12 in load"},
		"nodes in one file":    {files{"log": nodeB + nodeA}, "job.crashed[3][b]", "bad batch"},
		"nodes with labels":    {files{"log": prefixed("0: ", nodeA) + prefixed("1: ", nodeB)}, "job.crashed[3][b]", "bad batch"},
		"pods":                 {files{"log": prefixed("[pod/b/c] ", nodeB) + prefixed("[pod/a/c] ", nodeA)}, "job.crashed[3][b]", "bad batch"},
		"the same log twice":   {files{"log": nodeB + nodeB, "copy": nodeB}, "job.crashed[3][b]", "bad batch"},
		"only the victims":     {files{"log": nodeA}, "job.crashed[][]?", "TORCH_FR_DUMP_TEMP_FILE"},
		"a stopped victim":     {files{"log": each(printed(peerLost), 0, 1) + torchrun("a", 0, 1, 1, -15)}, "job.crashed[][]?", "has ended"},

		"a bare traceback":     {files{"log": badBatch + peerLost + torchrun("b", 2, -15, 1)}, "job.crashed[3][b]", "bad batch"},
		"bare, of two ranks":   {files{"log": badBatch + peerLost + torchrun("b", 2, 1, 1)}, "job.crashed[][]", "Which rank had this error"},
		"bare, with --tee":     {files{"log": prefixed("[default1]:", badBatch) + torchrun("b", 2, 1, 1)}, "job.crashed[3][b]", "bad batch"},
		"only torchrun's rows": {files{"log": torchrun("b", 2, 1) + "  traceback : " + strings.ReplaceAll(badBatch, "\n", "\n  ")}, "job.crashed[2][b]", "train.py:12"},
		"a rank's own file":    {files{"rank_0.err": peerLost, "rank_1.err": badBatch}, "job.crashed[1][]", "bad batch"},
		"--log-dir": {
			files{"id/attempt_0/0/stderr.log": badBatch, "id/attempt_1/0/stderr.log": glooTimeout, "id/attempt_1/1/stderr.log": glooTimeout, "id/attempt_1/2/stderr.log": ""},
			"job.stuck-rank[2][]", "Restarts:1",
		},
		"ranks of srun":   {files{"log": prefixed("0: ", peerLost) + prefixed("1: ", badBatch) + "srun: error: b: tasks 0-1: Exited with exit code 1\n"}, "job.crashed[1][b]", "bad batch"},
		"ranks of mpirun": {files{"log": prefixed("[1,0]<stderr>:", peerLost) + "mpirun noticed that process rank 1 with PID 0 on node b exited on signal 9 (Killed).\n"}, "job.crashed[1][b]", "SIGKILL"},
		"spawned ranks": {
			files{"log": inCall("join", "torch.multiprocessing.spawn.ProcessRaisedException: ") + "\n-- Process 1 terminated with the following error:\n" + badBatch},
			"job.crashed[1][]", "bad batch",
		},
		"allsum run": {
			files{"log": each(printed(glooTimeout), 0, 1) + "allsum run: the job failed: rank 0 on a (local rank 0, pid 7) exited with code 1\n  stopped by this launcher: ranks 1,2\n"},
			"job.stuck-rank[2][]", "did not report waiting",
		},
		"errors that were caught": {
			files{"log": "error: [gloo/transport/tcp/pair.cc:1] Connection closed by peer\nallsum run: the job failed: rank 2 on a (local rank 2, pid 7) exited with code 1\n"},
			"job.crashed[][]?", "do not show who",
		},
		"allsum run's verdict": {
			files{"log": each(printed(glooTimeout), 0, 1, 2) + "allsum run: the job failed: ranks 1,2 on a, b passed a different size to all_reduce\n  rank 2 called x\n  fix: y\n  also failed: rank 0\n"},
			"job.mismatch[1 2][a b]", "Message:rank 2 called x Fix:y",
		},
		"allsum run's restart": {
			files{"log": printed(badBatch)(0) + "allsum run: rank 0 on a is stopped; restart 1 of 1\n" + printed(badBatch)(1) + "allsum run: the job failed after 1 restart: rank 1 on a failed\n"},
			"job.crashed[1][]", "Restarts:1",
		},
		"a stall to the end":       {files{"log": stall}, "job.stuck-rank[2][b]", "train.py:12"},
		"a stall that ended":       {files{"log": stall + "allsum run: the wait for rank 2 has ended, after about 70 s\n"}, "?", "no failure"},
		"a second run":             {files{"log": printed(badBatch)(0) + strings.ReplaceAll(torchrun("a", 0, 1, 1), "pid: 1", "pid: 2") + torchrun("a", 0, -15, -9)}, "job.crashed[1][a]", "SIGKILL"},
		"the OOM killer":           {files{"log": nodeA + torchrun("b", 2, -9, -15) + oom}, "job.crashed[2][b]", "sbatch --mem"},
		"a node is killed":         {files{"log": nodeA + "srun: error: b: task 1: Killed\n"}, "job.crashed[][b]", "task 1 got SIGKILL"},
		"the time limit":           {files{"log": "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-01-02T03:04:05 DUE TO TIME LIMIT ***\n"}, "job.crashed[][]", "--time"},
		"a network at fault":       {files{"log": each(printed(inCall("init_process_group", "RuntimeError: Gloo connectFullMesh failed with No route to host")), 0, 2)}, "job.network[][]", "GLOO_SOCKET_IFNAME"},
		"a caught exception":       {files{"log": badBatch + strings.Repeat("step\n", 100)}, "?", "no failure"},
		"a rank's last count":      {files{"log": each(timedOut, 0, 1) + idle(2) + ncclInfo("c", 7, 0, 2) + ncclInfo("c", 7, 2, 3)}, "job.stuck-rank[2][c]", "all_reduce #6"},
		"a silent last rank":       {files{"log": ncclInfo("a", 7, 0, 4) + each(timedOut, 0, 1, 2)}, "job.stuck-rank[3][]", "all_reduce #6"},
		"two late ranks":           {files{"log": each(timedOut, 0, 1, 4) + each(idle, 2, 3)}, "job.stuck-rank[][]?", "waited for ranks 2,3"},
		"a late and a silent rank": {files{"log": each(timedOut, 0, 1, 4) + idle(2)}, "job.stuck-rank[][]?", "waited for rank 2"},
		"a copy of the world":      {files{"log": each(inCopy, 0, 1, 3)}, "job.stuck-rank[2][]", "group 1"},
		"ranks within a group":     {files{"log": timeout(4, "1", 0, "ALLREDUCE", 8) + timeout(6, "1", 2, "ALLREDUCE", 8)}, "job.stuck-rank[][]?", "did not end in time"},
		"a size in a group": {
			files{"log": timeout(4, "1(tp)", 0, "ALLREDUCE", 8) + timeout(5, "1(tp)", 1, "ALLREDUCE", 4) + timeout(6, "1(tp)", 2, "ALLREDUCE", 8)},
			"job.mismatch[5][]", "group tp",
		},
		"lines that Ray folds": {files{"log": each(timedOut, 0, 2) + "(Worker pid=7) Watchdog caught [repeated 1x across cluster]\n"}, "job.stuck-rank[][]?", "RAY_DEDUP_LOGS"},
		"all in the same call": {
			files{"log": each(timedOut, 0, 1) + ncclInfo("b", 8, 1, 2) + "b:8:9 [0] ib.cc:1 NCCL WARN NET/IB: Got completion from peer 10.0.0.1<1> with status=12\n"},
			"job.network[][]", "rank 1 on b: NET/IB",
		},
		"a rank in a receive": {files{"log": timedOut(0) + timeout(1, "0(default_pg)", 1, "RECV", 8)}, "job.stuck-rank[][]?", "do not show"},
		"calls checked in detail": {
			files{"log": each(func(rank int) string {
				return fmt.Sprintf("[rank%d]: RuntimeError: Detected mismatch between collectives on ranks. Rank %[1]d is running collective: "+
					"CollectiveFingerPrint(SequenceNumber=3, OpType=ALLREDUCE, TensorShape=[2, %d], TensorDtypes=Float)\n", rank, 4+rank%2)
			}, 0, 1, 2)},
			"job.mismatch[1][]", "2 x 5",
		},
	} {
		t.Run(name, func(t *testing.T) { c.files.explain(t).want(t, c.finding, c.phrase) })
	}
}

// subgroup returns what three ranks left on a GPU. Rank 2 sleeps, rank 1 waits for it
// in a subgroup, and rank 0 waits for both in the default group.
func subgroup(t testing.TB) files {
	t.Helper()
	all := files{}
	for _, name := range []string{"job.txt", "trace_0", "trace_1", "trace_2"} {
		content, err := os.ReadFile("testdata/subgroup/" + name)
		if err != nil {
			t.Fatal(err)
		}
		all[name] = string(content)
	}
	return all
}

func gzipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(text)) // writing to memory cannot fail
	w.Close()
	return b.String()
}

func TestDumpsTellWhatTheLogCannot(t *testing.T) {
	all := subgroup(t)
	all.explain(t).want(t, "job.stuck-rank[2][]", "rank 1 waits for it in all_reduce #6 (1024 x float32, group 1), at train.py:68")
	files{"log": all["job.txt"]}.explain(t).want(t, "job.stuck-rank[][]?", "waited for ranks 1,2")
	files{"t0.pkl.gz": gzipped(all["trace_0"]), "t1": all["trace_1"]}.explain(t).want(t, "job.stuck-rank[2][]", "A dump of rank 2")

	inJSON := files{}
	for _, name := range []string{"trace_0", "trace_1", "trace_2"} {
		text, err := pickleToJSON([]byte(all[name]))
		if err != nil {
			t.Fatal(err)
		}
		inJSON[name+".json"] = string(text)
	}
	inJSON.explain(t).want(t, "job.stuck-rank[2][]", "group 1")
}

func TestBadFileSpoilsNoOther(t *testing.T) {
	dump := subgroup(t)["trace_1"]
	const start = "\x80\x02}X\x09\x00\x00\x00pg_config" // of a pickled dict, with its first key
	for _, c := range []struct{ name, content, note string }{
		{"trace_7", dump[:900], "trace_7: it is cut short"},
		{"trace", dump, "does not end in its rank"},
		{"trace_1.old", dump, "second dump of rank 1"},
		{"trace_7.json", `{"pg_config": {}, "entries": [`, "it is cut short"},
		{"trace_0.json", `{"pg_config": {}, "entries": []}`, "without calls"},
		{"trace_7.json", `{"pg_config": {"0": {"ranks": "[999999999]"}}}`, "a rank 999999999"},
		{"trace_7", start + "cos\nsystem\nX\x04\x00\x00\x00true\x85Rs.", "plain data"},
		{"trace_7", "\x80\x02}q\x00X\x09\x00\x00\x00pg_configh\x00s.", "plain data"}, // it holds itself
		{"old.log.gz", gzipped(strings.Repeat("step\n", 9999))[:40], "old.log.gz: it is cut short"},
		{"model.pt", "PK\x03\x04\x00\x00\xff\xfeValueError: x", "NotSeen:[]"},
	} {
		all := subgroup(t)
		all[c.name] = c.content
		all.explain(t).want(t, "job.stuck-rank[2][]", c.note)
	}
}

func TestLogInAnyEncoding(t *testing.T) {
	log := printed(badBatch)(1)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(log)
	if err != nil {
		t.Fatal(err)
	}
	for _, content := range []string{utf16, gzipped(utf16), "\ufeff" + log, "caf\xe9\n" + log, "\x00\x00" + log} {
		files{"log": content}.explain(t).want(t, "job.crashed[1][]", "bad batch")
	}
}

// FuzzFile checks that any file gives a report that is consistent in itself.
func FuzzFile(f *testing.F) {
	all := subgroup(f)
	text, _ := pickleToJSON([]byte(all["trace_1"]))
	f.Add(all["trace_1"])
	f.Add(string(text))
	f.Add(prefixed("1: ", printed(badBatch)(3)+torchrun("b", 2, -15, 1)) + "srun: error: b: tasks 0-1: Killed\n")
	f.Add(each(timedOut, 0, 1) + idle(2) + ncclInfo("c", 7, 2, 3))
	f.Add("allsum run: rank 0 on a (local rank 0, pid 7) was killed by SIGKILL\n  stopped by this launcher: ranks 1,2\n")
	f.Add("allsum run: ranks 1,3,...,9 on a, b called a different collective; restart 1 of 2\n  seen\n  fix: this\n")
	f.Fuzz(func(t *testing.T, content string) {
		e := newEvidence()
		e.noteUnread("file_1", e.read("file_1", strings.NewReader(content)))
		e.addLogs()
		x := e.explain()
		if x.Summary == "" || x.Named && x.Status != report.Failed || x.WorldSize > maxRanks {
			t.Errorf("got %+v", *x.Job)
		}
		for _, finding := range x.Findings {
			if slices.ContainsFunc(finding.Ranks, func(rank int) bool { return rank < 0 || rank >= x.WorldSize }) {
				t.Errorf("a job of %d ranks has the finding %+v", x.WorldSize, finding)
			}
		}
	})
}
