package e2e

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

const (
	printPlace = `echo $RANK/$WORLD_SIZE node $GROUP_RANK via $MASTER_ADDR:$MASTER_PORT`
	idle       = `echo pid $$; exec sleep 600`
)

func TestStaticNodes(t *testing.T) {
	t.Parallel()
	h := netns.New(t, 2).Hosts
	b := run(t, h[1], "--nnodes 2 --node_rank 1 --master_addr a", printPlace)
	b.says("nothing listens at a:29500")
	a := run(t, h[0], "--nnodes=2 --nproc 2", printPlace)
	a.exits(0).prints("0/3 node 0 via 10.77.0.1:29500", "1/3 node 0 via 10.77.0.1:29500")
	b.exits(0).prints("2/3 node 1 via a:29500")
}

func TestNodesNumberedOnArrival(t *testing.T) {
	t.Parallel()
	h := netns.New(t, 2).Hosts
	const flags = "--nnodes 3 --rdzv-backend c10d --rdzv-endpoint b --rdzv-id x"
	master := run(t, h[1], flags, printPlace)
	master.says("waiting for more nodes: 1 of 3")
	run(t, h[0], flags+"y --rdzv-conf join_timeout=2", printPlace).exits(1, `belongs to job "x"`)
	run(t, h[0], flags, printPlace, "ALLSUM_TOKEN=other").exits(1, "ALLSUM_TOKEN differs")
	others := []*process{run(t, h[0], flags, printPlace), run(t, h[1], flags, printPlace)}
	master.exits(0).prints("0/3 node 0 via b:29400")
	got := others[0].exits(0).lines()[0] + others[1].exits(0).lines()[0]
	if !strings.Contains(got, "1/3 node 1 via b:29400") || !strings.Contains(got, "2/3 node 2 via b:29400") {
		t.Errorf("the other nodes printed %q", got)
	}
}

// nodes starts one launcher on each host.
func nodes(t *testing.T, hosts []*netns.Host, flags, script string) []*process {
	t.Helper()
	var ps []*process
	for i, h := range hosts {
		ps = append(ps, run(t, h, "--master-addr a "+flags, script, "PET_NNODES="+strconv.Itoa(len(hosts)), "PET_NODE_RANK="+strconv.Itoa(i)))
	}
	return ps
}

func TestEveryNodeNamesTheFirstFailure(t *testing.T) {
	t.Parallel()
	const script = `case $RANK in 0|1) exit;; 3) echo disk full >&2; exit 9;; esac; exec sleep 600`
	for _, p := range nodes(t, netns.New(t, 3).Hosts, "--nproc-per-node 2 --max-restarts 1", script) {
		p.exits(9, "restart 1 of 1", "after 1 restart: rank 3 on b (local rank 1,", "exited with code 9", "    disk full")
	}
}

func TestLostNode(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		node  int
		fault func(*process, *netns.Host)
		code  int
		says  string
	}{
		"terminated":    {1, func(p *process, _ *netns.Host) { p.signal(syscall.SIGTERM) }, 143, "the launcher on b got SIGTERM"},
		"killed":        {1, func(p *process, _ *netns.Host) { p.signal(syscall.SIGKILL) }, 1, "lost node 1 (b)"},
		"master killed": {0, func(p *process, _ *netns.Host) { p.signal(syscall.SIGKILL) }, 1, "lost node 0 (a)"},
		"unplugged":     {1, func(_ *process, h *netns.Host) { h.LinkDown() }, 1, "lost node 1 (b): it was silent"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hosts := netns.New(t, 3).Hosts
			ps := nodes(t, hosts, "--max-restarts 2 --rdzv-conf keep_alive_interval=1,keep_alive_max_attempt=5", idle)
			var pids []int
			for _, p := range ps {
				pids = append(pids, p.pids("pid", 1)...)
			}
			c.fault(ps[c.node], hosts[c.node])
			for i, p := range ps {
				if i != c.node {
					p.exits(c.code, c.says)
				}
			}
			if name == "unplugged" {
				ps[c.node].exits(1, "lost node 1 (b): its interface eth0 is down")
			}
			awaitEnd(t, pids)
		})
	}
}

