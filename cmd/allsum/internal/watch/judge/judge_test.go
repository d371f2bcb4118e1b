package judge

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

const (
	world    = "world"
	long     = 70 * time.Second
	peerLost = "RuntimeError: [gloo/transport/tcp/pair.cc:1] Connection closed by peer"
	timedOut = "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:1] Timed out waiting 9ms for recv operation"
)

var allReduce = Call{Kind: "all_reduce", Type: "float32", Count: 1024, Site: "train.py:21"}

// newJob returns a job whose ranks have all finished 5 collectives of the default group.
func newJob(size int) *Job {
	j := &Job{Groups: map[string]Group{world: {"default group", lists.UpTo(size)}}}
	for rank := range size {
		j.Ranks = append(j.Ranks, Rank{Host: fmt.Sprint("node", rank/8), Recorded: true})
		j.set(rank, Progress{Group: world, Issued: 5, Done: 5, Call: allReduce, Age: 2 * long})
	}
	return j
}

func (j *Job) set(rank int, p Progress) {
	r := &j.Ranks[rank]
	r.Progress = append(slices.DeleteFunc(r.Progress, func(old Progress) bool { return old.Group == p.Group }), p)
}

// enter has ranks begin a group's sixth collective.
func (j *Job) enter(group string, call Call, ranks ...int) {
	for _, rank := range ranks {
		j.set(rank, Progress{Group: group, Issued: 6, Done: 5, Call: call, Age: long})
		j.Calls.Add(group, len(j.Groups[group].Members), 6, rank, call)
	}
}

// finish is like enter, for a call that has ended.
func (j *Job) finish(call Call, ranks ...int) {
	j.enter(world, call, ranks...)
	for _, rank := range ranks {
		j.set(rank, Progress{Group: world, Issued: 6, Done: 6, Call: call, Age: long})
	}
}

func (j *Job) transfer(rank int, kind string, peer int) *Transfer {
	r := &j.Ranks[rank]
	r.Transfers = append(r.Transfers, Transfer{Group: world, Call: Call{Kind: kind}, Peer: peer, Awaited: true, Age: long})
	return &r.Transfers[len(r.Transfers)-1]
}

func (j *Job) raise(text string, ranks ...int) {
	for _, rank := range ranks {
		j.Ranks[rank].Error = &Error{Text: text}
	}
}

func (j *Job) exit(rank, code int, signal syscall.Signal, second int64) {
	j.Ranks[rank].Exit = &Exit{Code: code, Signal: signal, At: time.Unix(second, 0)}
}

func (j *Job) block(function string, ranks ...int) {
	for _, rank := range ranks {
		j.Ranks[rank].Blocked = &Blocked{Call: Call{Kind: function}, Age: long}
	}
}

func with(change func(*Call)) Call {
	call := allReduce
	change(&call)
	return call
}

func verdict(findings []report.Finding) string {
	var parts []string
	for _, f := range findings {
		parts = append(parts, fmt.Sprintf("%s %s [%s]", f.Severity, f.ID, lists.Fold(f.Ranks)))
	}
	return strings.Join(parts, ", ")
}

