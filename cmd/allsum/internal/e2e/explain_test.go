package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// explains checks that allsum explain names only these ranks, with that finding and phrase.
func explains(t *testing.T, path, id, phrase string, ranks ...int) {
	t.Helper()
	out := start(t, nil, allsum, "explain", "--json", path).exits(0).stdout.String()
	var job report.Job
	if err := json.Unmarshal([]byte(out), &job); err != nil {
		t.Fatal(err)
	}
	if f := job.Findings[0]; f.ID != id || !slices.Equal(f.Ranks, ranks) || !strings.Contains(f.Summary+f.Message, phrase) {
		t.Errorf("%s: got %+v, want %s of ranks %v with %q", path, f, id, ranks, phrase)
	}
}

func TestExplainTorchrunsLogsAndDumps(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	script := write(t, dir+"/train.py", `import os, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
dist.all_reduce(torch.ones(8, dtype=torch.int32 if rank == 1 else torch.float32))
with open(f"{sys.argv[1]}/trace_{rank}", "wb") as dump:
    dump.write(torch._C._distributed_c10d._dump_fr_trace())
dist.barrier()
if rank == 2:
    raise ValueError("bad batch")
dist.all_reduce(torch.ones(8))
`)
	dumps := t.TempDir()
	job := start(t, netns.New(t, 1).Hosts[0], "GLOO_SOCKET_IFNAME=lo", need.Peer(t, "torch", "torchrun"),
		"--standalone", "--nproc-per-node=3", "--tee=3", "--log-dir", dir+"/logs", script, dumps).exits(1)

	explains(t, write(t, dir+"/console", job.stderr.String()), "job.crashed", "train.py:9", 2)
	explains(t, dir+"/logs", "job.crashed", "ValueError: bad batch", 2)
	explains(t, dumps, "job.mismatch", "8 x int32", 1)
}

func TestExplainReadsAllsumRunsSummary(t *testing.T) {
	t.Parallel()
	job := run(t, nil, "--nproc-per-node 3 --max-restarts 1", `[ $RANK = $((TORCHELASTIC_RESTART_COUNT + 1)) ] && kill -9 $$; exec sleep 600`).exits(137)
	explains(t, write(t, t.TempDir()+"/log", job.stderr.String()), "job.crashed", "SIGKILL", 2)
}

func TestExplainRepeatsAllsumRunsVerdict(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	script := write(t, dir+"/train.py", `import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 1:
    time.sleep(600)
dist.all_reduce(torch.ones(8))
`)
	job := start(t, netns.New(t, 1).Hosts[0], "GLOO_SOCKET_IFNAME=lo", "PYTHON_EXEC="+need.Peer(t, "torch", "python"),
		allsum, "run", "--nproc-per-node=2", "--stall-seconds=1", script)
	job.says("train.py:5")
	job.signal(syscall.SIGKILL)
	<-job.exited
	explains(t, write(t, dir+"/log", job.stderr.String()), "job.stuck-rank", "train.py:5", 1)
}

func TestExplainsExitCodes(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	quiet := start(t, nil, allsum, "explain", write(t, dir+"/quiet", "step 1\n")).exits(1)
	if !strings.Contains(quiet.stdout.String(), "TORCH_FR_DUMP_TEMP_FILE") {
		t.Error("it does not say what to switch on")
	}
	start(t, nil, allsum, "explain").exits(64, "name a log")
	start(t, nil, allsum, "explain", dir+"/missing").exits(64, "no such file")
	start(t, nil, allsum, "explain", allsum).exits(64, "neither text nor")
	start(t, nil, allsum, "explain", dir, "--out", dir+"/job.txt").exits(64, "--out")
}

func TestExplainRedactsWhatItReadsFromStdin(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	log := write(t, dir+"/log", "[pod/gpu-node-7/main] [rank1]: OSError: cannot read /data/acme/shard from 10.1.2.3\n")
	p := start(t, nil, "sh", "-c", `gzip <$1 | $0 explain - --redact --out $1.html`, allsum, log).exits(0)
	for _, text := range []string{p.stdout.String(), read(t, log+".html")} {
		private := func(word string) bool { return strings.Contains(text, word) }
		if !strings.Contains(text, "OSError") || slices.ContainsFunc([]string{"gpu-node-7", "acme", "10.1.2.3"}, private) {
			t.Errorf("got %s", text)
		}
	}
}
