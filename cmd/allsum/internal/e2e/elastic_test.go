package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
	"github.com/allsum-go/allsum/cmd/allsum/internal/procinfo"
	"github.com/allsum-go/allsum/internal/testenv/gputest"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

func TestSpareTakesALostNodesPlace(t *testing.T) {
	t.Parallel()
	j := underC10d(t, 4, "--nnodes 3 --max-restarts 1")
	j.arrive("a b")
	j.launcher.says("2 of 3")
	j.arrive("c")
	j.runsOn("a b c after 0")
	j.arrive("d")
	j.launcher.says("d has joined, and waits as a spare")
	j.kill("b")
	j.runsOn("a d c after 1")
	wantAttempts(t, j.finish("c d"), "[a b c] job.launch[b], [a d c]")
	j.ranAlone()
}

func TestUnusedSpareExitsWithTheJobsCode(t *testing.T) {
	t.Parallel()
	j := underC10d(t, 3, "--nnodes 2")
	j.arrive("a b")
	j.runsOn("a b after 0")
	j.arrive("c")
	j.launcher.says("c has joined")
	j.touch("fail-b")
	for _, p := range j.roots {
		p.exits(7, "rank 1 on b")
	}
}

func TestJobShrinksAndGrows(t *testing.T) {
	t.Parallel()
	j := underC10d(t, 3, "--nnodes 1:3 --max-restarts 1 --rdzv-conf last_call_timeout=0.5")
	j.arrive("a")
	j.runsOn("a after 0")
	j.arrive("b")
	j.runsOn("a b after 0")
	j.arrive("c")
	j.runsOn("a b c after 0")
	j.roots["b"].signal(syscall.SIGTERM) // as when a pod is evicted
	j.roots["b"].exits(143)
	j.runsOn("a c after 1")
	j.arrive("b")
	j.runsOn("a c b after 1")
	wantAttempts(t, j.finish("b c"), "[a] job.resized[], [a b] job.resized[], [a b c] job.launch[b], [a c] job.resized[], [a c b]")
	j.ranAlone()
}

func TestLossWithoutARestartEndsTheJob(t *testing.T) {
	t.Parallel()
	j := underC10d(t, 2, "--nnodes 1:2")
	j.arrive("a b")
	j.runsOn("a b after 0")
	j.kill("b")
	j.launcher.exits(1, "lost node 1 (b)")
}

func TestTooFewNodesWaitForTheJoinTimeout(t *testing.T) {
	t.Parallel()
	j := underC10d(t, 2, "--nnodes 2 --max-restarts 1 --rdzv-conf join_timeout=5")
	j.arrive("a b")
	j.runsOn("a b after 0")
	j.kill("b")
	j.launcher.exits(1, "waiting for more nodes: 1 of 2", "the job failed: lost node 1 (b)", "That leaves 1 node, and the job needs 2")
}

func TestNodeThatWasCutOffKillsItsRanksAndComesBack(t *testing.T) {
	t.Parallel()
	j := underC10d(t, 2, "--nnodes 1:2 --max-restarts 1 --shutdown-timeout 0.2 --rdzv-conf last_call_timeout=0.5,"+shortSilence)
	j.touch("stubborn")
	j.arrive("a")
	j.runsOn("a after 0")
	j.flags += " --shutdown-timeout 600" // which must not apply
	j.arrive("b")
	j.runsOn("a b after 0")
	j.hosts["b"].LinkDown()
	j.runsOn("a after 1")
	j.hosts["b"].LinkUp()
	j.runsOn("a b after 1")
	j.finish("b")
	j.roots["b"].says("b was cut off from the master, and has joined the job again")
	j.ranAlone()
}

// The ranks of a frozen node may not have reached the store yet.
func TestLostNodeCannotUseTheNextAttemptsStore(t *testing.T) {
	t.Parallel()
	j := underC10d(t, 2, "--nnodes 1:2 --max-restarts 1 --rdzv-conf last_call_timeout=0.5,"+shortSilence)
	j.arrive("a b")
	j.runsOn("a b after 0")
	// It validates itself and pings, as PyTorch does, and counts the bytes of the answer.
	const ping = `exec 3<>/dev/tcp/a/29400; printf '\0\316\367\205\74\15ping' >&3; head -c 4 <&3 | wc -c`
	start(t, j.hosts["b"], "bash", "-c", ping).exits(0).prints("4")
	j.signal("b", syscall.SIGSTOP)
	j.runsOn("a after 1")
	start(t, j.hosts["b"], "bash", "-c", ping).exits(0).prints("0")
	j.signal("b", syscall.SIGCONT)
	j.runsOn("a b after 1")
	start(t, j.hosts["b"], "bash", "-c", ping).exits(0).prints("4")
	j.finish("b")
	j.ranAlone("b")
}

