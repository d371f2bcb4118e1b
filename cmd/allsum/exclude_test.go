package main

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

func TestExclusionFitsTheLauncher(t *testing.T) {
	for _, c := range []struct{ args, variables, want string }{
		{"", "", "run jobs without n[2,3], login"},
		{"--hostfile hosts.txt", "SLURM_JOB_ID", "take n[2,3], login out of the host file"},
		{"--hosts n[1-3],login", "", "take n[2,3], login out of --hosts"},
		{"", "SLURM_JOB_ID OMPI_COMM_WORLD_RANK", "sbatch --exclude=n[2,3],login"},
		{"--nnodes 4", "KUBERNETES_SERVICE_HOST", "`kubectl cordon` the node of n[2,3], login"},
		{"", "PMI_RANK", "take n[2,3], login out of the hosts that you give mpirun"},
	} {
		t.Run(c.want, func(t *testing.T) {
			t.Setenv("SLURM_JOB_ID", "")
			t.Setenv("KUBERNETES_SERVICE_HOST", "")
			for name := range strings.FieldsSeq(c.variables) {
				t.Setenv(name, "1")
			}
			set := pflag.NewFlagSet("check", pflag.ContinueOnError)
			addCheckFlags(set)
			if err := set.Parse(strings.Fields(c.args)); err != nil {
				t.Fatal(err)
			}
			findings := []report.Finding{{Fix: "mend it", Exclude: []string{"n2", "n3", "login"}}, {Fix: "set it", Hosts: []string{"n1"}}}
			adviseExclusion(findings, set)
			if !strings.HasPrefix(findings[0].Fix, "mend it; until then, "+c.want) || findings[1].Fix != "set it" {
				t.Errorf("got %+v", findings)
			}
		})
	}
}
