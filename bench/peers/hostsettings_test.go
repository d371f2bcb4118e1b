package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// A setting forces one of an MPI's algorithms. Their defaults are chosen for fast networks.
type setting struct {
	name, value string
	upTo        int // the largest size at which it is tried; above that, it takes seconds
}

const (
	short   = 64 << 10
	anySize = math.MaxInt
)

// openMPISettings has values for coll_tuned_OP_algorithm, and any further options.
var openMPISettings = map[string][]setting{
	"allreduce": {{"linear", "1", short}, {"recursive doubling", "3", short}, {"ring", "4", anySize}, {"Rabenseifner", "6", anySize}},
	"broadcast": {
		{"linear", "1", short}, {"4-nomial", "7", short}, {"scatter and all-gather", "8", anySize},
		{"pipeline", "3 --mca coll_tuned_bcast_algorithm_segmentsize 16384", anySize},
	},
	"allgather":     {{"linear", "1", short}, {"recursive doubling", "3", anySize}, {"ring", "4", anySize}},
	"reducescatter": {{"linear", "1", short}, {"recursive halving", "3", anySize}},
	"alltoall":      {{"linear", "1", anySize}, {"pairwise", "2", anySize}, {"Bruck", "3", short}},
}

// mpichSettings has values for MPIR_CVAR_OP_INTRA_ALGORITHM, and any further variables.
var mpichSettings = map[string][]setting{
	"allreduce": {
		{"recursive multiplying by 4", "recursive_multiplying MPIR_CVAR_ALLREDUCE_RECURSIVE_MULTIPLYING_KVAL=4", short},
		{"recursive multiplying by 16", "recursive_multiplying MPIR_CVAR_ALLREDUCE_RECURSIVE_MULTIPLYING_KVAL=16", short},
		{"Rabenseifner by 16", "k_reduce_scatter_allgather MPIR_CVAR_ALLREDUCE_RECEXCH_KVAL=16", short},
	},
	"broadcast": {{"scatter and ring", "scatter_ring_allgather", anySize}},
	"allgather": {
		{"Bruck by 4", "k_brucks MPIR_CVAR_ALLGATHER_BRUCKS_KVAL=4", short},
		{"Bruck by 16", "k_brucks MPIR_CVAR_ALLGATHER_BRUCKS_KVAL=16", anySize},
	},
	"reducescatter": {{"pairwise", "pairwise", anySize}},
	"alltoall":      {{"scattered", "scattered", anySize}, {"Bruck by 4", "k_brucks MPIR_CVAR_ALLTOALL_BRUCKS_KVAL=4", short}},
}

// mpiName returns an operation's name in MPI.
func mpiName(op string) string {
	return strings.NewReplacer("broadcast", "bcast", "reducescatter", "reduce_scatter_block").Replace(op)
}

// An entrant is a contender on the hosts of a lab.
type entrant struct {
	contender
	upTo int
}

// entrants returns allsum, with its default settings, and then each MPI with its defaults and with each setting.
func (l *lab) entrants(op string) []entrant {
	words := strings.Fields
	onFirstHost := l.Hosts[0].Command(l.t.Context(), "env").Args
	var names []string
	for _, h := range l.Hosts {
		names = append(names, h.Name)
	}
	hosts := strings.Join(names, ",")
	const keepMemory = "MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000 "

	mpiexec := slices.Concat(onFirstHost, []string{l.peer("mpich", "mpiexec"), "-launcher-exec", l.ssh}, words("-launcher ssh -iface eth0 -hosts "+hosts))
	mpich := func(name, variables string, upTo int) entrant {
		env := words(keepMemory + "MPIR_CVAR_CH4_PROGRESS_THROTTLE=1 MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=0 " +
			"MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=eth0 " + variables)
		return entrant{contender{name, env, slices.Concat(mpiexec, l.rank("mpich"))}, upTo}
	}
	openMPI := func(name, options string, upTo int) entrant {
		// A message over the eager limit would cost a round trip more.
		options += " --allow-run-as-root --bind-to none --mca mpi_yield_when_idle 1 --mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include eth0" +
			" --mca btl_tcp_eager_limit 4200000 --mca btl_tcp_rndv_eager_limit 4200000 --mca btl_tcp_max_send_size 4200000" +
			" -x MALLOC_MMAP_MAX_ -x MALLOC_TRIM_THRESHOLD_ --host " + hosts
		mpirun := []string{l.peer("ompi", "mpirun"), "--mca", "plm_ssh_agent", l.ssh}
		return entrant{contender{name, words(keepMemory), slices.Concat(onFirstHost, mpirun, words(options), l.rank("ompi"))}, upTo}
	}

	entrants := []entrant{
		{contender{name: "allsum", command: slices.Concat(mpiexec, l.rank("rank"))}, anySize},
		openMPI("Open MPI", "", anySize),
		mpich("MPICH", "", anySize),
	}
	for _, s := range openMPISettings[op] {
		options := fmt.Sprintf("--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_%s_algorithm %s", mpiName(op), s.value)
		entrants = append(entrants, openMPI("Open MPI, "+s.name, options, s.upTo))
	}
	for _, s := range mpichSettings[op] {
		variables := fmt.Sprintf("MPIR_CVAR_DEVICE_COLLECTIVES=none MPIR_CVAR_%s_INTRA_ALGORITHM=%s", strings.ToUpper(mpiName(op)), s.value)
		entrants = append(entrants, mpich("MPICH, "+s.name, variables, s.upTo))
	}
	return entrants
}
