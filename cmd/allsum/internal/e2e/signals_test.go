package e2e

import (
	"net"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// ignoresSignals is a rank that ignores signals, with a child and, where there is
// setsid, an orphaned grandchild in a session of its own. It prints 3 pids.
const ignoresSignals = `trap '' INT TERM HUP
	sleep 600 & echo pid $!
	($(command -v setsid) sleep 600 & echo pid $!)
	echo port $MASTER_PORT; echo agent $PPID; echo pid $$; wait`

// outlivedByNone checks that the processes have ended, right after the launcher has.
func (p *process) outlivedByNone(pids []int) {
	p.t.Helper()
	if slices.ContainsFunc(pids, alive) {
		p.t.Errorf("one of %v outlived the launcher", pids)
	}
}

func TestNothingSurvivesTheLauncher(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGKILL} {
		t.Run(sig.String(), func(t *testing.T) {
			tmp := t.TempDir()
			p := run(t, nil, "--nproc-per-node 2 --shutdown-timeout 0.2", ignoresSignals, "TMPDIR="+tmp)
			pids := append(p.pids("pid", 6), p.pids("agent", 1)...)
			addr := net.JoinHostPort("127.0.0.1", strconv.Itoa(p.pids("port", 1)[0]))
			if err := syscall.Kill(-p.cmd.Process.Pid, sig); err != nil { // to its group, as a terminal does
				t.Fatal(err)
			}
			if sig == syscall.SIGKILL {
				awaitEnd(t, pids)
			} else {
				p.exits(128+int(sig), "stopped by this launcher: ranks 0,1").outlivedByNone(pids)
			}
			awaitEmpty(t, tmp)
			eventually(t, "a free port", func() bool {
				listener, err := net.Listen("tcp", addr)
				return err == nil && listener.Close() == nil
			})
		})
	}
}

func TestRanksDoNotSurviveTheirAgent(t *testing.T) {
	t.Parallel()
	p := run(t, nil, "--nproc-per-node 2", `sleep 600 & echo pid $!; echo pid $$; echo agent $PPID; wait`)
	pids := p.pids("pid", 4)
	if err := syscall.Kill(p.pids("agent", 1)[0], syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	p.exits(1, "its agent ended")
	awaitEnd(t, pids)
}

func TestDaemonsEndWithASuccessfulJob(t *testing.T) {
	t.Parallel()
	p := run(t, nil, "--shutdown-timeout 0.2", strings.TrimSuffix(ignoresSignals, "wait")).exits(0)
	p.outlivedByNone(p.pids("pid", 3))
}

func TestRanksFinishAfterASignal(t *testing.T) {
	t.Parallel()
	for name, sig := range map[string]syscall.Signal{"INT": syscall.SIGINT, "USR1": syscall.SIGUSR1} {
		p := run(t, nil, "--nproc-per-node 2 --signals-to-handle SIGINT,SIGUSR1",
			`trap 'sleep 0.2; echo saved $RANK; exit' `+name+`; echo pid $$; while :; do sleep 0.05; done`)
		p.pids("pid", 2)
		p.signal(sig)
		p.exits(128+int(sig), "got SIG"+name).pids("saved", 2)
	}
}

func TestProgramBehindAScriptHasTimeToFinish(t *testing.T) {
	t.Parallel()
	p := run(t, nil, "", `(trap 'sleep 2.5; echo saved 0; exit' TERM; echo pid $$; while :; do sleep 0.05; done); true`)
	p.pids("pid", 1)
	p.signal(syscall.SIGTERM)
	p.exits(143).pids("saved", 1)
}

func TestSecondInterruptKills(t *testing.T) {
	t.Parallel()
	p := run(t, nil, "--shutdown-timeout 3600", ignoresSignals)
	pids := p.pids("pid", 3)
	eventually(t, "the end of the ranks", func() bool {
		_ = p.cmd.Process.Signal(syscall.SIGINT) // it may be gone already
		time.Sleep(100 * time.Millisecond)
		return !slices.ContainsFunc(pids, alive)
	})
	p.exits(130)
}

func TestNohupStaysInForce(t *testing.T) {
	t.Parallel()
	p := start(t, nil, need.Program(t, "nohup"), allsum, "run", "sh", "-c", "echo pid $$; exec sleep 600")
	p.pids("pid", 1)
	p.signal(syscall.SIGHUP)
	p.signal(syscall.SIGTERM)
	p.exits(143)
}

func TestClosedPipeEndsTheJob(t *testing.T) {
	t.Parallel()
	p := start(t, nil, "sh", "-c", `"$0" run sh -c 'echo pid $$; exec yes' | head -n 1`, allsum).exits(0)
	awaitEnd(t, p.pids("pid", 1))
}

func TestTightLimitIsNamed(t *testing.T) {
	t.Parallel()
	start(t, nil, "sh", "-c", `ulimit -n 100; exec "$0" run --nproc-per-node 100 sleep 600`, allsum).exits(1, "100 ranks need about", "ulimit")
}

func TestBindToCore(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		need.Missing(t, "Linux")
	}
	const script = `sed -n 's/^Cpus_allowed_list:.//p' /proc/self/status`
	const siblings = script + ` | { read -r cpus; cat /sys/devices/system/cpu/cpu${cpus%%[-,]*}/topology/thread_siblings_list; }`
	free := run(t, nil, "", script).exits(0).lines()
	if slices.Equal(free, run(t, nil, "", siblings).exits(0).lines()) || runtime.NumCPU() < 2 {
		need.Missing(t, "two cores")
	}
	bound := run(t, nil, "--nproc-per-node 2 --bind-to core", script).exits(0).lines()
	if len(bound) != 2 || bound[0] == bound[1] || slices.Contains(bound, free[0]) {
		t.Errorf("of CPUs %s, two ranks got %q", free, bound)
	}
}

