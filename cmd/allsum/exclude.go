package main

import (
	"strings"

	"github.com/spf13/pflag"

	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// adviseExclusion adds to each fix how to keep jobs off the hosts that its finding excludes.
func adviseExclusion(findings []report.Finding, flags *pflag.FlagSet) {
	for i, f := range findings {
		if len(f.Exclude) > 0 {
			findings[i].Fix += "; until then, " + exclusion(f.Exclude, flags)
		}
	}
}

// exclusion says how to keep a job off some hosts, in the launcher that started this
// command. Slurm and Kubernetes come before MPI, since they choose the hosts for it.
func exclusion(hosts []string, flags *pflag.FlagSet) string {
	names := lists.Names(hosts)
	switch {
	case flags.Changed("hostfile"):
		return "take " + names + " out of the host file"
	case flags.Changed("hosts"):
		return "take " + names + " out of --hosts"
	case cli.Variable("SLURM_JOB_ID").Given():
		return "sbatch --exclude=" + strings.ReplaceAll(names, ", ", ",")
	case cli.Variable("KUBERNETES_SERVICE_HOST").Given(): // the names are those of pods, unless they use the host's network
		return "`kubectl cordon` the node of " + names + ", which `kubectl get pods -o wide` shows"
	case cli.Variable("OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK").Given():
		return "take " + names + " out of the hosts that you give mpirun"
	}
	return "run jobs without " + names
}