func TestRunningJob(t *testing.T) {
	for name, c := range map[string]struct {
		setUp func(j *Job)
		want  string
	}{
		"healthy": {func(*Job) {}, ""},
		"a short wait": {func(j *Job) {
			j.set(0, Progress{Group: world, Issued: 6, Done: 5, Age: 59 * time.Second})
		}, ""},
		"stuck": {func(j *Job) { j.enter(world, allReduce, 0, 1, 3) }, "error job.stuck-rank [2]"},
		"a rank has run ahead of its GPU": {func(j *Job) {
			j.enter(world, allReduce, 0, 3)
			j.set(1, Progress{Group: world, Issued: 9, Done: 5, Queued: 3, Age: long})
		}, "error job.stuck-rank [2]"},
		"a GPU does not start the call": {func(j *Job) {
			j.enter(world, allReduce, 0, 1, 3)
			j.set(2, Progress{Group: world, Issued: 6, Done: 5, Queued: 1, Age: long})
		}, "error job.stuck-rank [2]"},
		"stopped inside the call": {func(j *Job) {
			j.enter(world, allReduce, 0, 1, 2, 3)
			j.Ranks[2].Recorded, j.Ranks[2].Condition = false, Suspended
		}, "error job.stuck-rank [2]"},
		"a rank that is not seen may be a victim": {func(j *Job) {
			j.enter(world, allReduce, 0, 1)
			j.Ranks[3].Recorded = false
		}, "error job.stuck-rank [2]"},
		"most ranks are not seen": {func(j *Job) {
			j.enter(world, allReduce, 0)
			j.Ranks[1], j.Ranks[2], j.Ranks[3] = Rank{}, Rank{}, Rank{}
		}, "error job.stuck-rank []"},
		"through a subgroup and a receive": {func(j *Job) {
			j.Groups["pair"] = Group{Members: []int{1, 2}}
			j.enter(world, allReduce, 0)
			j.enter("pair", allReduce, 1)
			j.transfer(2, Recv, 3)
		}, "error job.stuck-rank [3]"},
		"a posted receive is no wait": {func(j *Job) {
			j.enter(world, allReduce, 0, 1, 3)
			j.transfer(2, Recv, 1).Awaited = false
		}, "error job.stuck-rank [2]"},
		"an old send does not serve a new receive": {func(j *Job) {
			j.transfer(0, Recv, 1).Number = 3
			*j.transfer(1, Send, 0) = Transfer{Group: world, Call: Call{Kind: Send}, Number: 2}
		}, "error job.stuck-rank [1]"},
		"before init_process_group": {func(j *Job) { j.block("init_process_group", 0, 2, 3) }, "error job.stuck-rank [1]"},
		"one rank destroys its group early": {func(j *Job) {
			j.enter(world, allReduce, 0, 2, 3)
			j.block(destroy, 1)
		}, "error job.stuck-rank [1]"},
		"one rank makes a call after the others' last": {func(j *Job) {
			j.enter(world, allReduce, 1)
			j.block(destroy, 0, 2, 3)
		}, "error job.mismatch [1]"},
		"a different list for new_group": {func(j *Job) {
			j.block("new_group", 0, 2)
			for rank, members := range []string{"ranks 0-2", "ranks 0,1", "ranks 0-2"} {
				j.Ranks[rank].NewGroup = &NewGroup{"1", members}
				j.Ranks[rank].Threads = []Thread{stack("~/torch/distributed/distributed_c10d.py new_group")}
			}
		}, "error job.mismatch [1]"},
		"both receive": {func(j *Job) {
			j.transfer(0, Recv, 1)
			j.transfer(1, Recv, 0)
			j.enter(world, allReduce, 2, 3)
		}, "error job.deadlock [0,1]"},
		"tags differ": {func(j *Job) {
			j.transfer(0, Send, 1).Tag = 7
			j.transfer(1, Recv, 0)
		}, "error job.deadlock [0,1]"},
		"two groups were enqueued in opposite orders": {func(j *Job) {
			for i, group := range []string{"a", "b"} {
				j.Groups[group] = Group{Members: []int{0, 1}}
				j.set(i, Progress{Group: group, Issued: 1, Age: long + 1})
				j.set(1-i, Progress{Group: group, Issued: 1, Age: long})
			}
		}, "error job.deadlock [0,1]"},
		"all have made the call": {func(j *Job) { j.enter(world, allReduce, 0, 1, 2, 3) }, "error job.network []"},
		"a host does not answer": {func(j *Job) {
			j.enter(world, allReduce, 0, 1)
			j.Ranks[2], j.Ranks[3] = Rank{Condition: Unreachable}, Rank{Condition: Unreachable}
		}, "error job.network [2,3]"},
		"a wrong size": {func(j *Job) {
			j.enter(world, with(func(c *Call) { c.Count = 512 }), 0)
			j.enter(world, allReduce, 1, 2, 3)
		}, "error job.mismatch [0]"},
		"a tie blames nobody": {func(j *Job) {
			j.enter(world, with(func(c *Call) { c.Kind = "barrier" }), 0, 1)
			j.enter(world, allReduce, 2, 3)
		}, "error job.mismatch []"},
		"a send does not fit its receive": {func(j *Job) {
			j.transfer(0, Send, 1).Call.Count = 4
			j.transfer(1, Recv, 0).Call.Count = 8
		}, "error job.mismatch []"},
		"a wrong type that went on": {func(j *Job) {
			j.finish(allReduce, 0, 1, 2)
			j.finish(with(func(c *Call) { c.Type = "int32" }), 3)
		}, "warning job.mismatch [3]"},
		"an old mismatch does not explain a stuck rank": {func(j *Job) {
			j.finish(allReduce, 0, 1, 2)
			j.finish(with(func(c *Call) { c.Type = "int32" }), 3)
			for rank := 1; rank < 4; rank++ {
				j.set(rank, Progress{Group: world, Issued: 7, Done: 6, Age: long})
			}
		}, "error job.stuck-rank [0], warning job.mismatch [3]"},
		"what is not known agrees": {func(j *Job) {
			j.finish(with(func(c *Call) { c.Op, c.Site = "sum", "other.py:1" }), 0)
			j.finish(Call{Kind: "all_reduce"}, 1, 2, 3)
		}, ""},
	} {
		j := newJob(4)
		c.setUp(j)
		if d := j.Diagnose(time.Minute); verdict(d.Findings) != c.want {
			t.Errorf("%s: got %q, want %q\n%+v", name, verdict(d.Findings), c.want, d.Findings)
		}
	}
}