func TestLosingTheEndpointEndsTheJob(t *testing.T) {
	t.Parallel()
	j := underC10d(t, 2, "--nnodes 1:2 --max-restarts 3")
	j.arrive("a b")
	j.runsOn("a b after 0")
	j.kill("a")
	j.roots["b"].exits(1, "lost node 0 (a)", "The nodes meet there, so the job cannot go on without it")
	j.ranAlone()
}

func TestCtrlCOnAMemberEndsAnElasticJob(t *testing.T) {
	t.Parallel()
	j := underC10d(t, 2, "--nnodes 1:2 --max-restarts 3")
	j.arrive("a b")
	j.runsOn("a b after 0")
	j.roots["b"].signal(syscall.SIGINT)
	for _, p := range j.roots {
		p.exits(130, "the launcher on b got SIGINT")
	}
}

func TestNodeThatKeepsFailingIsReplaced(t *testing.T) {
	t.Parallel()
	j, launch := overSSH(t, 3, "--spares 1 --max-restarts 5")
	launch()
	j.runsOn("a b after 0")
	j.touch("fail-b")
	j.runsOn("a b after 1")
	j.touch("fail-b")
	j.runsOn("a c after 2")
	wantAttempts(t, j.finish(""), "[a b] job.crashed[b], [a b] job.crashed[b], [a c]")
	j.launcher.says("b has caused 2 failures, so a spare takes its place")
}

func TestAnyListedHostCanBeLost(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(j *elasticJob, host string){
		"killed":                       (*elasticJob).kill,
		"frozen":                       func(j *elasticJob, host string) { j.signal(host, syscall.SIGSTOP) },
		"unplugged":                    func(j *elasticJob, host string) { j.hosts[host].LinkDown() },
		"cut off from the others only": func(j *elasticJob, host string) { j.cutOff(host, "a b c d") },
	} {
		for host, then := range map[string]string{"a": "b c d", "b": "a d c"} {
			t.Run(host+" "+name, func(t *testing.T) {
				t.Parallel()
				j, launch := overSSH(t, 4, "--nnodes 2:3 --max-restarts 1 --rdzv-conf "+shortSilence)
				launch()
				j.runsOn("a b c after 0")
				lose(j, host)
				j.runsOn(then + " after 1")
				wantAttempts(t, j.finish(""), "[a b c] job.launch["+host+"], ["+then+"]")
				j.signal(host, syscall.SIGCONT)
				if name == "frozen" {
					j.ranAlone(host)
				} else {
					j.ranAlone()
				}
			})
		}
	}
}

func TestListedHostsThatCannotStartAreLeftOut(t *testing.T) {
	t.Parallel()
	j, launch := overSSH(t, 4, "--nnodes 2:4 --exclude c")
	j.kill("a")
	launch()
	j.runsOn("b d after 0")
	if f := j.finish("").Findings; len(f) != 1 || !strings.HasPrefix(f[0].Summary, "left out a: cannot start on a") {
		t.Errorf("got %+v", f)
	}
}

func TestTooFewListedHostsAreLeft(t *testing.T) {
	t.Parallel()
	for _, host := range []string{"a", "b"} {
		j, launch := overSSH(t, 3, "--nnodes 2:3 --max-restarts 5")
		launch()
		j.runsOn("a b c after 0")
		j.kill("c")
		j.runsOn("a b after 1")
		j.kill(host)
		j.launcher.exits(1, "failed after 1 restart: lost node", "("+host+")", "That leaves 1 node, and the job needs 2")
		j.ranAlone()
	}
}

func TestExcludedNodeGetsNoRanks(t *testing.T) {
	t.Parallel()
	j := underC10d(t, 3, "--nnodes 2 --exclude a")
	j.arrive("a b c")
	j.runsOn("b c after 0", "c b after 0")
	if job := j.finish("b c"); job.WorldSize != 2 {
		t.Errorf("got %+v", job)
	}
}

func TestPreflightLeavesOutTheNodeAtFault(t *testing.T) {
	t.Parallel()
	j, launch := overSSH(t, 4, "--spares 1 --preflight --max-restarts 2")
	firewall(j.hosts["b"], "22", "reject with tcp reset")
	launch()
	j.runsOn("a c d after 0")
	j.touch("fail-c")
	j.runsOn("a c d after 1")
	j.launcher.says("the cause of the failure is probably in the program")
	job := j.finish("")
	if f := job.Findings; len(f) != 1 || !strings.HasPrefix(f[0].ID, "net.") || !strings.HasPrefix(f[0].Summary, "left out b: ") {
		t.Errorf("got %+v", f)
	}
	if !strings.HasPrefix(job.Attempts[0].Preflight, "no node is at fault") {
		t.Errorf("got %+v", job.Attempts)
	}
}