func TestNodesThatDisagree(t *testing.T) {
	t.Parallel()
	h := netns.New(t, 3).Hosts
	for says, flags := range map[string][]string{
		"both have --node-rank 1":                 {"--nnodes 3", "--nnodes 3 --node-rank 1", "--nnodes 3 --node-rank 1"},
		"has --nnodes 8, but the master a has 2":  {"--nnodes 2", "--nnodes 8 --node-rank 1"},
		"has --max-restarts 1":                    {"--nnodes 2", "--nnodes 2 --node-rank 1 --max-restarts 1"},
		"differ in --rdzv-backend":                {"--nnodes 2", "--nnodes 2 --rdzv-backend c10d --master-port 29500"},
		"gave up waiting for node rank 1: 2 of 3": {"--nnodes 3", "--nnodes 3 --node-rank 2 --rdzv-conf timeout=5"},
	} {
		var ps []*process
		for i, own := range flags {
			ps = append(ps, run(t, h[i], "--master-addr a "+own, "true"))
		}
		for _, p := range ps {
			p.exits(1, says)
		}
	}
}

func TestTwoNodesClaimToBeFirst(t *testing.T) {
	t.Parallel()
	h := netns.New(t, 2).Hosts
	a, b := run(t, h[0], "--nnodes 2 --master-addr a", "true"), run(t, h[1], "--nnodes 2 --master-addr a", "true")
	a.exits(1, "both have --node-rank 0")
	b.exits(1, "both have --node-rank 0")
}

func TestLateNodeIsRefused(t *testing.T) {
	t.Parallel()
	h := netns.New(t, 2).Hosts
	ps := nodes(t, h, "", idle)
	ps[1].pids("pid", 1)
	run(t, h[1], "--nnodes 2 --node-rank 1 --master-addr a", "true").exits(1, "already running")
	ps[0].signal(syscall.SIGTERM)
	ps[1].exits(143, "the launcher on a got SIGTERM")
}

func TestMasterOutOfReach(t *testing.T) {
	t.Parallel()
	h := netns.New(t, 2).Hosts
	h[0].Run(need.Program(t, "nft"), "add table inet t; add chain inet t in { type filter hook input priority 0; }; add rule inet t in tcp dport 2 drop")
	ps := map[string]*process{}
	for master, says := range map[string]string{"a:1": "nothing listens at a:1", "a:2": "a:2 does not answer", "nobody:3": "nobody:3 does not resolve"} {
		ps[says] = run(t, h[1], "--nnodes 2 --node-rank 1 --rdzv-conf timeout=2 --rdzv-endpoint "+master, "true")
	}
	for says, p := range ps {
		p.exits(1, says)
	}
}

func TestOneHostJobListensOnLoopbackOnly(t *testing.T) {
	t.Parallel()
	lines := run(t, netns.New(t, 1).Hosts[0], "", need.Program(t, "ss")+" -Hltn").exits(0).lines()
	if all := strings.Join(lines, "\n"); len(lines) == 0 || strings.Count(all, " 127.0.0.1:") != len(lines) {
		t.Errorf("listeners:\n%s", all)
	}
}

func TestPodsOfAnIndexedJobFindTheFirst(t *testing.T) {
	t.Parallel()
	h := netns.New(t, 2).Hosts
	var ps []*process
	for i, pod := range h {
		pod.Run("hostname", "train-"+strconv.Itoa(i))
		pod.Run("sh", "-c", `printf '10.77.0.1\ttrain-0.svc.ns.test\n10.77.0.2\ttrain-1.svc.ns.test\n' >/etc/hosts`)
		ps = append(ps, run(t, pod, "--nnodes 2", printPlace, "JOB_COMPLETION_INDEX="+strconv.Itoa(i)))
	}
	ps[0].exits(0).prints("0/2 node 0 via train-0.svc.ns.test:29500")
	ps[1].exits(0).prints("1/2 node 1 via train-0.svc.ns.test:29500")
}