func TestFailedJob(t *testing.T) {
	const otherShape = "RuntimeError: params[0] in this process with sizes [4] appears not to match sizes of the same param in process 0."
	for name, c := range map[string]struct {
		setUp func(j *Job)
		want  string
	}{
		"a victim exits first": {func(j *Job) {
			j.finish(allReduce, 0, 1, 3)
			j.raise(peerLost, 0, 1, 3)
			j.exit(0, 1, 0, 1)
			j.raise("ValueError: bad batch", 2)
		}, "error job.crashed [2]"},
		"one bug on several ranks": {func(j *Job) {
			j.raise("IndexError: 7 is out of range", 1)
			j.raise("IndexError: 9 is out of range", 3)
		}, "error job.crashed [1,3]"},
		"a kill": {func(j *Job) {
			j.exit(0, 1, 0, 1)
			j.exit(3, 137, syscall.SIGKILL, 1)
		}, "error job.crashed [3]"},
		"victims catch their timeouts and exit": {func(j *Job) {
			j.finish(allReduce, 0, 1, 3)
			j.exit(0, 1, 0, 1)
			j.raise("TrainingError: giving up", 1, 3)
		}, "error job.stuck-rank [2]"},
		"timeouts": {func(j *Job) {
			j.finish(allReduce, 0, 1, 3)
			j.raise(timedOut, 0)
			j.raise(peerLost, 1, 3)
		}, "error job.stuck-rank [2]"},
		"the watchdog aborts a victim, whose stderr is not seen": {func(j *Job) {
			j.enter(world, allReduce, 0, 1, 3)
			j.exit(0, 134, syscall.SIGABRT, 1)
		}, "error job.stuck-rank [2]"},
		"a monitored barrier times out": {func(j *Job) {
			for _, rank := range []int{0, 1, 3} {
				j.Ranks[rank].Error = &Error{Text: timedOut, Stack: stack("~/torch/distributed/distributed_c10d.py monitored_barrier")}
			}
		}, "error job.stuck-rank [2]"},
		"a rank runs out of data": {func(j *Job) {
			j.finish(allReduce, 0, 1, 3)
			j.raise(peerLost, 0, 1, 3)
			j.exit(2, 0, 0, 1)
		}, "error job.stuck-rank [2]"},
		"a victim of a wrong size aborts": {func(j *Job) {
			j.enter(world, allReduce, 0, 2, 3)
			j.enter(world, with(func(c *Call) { c.Count = 2048 }), 1)
			j.exit(0, 134, syscall.SIGABRT, 1)
		}, "error job.mismatch [1]"},
		"all ranks but one get a message that is too long": {func(j *Job) { j.raise(glooTooLong, 1, 2, 3) }, "error job.mismatch [0]"},
		"one rank does, and its call is not known":         {func(j *Job) { j.raise(glooTooLong, 1) }, "error job.mismatch []"},
		"a late rank does not break the network": {func(j *Job) {
			j.finish(allReduce, 0, 1)
			j.raise("RuntimeError: [gloo/transport/tcp/pair.cc:1] No route to host", 0, 1)
		}, "error job.network []"},
		"one rank has another model": {func(j *Job) { j.raise(otherShape, 2) }, "error job.mismatch [2]"},
		"rank 0 has another model":   {func(j *Job) { j.raise(otherShape, 1, 2, 3) }, "error job.mismatch [0]"},
		"a rank has fewer parameters": {func(j *Job) {
			const text = "RuntimeError: DDP expects same model across all ranks, but Rank %d has %d params"
			for rank, count := range []int{6, 4, 6, 6} {
				j.raise(fmt.Sprintf(text, rank, count), rank)
			}
		}, "error job.mismatch [1]"},
	} {
		j := newJob(4)
		c.setUp(j)
		if d := j.Diagnose(0); verdict(d.Findings) != c.want {
			t.Errorf("%s: got %q, want %q\n%+v", name, verdict(d.Findings), c.want, d.Findings)
		}
	}
}