func TestUserSignalsReachTheRanksThatCatchThem(t *testing.T) {
	t.Parallel()
	// Rank 0 has no handler, and rank 1 has one behind a script.
	const script = `catch() { trap 'echo xcpu $RANK' XCPU; trap 'echo alrm $RANK' ALRM
		trap 'echo usr1 $RANK' USR1; trap 'echo usr2 $RANK; exit' USR2; echo pid $$; while :; do sleep 0.05; done; }
		case $RANK in 0) echo pid $$; exec sleep 600;; 1) (catch); true;; *) catch;; esac`
	ps := nodes(t, netns.New(t, 2).Hosts, "--nproc 2", script)
	pids := slices.Concat(ps[0].pids("pid", 2), ps[1].pids("pid", 2))
	for _, p := range ps { // as Slurm does
		p.signal(syscall.SIGUSR1)
	}
	ps[0].pids("usr1", 1)
	ps[1].pids("usr1", 2)
	ps[0].says("SIGUSR1 was not passed to rank 0 on a")
	if slices.ContainsFunc(pids, func(pid int) bool { return !alive(pid) }) {
		t.Error("a rank has ended")
	}
	for name, sig := range map[string]syscall.Signal{"alrm": syscall.SIGALRM, "xcpu": syscall.SIGXCPU} {
		ps[0].signal(sig)
		ps[1].pids(name, 2)
	}
	ps[1].signal(syscall.SIGUSR2)
	ps[0].pids("usr2", 1)
	ps[1].pids("usr2", 2)
	ps[0].signal(syscall.SIGTERM)
	ps[1].exits(143)
}