func TestPreflightAfterAFailureFindsTheNode(t *testing.T) {
	t.Parallel()
	for restarts, code := range map[string]int{"0": 7, "1": 0} {
		j, launch := overSSH(t, 4, "--spares 1 --preflight --max-restarts "+restarts)
		launch()
		j.runsOn("a b c after 0")
		firewall(j.hosts["c"], "22", "reject with tcp reset")
		j.touch("fail-b") // a victim
		if code == 0 {
			j.runsOn("a b d after 1")
			j.touch("finish")
		}
		j.launcher.exits(code, "left out c: the preflight found net.")
		if a := readJob(t, j.dir+"/job.json").Attempts[0]; a.Preflight != "left out c" {
			t.Errorf("got %+v", a)
		}
	}
}

func TestJobDoesNotStartIfThePreflightLeavesTooFew(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	firewall(hosts[2], "29500", "reject with tcp reset")
	for _, p := range nodes(t, hosts, "--preflight", "echo ran") {
		p.exits(1, "the job failed: the preflight found net.", "That leaves 2 nodes, and the job needs 3").prints()
	}
}

func TestPreflightOnOneNode(t *testing.T) {
	t.Parallel()
	host := netns.New(t, 1).Hosts[0]
	run(t, host, "--preflight --nproc-per-node 2", "echo $RANK").exits(0, "1 node passed").prints("0", "1")
	run(t, host, "--preflight=full", "echo ran").exits(1, "the preflight found gpu.unavailable").prints()
}

func TestNUMABindingAsksTheDriverWhereTheGPUsAre(t *testing.T) {
	t.Parallel()
	double := append(gputest.Double(t), gputest.GPUs+"=2")
	run(t, nil, "--numa-binding node --nproc-per-node gpu", "echo $RANK", double...).exits(0).prints("0", "1")
	run(t, nil, "--numa-binding node --nproc-per-node 3", "echo ran", double...).exits(1, "--numa-binding: 3 ranks need a GPU each, and there are 2")
}

func TestRanksThatWereStoppedWhileTheMasterSleptAreNoSuccess(t *testing.T) {
	t.Parallel()
	j := underC10d(t, 2, "--nnodes 1:2 --exclude a --rdzv-conf last_call_timeout=0.5,"+shortSilence)
	j.arrive("a b")
	j.runsOn("b after 0")
	j.signal("a", syscall.SIGSTOP)
	j.roots["b"].exits(1, "lost node 0 (a)")
	j.signal("a", syscall.SIGCONT)
	j.launcher.exits(1, "the job failed: lost node 0 (a): it was frozen")
}

// The first host's agent still runs, and still reaches the other hosts.
func TestFirstHostThatOnlyTheLauncherHasLostEndsItsRanks(t *testing.T) {
	t.Parallel()
	j, launch := overSSH(t, 3, "--nnodes 1:2 --max-restarts 3")
	launch()
	j.runsOn("a b after 0")
	j.hosts["a"].DropFor(time.Hour, j.hosts["d"])
	j.hosts["d"].ResetConnections(j.hosts["a"])
	j.runsOn("b c after 1")
	wantAttempts(t, j.finish(""), "[a b] job.launch[a], [b c]")
	j.ranAlone()
}

func TestHostsThatAreCutOffOneByOneDoNotOutvoteTheMaster(t *testing.T) {
	t.Parallel()
	j, launch := overSSH(t, 3, "--nnodes 1:3 --max-restarts 3 --rdzv-conf "+shortSilence)
	launch()
	j.runsOn("a b c after 0")
	j.cutOff("a", "c")
	j.runsOn("a b after 1")
	time.Sleep(3 * time.Second)
	j.cutOff("a", "b c")
	j.runsOn("a after 2")
	wantAttempts(t, j.finish(""), "[a b c] job.launch[c], [a b] job.launch[b], [a]")
}

// The master gives up for lack of nodes, and blames one of them, before they notice that it is silent.
func TestMasterThatIsCutOffIsReplacedAfterItGivesUp(t *testing.T) {
	t.Parallel()
	j, launch := overSSH(t, 3, "--nnodes 2:3 --max-restarts 1 --rdzv-conf "+shortSilence)
	launch()
	j.runsOn("a b c after 0")
	j.cutOff("a", "b c")
	suspend(time.Second, j.rootsOf("b c")...) // they notice the silence that much later
	j.runsOn("b c after 1")
	wantAttempts(t, j.finish(""), "[a b c] job.launch[a], [b c]")
	j.ranAlone()
}

