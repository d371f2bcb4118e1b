package e2e

import (
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// under starts a launcher, with flags split at spaces, on allsum check --json.
func under(t *testing.T, host *netns.Host, launcher, flags string, env ...string) *process {
	t.Helper()
	return start(t, host, slices.Concat([]string{noGPU}, env, []string{launcher}, strings.Fields(flags), []string{allsum, "check", "--json"}, strings.Fields(quick))...)
}

func TestCheckUnderTorchrun(t *testing.T) {
	t.Parallel()
	torchrun, hosts := need.Peer(t, "torch", "torchrun"), netns.New(t, 2).Hosts
	const flags = "--no-python --nnodes 2 --master-addr a "
	second := under(t, hosts[1], torchrun, flags+"--node-rank 1")
	under(t, hosts[0], torchrun, flags+"--nproc-per-node 2").exits(0).checkReport().passes("torchrun", "a[0 1] b[2]").used("shm", "tcp")
	second.exits(0).prints()
}

func TestCheckUnderTorchrunThroughRestarts(t *testing.T) {
	t.Parallel()
	torchrun, dir := need.Peer(t, "torch", "torchrun"), t.TempDir()
	// The store of torchrun's agent keeps the keys of a check that passed, and of one
	// that never formed. In the last attempt, rank 1 sees them before rank 0 has started.
	script := write(t, dir+"/attempts", `#!/bin/sh
case $TORCHELASTIC_RESTART_COUNT.$RANK in
0.0) "$@" >$0.first; exit 1;;
0.1) "$@"; exec sleep 600;;
1.0) "$@" --timeout-seconds 0.5 >$0.second;;
1.1) exec sleep 600;;
2.0) until grep -qs 'join: begins' $0.log; do sleep 0.1; done; sleep 0.2; "$@";;
2.1) "$@" -v 2>$0.log;;
esac
`)
	under(t, netns.New(t, 1).Hosts[0], torchrun, "--no-python --master-port 29500 --nproc-per-node 2 --max-restarts 2 "+script).
		exits(0).checkReport().passes("torchrun", "a[0 1]")
	parseCheckReport(t, read(t, script+".first")).passes("torchrun", "a[0 1]")
	if v := parseCheckReport(t, read(t, script+".second")); v.ExitCode() != 1 {
		t.Errorf("without rank 1: %+v", v.Report)
	}
}

func TestCheckUnderMPI(t *testing.T) {
	t.Parallel()
	for name, mpi := range map[string]struct{ env, program, local, remote string }{
		"Open MPI": {"ompi", "mpirun", "--allow-run-as-root --oversubscribe", "--allow-run-as-root --mca plm_ssh_agent SSH -x " + noGPU + " --host b:2,c:1"},
		"MPICH":    {"mpich", "mpiexec", "", "-launcher ssh -launcher-exec SSH -hosts b:2,c:1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			launcher, c := need.Peer(t, mpi.env, mpi.program), newCluster(t)
			under(t, c.login, launcher, mpi.local+" -n 3").exits(0).checkReport().passes(name, "a[0 1 2]")

			// The innermost launcher counts.
			under(t, c.login, launcher, mpi.local+" -n 1 "+allsum+" run --nproc 2").exits(0).checkReport().passes("allsum run", "a[0 1]")

			// A failure's report is not lost when the launcher ends the job.
			start(t, c.login, slices.Concat([]string{noGPU, launcher}, strings.Fields(mpi.local+" -n 3"), []string{allsum, "check", "--backend=nccl"})...).
				exits(2).shows("FAIL no usable GPU", "Started by "+name)

			write(t, c.bashrc, "") // MPI would pass on what the login script prints
			ssh := write(t, t.TempDir()+"/ssh", "#!/bin/sh\nexec "+strings.TrimPrefix(c.ssh, "ALLSUM_SSH=")+` "$@"`)
			under(t, c.login, launcher, "-n 3 "+strings.Replace(mpi.remote, "SSH", ssh, 1)).exits(0).checkReport().passes(name, "b[0 1] c[2]")
		})
	}
}

func TestCheckOnBareHosts(t *testing.T) {
	t.Parallel()
	c, dir := newCluster(t), t.TempDir()
	hideBinary(c.b)
	hideBinary(c.c)
	for _, h := range []*netns.Host{c.b, c.c} { // the report belongs on the login host
		h.Run("mount", "-t", "tmpfs", "-o", "ro", "none", dir)
	}
	const flags = "--json --backend cpu --require-hosts 2" + quick
	p := check(t, c.login, flags+" --hosts b:2,c:1 --out "+dir+"/r.json", c.ssh)
	p.exits(0).checkReport().passes("--hosts", "b[0 1] c[2]").used("shm", "tcp")
	parseCheckReport(t, read(t, dir+"/r.json")).passes("--hosts", "b[0 1] c[2]")
	p.leftNothing(c.login)

	file := write(t, dir+"/hosts", "c slots=2\na:1\n")
	check(t, c.login, flags+" --hostfile "+file, c.ssh, "ALLSUM_TRANSPORT=tcp").exits(0).checkReport().passes("--hostfile", "c[0 1] a[2]").used("tcp")

	f := check(t, c.login, flags+" --hosts b,nobody@c", c.ssh).exits(1).checkReport().fails("job.launch")
	if !slices.Equal(f.Hosts, []string{"nobody@c"}) || !strings.Contains(f.Message, "Permission denied") || !strings.Contains(f.Fix, "without a prompt") {
		t.Errorf("got %+v", f)
	}
	awaitEmpty(t, c.tmp)
}

func TestCheckNamesAMasterBehindAFirewall(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	nft(c.b, "tcp dport 29777 ip saddr { 10.77.0.1, 10.77.0.3 } drop")
	p := check(t, c.login, "--json --backend cpu --hosts b,c,a --master-port 29777 --rdzv-conf timeout=6", c.ssh)
	p.exits(1).checkReport().finds("join.dropped", "b", "did not reach the master b", "on b, allow TCP to port 29777")
}

func TestCheckOnItsOwnSaysWhyItCannotStart(t *testing.T) {
	t.Parallel()
	held, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()
	_, port, _ := net.SplitHostPort(held.Addr().String())
	check(t, nil, "--json --backend cpu --master-port "+port).exits(1).checkReport().fails("join.port-in-use")
	check(t, nil, "--json --nproc-per-node gpu", "CUDA_VISIBLE_DEVICES=").exits(2).checkReport().fails("gpu.unavailable")
	bench(t, nil, "all_reduce --nproc-per-node gpu", "CUDA_VISIBLE_DEVICES=").exits(2)
}
