package main

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// A benchCase is one row of the comparison.
type benchCase struct {
	title, op         string
	ranks             int
	sizes             []int
	tcp, arrays, gloo bool
	fresh             bool // the input is written before each call, so no other core has it in its cache
	busyLoops         int  // threads of another program that want a core all the time
}

var usualSizes = []int{8, 4 << 10, 64 << 10, 1 << 20, 4 << 20, 64 << 20}

// matrixBytes is the size of the broadcast example's matrix.
const matrixBytes = 5476 * 4096 * 2

func allCases() []benchCase {
	cases := []benchCase{
		{title: "all-reduce, 2 ranks", op: "allreduce", ranks: 2, sizes: usualSizes},
		{title: "all-reduce, 2 ranks, Arrays", op: "allreduce", ranks: 2, sizes: usualSizes, arrays: true},
		{title: "all-reduce, 8 ranks", op: "allreduce", ranks: 8, sizes: usualSizes},
		{title: "all-reduce, 2 ranks, TCP", op: "allreduce", ranks: 2, sizes: usualSizes, tcp: true},
		{title: "all-reduce, 8 ranks, TCP", op: "allreduce", ranks: 8, sizes: usualSizes, tcp: true},
	}
	for _, name := range []string{"broadcast", "all-gather", "reduce-scatter", "all-to-all"} {
		for _, ranks := range []int{2, 8} {
			title := fmt.Sprintf("%s, %d ranks", name, ranks)
			cases = append(cases, benchCase{title: title, op: strings.ReplaceAll(name, "-", ""), ranks: ranks, sizes: usualSizes})
		}
	}
	return append(cases,
		benchCase{title: "ping-pong", op: "pingpong", ranks: 2, sizes: usualSizes[:5]},
		benchCase{title: "ping-pong, TCP", op: "pingpong", ranks: 2, sizes: usualSizes[:5], tcp: true},
		benchCase{title: "posted ping-pong", op: "postedpingpong", ranks: 2, sizes: usualSizes[:5]},
		benchCase{title: "posted ping-pong, TCP", op: "postedpingpong", ranks: 2, sizes: usualSizes[:5], tcp: true},
		benchCase{title: "bfloat16 all-reduce, 2 ranks", op: "allreduce", ranks: 2, sizes: usualSizes[3:], gloo: true},
		benchCase{title: "broadcast of 45 MB, 8 ranks", op: "broadcast", ranks: 8, sizes: []int{matrixBytes}},
		benchCase{title: "all-gather of 45 MB each, 8 ranks", op: "allgather", ranks: 8, sizes: []int{8 * matrixBytes}},
		benchCase{title: "all-reduce, 2 ranks, Arrays, fresh input", op: "allreduce", ranks: 2, sizes: usualSizes[2:5], arrays: true, fresh: true},
		benchCase{title: "all-gather, 2 ranks, fresh input", op: "allgather", ranks: 2, sizes: usualSizes[2:5], fresh: true},
		benchCase{title: "all-to-all, 2 ranks, fresh input", op: "alltoall", ranks: 2, sizes: usualSizes[2:5], fresh: true},
		benchCase{title: "all-to-all, 8 ranks, fresh input", op: "alltoall", ranks: 8, sizes: usualSizes[2:5], fresh: true},
		benchCase{title: "all-reduce, 4 ranks, beside 2 busy loops", op: "allreduce", ranks: 4, sizes: usualSizes, busyLoops: 2},
	)
}

// A contender is one library with one choice of settings.
type contender struct {
	name         string
	env, command []string
}

// contenders returns allsum, with its default settings, and then the other libraries, with
// the best settings that we know. Ranks are bound to cores, which is faster for all of them even if
// they share the cores. Only beside busy loops are they left to the scheduler, as on a shared machine.
func (t *tools) contenders(c benchCase) []contender {
	n := strconv.Itoa(c.ranks)
	oversubscribed := c.ranks > runtime.NumCPU()
	words := strings.Fields
	binding := "core"
	wrapper := t.wrapper
	if oversubscribed {
		binding = "none"
	}
	if oversubscribed && c.busyLoops == 0 {
		wrapper = []string{"bench/peers/others/bind", strconv.Itoa(runtime.NumCPU())}
	}
	rank := func(name string, args ...string) []string {
		return slices.Concat(wrapper, []string{t.built(name)}, args)
	}
	launcher := []string{t.built("allsum"), "run", "--standalone", "--nproc-per-node", n, "--bind-to", binding}
	ours := contender{name: "allsum", command: slices.Concat(launcher, rank("rank", fmt.Sprint("-arrays=", c.arrays), fmt.Sprint("-bfloat16=", c.gloo)))}
	keepMemory := words("MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000")
	if c.gloo {
		return []contender{ours, {
			"Gloo", append(keepMemory, "GLOO_SOCKET_IFNAME=lo"),
			slices.Concat(words("chrt -b 0"), launcher, []string{t.peer("torch", "python"), "bench/peers/others/gloo.py"}),
		}}
	}

	ompi := []string{t.peer("ompi", "mpirun"), "-n", n, "--bind-to", binding, "--allow-run-as-root", "--mca", "pml", "ob1"}
	mpich := contender{"MPICH", slices.Clone(keepMemory), slices.Concat(
		[]string{t.peer("mpich", "mpiexec"), "-n", n, "-iface", "lo", "-bind-to", binding}, rank("mpich"),
	)}
	if oversubscribed {
		ompi = append(ompi, words("--oversubscribe --mca mpi_yield_when_idle 1")...)
		mpich.env = append(mpich.env, "MPIR_CVAR_CH4_PROGRESS_THROTTLE=1", "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=0")
	}
	if c.tcp {
		ours.env = words("ALLSUM_TRANSPORT=tcp")
		ompi = append(ompi, words("--mca btl tcp,self --mca btl_tcp_if_include lo")...)
		mpich.env = append(mpich.env, "MPIR_CVAR_NOLOCAL=1", "MPIR_CVAR_CH4_NETMOD=ofi", "FI_PROVIDER=tcp", "FI_TCP_IFACE=lo")
	} else {
		ompi = append(ompi, words("--mca btl sm,self")...)
	}
	openMPI := func(name, settings string) contender {
		return contender{name, keepMemory, slices.Concat(ompi, words(settings), rank("ompi"))}
	}
	all := []contender{ours, openMPI("Open MPI", ""), mpich}
	if c.op == "allreduce" && c.ranks == 2 {
		const ring = "--mca smsc ^cma --mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_allreduce_algorithm 4"
		all = append(all, openMPI("Open MPI, ring", ring))
	}
	if strings.HasSuffix(c.op, "pingpong") && !c.tcp {
		all = append(all, openMPI("Open MPI, two copies", "--mca smsc ^cma"))
	}
	return all
}
