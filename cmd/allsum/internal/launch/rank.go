package launch

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
)

// A rank is one process of the job, with the readers of its output.
type rank struct {
	Exit
	exitedAt  time.Time
	errorFile string
	printed   []byte          // its stdout, in a preflight
	readers   []*outputReader // stdout, then stderr
	reading   sync.WaitGroup
}

// startRanks starts this node's ranks, and stops at the first that it cannot start.
func (n *node) startRanks(supervisor *procgroup.Supervisor, s start) (ranks []*rank, problem *Failure) {
	var groups []int
	for local := range n.planOf(s).procs {
		r := &rank{Exit: Exit{Rank: s.FirstRank + local, LocalRank: local, Node: s.Node, Host: n.Host}}
		if err := n.startRank(supervisor, s, r); err != nil {
			r.startReading()
			r.finish()
			problem = cannotStart(n.Host, explainLimit(err, n.planOf(s).procs))
			break
		}
		ranks = append(ranks, r)
		groups = append(groups, r.PID)
	}
	// The launcher must know the process groups in case the agent dies, so they are
	// sent before any output. Sending waits for a suspended launcher, and the agent must not.
	go func() {
		n.launcher.send(event{Node: &s.Node})
		n.launcher.send(event{Groups: groups})
		for _, r := range ranks {
			r.startReading()
		}
	}()
	return ranks, problem
}

// explainLimit explains an error that comes from a limit on resources.
func explainLimit(err error, procs int) error {
	// A rank takes two pipes and two log files, and each connection to the store
	// takes three descriptors on the master.
	const filesPerRank, spare = 8, 64
	switch {
	case errors.Is(err, syscall.EMFILE):
		return fmt.Errorf("too many open files: %d ranks need about %d; raise `ulimit -Hn`", procs, procs*filesPerRank+spare)
	case errors.Is(err, syscall.EAGAIN):
		return fmt.Errorf("too many processes for %d ranks: raise `ulimit -u`, or the container's limit on pids", procs)
	}
	return err
}

func (n *node) startRank(supervisor *procgroup.Supervisor, s start, r *rank) (err error) {
	plan := n.planOf(s)
	if r.errorFile, err = plan.logs.file(s.Attempt, r.LocalRank, "error.json"); err != nil {
		return err
	}
	process := procgroup.Process{Path: plan.path, Env: n.environ(s, r.LocalRank, r.errorFile), Files: []*os.File{n.stdin}}
	for _, arg := range plan.argv {
		process.Argv = append(process.Argv, strings.ReplaceAll(arg, "${local_rank}", strconv.Itoa(r.LocalRank)))
	}
	if plan.cpus != nil {
		process.CPUs = plan.cpus[r.LocalRank]
	}
	for _, stream := range []Stream{Stdout, Stderr} {
		w, err := n.addReader(s, r, stream)
		if err != nil {
			return err
		}
		defer w.Close()
		process.Files = append(process.Files, w)
	}
	if r.PID, err = supervisor.Start(process); err != nil {
		return &programError{plan.argv[0], err}
	}
	return nil
}

// addReader prepares to read one of r's streams, and returns the end that r writes.
func (n *node) addReader(s start, r *rank, stream Stream) (*os.File, error) {
	logs := n.Job.Logs
	if s.Preflight {
		logs = Logs{}
	}
	pipe, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	prefix := logs.prefix(n.Job.Role, r.Exit, stream)
	reader := &outputReader{pipe: pipe, prefix: prefix, partial: s.Size == 1}
	reader.logFailed = func(err error) { n.launcher.send(event{LogError: []byte(err.Error())}) }
	r.readers = append(r.readers, reader)
	r.reading.Add(1)
	switch {
	case s.Preflight && stream == Stdout:
		reader.show = func(text []byte) { r.printed = append(r.printed, text...) }
	case !s.Preflight && logs.shown(r.LocalRank, stream):
		reader.show = func(text []byte) { n.launcher.show(Output{Rank: r.Rank, Stream: stream, Text: text}) }
	}
	if logs.logged(r.LocalRank, stream) && n.planOf(s).logs.kept {
		name := map[Stream]string{Stdout: "stdout.log", Stderr: "stderr.log"}[stream]
		if reader.log, err = n.planOf(s).logs.create(s.Attempt, r.LocalRank, name); err != nil {
			w.Close()
			return nil, err
		}
	}
	return w, nil
}

func (r *rank) startReading() {
	for _, reader := range r.readers {
		go func() {
			defer r.reading.Done()
			reader.run()
		}()
	}
}

// finish waits for the output of a rank that has ended, and returns its Exit.
func (r *rank) finish() Exit {
	for _, reader := range r.readers {
		reader.finish()
	}
	r.reading.Wait()
	if r.Code != 0 {
		r.Stderr = r.readers[1].tail.lines()
		r.Message = readErrorFile(r.errorFile)
	}
	return r.Exit
}

// environ returns a rank's variables: the agent's own, and torchrun's on top.
func (n *node) environ(s start, localRank int, errorFile string) []string {
	env := map[string]string{"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
	if n.planOf(s).procs > 1 {
		env["OMP_NUM_THREADS"] = "1"
	}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	var signals []string
	for _, sig := range n.Job.Signals {
		signals = append(signals, signalName(sig))
	}
	rank, size := strconv.Itoa(s.FirstRank+localRank), strconv.Itoa(s.Size)
	maps.Copy(env, map[string]string{
		"RANK":                           rank,
		"WORLD_SIZE":                     size,
		"LOCAL_RANK":                     strconv.Itoa(localRank),
		"LOCAL_WORLD_SIZE":               strconv.Itoa(n.planOf(s).procs),
		"GROUP_RANK":                     strconv.Itoa(s.Node),
		"GROUP_WORLD_SIZE":               strconv.Itoa(s.Nodes),
		"ROLE_NAME":                      n.Job.Role,
		"ROLE_RANK":                      rank,
		"ROLE_WORLD_SIZE":                size,
		"MASTER_ADDR":                    s.MasterAddr,
		"MASTER_PORT":                    strconv.Itoa(n.Job.MasterPort),
		"TORCHELASTIC_USE_AGENT_STORE":   "True",
		"TORCHELASTIC_RESTART_COUNT":     strconv.Itoa(s.Restarts),
		"TORCHELASTIC_MAX_RESTARTS":      strconv.Itoa(n.Job.MaxRestarts),
		"TORCHELASTIC_RUN_ID":            n.Job.ID,
		"TORCHELASTIC_ERROR_FILE":        errorFile,
		"TORCHELASTIC_SIGNALS_TO_HANDLE": strings.Join(signals, ","),
		"ALLSUM_RUN":                     "1",
	})
	maps.Copy(env, n.watch.hook.Variables())
	n.planOf(s).gpus.setVariables(env, localRank, s.Nodes == 1)
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		entries = append(entries, name+"="+env[name])
	}
	return entries
}