func TestSignalFromSlurmArrivesOnce(t *testing.T) {
	t.Parallel()
	script := write(t, t.TempDir()+"/t.py", `
import os, signal, time
signal.signal(signal.SIGUSR1, lambda *_: print("usr1", 0))
signal.signal(signal.SIGUSR2, lambda *_: print("usr2", 0))
print("pid", os.getpid())
time.sleep(600)
`)
	p := start(t, nil, "SLURM_JOB_ID=1", "PYTHON_EXEC="+need.Peer(t, "torch", "python"), allsum, "run", script)
	p.pids("pid", 1)
	signalTrees(syscall.SIGUSR1, p.cmd.Process.Pid) // as scancel does, if Slurm tracks all processes
	p.pids("usr1", 1)
	time.Sleep(200 * time.Millisecond) // a second delivery would come before that of the next signal
	p.signal(syscall.SIGUSR2)          // as scancel --batch does
	p.pids("usr2", 1)
	p.signal(syscall.SIGTERM)
	if n := len(p.exits(143).pids("usr1", 1)); n != 1 {
		t.Errorf("the rank got the signal %d times", n)
	}
}

// signalTrees signals some processes and all their descendants.
func signalTrees(sig syscall.Signal, pids ...int) {
	tree := procgroup.ReadTree()
	for i := 0; i < len(pids); i++ {
		for _, child := range tree[pids[i]] {
			pids = append(pids, child.PID)
		}
	}
	for _, pid := range pids {
		_ = syscall.Kill(pid, sig) // it may have ended
	}
}

// suspend stops jobs for a time, as scontrol suspend does.
func suspend(pause time.Duration, launchers ...int) {
	signalTrees(syscall.SIGSTOP, launchers...)
	time.Sleep(pause)
	signalTrees(syscall.SIGCONT, launchers...)
}

func TestSuspendedJobGoesOn(t *testing.T) {
	t.Parallel()
	file := t.TempDir() + "/resumed"
	script := `echo pid $$; until [ -e ` + file + ` ]; do sleep 0.1; done; sleep 1`
	const flags = "--rdzv-conf keep_alive_interval=1,keep_alive_max_attempt=5"
	ps := nodes(t, netns.New(t, 2).Hosts, flags, script)
	ps = append(ps, run(t, nil, flags+" --hosts far", script, fakeSSH(t)))
	var launchers []int
	for _, p := range ps {
		p.pids("pid", 1)
		launchers = append(launchers, p.cmd.Process.Pid)
	}
	suspend(6*time.Second, launchers...)
	write(t, file, "")
	allExit(0, ps)
}

// Each job is suspended for longer than its time limit, while it waits for something.
func TestSuspensionCountsTowardsNoTimeLimit(t *testing.T) {
	t.Parallel()
	file := t.TempDir() + "/resumed"
	saving := run(t, nil, "--shutdown-timeout 7",
		`trap 'echo saving $$; until [ -e `+file+` ]; do sleep 0.1; done; sleep 0.3; echo saved 0; exit' TERM; echo pid $$; while :; do sleep 0.1; done`)
	saving.pids("pid", 1)

	hosts := netns.New(t, 2).Hosts
	a, b := hosts[0], hosts[1]
	const node = "--nnodes 2 --master-addr a --rdzv-conf join_timeout=9 --node-rank "
	const rank = "-v --backend cpu --tensor-elements 1000 --timeout-seconds 9 --master-addr a:29600 --rank "
	// A benchmark's limit is the library's.
	const benchRank = "all_reduce --backend cpu -b 8 -e 8 -T 9 --master-addr a:29700 --rank "
	waiting := []*process{run(t, a, node+"0", "true"), check(t, a, rank+"0"), bench(t, a, benchRank+"0")}
	waiting[0].says("waiting for node")
	saving.signal(syscall.SIGTERM)
	saving.pids("saving", 1)

	pids := []int{saving.cmd.Process.Pid}
	for _, p := range waiting {
		pids = append(pids, p.cmd.Process.Pid)
	}
	suspend(9*time.Second, pids...)
	write(t, file, "")
	allExit(0, append(waiting, run(t, b, node+"1", "true"), check(t, b, rank+"1"), bench(t, b, benchRank+"1")))
	saving.exits(143).shows("saved")
}