func TestSplitOfAJobThatIsNotElasticIsBlamedOnTheMinority(t *testing.T) {
	t.Parallel()
	for _, host := range []string{"a", "b"} {
		t.Run(host, func(t *testing.T) {
			t.Parallel()
			j, launch := overSSH(t, 3, "--max-restarts 2 --rdzv-conf "+shortSilence)
			launch()
			j.runsOn("a b c after 0")
			j.touch("fail-c")
			j.runsOn("a b c after 1")
			j.cutOff(host, "a b c")
			j.launcher.exits(1, "the job failed after 1 restart: lost node", "("+host+")")
			wantAttempts(t, readJob(t, j.dir+"/job.json"), "[a b c] job.crashed[c], [a b c] job.launch["+host+"]")
		})
	}
}

func TestFrozenHostsEndAJobThatIsNotElastic(t *testing.T) {
	t.Parallel()
	for _, frozen := range []string{"a", "a b"} {
		t.Run(frozen, func(t *testing.T) {
			t.Parallel()
			j, launch := overSSH(t, 3, "--rdzv-conf "+shortSilence)
			launch()
			j.runsOn("a b c after 0")
			j.signal(frozen, syscall.SIGSTOP)
			j.launcher.exits(1, "the job failed: lost node", "it was silent for 3s")
			if stderr := j.launcher.stderr.String(); strings.Contains(stderr, "(c)") {
				t.Error(stderr)
			}
			j.signal(frozen, syscall.SIGCONT)
			j.ranAlone()
		})
	}
}

// The spares wake up after the master has given up on them, and before the launcher has.
func TestHostsThatWereFrozenDoNotOutvoteTheMaster(t *testing.T) {
	t.Parallel()
	j, launch := overSSH(t, 3, "--spares 2 --max-restarts 1 --rdzv-conf "+shortSilence)
	launch()
	j.runsOn("a after 0")
	j.signal("b c", syscall.SIGSTOP)
	j.launcher.says("lost a node (b)")
	j.launcher.says("lost a node (c)")
	j.signal("b c", syscall.SIGCONT)
	time.Sleep(time.Second) // for their outcomes to arrive
	wantAttempts(t, j.finish(""), "[a]")
}

func TestFirstHostIsShutDown(t *testing.T) {
	t.Parallel()
	j, launch := overSSH(t, 3, "--spares 1 --max-restarts 2")
	launch()
	j.runsOn("a b after 0")
	beats := j.beats()
	rank := beats[slices.IndexFunc(beats, func(b beat) bool { return b.host == "a" })].pid
	for parent, children := range procgroup.ReadTree() {
		if slices.ContainsFunc(children, func(p procinfo.Process) bool { return p.PID == rank }) {
			_ = syscall.Kill(rank, syscall.SIGTERM)
			_ = syscall.Kill(parent, syscall.SIGTERM)
		}
	}
	j.runsOn("b c after 1", "b c after 2")
	j.finish("")
}

func TestSignalToTheLauncherOfAllHostsBlamesNoneOfThem(t *testing.T) {
	t.Parallel()
	j, launch := overSSH(t, 3, "--nnodes 1:3 --max-restarts 3")
	launch()
	j.runsOn("a b c after 0")
	j.launcher.signal(syscall.SIGTERM)
	if stderr := j.launcher.exits(143).stderr.String(); strings.Contains(stderr, "lost") {
		t.Error(stderr)
	}
	wantAttempts(t, readJob(t, j.dir+"/job.json"), "[a b c] rank.canceled[d]")
}

func TestNodeThatHasLostTheProgramIsLeftOut(t *testing.T) {
	t.Parallel()
	j, _ := overSSH(t, 3, "--spares 1 --max-restarts 2")
	dir := t.TempDir()
	program := write(t, dir+"/program", "#!/bin/sh\n"+beating)
	j.launcher = start(t, j.hosts["d"], slices.Concat([]string{j.ssh, allsum, "run"}, strings.Fields(j.flags), []string{program})...)
	j.runsOn("a b after 0")
	j.hosts["b"].Run("mount", "-t", "tmpfs", "none", dir)
	j.touch("fail-b")
	j.runsOn("a c after 2")
	j.finish("")
}

func TestNodeWithoutAGPUWaitsForTheMasterAndIsLeftOut(t *testing.T) {
	t.Parallel()
	j := underC10d(t, 3, "--nnodes 2")
	j.roots["c"] = run(t, j.hosts["c"], j.flags+" --nproc-per-node gpu", beating, noGPU)
	time.Sleep(6 * time.Second)
	j.arrive("a")
	j.launcher.says("left out c: cannot start on c")
	j.arrive("b")
	j.runsOn("a b after 0")
	j.finish("b c")
	j.roots["c"].says("c had no ranks in the end")
}
