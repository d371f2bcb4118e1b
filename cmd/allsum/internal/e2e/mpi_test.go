package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/gputest"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// withGPUs returns the start of a command line that gives each host four doubles of GPUs.
func withGPUs(t *testing.T) string {
	t.Helper()
	return "env -u CUDA_VISIBLE_DEVICES " + strings.Join(gputest.Double(t), " ") + " " + gputest.GPUs + "=4 "
}

// allReducePerf returns a command line that runs allsum on those, under the name of nccl-tests' program.
func allReducePerf(t *testing.T) string {
	t.Helper()
	link := t.TempDir() + "/all_reduce_perf"
	if err := os.Symlink(allsum, link); err != nil {
		t.Fatal(err)
	}
	return withGPUs(t) + link + " -b 1K -e 1K -n 1 --backend nccl"
}

// hasDevices checks that nccl-tests' table passed, and lists each rank's host and GPU, as in "b0 b1 c0".
func (p *process) hasDevices(want string) {
	p.t.Helper()
	var got []string
	for _, match := range regexp.MustCompile(`Rank +\d+ .* on +(\S+) device +(\d+)`).FindAllStringSubmatch(p.stdout.String(), -1) {
		got = append(got, match[1]+match[2])
	}
	if strings.Join(got, " ") != want || len(p.rows()) != 1 {
		p.t.Errorf("got %d rows on the devices %q, want one on %q", len(p.rows()), got, want)
	}
	p.matches(`^# Out of bounds values : 0 OK$`)
}

// newMPI returns a function that runs an MPI launcher on a cluster's login host, with
// arguments split at spaces.
func newMPI(t *testing.T, c cluster, peer string) func(t *testing.T, args string) *process {
	t.Helper()
	mpirun := need.Peer(t, peer, "mpirun")
	write(t, c.bashrc, "") // MPI would pass on what the login script prints
	options := strings.TrimPrefix(c.ssh, "ALLSUM_SSH=ssh")
	ssh := write(t, t.TempDir()+"/ssh", "#!/bin/sh\nexec "+need.Program(t, "ssh")+options+` "$@"`)
	env := []string{
		"PATH=" + filepath.Dir(ssh) + ":" + os.Getenv("PATH"), "HYDRA_LAUNCHER_EXEC=" + ssh,
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
	}
	return func(t *testing.T, args string) *process {
		t.Helper()
		return start(t, c.login, slices.Concat(env, []string{mpirun}, strings.Fields(args))...)
	}
}

var mpiPeers = map[string]string{"Open MPI": "ompi", "MPICH": "mpich"}

func TestUsualLinesOfNCCLTests(t *testing.T) {
	t.Parallel()
	for name, lines := range map[string]map[string]string{
		"Open MPI": {
			"-np 2 -H b,c PERF -g 2": "b0 b1 c0 c1",
			"-np 2 -H a,c --bind-to none -x NCCL_IB_DISABLE=1 -x MASTER_ADDR=a PERF -t 2": "a0 a1 c0 c1",
			"-np 4 -N 2 -H b:2,c:2 --bind-to none PERF -g 1":                              "b0 b1 c0 c1",
			"-np 3 -H b:2,c:2 --map-by node --bind-to none PERF -g 2":                     "b0 b1 c0 c1 b2 b3",
			"-np 2 -H a:2 --bind-to none PERF -g 2":                                       "a0 a1 a2 a3",
		},
		"MPICH": {
			"-np 2 -hosts c,b PERF -g 2":                                "c0 c1 b0 b1",
			"-np 4 -ppn 2 -hosts b,c -genv NCCL_IB_DISABLE 1 PERF -g 1": "b0 b1 c0 c1",
			"-np 2 -hosts b,c -genv MASTER_ADDR b PERF -g 2":            "b0 b1 c0 c1",
			"-np 2 PERF -t 2": "a0 a1 a2 a3",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			mpirun := newMPI(t, newCluster(t), mpiPeers[name])
			for line, devices := range lines {
				t.Run(line, func(t *testing.T) {
					mpirun(t, strings.Replace(line, "PERF", allReducePerf(t), 1)).exits(0).hasDevices(devices)
				})
			}
			t.Run("check", func(t *testing.T) { // whose GPU helpers cannot ask the launcher
				mpirun(t, "-np 2 --host b,c "+withGPUs(t)+allsum+" check --json --backend nccl"+quick).exits(0).matches(`"backend":"nccl","world_size":2`)
			})
		})
	}
}

func TestRank0IsFoundThroughMPI(t *testing.T) {
	t.Parallel()
	for name, peer := range mpiPeers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t)
			mpirun := newMPI(t, c, peer)
			// Rank 0's name resolves nowhere. Its first address is one that c has too, and its second leads nowhere.
			c.b.Run("hostname", "unknown")
			for _, h := range []*netns.Host{c.b, c.c} {
				h.Run("ip", "address", "add", "172.17.0.1/32", "dev", "lo")
			}
			c.b.Run("ip", "address", "add", "10.77.0.200/32", "dev", "lo")
			nft(c.b, "ip daddr 10.77.0.200 iif eth0 drop")

			task := func(script string) string {
				const vars = "#!/bin/sh\nrank=$OMPI_COMM_WORLD_RANK$PMI_RANK\nexport " + noGPU + "\n"
				return "-np 3 --bind-to none --host b:1,c:2 " + write(t, t.TempDir()+"/task", vars+script)
			}
			mpirun(t, task("exec "+allsum+" bench all_reduce -b 8 -e 8")).exits(0).hasDevices("unknown0 c0 c0")
			mpirun(t, task("exec "+allsum+" run --nnodes 3 sh -c 'echo $RANK $(hostname)'")).exits(0).prints("0 unknown", "1 c", "2 c")

			// The launcher must not end the job, so each task keeps its exit code to itself.
			check := allsum + " check --json --interface eth0 --timeout-seconds 3"
			without := func(absent, reporter string) *process {
				out := t.TempDir() + "/out"
				p := mpirun(t, task("if [ $rank != "+absent+" ]; then "+check+" >"+out+"$rank; touch "+out+"$rank.done; fi\n"+
					"until [ -e "+out+reporter+".done ]; do sleep 0.1; done; [ $rank != "+reporter+" ] || cat "+out+"$rank"))
				<-p.exited
				return p
			}
			if f := without("2", "0").checkReport().fails("join.missing-rank", 2); !strings.Contains(f.Fix, "every task of mpi") {
				t.Errorf("without rank 2: %+v", f)
			}
			without("0", "1").checkReport().fails("join.missing-rank", 0)
		})
	}
}