// runProgram runs a random program of collectives in overlapping groups and of transfers,
// which has no deadlock. One rank stops before its part in some step. It returns that rank,
// and whether any other waits in the end.
func runProgram(random *rand.Rand, j *Job) (culprit int, waits bool) {
	size := len(j.Ranks)
	culprit = random.IntN(size)
	stopsAt := random.IntN(30)
	halted := map[int]bool{}
	counts := map[string]uint64{}
	for step := range 60 {
		halted[culprit] = step >= stopsAt
		members := random.Perm(size)[:2+random.IntN(min(size-1, 3))]
		isTransfer := len(members) == 2 && random.IntN(2) == 0
		group := lists.Fold(members)
		j.Groups[group] = Group{Members: members}
		if !isTransfer {
			counts[group]++
		}
		blocked := slices.ContainsFunc(members, func(rank int) bool { return halted[rank] })
		for i, rank := range members {
			switch n := counts[group]; {
			case halted[rank] || isTransfer && !blocked:
				continue
			case isTransfer:
				j.transfer(rank, []string{Send, Recv}[i], members[1-i]).Tag = step
			case blocked:
				j.set(rank, Progress{Group: group, Issued: n, Done: n - 1, Age: long})
			default:
				j.set(rank, Progress{Group: group, Issued: n, Done: n, Age: 2 * long})
			}
			halted[rank] = blocked
			waits = waits || blocked
		}
	}
	return culprit, waits
}

func TestRandomProgramsNameOnlyTheStuckRank(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 13))
		j := newJob(2 + random.IntN(11))
		culprit, waits := runProgram(random, j)
		want := ""
		if waits {
			want = fmt.Sprintf("error job.stuck-rank [%d]", culprit)
		}
		if got := verdict(j.Diagnose(time.Minute).Findings); got != want {
			t.Fatalf("seed %d: got %q, want %q", seed, got, want)
		}
	}
}

func stack(frames ...string) Thread {
	var thread Thread
	for i, frame := range frames {
		file, function, _ := strings.Cut(frame, " ")
		thread = append(thread, Frame{strings.Replace(file, "~", "/venv/lib/python3.12/site-packages", 1), 10 + i, function})
	}
	return thread
}

var inAllReduce = stack("~/torch/distributed/distributed_c10d.py all_reduce", "~/torch/distributed/c10d_logger.py wrapper", "/src/train.py <module>")

// largeJobs are faults in a job of that size, each with the id of its finding.
func largeJobs(size int) map[string]*Job {
	jobs := map[string]*Job{StuckRank: newJob(size), Mismatch: newJob(size), Deadlock: newJob(size), Network: newJob(size), Crashed: newJob(size)}
	for rank := range size {
		for _, j := range jobs {
			j.Ranks[rank].Threads = []Thread{inAllReduce}
		}
		// Each 8 ranks are a group, of which the first waits for a message from the group before.
		j, group := jobs[StuckRank], fmt.Sprint(rank/8)
		j.Groups[group] = Group{Members: lists.UpTo(size)[rank/8*8:][:8]}
		if rank%8 > 0 {
			j.enter(group, allReduce, rank)
		} else if rank > 0 {
			j.transfer(rank, Recv, rank-1)
		}
		jobs[Mismatch].enter(world, with(func(c *Call) { c.Count += int64(rank % 2 * rank) }), rank)
		jobs[Deadlock].transfer(rank, Recv, max(rank-1, 1-rank))
		jobs[Network].enter(world, allReduce, rank)
		jobs[Crashed].finish(allReduce, rank)
		jobs[Crashed].raise(peerLost, rank)
	}
	jobs[Crashed].raise("ValueError: bad batch", 7)
	return jobs
}