func TestLostNodeHasTheNumberThatItGotOnArrival(t *testing.T) {
	t.Parallel()
	h := netns.New(t, 2).Hosts
	const flags, script = "--nnodes 2 --rdzv-backend c10d --rdzv-endpoint a", "echo agent $PPID; " + idle
	a, b := run(t, h[0], flags, script), run(t, h[1], flags, script)
	b.pids("pid", 1)
	b.signal(syscall.SIGKILL)
	a.exits(1, "lost node 1 (b)")

	a, b = run(t, h[0], flags, script), run(t, h[1], flags, script)
	if err := syscall.Kill(b.pids("agent", 1)[0], syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	a.exits(1, "lost node 1 (b)")
	b.exits(1, "lost node 1 (b)")
}

// translate makes a host send to another address what is meant for one.
func translate(h *netns.Host, from, to string) {
	h.Run("nft", "add table ip n; add chain ip n out { type nat hook output priority -100; }; add rule ip n out ip daddr "+from+" dnat to "+to)
}

// resolve makes a host resolve a name to an address.
func resolve(h *netns.Host, name, addr string) {
	h.Run("sh", "-c", `others=$(grep -v " $0$" /etc/hosts); printf '%s\n' "$others" "$1 $0" >/etc/hosts`, name, addr)
}

func TestRanksGetAMasterAddressThatWorks(t *testing.T) {
	t.Parallel()
	h := netns.New(t, 2).Hosts
	resolve(h[0], "a", "127.0.1.1") // as Debian does
	translate(h[1], "10.77.0.100", h[0].IP)
	for flags, onB := range map[string]string{
		"--master-addr a": "a", "--master-addr 10.77.0.100": "10.77.0.100",
		"--rdzv-backend c10d --rdzv-endpoint a": "a", "--rdzv-backend c10d --rdzv-endpoint 10.77.0.1 --local-addr a": "a",
	} {
		a := run(t, h[0], "--nnodes 2 "+flags, "echo $MASTER_ADDR")
		run(t, h[1], "--nnodes 2 --node-rank 1 "+flags, "echo $MASTER_ADDR").exits(0).prints(onB)
		a.exits(0).prints(h[0].IP)
	}
}

func TestAddressThatKeepsNodesApartIsNamed(t *testing.T) {
	t.Parallel()
	h := netns.New(t, 2).Hosts
	resolve(h[0], "head", h[0].IP)
	resolve(h[1], "head", "127.0.1.1")
	const c10d, loops = "--rdzv-backend c10d --rdzv-endpoint ", "is a loopback address"
	const resolves = "on b, the name head resolves to the loopback address 127.0.1.1"
	cases := []struct{ flags, onA, onB string }{
		{"--master-addr localhost --master-port 1001", loops, "set --master-addr to an address of node 0"},
		{"--master-port 1002", "gave up waiting", "127.0.0.1 " + loops},
		{"--master-addr head --master-port 1003", "gave up waiting", resolves},
		{"--master-addr 10.77.0.100 --master-port 1004", "10.77.0.100 is no address of a", "use host networking"},
		{c10d + "localhost:1005", loops, "set --rdzv-endpoint to"},
		{c10d + "head:1006", "gave up waiting", resolves},
		{c10d + "a:1007 --local-addr 127.0.1.1", "--local-addr: 127.0.1.1 " + loops, "on a, drop --local-addr"},
		{c10d + "a:1008 --local-addr 10.77.0.100", "gave up waiting", "not at its --local-addr"},
	}
	var onA, onB []*process
	for _, c := range cases {
		flags := "--nnodes 2 --rdzv-conf timeout=5 " + c.flags
		onA = append(onA, run(t, h[0], flags, "true"))
		onB = append(onB, run(t, h[1], flags+" --node-rank 1", "true"))
	}
	for i, c := range cases {
		onA[i].exits(1, c.onA)
		onB[i].exits(1, c.onB)
	}
}

func TestCheckNamesANodeThatLacksTheInterface(t *testing.T) {
	t.Parallel()
	h := netns.New(t, 2).Hosts
	h[0].AddInterface("eth1", "10.78.0.1/24")
	const flags = "--json --backend cpu --nnodes 2 --master-addr a --interface eth1 --timeout-seconds 30"
	b := check(t, h[1], flags+" --node-rank 1")
	check(t, h[0], flags).exits(1).checkReport().finds("job.launch", "b", `interface "eth1"`)
	b.exits(64, `"eth1"`)
}