func TestLargeJobFitsOneScreen(t *testing.T) {
	for id, j := range largeJobs(1000) {
		d := j.Diagnose(0)
		if text := d.Cause().Lines(); d.Cause().ID != id || strings.Count(text, "\n") > 12 || len(text) > 1200 {
			t.Errorf("want %s on a few lines, got %s:\n%s", id, d.Cause().ID, text)
		}
	}
}

func BenchmarkDiagnose4096(b *testing.B) {
	for id, j := range largeJobs(4096) {
		b.Run(id, func(b *testing.B) {
			for b.Loop() {
				if d := j.Diagnose(0); d.Cause().ID != id {
					b.Fatalf("got %s", d.Cause().ID)
				}
			}
		})
	}
}

func TestStuckRanksWords(t *testing.T) {
	j := newJob(4)
	j.enter(world, allReduce, 0, 1, 3)
	j.Ranks[2].Threads = []Thread{stack("/usr/lib/python3.12/queue.py get", "/src/train.py load_batch", "/src/train.py <module>")}
	want := `rank 2 on node0 is stuck outside any collective, for 70 s
  train.py:11 in load_batch <- train.py:12 in <module>
  inside queue.py:10 in get
  ranks 0,1,3 wait for it in all_reduce #6 (1024 x float32, default group), at train.py:21
  fix: `
	d := j.Diagnose(time.Minute)
	if got := d.Cause().Lines(); !strings.HasPrefix(got, want) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if a := d.Activities; len(a) != 2 || !a[0].Culprit || !slices.Equal(a[1].WaitingFor, []int{2}) {
		t.Errorf("activities: %+v", a)
	}
}

func TestBlockedIn(t *testing.T) {
	const c10d = "~/torch/distributed/distributed_c10d.py "
	for _, c := range []struct {
		thread Thread
		want   string
	}{
		{inAllReduce, "all_reduce"},
		{stack(c10d+"_new_process_group_helper", "/tmp/x/_allsum_hook/calls.py new_group", c10d+"init_process_group", "t.py f"), "init_process_group"},
		{stack("~/torch/_ops.py __call__", "~/torch/distributed/_functional_collectives.py all_gather_tensor", "t.py f"), "all_gather_tensor"},
		{stack("~/torch/distributed/utils.py _verify_param_shape_across_processes", "t.py f"), "DistributedDataParallel"},
		{stack(c10d+"_object_to_tensor", c10d+"all_gather_object", "t.py f"), ""},
		{stack("~/torch/distributed/checkpoint/filesystem.py write", "t.py f"), ""},
		{stack(c10d+"<module>", "<frozen importlib._bootstrap> _call", "t.py f"), ""},
		{stack("t.py __reduce__", c10d+"all_gather_object"), ""},
		{nil, ""},
	} {
		if got := c.thread.BlockedIn(); got != c.want {
			t.Errorf("%v: got %q, want %q", c.thread, got, c.want)
		}
	}
}

func TestComparerForgetsWhatAllHavePassed(t *testing.T) {
	var c Comparer
	for number := uint64(1); number <= 1000; number++ {
		for rank := range 3 {
			missed := rank == 1 && number <= 100
			if !missed {
				c.Add(world, 3, number, rank, with(func(c *Call) { c.Root = fmt.Sprint(number == 500 && rank == 2) }))
			}
		}
		c.Forget()
	}
	made, compared := c.Counts()
	if kept := c.groups[world].collectives; made != 1000 || compared != 900 || len(kept) != 1 || !kept[500].mismatched() {
		t.Errorf("made %d, compared %d, kept %v", made, compared, kept)
	}
}
